package tree

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// watcher collects the names that inotify reports. Unlike a library's channel it can be emptied on demand,
// so a change that was made before a call of Changes is always in its result. A nil watcher names everything.
type watcher struct {
	root   string
	filter *Filter
	notify func()
	file   *os.File
	fd     int

	mu      sync.Mutex
	buffer  []byte
	folders map[int32]string
	dirty   map[string]bool
	// blind means that events do not tell all, so that the folder is polled.
	blind  bool
	poll   *time.Timer
	closed bool
}

const (
	watchedEvents = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MODIFY | unix.IN_CLOSE_WRITE | unix.IN_ATTRIB | unix.IN_MOVE |
		unix.IN_MOVE_SELF | unix.IN_DELETE_SELF | unix.IN_ONLYDIR | unix.IN_DONT_FOLLOW | unix.IN_EXCL_UNLINK
	// A blind watcher rests for a second, and longer for each folder that a scan has to read.
	pollPause, pollPausePerFolder = time.Second, 2 * time.Millisecond
	// mostDirty is where one scan of everything becomes cheaper than a list of names.
	mostDirty = 50_000
)

// Watch has notify called, from another goroutine, whenever Changes may have something new. It must not block.
func (t *Tree) Watch(notify func()) {
	w := &watcher{
		root: t.path, filter: t.Filter, notify: notify,
		buffer: make([]byte, 64<<10), folders: map[int32]string{}, dirty: map[string]bool{".": true},
	}
	t.watcher = w
	var err error
	if w.fd, err = unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK); err != nil {
		w.blind = true
		return
	}
	w.file = os.NewFile(uintptr(w.fd), "inotify")
	raw, _ := w.file.SyscallConn() // only a nil file has none
	go func() {
		_ = raw.Read(func(uintptr) (done bool) {
			w.mu.Lock()
			news := w.drain()
			w.mu.Unlock()
			if news {
				notify()
			}
			return false
		})
	}()
}

func (w *watcher) close() {
	if w == nil {
		return
	}
	w.mu.Lock()
	w.closed = true
	if w.poll != nil {
		w.poll.Stop()
	}
	w.mu.Unlock()
	if w.file != nil {
		_ = w.file.Close()
	}
}

// add watches a folder, or gives its watch the name that it has now.
func (w *watcher) add(dir int, name string) {
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	watch, err := unix.InotifyAddWatch(w.fd, filepath.Join(w.root, name), watchedEvents)
	if err == nil {
		w.folders[int32(watch)] = name
	}
	if err != nil && !isGone(err) || name == "." && isRemote(dir) {
		w.blind = true
		w.pollLater()
	}
}

func (w *watcher) pollLater() {
	if w.poll != nil {
		w.poll.Stop()
	}
	w.poll = time.AfterFunc(pollPause+time.Duration(len(w.folders))*pollPausePerFolder, w.notify)
}

// take returns the names at and below which something may have changed since the last call.
func (w *watcher) take() map[string]bool {
	if w == nil {
		return map[string]bool{".": true}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.drain()
	names := w.dirty
	w.dirty = map[string]bool{}
	if w.blind {
		names["."] = true
		w.pollLater()
	}
	return names
}

// drain reads all events that the kernel has, and reports whether any matters.
func (w *watcher) drain() (news bool) {
	for w.file != nil && !w.closed {
		size, err := unix.Read(w.fd, w.buffer)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if size <= 0 {
			break
		}
		for events := w.buffer[:size]; len(events) >= unix.SizeofInotifyEvent; {
			watch, mask := int32(binary.NativeEndian.Uint32(events)), binary.NativeEndian.Uint32(events[4:])
			end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(events[12:])
			base := string(bytes.TrimRight(events[unix.SizeofInotifyEvent:end], "\x00"))
			events = events[end:]
			if name := w.nameOf(watch, mask, base); name != "" {
				w.dirty[name], news = true, true
			}
		}
		if len(w.dirty) > mostDirty {
			w.dirty = map[string]bool{".": true}
		}
	}
	return news
}

// nameOf returns the name that an event is about, or "" if it does not matter.
func (w *watcher) nameOf(watch int32, mask uint32, base string) string {
	dir, known := w.folders[watch]
	if mask&unix.IN_IGNORED != 0 {
		delete(w.folders, watch)
	}
	switch {
	case mask&unix.IN_Q_OVERFLOW != 0:
		return "."
	case !known, base == "" && dir != "." && mask&unix.IN_UNMOUNT == 0: // the folder above reports it too
		return ""
	case base == "":
		return dir
	case w.filter.Hides(Join(dir, base), Dir):
		return ""
	}
	return Join(dir, base)
}

// isRemote is true of file systems that another computer can change. They send no events for that, and grant no leases.
func isRemote(fd int) bool {
	var st unix.Statfs_t
	if unix.Fstatfs(fd, &st) != nil {
		return false
	}
	switch uint32(st.Type) {
	case unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.V9FS_MAGIC, unix.FUSE_SUPER_MAGIC,
		unix.CEPH_SUPER_MAGIC, unix.AFS_SUPER_MAGIC:
		return true
	}
	return false
}
