package box

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
	"github.com/klauspost/compress/zstd"

	"devbox/internal/ui"
)

// WriteArchive writes img to one file, whole or not at all. Get and Add read it
// back with its firmware, architecture and login. A path that ends in .qcow2
// gets the bare disk, which has no room for those.
func (s *Store) WriteArchive(ctx context.Context, task *ui.Task, img Image, path string) error {
	bare := strings.HasSuffix(path, ".qcow2")
	switch {
	case img.Format == OVA:
		return ui.Errorf("an OVA cannot be put in a box archive").WithHint("share the .ova file itself.")
	case bare && (img.Format != QCOW2 || len(img.Extra) > 0):
		return ui.Errorf("%s cannot hold this box, which is not a single qcow2 disk", path).WithHint("end the name in .box.")
	case bare && img.LoginKey != "":
		return ui.Errorf("%s cannot hold the key that logs in to this box", path).WithHint("end the name in .box.")
	case bare && (img.Firmware == "uefi" || img.Vagrant):
		task.Warnf("a .qcow2 file does not record the box's firmware or login; a .box file does")
	}
	release, err := s.Hold(ctx, task)
	if err != nil {
		return err
	}
	defer release()
	out, err := createPending(path)
	if err != nil {
		return err
	}
	defer func() { _ = out.Cleanup() }()

	wait := task.Wait("writing " + path)
	defer wait.End()
	if bare {
		err = copyDisk(ctx, wait, out, img.Disk)
	} else {
		err = writeArchive(ctx, wait, out, img)
	}
	if err == nil {
		err = out.CloseAtomicallyReplace()
	}
	return about(path, err)
}

// CheckOutput reports whether WriteArchive could create path, and leaves nothing behind.
func (s *Store) CheckOutput(path string) error {
	out, err := createPending(path)
	if err != nil {
		return err
	}
	return out.Cleanup()
}

func createPending(path string) (*renameio.PendingFile, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() || strings.HasSuffix(path, "/") {
		return nil, ui.Errorf("%s is not a regular file", path).WithHint("name the file to write, such as base.box.")
	}
	out, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithPermissions(0o644))
	if failed, ok := errors.AsType[*fs.PathError](err); ok { // which names the temporary file
		return nil, ui.Errorf("%s cannot be written: %w", path, failed.Err).
			WithHint("name a file in a folder that exists and that you may write to.")
	}
	return out, err
}

// writeArchive writes a tar file in the layout of a version 2 Vagrant box, compressed with zstd.
func writeArchive(ctx context.Context, wait *ui.Wait, out io.Writer, img Image) error {
	disks := append([]Disk{img.Disk}, img.Extra...)
	m := manifest{
		Provider:     libvirtBoxes,
		Architecture: img.Arch,
		Devbox:       &ownManifest{archiveFormat, Meta{img.Firmware, img.Arch, img.Vagrant, img.LoginKey}},
	}
	for i, d := range disks {
		m.Disks = append(m.Disks, manifestDisk{fmt.Sprintf("disk%d.%s", i+1, d.Format), d.Digest})
	}
	text, err := json.MarshalIndent(m, "", "  ")
	if err != nil {
		return err
	}

	packed, err := zstd.NewWriter(out, zstd.WithEncoderConcurrency(2))
	if err != nil {
		return err
	}
	defer func() { _ = packed.Close() }()
	archive := tar.NewWriter(packed)
	if err := archive.WriteHeader(&tar.Header{Name: manifestName, Mode: 0o644, Size: int64(len(text))}); err != nil {
		return err
	}
	if _, err := archive.Write(text); err != nil {
		return err
	}
	for i, d := range disks {
		if err := archive.WriteHeader(&tar.Header{Name: m.Disks[i].Path, Mode: 0o644, Size: d.Size}); err != nil {
			return err
		}
		if err := copyDisk(ctx, wait, archive, d); err != nil {
			return err
		}
	}
	if err := archive.Close(); err != nil {
		return err
	}
	return packed.Close()
}

func copyDisk(ctx context.Context, wait *ui.Wait, out io.Writer, d Disk) error {
	file, err := os.Open(d.Path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	wait.Bytes(0, d.Size)
	return copyFrom(watched{ctx, file, wait})(out)
}
