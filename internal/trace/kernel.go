package trace

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	tracing = "/sys/kernel/tracing"
	// groupPrefix and a process id name a tracer's probes and its buffer.
	groupPrefix = "devbox_"
	drainEvery  = 200 * time.Millisecond
)

// kernel implements Tracer.
type kernel struct {
	group  string
	probes []probe
	// pipe is the trace. Pins is an inotify descriptor, whose watches keep the folders' inodes at their addresses.
	pipe, pins int

	mu     sync.Mutex
	buffer []byte
	log    *log
	timer  *time.Timer
	closed bool
}

// Start needs root. A folder must be named after the one that holds it, and is left out if it is missing.
func Start(folders []string) (Tracer, error) {
	k := &kernel{group: groupPrefix + strconv.Itoa(os.Getpid()), pipe: -1, pins: -1, buffer: make([]byte, 0, 64<<10), log: newLog()}
	k.timer = time.AfterFunc(time.Hour, k.drainAndWait)
	if err := k.start(folders); err != nil {
		k.Close()
		return nil, err
	}
	k.timer.Reset(drainEvery)
	return k, nil
}

func (k *kernel) start(folders []string) (err error) {
	if len(folders) > MostFolders {
		return fmt.Errorf("there are more than %d folders", MostFolders)
	}
	if err := k.addProbes(); err != nil {
		return fmt.Errorf("the kernel's probes cannot be used: %w", err)
	}
	program, err := os.ReadFile("/proc/self/comm")
	if err != nil {
		return err
	}
	quoted := strconv.Quote(strings.TrimSpace(string(program)))
	if err := k.setFilters(func(probe) string { return "comm==" + quoted }); err != nil {
		return err
	}
	if err := cmp.Or(k.set("events/"+k.group+"/enable", "1"), k.test()); err != nil {
		return err
	}
	tops, err := k.locate(folders)
	if err != nil {
		return err
	}
	all := slices.Collect(maps.Keys(k.log.folders))
	if err := k.setFilters(func(p probe) string { return "(" + cmp.Or(p.filter(all, tops), "dir==0") + ")&&comm!=" + quoted }); err != nil {
		return err
	}
	k.read(func(string) {})
	return k.Rearm()
}

func write(file, text string, flags int) error {
	f, err := os.OpenFile(file, os.O_WRONLY|flags, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(text)
	return errors.Join(err, f.Close())
}

func instance(group string) string { return tracing + "/instances/" + group }

func (k *kernel) set(name, value string) error { return write(instance(k.group)+"/"+name, value, 0) }

func changeProbes(line string) error { return write(tracing+"/kprobe_events", line+"\n", os.O_APPEND) }

func (k *kernel) addProbes() (err error) {
	if unix.Access(tracing+"/instances", unix.F_OK) != nil {
		_ = unix.Mount("tracefs", tracing, "tracefs", 0, "") // the next step says what is missing
	}
	for _, pid := range tracers() {
		if pid == os.Getpid() || unix.Kill(pid, 0) != nil {
			remove(groupPrefix + strconv.Itoa(pid))
		}
	}
	if err := os.Mkdir(instance(k.group), 0o700); err != nil {
		return err
	}
	for _, p := range probes() {
		switch err := changeProbes(fmt.Sprintf("p:%s/%s %s %s", k.group, p.event, p.function, p.fields)); {
		case err == nil:
			k.probes = append(k.probes, p)
		case p.event != createEvent: // without that one, no file counts as Overwritten
			return err
		}
	}
	if k.pipe, err = unix.Open(instance(k.group)+"/trace_pipe", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0); err != nil {
		return err
	}
	return k.set("buffer_size_kb", "4096")
}

func (k *kernel) setFilters(filter func(probe) string) error {
	for _, p := range k.probes {
		if err := k.set("events/"+k.group+"/"+p.event+"/filter", filter(p)); err != nil {
			return err
		}
	}
	return nil
}

// test makes each kind of use, and requires the kernel to report it.
func (k *kernel) test() error {
	const flags = emptying | unix.O_WRONLY | unix.O_NOCTTY | unix.O_NONBLOCK
	dir, err := os.MkdirTemp("/run", "devbox-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	file, err := unix.Open(dir+"/a", flags, 0o600)
	if err != nil {
		return err
	}
	var st unix.Stat_t
	err = errors.Join(unix.Close(file), unix.Stat(dir+"/a", &st), unix.Link(dir+"/a", dir+"/b"), unix.Rename(dir+"/b", dir+"/c"),
		unix.Mkdir(dir+"/d", 0o700), unix.Rmdir(dir+"/d"))
	missing := map[string]bool{"search a": true, "open a": true, "stat a": true, "link a": true, "move b": true, "replace c": true, "claim d": true, "rmdir d": true}
	folders := map[uint64]bool{}
	k.read(func(line string) {
		e, _ := parseEvent(line)
		if key := e.kind + " " + e.name; missing[key] {
			delete(missing, key)
			folders[e.dir] = true
		}
		if e.kind == openEvent && e.name == "a" {
			k.log.flagsAt = slices.IndexFunc(e.flags, func(value uint64) bool { return value&0o7777 == flags })
		}
	})
	if err == nil && (len(missing) > 0 || len(folders) != 1) {
		err = fmt.Errorf("the kernel's probes do not report %q", slices.Sorted(maps.Keys(missing)))
	}
	return err
}

// locate learns the address of each folder's inode from a search in it. It returns those of the outermost.
func (k *kernel) locate(folders []string) (tops []uint64, err error) {
	if k.pins, err = unix.InotifyInit1(unix.IN_CLOEXEC); err != nil {
		return nil, err
	}
	sought, named := map[string]string{}, map[string]bool{}
	learn := func(line string) {
		e, _ := parseEvent(line)
		if folder := sought[e.name]; folder != "" {
			if k.log.folders[e.dir] = folder; !named[path.Dir(folder)] {
				tops = append(tops, e.dir)
			}
			delete(sought, e.name)
		}
	}
	prefix := ".devbox-" + strconv.FormatInt(time.Now().UnixNano(), 36) + "-"
	for i, folder := range folders {
		_, err := unix.InotifyAddWatch(k.pins, folder, unix.IN_DELETE_SELF|unix.IN_ONLYDIR)
		if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) {
			continue
		}
		var system unix.Statfs_t
		if err == nil && !named[path.Dir(folder)] && unix.Statfs(folder, &system) == nil && system.Type == unix.TMPFS_MAGIC {
			err = errors.New("tmpfs hides searches")
		}
		if err != nil {
			return nil, fmt.Errorf("%s cannot be watched: %w", folder, err)
		}
		name := prefix + strconv.Itoa(i)
		sought[name], named[folder] = folder, true
		_ = unix.Access(folder+"/"+name, unix.F_OK)
		if i%500 == 499 {
			k.read(learn)
		}
	}
	if k.read(learn); len(sought) > 0 {
		return nil, errors.New("the kernel does not report searches in every folder")
	}
	return tops, nil
}

// read gives each line that the kernel has to take.
func (k *kernel) read(take func(line string)) {
	for {
		size, err := unix.Read(k.pipe, k.buffer[len(k.buffer):cap(k.buffer)])
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if size <= 0 {
			return
		}
		k.buffer = k.buffer[:len(k.buffer)+size]
		whole := bytes.LastIndexByte(k.buffer, '\n') + 1
		for line := range strings.Lines(string(k.buffer[:whole])) {
			take(strings.TrimSuffix(line, "\n"))
		}
		k.buffer = append(k.buffer[:0], k.buffer[whole:]...)
	}
}

func (k *kernel) drainAndWait() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if !k.closed {
		k.read(k.log.add)
		k.timer.Reset(drainEvery)
	}
}

// Rearm has the kernel forget the names that it knows, since it searches only for others. One that was used lately survives the first time.
func (*kernel) Rearm() error {
	return errors.Join(write("/proc/sys/vm/drop_caches", "2", 0), write("/proc/sys/vm/drop_caches", "2", 0))
}

func (k *kernel) Take() ([]Touch, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.read(k.log.add)
	return k.log.take()
}

func (k *kernel) Close() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.closed = true
	k.timer.Stop()
	_, _ = unix.Close(k.pipe), unix.Close(k.pins)
	remove(k.group)
}

func remove(group string) {
	_ = unix.Rmdir(instance(group))
	for _, p := range probes() {
		_ = changeProbes("-:" + group + "/" + p.event)
	}
}

// tracers lists the processes that have started one, and not closed it.
func tracers() (pids []int) {
	entries, _ := os.ReadDir(tracing + "/instances")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(strings.TrimPrefix(entry.Name(), groupPrefix)); err == nil && pid > 1 && strings.HasPrefix(entry.Name(), groupPrefix) {
			pids = append(pids, pid)
		}
	}
	return pids
}

// EndOthers asks the programs of this one's name that are tracing to end. Saved memory brings such a one back.
func EndOthers() {
	own, _ := os.ReadFile("/proc/self/comm")
	for _, pid := range tracers() {
		if name, err := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid)); err == nil && bytes.Equal(name, own) {
			_ = unix.Kill(pid, unix.SIGTERM)
		}
	}
}
