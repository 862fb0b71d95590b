package trace

import (
	"cmp"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// probe is a kernel function that is told of a use. The offsets are those of struct dentry, path, qstr and
// open_flags, which no 64-bit Linux has changed. A kernel that does fails the test that each Tracer begins with.
type probe struct {
	event, function, fields string
	use                     Use
}

var registers = map[string][]string{"amd64": {"%di", "%si", "%dx", "%cx"}, "arm64": {"%x0", "%x1", "%x2", "%x3"}}[runtime.GOARCH]

const (
	openEvent = "open"
	// createEvent marks the start of an open that would empty a file. It has no name.
	createEvent = "create"
	emptying    = unix.O_CREAT | unix.O_TRUNC
)

// flagOffsets are the places that a file's flags have had in struct file.
var flagOffsets = []int{40, 48, 64, 72}

func probes() []probe {
	entry := func(dentry string) string {
		return fmt.Sprintf("dir=+48(+24(%s)):x64 self=+48(%[1]s):x64 name=+0(+40(%[1]s)):string", dentry)
	}
	first, second := registers[0], registers[1]
	search, path := fmt.Sprintf("dir=+48(%s):x64 name=+0(+8(%s)):string", first, second), entry("+8("+first+")")
	flags := ""
	for _, offset := range flagOffsets {
		flags += fmt.Sprintf("at%d=+%[1]d(%s):x32 ", offset, second)
	}
	return []probe{
		{"search", "d_alloc_parallel", search, Found},
		{"claim", "d_alloc", search, Found},
		{"stat", "security_inode_getattr", path, Examined},
		{openEvent, "vfs_open", flags + path, Opened},
		{"rmdir", "security_inode_rmdir", entry(second), Opened},
		{"link", "security_inode_link", entry(first), Examined},
		{"replace", "security_inode_rename", entry(registers[3]), Examined},
		{"move", "security_inode_rename", entry(second), Moved},
		{createEvent, "do_filp_open", "how=+0(" + registers[2] + "):x32", 0},
	}
}

// filter has the kernel drop most events that are not about these folders, which are given by their inodes' addresses.
func (p probe) filter(folders, tops []uint64) string {
	if p.event == createEvent {
		return fmt.Sprintf("how & %d", unix.O_TRUNC)
	}
	terms := ranges("dir", folders)
	if strings.Contains(p.fields, "self=") {
		terms = append(terms, ranges("self", tops)...)
	}
	return strings.Join(terms, "||")
}

// ranges covers some addresses with a few ranges, which are parted at the widest gaps.
func ranges(field string, addresses []uint64) (terms []string) {
	const most = 16
	addresses = slices.Sorted(slices.Values(addresses))
	var starts []int
	for i := 1; i < len(addresses); i++ {
		starts = append(starts, i)
	}
	slices.SortFunc(starts, func(a, b int) int { return cmp.Compare(addresses[b]-addresses[b-1], addresses[a]-addresses[a-1]) })
	starts = append(starts[:min(len(starts), most-1)], len(addresses))
	slices.Sort(starts)
	from := 0
	for _, next := range starts {
		if next > from {
			terms = append(terms, fmt.Sprintf("(%s>=%#x&&%[1]s<=%#[3]x)", field, addresses[from], addresses[next-1]))
		}
		from = next
	}
	return terms
}

// event is a line of the kernel's trace:
//
//	PROGRAM-THREAD [CPU] FLAGS TIME: EVENT: (FUNCTION) FIELD=0xNUMBER… name="NAME"
type event struct {
	kind, thread, name string
	dir, self          uint64
	// flags holds a number for each of flagOffsets.
	flags []uint64
}

func parseEvent(line string) (e event, ok bool) {
	head, rest, ok := strings.Cut(line, ": (")
	task, _, _ := strings.Cut(head, " [")
	e.thread, e.kind = strings.TrimSpace(task[strings.LastIndexByte(task, '-')+1:]), head[strings.LastIndexByte(head, ' ')+1:]
	numbers, name, named := strings.Cut(rest, ` name="`)
	name, closed := strings.CutSuffix(name, `"`)
	// A search has the rest of the path after its name.
	e.name, _, _ = strings.Cut(name, "/")
	for field := range strings.FieldsSeq(numbers) {
		key, text, _ := strings.Cut(field, "=")
		switch value, _ := strconv.ParseUint(text, 0, 64); {
		case key == "dir":
			e.dir = value
		case key == "self":
			e.self = value
		case strings.HasPrefix(key, "at"):
			e.flags = append(e.flags, value)
		}
	}
	return e, ok && (named && closed || e.kind == createEvent)
}
