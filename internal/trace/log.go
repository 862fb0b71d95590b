package trace

import (
	"errors"
	"path"

	"golang.org/x/sys/unix"
)

// MostNames is how many names may be noted, and MostFolders how many folders watched.
const MostNames, MostFolders = 1_000_000, 100_000

// log turns events into uses.
type log struct {
	// folders maps the address of each one's inode to its path.
	folders map[uint64]string
	useOf   map[string]Use // by event
	// flagsAt is which of an open's numbers holds its flags, or -1.
	flagsAt int

	uses map[string]Use
	news map[string]bool
	// creating holds the threads that have begun an open that empties a file, and the last new name that each has searched for since.
	creating map[string]string
	err      error
}

func newLog() *log {
	l := &log{folders: map[uint64]string{}, useOf: map[string]Use{}, flagsAt: -1, uses: map[string]Use{}, news: map[string]bool{}, creating: map[string]string{}}
	for _, p := range probes() {
		l.useOf[p.event] = p.use
	}
	return l
}

func (l *log) add(line string) {
	e, ok := parseEvent(line)
	switch {
	case !ok:
		l.err = errors.New("the kernel could not report every use")
	case len(l.uses) > MostNames:
		l.err = errors.New("too many names were used")
	case e.kind == createEvent:
		l.creating[e.thread] = ""
	case l.folders[e.self] != "":
		l.note(l.folders[e.self], e)
	case l.folders[e.dir] != "" && e.name != "":
		l.note(path.Join(l.folders[e.dir], e.name), e)
	}
}

func (l *log) note(name string, e event) {
	before, use := l.uses[name], l.useOf[e.kind]
	searched, creates := l.creating[e.thread]
	switch {
	case use == Found && before == 0 && creates:
		l.creating[e.thread] = name
	case e.kind == openEvent && l.empties(e) && before == Found && searched == name: // the search was this open's own
		before, use = 0, Overwritten
	}
	if now := before.Then(use); now != l.uses[name] {
		l.uses[name], l.news[name] = now, true
	}
}

func (l *log) empties(e event) bool {
	return l.flagsAt >= 0 && l.flagsAt < len(e.flags) && e.flags[l.flagsAt]&(emptying|unix.O_EXCL) == emptying
}

func (l *log) take() (touches []Touch, err error) {
	for name := range l.news {
		touches = append(touches, Touch{name, l.uses[name]})
	}
	clear(l.news)
	return touches, l.err
}
