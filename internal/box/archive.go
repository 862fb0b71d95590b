package box

import (
	"archive/tar"
	"archive/zip"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"devbox/internal/ui"
)

const (
	maxMembers      = 1000
	maxZipDirectory = 4 << 20
	unsafeHint      = "a box holds only plain files and folders of its own. Do not use this one."
)

// members is an archive's files, staged, by their names in the archive.
type members struct {
	files map[string]Disk
	seen  int
}

// admit refuses a member that no honest box holds.
func (m *members) admit(name string, mode fs.FileMode) error {
	switch m.seen++; {
	case m.seen > maxMembers:
		return ui.Errorf("the archive holds more than the limit of %d files", maxMembers).WithHint("a box is a disk image, not a tree of files.")
	case !filepath.IsLocal(name):
		return ui.Errorf("the path %q leaves the archive", name).WithHint(unsafeHint)
	case !mode.IsRegular() && !mode.IsDir():
		return ui.Errorf("%q in the archive is a link or a device", name).WithHint(unsafeHint)
	}
	return nil
}

// add stages a member. Its name is only a key, and never reaches the file system.
func (m *members) add(u *unpacker, name string, mode fs.FileMode, open func() (io.ReadCloser, error)) error {
	if err := m.admit(name, mode); err != nil || mode.IsDir() {
		return err
	}
	r, err := open()
	if err != nil {
		return unreadable(err)
	}
	defer func() { _ = r.Close() }()
	if m.files == nil {
		m.files = map[string]Disk{}
	}
	m.files[path.Clean(name)], err = u.write(copyFrom(explained(r)), "")
	return err
}

// eachInTar calls visit for each member, with a reader of its content.
func eachInTar(r io.Reader, visit func(name string, mode fs.FileMode, content io.Reader) error) error {
	for archive := tar.NewReader(r); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return unreadable(err)
		}
		mode := fs.ModeIrregular
		switch header.Typeflag {
		case tar.TypeReg, tar.TypeGNUSparse:
			mode = 0
		case tar.TypeDir, tar.TypeXGlobalHeader:
			mode = fs.ModeDir
		}
		if header.Typeflag == tar.TypeXGlobalHeader {
			header.Name = "." // GNU tar gives these an absolute name
		}
		if err := visit(header.Name, mode, archive); err != nil {
			return err
		}
	}
}

// isOVA reads only the headers of a tar file. A Vagrant box for VirtualBox holds an .ovf too, but is no OVA.
func isOVA(file io.ReadSeeker) (bool, error) {
	var m members
	var ovf, vagrant bool
	err := eachInTar(file, func(name string, mode fs.FileMode, _ io.Reader) error {
		ovf = ovf || isOVF(name)
		vagrant = vagrant || path.Clean(name) == manifestName
		return m.admit(name, mode)
	})
	return ovf && !vagrant, err
}

func isOVF(name string) bool { return strings.EqualFold(path.Ext(name), ".ovf") }

func (u *unpacker) tar(r io.Reader) (contents, error) {
	var m members
	err := eachInTar(r, func(name string, mode fs.FileMode, content io.Reader) error {
		return m.add(u, name, mode, func() (io.ReadCloser, error) { return io.NopCloser(content), nil })
	})
	if err != nil {
		return contents{}, err
	}
	// A compressor's own checksum comes after the archive's end.
	if _, err := u.write(copyFrom(r), ""); err != nil {
		return contents{}, err
	}
	return m.assemble(u.ctx)
}

// rationed is a file of which only so much may be read.
type rationed struct {
	file io.ReaderAt
	left int64
}

func (r *rationed) ReadAt(p []byte, offset int64) (int, error) {
	if r.left -= int64(len(p)); r.left < 0 {
		return 0, errors.New("its list of files is too long")
	}
	return r.file.ReadAt(p, offset)
}

func (u *unpacker) zip(file io.ReaderAt, size int64) (contents, error) {
	// The zip package keeps the whole directory in memory.
	source := &rationed{file, maxZipDirectory}
	archive, err := zip.NewReader(source, size)
	if err != nil {
		return contents{}, unreadable(err)
	}
	source.left = 2*size + maxZipDirectory
	var m members
	for _, member := range archive.File {
		if err := m.add(u, member.Name, member.Mode(), member.Open); err != nil {
			return contents{}, err
		}
		u.wait.Bytes(u.written, 0)
	}
	return m.assemble(u.ctx)
}

// folder copies a box that Vagrant has unpacked.
func (u *unpacker) folder(dir string) (contents, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return contents{}, err
	}
	defer func() { _ = root.Close() }()
	var m members
	err = fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		var file *os.File
		if entry.Type().IsRegular() {
			if file, err = root.Open(name); err != nil {
				return err
			}
			defer func() { _ = file.Close() }()
		}
		return m.add(u, name, entry.Type(), func() (io.ReadCloser, error) { return io.NopCloser(watched{u.ctx, file, u.wait}), nil })
	})
	if err != nil {
		return contents{}, err
	}
	return m.assemble(u.ctx)
}
