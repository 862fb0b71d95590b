package tree

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"hash"
	"io"
	"time"

	"golang.org/x/sys/unix"
)

// PartSize is the most of one file that travels at once.
const PartSize = 1 << 20

// Part is a file from some offset on, or a symlink's target.
type Part struct {
	Name   string
	Offset int64
}

// Outcome is what a name stands for after it was read or changed, or why that failed.
type Outcome struct {
	Entry
	Fault Fault
	Data  []byte
}

// Read returns each part, up to PartSize, of the version that is in the index.
// Only a file that is open for writing may have changed since.
func (t *Tree) Read(parts []Part) ([]Outcome, error) {
	if err := t.enter(); err != nil {
		return nil, err
	}
	defer t.leave()
	outcomes := make([]Outcome, len(parts))
	for i, part := range parts {
		var data []byte
		outcomes[i] = t.read(part.Name, func(content io.ReaderAt, size int64) error {
			data = make([]byte, max(0, min(PartSize, size-part.Offset)))
			_, err := io.ReadFull(io.NewSectionReader(content, part.Offset, PartSize), data)
			return err
		})
		if outcomes[i].Fault == "" {
			outcomes[i].Data = data
		}
	}
	return outcomes, nil
}

// Sums fills in the sums of files and symlinks, and returns their entries.
func (t *Tree) Sums(names []string) ([]Outcome, error) {
	if err := t.enter(); err != nil {
		return nil, err
	}
	defer t.leave()
	outcomes := make([]Outcome, len(names))
	buffer := make([]byte, 128<<10)
	for i, name := range names {
		sum := NewSummer(name)
		outcomes[i] = t.read(name, func(content io.ReaderAt, size int64) error {
			_, err := io.CopyBuffer(sum, io.NewSectionReader(content, 0, size), buffer)
			return err
		})
		if outcomes[i].Fault == "" {
			outcomes[i].Sum = sum.Sum()
			t.set(name, outcomes[i].Entry)
		}
	}
	return outcomes, nil
}

func (t *Tree) read(name string, use func(content io.ReaderAt, size int64) error) Outcome {
	e := t.index.Get(name)
	dir, base, err := t.holder(name)
	switch {
	case err != nil:
	case e.Kind == Link:
		err = readLink(dir, base, e, use)
	case e.Kind == File:
		e, err = t.readFile(dir, base, e, use)
	default:
		err = Changed
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = Changed
	}
	if err != nil {
		t.suspects[name] = true
		return Outcome{Fault: faultOf(err)}
	}
	t.set(name, e)
	return Outcome{Entry: e}
}

func readLink(dir int, base string, e Entry, use func(io.ReaderAt, int64) error) error {
	target := make([]byte, unix.PathMax)
	size, err := unix.Readlinkat(dir, base, target)
	if now, _ := statAt(dir, base); !now.IsVersion(e) {
		return Changed
	}
	if err != nil {
		return err
	}
	return use(bytes.NewReader(target[:size]), int64(size))
}

func (t *Tree) readFile(dir int, base string, e Entry, use func(io.ReaderAt, int64) error) (Entry, error) {
	fd, err := unix.Openat(dir, base, unix.O_RDONLY|openFile, 0)
	if err != nil {
		return e, err
	}
	defer func() { _ = unix.Close(fd) }()
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return e, err
	}
	if entryOf(&st).Kind != File {
		return e, Changed
	}
	leased, busy := t.shutOutWriters(fd)
	if leased {
		_ = setLease(fd, unix.F_UNLCK)
	}
	if busy != nil {
		// A log that grows all the time would otherwise never be read. Its stamp will show that it has changed again.
		e.Stamp |= writingBit
		return e, use(descriptor(fd), e.Size)
	}
	awaitTick(st.Ctim.Nano())
	if err := use(descriptor(fd), e.Size); err != nil {
		return e, err
	}
	if err := unix.Fstat(fd, &st); err != nil || !entryOf(&st).IsVersion(e) {
		return e, Changed
	}
	return e, nil
}

// awaitTick returns once a further write to a file would get another ctime.
func awaitTick(ctime int64) {
	const longestWait = int64(50 * time.Millisecond)
	var tick int64
	if ctime%int64(time.Second) == 0 {
		tick = int64(2 * time.Second) // the file system keeps whole seconds, or even ones
	}
	for {
		var now unix.Timespec
		_ = unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now) // the clock that stamps files
		if ahead := ctime + tick - now.Nano(); ahead < 0 || ahead > tick+longestWait {
			return
		}
		pause := unix.NsecToTimespec(int64(time.Millisecond))
		_ = unix.Nanosleep(&pause, nil)
	}
}

// descriptor spares each file the system calls that an os.File starts with.
type descriptor int

func (d descriptor) ReadAt(p []byte, offset int64) (done int, err error) {
	for done < len(p) {
		n, err := unix.Pread(int(d), p[done:], offset+int64(done))
		if err != nil {
			return done, err
		}
		if n == 0 {
			return done, io.EOF
		}
		done += n
	}
	return done, nil
}

func (d descriptor) WriteAt(p []byte, offset int64) (done int, err error) {
	for done < len(p) {
		n, err := unix.Pwrite(int(d), p[done:], offset+int64(done))
		if err != nil {
			return done, err
		}
		done += n
	}
	return done, nil
}

// Summer makes an Entry's Sum of what is written to it.
type Summer struct {
	hash hash.Hash
	// index collects a git index, and is nil for any other file.
	index *bytes.Buffer
}

// NewSummer needs the file's name, because a git index is summed by what is staged in it.
func NewSummer(name string) *Summer {
	s := &Summer{hash: sha256.New()}
	if IsGitIndex(name) {
		s.index = &bytes.Buffer{}
	}
	return s
}

func (s *Summer) Write(p []byte) (int, error) {
	if s.index != nil && s.index.Len()+len(p) > LargestGitIndex {
		s.index = nil
	}
	if s.index != nil {
		s.index.Write(p)
	}
	return s.hash.Write(p)
}

// Sum may be called once.
func (s *Summer) Sum() string {
	if s.index != nil {
		if index, ok := ParseGitIndex(s.index.Bytes()); ok {
			return index.Sum
		}
	}
	return string(s.hash.Sum(nil))
}
