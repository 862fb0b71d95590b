package folder

import (
	"archive/tar"
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"
)

// guestEntry is what a name holds in the guest now.
type guestEntry struct {
	entry
	ours   bool   // the SSH user owns it
	owner  string // a user id
	inode  uint64
	ctime  int64  // in nanoseconds
	target string // a symlink's, once it was read
}

// guestStamp differs after any change to a guest's file, whatever its mtime is set to. It is never 0.
func guestStamp(inode uint64, size, ctime int64) uint64 {
	const odd = 0x9e3779b97f4a7c15
	return ((inode*odd+uint64(size))*odd+uint64(ctime))<<1 | 1
}

// sameFile reports whether two looks at a name show no change.
func (g guestEntry) sameFile(o guestEntry) bool {
	return g.kind == o.kind && g.inode == o.inode && g.size == o.size && g.ctime == o.ctime
}

// settledAt reports whether an edit after that moment on the guest's clock is sure to get another ctime.
func (g guestEntry) settledAt(now int64) bool {
	step := int64(1)
	if g.ctime%int64(time.Second) == 0 {
		step = int64(time.Second) // as with BusyBox's stat
	}
	return g.ctime+step <= now || g.ctime > now+int64(time.Hour)
}

// parseTime reads seconds, with or without a fraction, as nanoseconds.
func parseTime(text string) (int64, error) {
	const digits = 9
	whole, fraction, _ := strings.Cut(text, ".")
	seconds, err := strconv.ParseInt(whole, 10, 64)
	if err != nil || fraction == "" {
		return seconds * int64(time.Second), err
	}
	if len(fraction) < digits {
		fraction += strings.Repeat("0", digits)
	}
	nanoseconds, err := strconv.ParseInt(fraction[:digits], 10, 64)
	return seconds*int64(time.Second) + nanoseconds, err
}

// list returns the names directly inside some guest folders. It reads no
// file's inode, and so stays fast under emulation.
func (s *shell) list(dirs []string) (map[string]bool, error) {
	output, err := s.try(`find "$@" -mindepth 1 -maxdepth 1 -print0`, dirs)
	names := make(map[string]bool, bytes.Count(output, []byte{0}))
	for name := range strings.SplitSeq(string(output), "\x00") {
		names[strings.TrimPrefix(name, "./")] = true
	}
	return names, err
}

// stat describes those of the names that exist.
func (s *shell) stat(names []string) (map[string]guestEntry, error) {
	// A name may hold anything but two slashes in a row. The file "clock" tells the time, and the SSH user's id.
	command := `: >"$state/clock" && ` + lenient(`stat -c '%f %u %s %i %.9Y %.9Z %n//' "$state/clock" "$@"`)
	output, err := s.each(command, append([]string{"."}, names...))
	if err != nil {
		return nil, err
	}
	found := make(map[string]guestEntry, bytes.Count(output, []byte("//\n")))
	var now int64
	var user string
	for line := range strings.SplitSeq(string(output), "//\n") {
		f := strings.SplitN(line, " ", 7)
		if len(f) < 7 {
			continue
		}
		mode, modeErr := strconv.ParseUint(f[0], 16, 32)
		size, sizeErr := strconv.ParseUint(f[2], 10, 63)
		inode, inodeErr := strconv.ParseUint(f[3], 10, 64)
		mtime, mtimeErr := parseTime(f[4])
		ctime, ctimeErr := parseTime(f[5])
		if errors.Join(modeErr, sizeErr, inodeErr, mtimeErr, ctimeErr) != nil {
			return nil, fmt.Errorf("the guest's stat printed %.80q", line)
		}
		if !strings.HasPrefix(f[6], ".") {
			now, user = ctime, f[1]
			continue
		}
		g := guestEntry{entry: newEntry(uint32(mode), int64(size), mtime), ours: f[1] == user, owner: f[1], inode: inode, ctime: ctime}
		if g.kind != directory && g.settledAt(now) {
			g.seen = guestStamp(inode, g.size, ctime)
		}
		found[strings.TrimPrefix(f[6], "./")] = g
	}
	// Silence from a stat that does not know -c must not read as "nothing there to overwrite".
	if found["."].kind != directory {
		return nil, errors.New("the guest has no stat that takes -c, as those of coreutils and BusyBox do")
	}
	return found, nil
}

// survey is stat for sorted names whose folders are among them. Whatever is
// reached through a symlink counts as absent.
func (s *shell) survey(names []string) (map[string]guestEntry, error) {
	if _, few := inline(names); !few && len(names) > 100 {
		// On a first sync most folders are missing, which settles all that is in them.
		parents := map[string]bool{}
		for _, name := range names {
			parents[path.Dir(name)] = true
		}
		dirs, err := s.stat(slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !parents[name] }))
		if err != nil {
			return nil, err
		}
		names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return dirs[path.Dir(name)].kind != directory })
	}
	found, err := s.stat(names)
	for _, name := range names {
		if found[path.Dir(name)].kind != directory {
			delete(found, name)
		}
	}
	return found, err
}

var unescapeName = strings.NewReplacer(`\\`, `\`, `\n`, "\n", `\r`, "\r")

// fileSums returns the sums of those guest files that can be read.
func (s *shell) fileSums(names []string) (map[string]string, error) {
	output, err := s.try(`sha256sum "$@"`, names)
	const sumLength = 64
	sums := map[string]string{}
	rest := string(output)
	for _, name := range names {
		// GNU escapes awkward names and flags the line with a backslash; BusyBox prints them as they are.
		line, escaped := strings.CutPrefix(rest, `\`)
		if len(line) < sumLength+2 {
			break
		}
		after, ok := strings.CutPrefix(line[sumLength+2:], dotted(name)+"\n")
		if escaped {
			var printed string
			printed, after, _ = strings.Cut(line[sumLength+2:], "\n")
			ok = unescapeName.Replace(printed) == dotted(name)
		}
		if ok {
			sums[name], rest = line[:sumLength], after
		}
	}
	return sums, err
}

// linkTargets reads guest symlinks. BusyBox's readlink
// takes one name at a time, so tar does the reading.
func (s *shell) linkTargets(names []string) (map[string]string, error) {
	targets := map[string]string{}
	err := s.fetch(names, fetchSlack+int64(len(names))*memberLimit, func(name string, h *tar.Header, _ io.Reader) error {
		if h.Typeflag == tar.TypeSymlink {
			targets[name] = h.Linkname
		}
		return nil
	})
	return targets, err
}

const (
	// memberLimit is the most that an archive needs for a member, beside its content.
	memberLimit = 16 << 10
	fetchSlack  = 1 << 20
)

// errChanging means that files changed while they were being carried. Another pass may succeed.
var errChanging = errors.New("its files keep changing while they are being copied")

// fetch hands take the guest's files and symlinks of these names, or those that can be read. It reads no more than limit bytes.
func (s *shell) fetch(names []string, limit int64, take func(name string, h *tar.Header, content io.Reader) error) error {
	if len(names) == 0 {
		return nil
	}
	wanted := setOf(names)
	line, err := s.lineFor(lenient(`tar -cf - "$@"`), names)
	if err != nil {
		return err
	}
	return s.stream(line, nil, func(r io.Reader) error {
		limited := &io.LimitedReader{R: r, N: limit}
		err := eachMember(bufio.NewReaderSize(limited, 64<<10), func(h *tar.Header, content io.Reader) error {
			name := strings.TrimPrefix(h.Name, "./")
			if !wanted[name] {
				return nil
			}
			delete(wanted, name)
			return take(name, h, content)
		})
		if limited.N == 0 {
			return errChanging
		}
		return err
	})
}

// eachMember reads archives that follow one another, with padding between them, as a long list of names gives.
func eachMember(r *bufio.Reader, take func(*tar.Header, io.Reader) error) error {
	for {
		first, err := r.ReadByte()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case first == 0:
			continue
		}
		_ = r.UnreadByte()
		for archive := tar.NewReader(r); ; {
			h, err := archive.Next()
			if errors.Is(err, io.EOF) {
				break
			}
			if err == nil {
				err = take(h, archive)
			}
			// BusyBox's tar gives up on a file that shrinks.
			if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, tar.ErrHeader) {
				return errChanging
			}
			if err != nil {
				return err
			}
		}
	}
}

// lacking returns those of some guest folders that the SSH user cannot enter, or that fail a test such as -r.
func (s *shell) lacking(test string, dirs []string) (map[string]bool, error) {
	output, err := s.each(`for d; do [ `+test+` "$d" ] && [ -x "$d" ] || printf '%s//' "${d#./}"; done`, dirs)
	return setOf(slices.DeleteFunc(strings.Split(string(output), "//"), func(name string) bool { return !validName(name) })), err
}

func setOf(names []string) map[string]bool {
	set := make(map[string]bool, len(names))
	for _, name := range names {
		set[name] = true
	}
	return set
}
