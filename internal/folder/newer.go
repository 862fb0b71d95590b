package folder

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Newer guards the host's files that a Download would replace with other, older content: they may be the user's edits.
type Newer struct {
	// Keep leaves them alone. Otherwise they are replaced, once a copy is in the folder SaveIn, if that is set.
	Keep   bool
	SaveIn string
	// Found lists them, by their path from Base if they are below it.
	Found []string
	Base  string
}

var errKept = errors.New("the host's file is kept")

// unpackFile is a fileWriter.
func (n *Newer) unpackFile(root *os.Root, name string, h *tar.Header, content io.Reader) error {
	err := replace(root, name, func(draft string) error {
		if err := createFile(root, draft, h, content); err != nil {
			return err
		}
		ours, err := root.Lstat(name)
		if err != nil || !ours.Mode().IsRegular() || !ours.ModTime().After(h.ModTime) || sameContent(root, name, draft) {
			return nil //nolint:nilerr // What cannot be seen is not newer.
		}
		return n.spare(root, name, ours)
	})
	if errors.Is(err, errKept) {
		return nil
	}
	return err
}

func (n *Newer) spare(root *os.Root, name string, info fs.FileInfo) error {
	shown, err := filepath.Abs(filepath.Join(root.Name(), name))
	if err != nil {
		return err
	}
	if way, err := filepath.Rel(n.Base, shown); err == nil && filepath.IsLocal(way) {
		shown = way
	}
	if !n.Keep && n.SaveIn != "" {
		saved := filepath.Join(n.SaveIn, shown)
		if _, err := os.Lstat(saved); err == nil {
			return nil // an earlier source has replaced the user's own
		}
		if err := saveCopy(root, name, info, saved); err != nil {
			return fmt.Errorf("it is newer than the guest's, and stays because no copy of it can be saved: %w", err)
		}
	}
	n.Found = append(n.Found, shown)
	if n.Keep {
		return errKept
	}
	return nil
}

func saveCopy(root *os.Root, name string, info fs.FileInfo, target string) error {
	file, err := root.Open(name)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if err := os.MkdirAll(filepath.Dir(target), 0o700); err != nil {
		return err
	}
	dir, err := os.OpenRoot(filepath.Dir(target))
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	return unpackFile(dir, filepath.Base(target), &tar.Header{Mode: int64(info.Mode().Perm()), ModTime: info.ModTime()}, file)
}

// sameContent is false unless both are regular files that can be read.
func sameContent(root *os.Root, a, b string) bool {
	digest := func(name string) []byte {
		if info, err := root.Lstat(name); err != nil || !info.Mode().IsRegular() {
			return nil
		}
		file, err := root.Open(name)
		if err != nil {
			return nil
		}
		defer func() { _ = file.Close() }()
		hash := sha256.New()
		if _, err := io.Copy(hash, file); err != nil {
			return nil
		}
		return hash.Sum(nil)
	}
	first := digest(a)
	return first != nil && bytes.Equal(first, digest(b))
}
