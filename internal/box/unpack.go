package box

import (
	"bufio"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"devbox/internal/ui"
)

// contents is a box whose disks are checked, and still in the staging folder.
type contents struct {
	disks []Disk
	meta  Meta
}

// unpacker writes one box's files into its staging folder, under names of its own choosing.
type unpacker struct {
	ctx     context.Context
	store   *Store
	wait    *ui.Wait
	dir     string
	limit   int64
	written int64
	// passed counts what has been read of a container image's layers.
	passed int64
}

// stage runs unpack in a fresh folder, then moves the disks into the store. The caller has claimed origin.
func (s *Store) stage(ctx context.Context, task *ui.Task, origin, doing string, unpack func(*unpacker) (contents, error)) (record, error) {
	limit, err := s.limit()
	if err != nil {
		return record{}, err
	}
	dir := filepath.Join(s.stagingDir(), fileKey(origin))
	if err := errors.Join(os.RemoveAll(dir), os.MkdirAll(dir, 0o700), os.MkdirAll(s.imageDir(), 0o700)); err != nil {
		return record{}, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	wait := task.Wait(doing)
	defer wait.End()
	c, err := unpack(&unpacker{ctx: ctx, store: s, wait: wait, dir: dir, limit: limit})
	if ctx.Err() != nil {
		err = ctx.Err()
	}
	if err != nil {
		return record{}, err
	}
	for _, d := range c.disks {
		if err := errors.Join(os.Chmod(d.Path, 0o444), flush(d.Path)); err != nil {
			return record{}, err
		}
	}
	for _, d := range c.disks {
		if err := os.Rename(d.Path, s.diskPath(d)); err != nil {
			return record{}, err
		}
	}
	return record{Disks: c.disks, Meta: c.meta, Digests: digests{digest(c.disks[0].Digest)}}, flush(s.imageDir())
}

func flush(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// unpackFile stores a verified download, and may move the file to do so.
func (s *Store) unpackFile(ctx context.Context, task *ui.Task, src source, path string, sums digests) (record, error) {
	r, err := s.stage(ctx, task, Public(src.origin), "unpacking "+src.name, func(u *unpacker) (contents, error) {
		return u.file(path, sums[0], true)
	})
	r.Digests = sums
	return r, err
}

// file unpacks a box of any kind. sum is its SHA-256.
func (u *unpacker) file(path string, sum digest, movable bool) (contents, error) {
	file, size, err := openSized(path)
	if err != nil {
		return contents{}, err
	}
	defer func() { _ = file.Close() }()
	head, err := readHead(file)
	if err != nil {
		return contents{}, err
	}
	u.wait.Bytes(0, size)
	in := bufio.NewReaderSize(watched{u.ctx, file, u.wait}, copyBuffer)

	switch kind := sniff(head); kind {
	case unknownContent:
		return contents{}, notAnImage(head)
	case qcow2Content, rawContent:
		// A raw image is copied even so, to give it holes.
		if moved := filepath.Join(u.dir, "download"); movable && kind == qcow2Content && os.Rename(path, moved) == nil {
			return u.single(Disk{Path: moved, Digest: string(sum)}, nil)
		}
		return u.single(u.write(copyFrom(in), sum))
	case zipContent:
		return u.zip(file, size)
	case tarContent:
		if ova, err := isOVA(io.NewSectionReader(file, 0, size)); err != nil {
			return contents{}, err
		} else if !ova {
			return u.tar(in)
		}
		disk, err := u.write(copyFrom(in), sum)
		disk.Format = OVA
		return contents{disks: []Disk{disk}}, err
	default:
		return u.compressed(kind, in)
	}
}

func (u *unpacker) compressed(kind content, in *bufio.Reader) (contents, error) {
	plain, done, err := u.decompress(kind, in)
	defer done()
	if err != nil {
		return contents{}, err
	}
	in = bufio.NewReader(plain)
	head, err := in.Peek(headSize)
	if err != nil && !errors.Is(err, io.EOF) {
		return contents{}, err
	}
	switch sniff(head) {
	case tarContent:
		return u.tar(in)
	case qcow2Content, rawContent:
		return u.single(u.write(copyFrom(in), ""))
	default:
		return contents{}, notAnImage(head)
	}
}

// single makes a box of one staged file.
func (u *unpacker) single(disk Disk, err error) (contents, error) {
	if err == nil {
		disk, err = inspect(u.ctx, disk)
	}
	return contents{disks: []Disk{disk}}, err
}

// admit counts n more bytes against the limit.
func (u *unpacker) admit(n int) error {
	if u.written += int64(n); u.written > u.limit {
		return tooLarge(u.limit)
	}
	return u.ctx.Err()
}

// write stages what fill writes. It computes the digest unless that is known.
func (u *unpacker) write(fill func(io.Writer) error, known digest) (Disk, error) {
	file, err := os.CreateTemp(u.dir, "")
	if err != nil {
		return Disk{}, err
	}
	w := &sparseWriter{file: file, admit: u.admit}
	if known == "" {
		w.hash = sha256.New()
	}
	if err = fill(w); err == nil {
		err = file.Truncate(w.size)
	}
	if closeErr := file.Close(); err == nil {
		err = closeErr
	}
	disk := Disk{Path: file.Name(), Digest: string(known), Size: w.size}
	if known == "" {
		disk.Digest = fmt.Sprintf("sha256:%x", w.hash.Sum(nil))
	}
	return disk, err
}
