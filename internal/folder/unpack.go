package folder

import (
	"archive/tar"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"devbox/internal/ui"
)

// fileWriter writes a file of an archive, as unpackFile does.
type fileWriter func(root *os.Root, name string, h *tar.Header, content io.Reader) error

// unpack writes what packScript sent into hostPath under the name base, or as
// hostPath if that is no folder. The archive has no say in where the copy goes.
func unpack(archive *tar.Reader, hostPath, base string, write fileWriter) error {
	first, err := archive.Next()
	if err != nil {
		return fmt.Errorf("the guest sent no archive: %w", err)
	}
	isDir := first.Typeflag == tar.TypeDir
	dir, name, err := destination(hostPath, base, isDir)
	if err != nil {
		return err
	}
	parent, err := os.OpenRoot(dir)
	if gone(err) {
		return ui.Errorf("the host has no folder to hold %s", hostPath).WithHint("create it first, with mkdir -p.")
	} else if err != nil {
		return err
	}
	defer func() { _ = parent.Close() }()
	if !isDir {
		if first.Typeflag != tar.TypeReg {
			return errors.New("the guest sent neither a file nor a folder")
		}
		return write(parent, name, first, archive)
	}
	if err := makeFolder(parent, name); err != nil {
		return err
	}
	root, err := parent.OpenRoot(name)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	if err := unpackContents(root, archive, write); err != nil || name == "." {
		return err
	}
	return setModeAndTime(parent, name, first)
}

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

func unpackContents(root *os.Root, archive *tar.Reader, write fileWriter) error {
	var dirs []*tar.Header
	for {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return fmt.Errorf("the guest's archive is damaged: %w", err)
		}
		if h.Name = path.Clean(h.Name); !filepath.IsLocal(h.Name) || h.Name == "." {
			return fmt.Errorf("the guest sent %q, which is not inside the copy", h.Name)
		}
		switch h.Typeflag {
		case tar.TypeDir:
			dirs = append(dirs, &tar.Header{Name: h.Name, Mode: h.Mode, ModTime: h.ModTime})
			err = makeFolder(root, h.Name)
		case tar.TypeReg, tar.TypeGNUSparse, tar.TypeSymlink, tar.TypeLink:
			err = write(root, h.Name, h, archive)
		}
		if err != nil {
			return err
		}
	}
	for _, h := range slices.Backward(dirs) {
		if err := setModeAndTime(root, h.Name, h); err != nil {
			return err
		}
	}
	return nil
}

// makeFolder leaves a real folder that can be written, whose own mode is set later.
func makeFolder(root *os.Root, name string) error {
	info, err := root.Lstat(name)
	switch {
	case err != nil:
		return root.Mkdir(name, 0o700)
	case !info.IsDir():
		return ui.Errorf("%s is in the way of a folder", filepath.Join(root.Name(), name)).WithHint("remove it, or copy to another place.")
	case info.Mode()&0o700 != 0o700 && name != ".":
		return root.Chmod(name, info.Mode().Perm()|0o700)
	}
	return nil
}

func unpackFile(root *os.Root, name string, h *tar.Header, content io.Reader) error {
	return replace(root, name, func(draft string) error { return createFile(root, draft, h, content) })
}

// createFile makes a file or link under a name that is not taken.
func createFile(root *os.Root, name string, h *tar.Header, content io.Reader) error {
	switch h.Typeflag {
	case tar.TypeSymlink:
		return root.Symlink(h.Linkname, name)
	case tar.TypeLink:
		return root.Link(h.Linkname, name)
	}
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return setModeAndTime(root, name, h)
}

// replace creates something under a draft name and renames it, so that a
// broken transfer keeps the old file, and no link is written through.
func replace(root *os.Root, name string, create func(draft string) error) error {
	draft := path.Join(path.Dir(name), ".devbox-"+rand.Text())
	err := create(draft)
	if err == nil {
		err = root.Rename(draft, name)
	}
	_ = root.Remove(draft) // It also outlives a rename onto another link to the same file.
	if err != nil {
		return fmt.Errorf("%s: %w", filepath.Join(root.Name(), name), err)
	}
	return nil
}

func setModeAndTime(root *os.Root, name string, h *tar.Header) error {
	if err := root.Chtimes(name, time.Time{}, h.ModTime); err != nil {
		return err
	}
	return root.Chmod(name, fs.FileMode(h.Mode&0o777))
}
