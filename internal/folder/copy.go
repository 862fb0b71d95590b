package folder

import (
	"archive/tar"
	"bufio"
	"bytes"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"devbox/internal/guest"
	"devbox/internal/tree"
	"devbox/internal/ui"
)

//go:embed locate.sh
var locateScript string

const (
	// unpackScript clears the umask, which BusyBox applies in spite of -p.
	unpackScript = `cd "$1" && umask 0 && LC_ALL=C TAR_OPTIONS=--warning=no-timestamp exec tar -xpof -`

	// packScript gives a folder as "./" and its contents, and a file as the only member.
	packScript = `cd || exit
export LC_ALL=C TAR_OPTIONS=--no-unquote
if [ -d "$1" ]; then cd -P "$1" && exec tar -cf - .
elif [ -f "$1" ]; then cd -P "${1%/*}/" && exec tar -chf - "./${1##*/}"
else exit 66
fi`
	packMissing = 66
)

var errHungUp = errors.New("the guest's answer ended early")

// baseName is the name that a path's copy gets inside a folder. For "." the contents go there.
func baseName(source string) string {
	if name := path.Base(source); name != ".." && name != "/" {
		return name
	}
	return "."
}

// Upload copies a host file or folder to the guest as the SSH user, as scp -rp
// does: into guestPath if that is a folder, else under that name. A guest path
// that is not absolute starts at the user's home. Symlinks inside a folder stay links.
// Before is told the copy's absolute path in the guest, and can stop it.
func Upload(ctx context.Context, r guest.Runner, hostPath, guestPath string, before func(target string) error) error {
	source, isDir, err := findSource(hostPath)
	if err != nil {
		return err
	}
	dir, name, err := locate(ctx, r, guest.Slashed(r, guestPath), baseName(hostPath), isDir)
	if err != nil {
		return err
	}
	if err := before(path.Join(dir, name)); err != nil {
		return err
	}
	if name == "." {
		// BusyBox refuses an archive with no members.
		if children, err := os.ReadDir(source); len(children) == 0 {
			return err
		}
	}
	reader, writer := io.Pipe()
	packed := make(chan error, 1)
	go func() {
		buffer := bufio.NewWriterSize(writer, 256<<10)
		err := packer{archive: tar.NewWriter(buffer), reopen: true}.packAll(source, name)
		if err == nil {
			err = buffer.Flush()
		}
		packed <- err
		_ = writer.Close()
	}()
	err = r.Run(ctx, guest.Command{Script: unpackScript, Args: []string{dir}, Stdin: reader, Windows: onWindows("Receive-Archive", dir, reader)})
	reader.CloseWithError(errHungUp)
	if packErr := <-packed; packErr != nil && !errors.Is(packErr, errHungUp) {
		return packErr
	}
	if _, ok := errors.AsType[*guest.ExitError](err); ok {
		return ui.Errorf("cannot write %s in the guest: %w", path.Join(dir, name), err).
			WithHint("check that there is room. Where only root may write, copy to the home folder and move it with sudo.")
	}
	return err
}

// UploadAll is Upload for one source or several. Several need a folder to go into, and none is copied unless all exist.
func UploadAll(ctx context.Context, r guest.Runner, hostPaths []string, guestPath string, before func(target string) error) error {
	if len(hostPaths) == 1 {
		return Upload(ctx, r, hostPaths[0], guestPath, before)
	}
	for _, hostPath := range hostPaths {
		if _, _, err := findSource(hostPath); err != nil {
			return err
		}
	}
	_, name, err := locate(ctx, r, guest.Slashed(r, guestPath), "", false)
	if err != nil {
		return err
	}
	if name != "" {
		return NoFolderForSeveral(guestPath + " in the guest")
	}
	for _, hostPath := range hostPaths {
		if err := Upload(ctx, r, hostPath, guestPath, before); err != nil {
			return err
		}
	}
	return nil
}

// NoFolderForSeveral is the error for a copy of several sources to a destination that is no folder.
func NoFolderForSeveral(destination string) error {
	return ui.Errorf("several sources need a folder to go into, and %s is not a folder", destination).WithHint("create it first, with mkdir -p.")
}

// findSource follows a symlink that the user has named.
func findSource(hostPath string) (source string, isDir bool, err error) {
	info, err := os.Stat(hostPath)
	if errors.Is(err, fs.ErrPermission) {
		return "", false, err
	}
	if err != nil || !info.IsDir() && !info.Mode().IsRegular() {
		return "", false, ui.Errorf("there is no file or folder %s on the host", hostPath).
			WithHint("check the path; one in a guest is written MACHINE:PATH.")
	}
	source, err = filepath.EvalSymlinks(hostPath)
	return source, info.IsDir(), err
}

// locate returns the guest folder to unpack in, and the name that the copy gets there.
func locate(ctx context.Context, r guest.Runner, guestPath, base string, isDir bool) (dir, name string, err error) {
	target := guest.FromHome(guestPath)
	if trimmed := strings.TrimRight(target, "/"); trimmed != "" {
		target = trimmed
	}
	var output cappedBuffer
	if err := r.Run(ctx, guest.Command{Script: locateScript, Args: []string{target}, Stdout: &output, Windows: onWindows("Show-Target", target, nil)}); err != nil {
		return "", "", err
	}
	_, answer, _ := strings.Cut(string(output), "\x00")
	what, target, _ := strings.Cut(strings.TrimSuffix(answer, "\x00"), " ")
	switch {
	case what == "folder":
		return target, base, nil
	case what == "special", what == "file" && isDir:
		return "", "", ui.Errorf("%s in the guest is neither a folder nor something that this copy can replace", guestPath).WithHint("choose another name.")
	case what == "nowhere", !isDir && strings.HasSuffix(guestPath, "/"):
		return "", "", ui.Errorf("the guest has no folder to hold %s", guestPath).WithHint("create it first, with mkdir -p.")
	case what != "file" && what != "new":
		return "", "", fmt.Errorf("the guest's shell printed %.80q", output)
	}
	dir, name = path.Split(target)
	return dir, name, nil
}

// cappedBuffer holds a short answer from a guest.
type cappedBuffer []byte

func (b *cappedBuffer) Write(data []byte) (int, error) {
	if len(*b) > 1<<20 {
		return 0, bytes.ErrTooLarge
	}
	*b = append(*b, data...)
	return len(data), nil
}

// Download is Upload's reverse. Whatever the guest sends, nothing is written outside the copy, and no device or
// setuid file is made. With keepNewer, the host's files stay that were changed later than the guest's.
func (h Host) Download(ctx context.Context, r guest.Runner, guestPath, hostPath string, keepNewer bool, copied *Copied) error {
	return receive(ctx, r, guestPath, func(archive *tar.Reader) error {
		first, err := archive.Next()
		if err != nil {
			return fmt.Errorf("the guest sent no archive: %w", err)
		}
		dir, name, err := destination(hostPath, baseName(guest.FromHome(guest.Slashed(r, guestPath))), first.Typeflag == tar.TypeDir)
		if err != nil {
			return err
		}
		u, err := h.unpacker(dir, name, copied)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
			return ui.Errorf("the host has no folder to hold %s", hostPath).WithHint("create it first, with mkdir -p.")
		} else if err != nil {
			return err
		}
		defer u.close()
		u.spare = func(_ string, old tree.Entry, member *tar.Header, _ io.Reader) (bool, error) {
			return keepNewer && old.Time > member.ModTime.UnixNano(), nil
		}
		return u.unpack(archive, first)
	})
}

// destination is inside hostPath under the name base, or hostPath itself if that is no folder.
func destination(hostPath, base string, isDir bool) (dir, name string, err error) {
	info, err := os.Stat(hostPath)
	switch {
	case err == nil && info.IsDir(), err != nil && !isDir && strings.HasSuffix(hostPath, "/"):
		return hostPath, base, nil
	case err == nil && (isDir || !info.Mode().IsRegular()):
		return "", "", ui.Errorf("%s is neither a folder nor something that this copy can replace", hostPath).WithHint("choose another name.")
	case err == nil:
		if hostPath, err = filepath.EvalSymlinks(hostPath); err != nil {
			return "", "", err
		}
	}
	hostPath = filepath.Clean(hostPath)
	return filepath.Dir(hostPath), filepath.Base(hostPath), nil
}

// receive gives read an archive of a guest's file or folder, as packScript makes it.
func receive(ctx context.Context, r guest.Runner, guestPath string, read func(*tar.Reader) error) error {
	source := guest.FromHome(guest.Slashed(r, guestPath))
	running, cancel := context.WithCancel(ctx)
	defer cancel()
	reader, writer := io.Pipe()
	ended := make(chan error, 1)
	go func() {
		err := r.Run(running, guest.Command{Script: packScript, Args: []string{source}, Stdout: writer, Windows: onWindows("Send-Archive", source, nil)})
		ended <- err
		writer.CloseWithError(errHungUp)
	}()
	err := read(tar.NewReader(reader))
	if err == nil {
		// tar pads its output, and its status comes after that.
		if _, err = io.CopyN(io.Discard, reader, 1<<20); err == nil {
			err = errors.New("the guest sent more than an archive")
		} else {
			err = nil
		}
	}
	if err != nil && !errors.Is(err, errHungUp) {
		cancel()
		_ = reader.Close()
		<-ended //nolint:errcheck // It was cancelled just now.
		return err
	}
	runErr := <-ended
	exit, exited := errors.AsType[*guest.ExitError](runErr)
	switch {
	case exited && exit.Status == packMissing:
		return ui.Errorf("there is no file or folder %s in the guest", guestPath).
			WithHint("check the path, and that the SSH user may read it. A relative one starts at that user's home.")
	case exited:
		return ui.Errorf("cannot read %s in the guest: %w", guestPath, runErr).WithHint("check that the SSH user may read all of it.")
	case runErr != nil:
		return runErr
	}
	return err
}
