package tree

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const mountInfo = "/proc/self/mountinfo"

// mountTable knows the mount points below a folder. A nil one knows of none.
type mountTable struct {
	root string
	// signal is the kernel's table, which is only polled: it reports each change once.
	signal int
	points map[string]bool // nil until it has been read
}

func openMountTable(root string) (*mountTable, error) {
	signal, err := unix.Open(mountInfo, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: mountInfo, Err: err}
	}
	return &mountTable{root: root, signal: signal}, nil
}

func (m *mountTable) close() {
	if m != nil {
		_ = unix.Close(m.signal)
	}
}

func (m *mountTable) has(name string) bool { return m != nil && m.points[name] }

func (m *mountTable) covers(name string) bool { return m != nil && Covers(m.points, name) }

// changes returns the names at which something has been mounted or unmounted since the last call.
func (m *mountTable) changes() (names []string, err error) {
	if m == nil {
		return nil, nil
	}
	ready, err := unix.Poll([]unix.PollFd{{Fd: int32(m.signal), Events: unix.POLLPRI}}, 0)
	if err == nil && ready == 0 && m.points != nil {
		return nil, nil
	}
	text, err := os.ReadFile(mountInfo)
	if err != nil {
		return nil, err
	}
	before := m.points
	m.points = map[string]bool{}
	for line := range strings.Lines(string(text)) {
		const mountPoint = 4
		fields := strings.Split(line, " ")
		if len(fields) <= mountPoint {
			continue
		}
		if name, inside := strings.CutPrefix(unescapeOctal(fields[mountPoint]), m.root+"/"); inside {
			m.points[name] = true
		}
	}
	for name := range m.points {
		if !before[name] {
			names = append(names, name)
		}
	}
	for name := range before {
		if !m.points[name] {
			names = append(names, name)
		}
	}
	return names, nil
}

// unescapeOctal reads a path as the kernel prints it: each backslash starts three octal digits.
func unescapeOctal(text string) string {
	parts := strings.Split(text, `\`)
	for i, part := range parts[1:] {
		if value, err := strconv.ParseUint(part[:min(3, len(part))], 8, 8); err == nil {
			parts[i+1] = string([]byte{byte(value)}) + part[min(3, len(part)):]
		}
	}
	return strings.Join(parts, "")
}
