package box

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"devbox/internal/ui"
)

// local returns the store's copy of a file, or of a box in Vagrant's home, and copies it in if it is new or has changed.
func (s *Store) local(ctx context.Context, task *ui.Task, src source) (record, error) {
	before, err := stamp(src.origin)
	if err != nil {
		return record{}, err
	}
	stored, err := s.cached(func(r record) bool {
		return r.Origin == src.origin && r.Stamp == before && (src.listed == "" || r.Digests.has(src.listed))
	})
	if err != nil {
		return record{}, err
	}
	var r record
	if stored != nil {
		r = *stored
		err = s.verifyLocal(ctx, task, src, &r)
	} else {
		r, err = s.copyIn(ctx, task, src, before)
	}
	r.Kind, r.Name, r.Origin, r.Stamp, r.Replaced = src.kind, src.name, src.origin, before, false
	if r.For = ""; src.kind == KindVagrant {
		r.For = src.arch
	}
	return r, err
}

func (s *Store) copyIn(ctx context.Context, task *ui.Task, src source, before string) (record, error) {
	start := time.Now()
	var file record
	if src.kind == KindPath {
		wait := task.Wait("verifying " + filepath.Base(src.name))
		var err error
		file.Digests, err = hashFile(ctx, wait, src.origin, src.listed)
		wait.End()
		if err == nil && src.listed != "" {
			err = file.Digests.verify(src.listed, "its Vagrant metadata")
		}
		if err != nil {
			return record{}, err
		}
		if err := s.verifyLocal(ctx, task, src, &file); err != nil {
			return record{}, err
		}
	}
	r, err := s.stage(ctx, task, src.origin, "importing "+filepath.Base(src.name), func(u *unpacker) (c contents, err error) {
		if src.kind == KindPath {
			c, err = u.file(src.origin, file.Digests[0], false)
		} else {
			c, err = u.folder(src.origin)
		}
		if after, _ := stamp(src.origin); after != before {
			err = ui.Errorf("it changed while it was being read").WithHint("try again once nothing is writing to it.")
		}
		return c, err
	})
	if err != nil {
		return r, err
	}
	if src.kind == KindPath {
		r.Digests, r.Checksums = file.Digests, file.Checksums
	}
	task.Took("imported "+filepath.Base(src.name), start)
	return r, nil
}

// verifyLocal checks the source's checksum, if any. A checksum file that has vouched for r once is not asked again.
func (s *Store) verifyLocal(ctx context.Context, task *ui.Task, src source, r *record) error {
	if src.checksum == "" || r.Checksums != "" && r.Checksums == src.checksumFile() {
		return nil
	}
	name := src.origin
	if src.kind == KindAdded {
		name = r.Origin
	}
	want, err := s.published(ctx, task, src.checksum, name)
	if err != nil {
		return err
	}
	if src.checksumFile() != "" {
		r.Checksums = src.checksumFile()
	}
	return r.Digests.verify(want, src.authority())
}

// stamp sums up the size, time and inode of a file, or of every file in a folder.
func stamp(name string) (string, error) {
	name, err := filepath.EvalSymlinks(name)
	if err != nil {
		return "", err
	}
	var text []byte
	err = filepath.WalkDir(name, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := os.Lstat(path)
		if err != nil {
			return err
		}
		text = fmt.Appendf(text, "%q %d %d", path, info.Size(), info.ModTime().UnixNano())
		if stat, ok := info.Sys().(*syscall.Stat_t); ok {
			text = fmt.Appendf(text, " %d", stat.Ino)
		}
		return nil
	})
	return fileKey(string(text)), err
}
