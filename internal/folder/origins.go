package folder

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"devbox/internal/state"
)

// Origins is the path of a list of the host's files that hold what a guest wrote. It outlasts machines and projects.
// Each line is `1 guest|accepted SUM INODE "PATH"`, where 1 is the format, and a later line beats an earlier one.
// A file is known by its sum together with its path or its inode, so an edit on the host takes it off the list.
type Origins string

type origin struct {
	accepted bool
	sum      string
	inode    uint64
	path     string
}

func (o origin) line() []byte {
	verb := "guest"
	if o.accepted {
		verb = "accepted"
	}
	return fmt.Appendf(nil, "1 %s %x %d %q\n", verb, o.sum, o.inode, o.path)
}

func (o Origins) add(entries ...origin) error {
	file, err := os.OpenFile(string(o), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	text := []byte{}
	for _, entry := range entries {
		text = append(text, entry.line()...)
	}
	if _, err = file.Write(text); err != nil {
		_, _ = file.WriteString("\n") // so that half a line does not spoil the next
	}
	return errors.Join(err, file.Close())
}

// each visits the lines that have some text in them.
func (o Origins) each(wanted func(line []byte) bool, visit func(origin)) error {
	file, err := os.Open(string(o))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	lines := bufio.NewScanner(file)
	for lines.Scan() {
		var entry origin
		var verb string
		if !wanted(lines.Bytes()) {
			continue
		}
		if _, err := fmt.Sscanf(lines.Text(), "1 %s %x %d %q", &verb, &entry.sum, &entry.inode, &entry.path); err == nil {
			entry.accepted = verb == "accepted"
			visit(entry)
		}
	}
	return lines.Err()
}

// originsAt describes a file, and each symlink on the way to it.
func originsAt(path string) (found []origin) {
	for _, place := range linksAndEnd(path) {
		info, err := os.Lstat(place)
		if err != nil {
			continue
		}
		sum := sha256.New()
		if target, err := os.Readlink(place); err == nil {
			sum.Write([]byte(target))
		} else if !info.Mode().IsRegular() {
			continue
		} else if file, err := os.Open(place); err == nil {
			_, _ = io.Copy(sum, file) // what cannot be read cannot be run
			_ = file.Close()
		}
		found = append(found, origin{sum: string(sum.Sum(nil)), inode: info.Sys().(*syscall.Stat_t).Ino, path: place})
	}
	return found
}

// FromGuest returns those of some files that hold what a guest wrote, and that the user has not accepted.
func (o Origins) FromGuest(paths []string) (written []string, err error) {
	type file struct {
		origin
		asked string
	}
	bySum, verdicts := map[string][]file{}, map[file]bool{}
	for _, path := range paths {
		for _, now := range originsAt(path) {
			key := fmt.Sprintf("%x", now.sum)
			bySum[key] = append(bySum[key], file{now, path})
		}
	}
	hasSum := func(line []byte) bool {
		words := bytes.SplitN(line, []byte(" "), 4)
		return len(words) == 4 && bySum[string(words[2])] != nil
	}
	err = o.each(hasSum, func(entry origin) {
		for _, f := range bySum[fmt.Sprintf("%x", entry.sum)] {
			if f.path == entry.path || f.inode == entry.inode {
				verdicts[f] = !entry.accepted
			}
		}
	})
	for _, path := range paths {
		for f, fromGuest := range verdicts {
			if fromGuest && f.asked == path {
				written = append(written, path)
				break
			}
		}
	}
	return written, err
}

// Accept takes files off the list, as they are now.
func (o Origins) Accept(paths []string) error {
	var accepted []origin
	for _, path := range paths {
		for _, entry := range originsAt(path) {
			entry.accepted = true
			accepted = append(accepted, entry)
		}
	}
	return o.add(accepted...)
}

// Compact drops, from a list that has grown long, the lines about files that have been replaced or removed since.
func (o Origins) Compact() {
	const long = 64 << 20
	before, err := os.Stat(string(o))
	if err != nil || before.Size() < long {
		return
	}
	last := map[string]origin{}
	if o.each(func([]byte) bool { return true }, func(entry origin) { last[entry.path] = entry }) != nil {
		return
	}
	var text []byte
	for path, entry := range last {
		if _, err := os.Lstat(path); err == nil || hasMoved(path) {
			text = append(text, entry.line()...)
		}
	}
	if after, err := os.Stat(string(o)); err == nil && after.Size() == before.Size() && len(text) < long/2 {
		_ = state.WriteFile(string(o), text, 0o600) // a long list does no harm
	}
}

// hasMoved is true of a missing file whose folder is missing too, as after its project was moved.
func hasMoved(path string) bool {
	_, err := os.Lstat(filepath.Dir(path))
	return err != nil && !bytes.Contains([]byte(path), []byte("/node_modules/"))
}
