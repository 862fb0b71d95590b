package folder

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"syscall"
	"time"

	"devbox/internal/tree"
	"devbox/internal/ui"
)

// Pack writes a tar of a folder's contents, with their modes, symlinks and
// times, owned by 0:0. Sockets, pipes and devices are left out.
func Pack(w io.Writer, hostDir string) error {
	root, isDir, err := findSource(hostDir)
	if err != nil || !isDir {
		return ui.Errorf("there is no folder %s on the host", hostDir)
	}
	return packer{archive: tar.NewWriter(w)}.packAll(root, ".")
}

type packer struct {
	archive *tar.Writer
	// reopen writes each folder twice: writable before its contents, and as it
	// is after them. BusyBox sets a folder's mode and time at once.
	reopen bool
}

// packAll writes a whole archive of a host path, under a name. The name "." stands for a folder's contents.
func (p packer) packAll(source, name string) error {
	if err := p.pack(source, name); err != nil {
		return err
	}
	return p.archive.Close()
}

// pack passes over what has gone since its folder was read.
func (p packer) pack(source, name string) error {
	info, err := os.Lstat(source)
	switch {
	case err != nil:
	case info.IsDir():
		err = p.packFolder(source, name, info)
	case info.Mode().IsRegular():
		err = p.packFile(source, name)
	case info.Mode()&fs.ModeSymlink != 0:
		h := header(name, tar.TypeSymlink, info)
		if h.Linkname, err = os.Readlink(source); err == nil {
			err = p.archive.WriteHeader(h)
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (p packer) packFolder(source, name string, info fs.FileInfo) error {
	children, err := os.ReadDir(source)
	if err != nil {
		return err
	}
	first := header(name+"/", tar.TypeDir, info)
	if p.reopen {
		first.Mode |= 0o700
	}
	if name != "." {
		if err := p.archive.WriteHeader(first); err != nil {
			return err
		}
	}
	for _, child := range children {
		if err := p.pack(filepath.Join(source, child.Name()), path.Join(name, child.Name())); err != nil {
			return err
		}
	}
	if name != "." && p.reopen {
		return p.archive.WriteHeader(header(name+"/", tar.TypeDir, info))
	}
	return nil
}

// header uses GNU's format, in which every tar reads names of any length and bytes.
func header(name string, kind byte, info fs.FileInfo) *tar.Header {
	mode := int64(info.Sys().(*syscall.Stat_t).Mode & 0o7777)
	return &tar.Header{Format: tar.FormatGNU, Typeflag: kind, Name: name, Mode: mode, ModTime: info.ModTime().Truncate(time.Second)}
}

func (p packer) packFile(source, name string) error {
	file, err := os.OpenFile(source, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return err
	}
	h, content := header(name, tar.TypeReg, info), io.Reader(file)
	// A small file is read before its size is declared, so that it may change meanwhile.
	if h.Size = info.Size(); h.Size <= tree.PartSize {
		data := bytes.NewBuffer(make([]byte, 0, h.Size+bytes.MinRead))
		if h.Size, err = data.ReadFrom(io.LimitReader(file, h.Size)); err != nil {
			return err
		}
		content = data
	}
	if err := p.archive.WriteHeader(h); err != nil {
		return err
	}
	if _, err = io.CopyN(p.archive, content, h.Size); errors.Is(err, io.EOF) {
		return fmt.Errorf("%s shrank while it was being copied", source)
	}
	return err
}
