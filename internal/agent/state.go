package agent

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"devbox/internal/tree"
)

// folderState is what a guest keeps of a folder: its mark, and a copy of the base for when its disk goes back in time.
//
// The file "mark" holds "1 ID STEP INODE BOOT", where 1 is the format. It counts only during that boot, since a power
// cut may have undone what it vouches for. Once all of that is on the disk, it is copied to "mark-flushed".
type folderState struct {
	dir, folder string
	inode       uint64
	boot        string
	owner       tree.Owner
	lock        *os.File

	mu        sync.Mutex
	unflushed string
	timer     *time.Timer
	flushing  sync.Mutex
}

const (
	markFile, flushedFile = "mark", "mark-flushed"
	// flushDelay lets a run of saves share one flush.
	flushDelay = time.Second
)

func hasState(dir string) bool {
	_, err := os.Stat(dir)
	return err == nil
}

func (s *Server) openState(dir string, t *tree.Tree) (*folderState, error) {
	if err := s.makeFolders(dir, 0o700); err != nil {
		return nil, err
	}
	boot, _ := os.ReadFile(filepath.Join(s.Root, "proc/sys/kernel/random/boot_id")) // without it, each boot passes for the same
	state := &folderState{dir: dir, folder: t.Path(), inode: t.Inode(), boot: "boot-" + strings.TrimSpace(string(boot)), owner: s.User}
	var err error
	if state.lock, err = state.create("lock", 0); err != nil {
		return nil, err
	}
	state.endEarlierAgent()
	return state, nil
}

// endEarlierAgent is for one whose host was killed, or that a snapshot has brought back. It finishes its request first.
func (s *folderState) endEarlierAgent() {
	for range 3000 {
		lock := unix.Flock_t{Type: unix.F_WRLCK}
		if err := unix.FcntlFlock(s.lock.Fd(), unix.F_SETLK, &lock); !errors.Is(err, unix.EAGAIN) {
			return
		}
		if unix.FcntlFlock(s.lock.Fd(), unix.F_GETLK, &lock) == nil && lock.Pid > 0 {
			_ = unix.Kill(int(lock.Pid), unix.SIGTERM)
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func (s *folderState) create(name string, flags int) (*os.File, error) {
	file, err := os.OpenFile(filepath.Join(s.dir, name), os.O_WRONLY|os.O_CREATE|unix.O_NOFOLLOW|flags, 0o600)
	if err == nil {
		_ = file.Chown(s.owner.User, s.owner.Group) // so that an agent without root can go on
	}
	return file, err
}

func (s *folderState) write(name string, flags int, data []byte) error {
	file, err := s.create(name, flags)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Close())
}

// found returns the mark that the disk is known to have reached.
func (s *folderState) found(madeFolder bool) (mark Mark, exchanged bool) {
	var inode uint64
	read := func(name string) (text, boot string) {
		data, _ := os.ReadFile(filepath.Join(s.dir, name))
		if _, err := fmt.Sscanf(string(data), "1 %s %d %d %s", &mark.ID, &mark.Step, &inode, &boot); err != nil {
			mark = Mark{}
		}
		return string(data), boot
	}
	if text, boot := read(markFile); boot != s.boot {
		read(flushedFile)
	} else if flushed, _ := os.ReadFile(filepath.Join(s.dir, flushedFile)); string(flushed) != text {
		s.flushSoon(text)
	}
	return mark, madeFolder || mark.ID != "" && inode != s.inode
}

func (s *folderState) remember(memo Memo) error {
	flags := os.O_APPEND
	if memo.Restart {
		flags = os.O_TRUNC
	}
	if err := s.write(string(BaseCopy), flags, memo.Data); err != nil || memo.Mark.ID == "" {
		return err
	}
	// It is padded and written in place, so that a full disk cannot empty it.
	text := fmt.Sprintf("%-127s\n", fmt.Sprint("1 ", memo.Mark.ID, " ", memo.Mark.Step, s.inode, " ", s.boot))
	if err := s.write(markFile, 0, []byte(text)); err != nil {
		return err
	}
	s.flushSoon(text)
	return nil
}

func (s *folderState) recall(r Recall) ([]byte, error) {
	file, err := os.Open(filepath.Join(s.dir, filepath.Base(string(r.File))))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return io.ReadAll(io.NewSectionReader(file, r.Offset, ReadLimit))
}

func (s *folderState) flushSoon(mark string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.unflushed == "" {
		s.timer = time.AfterFunc(flushDelay, s.flush)
	}
	s.unflushed = mark
}

func (s *folderState) flush() {
	s.flushing.Lock()
	defer s.flushing.Unlock()
	s.mu.Lock()
	mark := s.unflushed
	s.unflushed = ""
	s.mu.Unlock()
	if mark != "" && flushFileSystem(s.folder) == nil && flushFileSystem(s.dir) == nil {
		_ = s.write(flushedFile, os.O_SYNC, []byte(mark)) // an older mark only makes the next sync more careful
	}
}

func flushFileSystem(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(unix.Syncfs(int(file.Fd())), file.Close())
}

// close lets the next agent begin before it flushes.
func (s *folderState) close() {
	_ = s.lock.Close()
	s.mu.Lock()
	if s.timer != nil {
		s.timer.Stop()
	}
	s.mu.Unlock()
	s.flush()
}
