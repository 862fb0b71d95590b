package folder

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// smallFile is the size up to which a file is read before its size is declared, so that it may change meanwhile.
	smallFile = 1 << 20
	// ustarLimit is the size that PAX can only give in a record that BusyBox ignores.
	ustarLimit = 8 << 30
)

var errShrank = errors.New("shrank while it was being copied")

// Pack writes a tar of a folder's contents, with their modes, symlinks and
// times, owned by 0:0. Sockets, pipes and devices are left out.
func Pack(w io.Writer, hostDir string) error {
	root, err := hostFolder(hostDir)
	if err != nil {
		return err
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

func (p packer) pack(source, name string) error {
	e, err := lstat(source)
	if err != nil {
		return err
	}
	if e.kind != directory {
		_, err := packFile(p.archive, source, name, false)
		return err
	}
	children, err := os.ReadDir(source)
	if err != nil {
		return err
	}
	first := e
	if p.reopen {
		first.mode |= 0o700
	}
	if name != "." {
		if err := p.archive.WriteHeader(header(name, first)); err != nil {
			return err
		}
	}
	for _, child := range children {
		if err := p.pack(filepath.Join(source, child.Name()), path.Join(name, child.Name())); err != nil {
			return err
		}
	}
	if name != "." && p.reopen {
		return p.archive.WriteHeader(header(name, e))
	}
	return nil
}

// header uses GNU's format, in which every tar reads names of any length and bytes.
func header(name string, e entry) *tar.Header {
	h := &tar.Header{Format: tar.FormatGNU, Name: name, Mode: e.mode, ModTime: time.Unix(0, e.mtime)}
	switch e.kind {
	case directory:
		h.Typeflag, h.Name = tar.TypeDir, name+"/"
	case symlink:
		h.Typeflag = tar.TypeSymlink
	default:
		h.Typeflag, h.Size = tar.TypeReg, e.size
	}
	return h
}

// packFile adds a file or symlink, and returns what it wrote: nothing, if the
// path is neither by now. With exact, a file's time keeps its fraction of a second.
func packFile(archive *tar.Writer, source, name string, exact bool) (entry, error) {
	e, err := lstat(source)
	switch {
	case err != nil:
	case e.kind == symlink:
		e, err = packLink(archive, source, name, e)
	case e.kind == regular:
		e, err = packRegular(archive, source, name, exact)
	default:
		e = entry{}
	}
	return e, err
}

func packLink(archive *tar.Writer, source, name string, e entry) (entry, error) {
	target, err := os.Readlink(source)
	if err != nil {
		return entry{}, unlessGone(err)
	}
	h := header(name, e)
	h.Linkname, e.sum = target, sumOf(target)
	return e, archive.WriteHeader(h)
}

func packRegular(archive *tar.Writer, source, name string, exact bool) (entry, error) {
	file, err := openFile(source)
	if err != nil {
		return entry{}, unlessGone(err)
	}
	defer func() { _ = file.Close() }()
	var st unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &st); err != nil {
		return entry{}, err
	}
	e := hostEntry(&st)
	if e.kind != regular {
		return entry{}, nil
	}
	content := io.Reader(file)
	if e.size <= smallFile {
		data := bytes.NewBuffer(make([]byte, 0, e.size+bytes.MinRead))
		if e.size, err = data.ReadFrom(io.LimitReader(file, e.size)); err != nil {
			return entry{}, err
		}
		content = data
	}
	h := header(name, e)
	if exact && e.size < ustarLimit {
		h.Format = tar.FormatPAX
	}
	if err := archive.WriteHeader(h); err != nil {
		return entry{}, err
	}
	hash := sha256.New()
	if _, err = io.CopyN(io.MultiWriter(archive, hash), content, e.size); errors.Is(err, io.EOF) {
		err = fmt.Errorf("%s %w", source, errShrank)
	}
	e.sum = hex.EncodeToString(hash.Sum(nil))
	return e, err
}

func unlessGone(err error) error {
	if gone(err) {
		return nil
	}
	return err
}
