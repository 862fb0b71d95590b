package folder

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"devbox/internal/state"
)

const (
	recordFormat = 2
	recordMagic  = "devbox-sync "
)

// record is what sync has put into one guest folder. It is stored in the
// guest, so it follows the disk through snapshots and boxes, as a journal:
//
//	devbox-sync 2
//	begin
//	put KIND MODE SIZE MTIME STAMP SUM "NAME"
//	seen SEEN "NAME"
//	drop "NAME"
//	done
//
// A batch is written before its files are, and gets its "done" after them.
// The host's cached copy ends with "cached LINES TOKEN". Version 1 lacks
// "seen" and the kind "held".
type record struct {
	entries map[string]entry
	// doubts holds the versions in unfinished batches, which may have arrived whole, in part or not at all.
	doubts map[string][]entry
	// held has the entries of that kind, which are no part of what is in step.
	held  map[string]entry
	token string
	lines int // in the guest's journal; 0 if there is none to append to
}

// change is a line of a batch. The zero entry drops the name.
type change struct {
	name string
	entry
}

// recordName is what the record of a guest folder is filed under.
func recordName(folder string) string {
	sum := sha256.Sum256([]byte(folder))
	return hex.EncodeToString(sum[:12])
}

// parseRecord reads a journal. Damaged lines are passed over: a file that is
// forgotten counts as the guest's own, so nothing is lost.
func parseRecord(what, text string) (*record, error) {
	rec := &record{
		entries: make(map[string]entry, strings.Count(text, "\nput ")),
		doubts:  map[string][]entry{},
		held:    map[string]entry{},
	}
	head, body, _ := strings.Cut(text, "\n")
	version, ok := strings.CutPrefix(head, recordMagic)
	format, _ := strconv.Atoi(version)
	if !ok || format < 1 {
		return rec, nil
	}
	if format > recordFormat {
		return nil, state.Newer(what, format)
	}
	var batch []change
	for line := range strings.SplitSeq(body, "\n") {
		if line != "" {
			rec.lines++
		}
		switch verb, rest, _ := strings.Cut(line, " "); verb {
		case "cached":
			_, _ = fmt.Sscan(rest, &rec.lines, &rec.token) // Without a token, the copy is not used.
		case "begin":
			rec.doubt(batch)
			batch, rec.token = batch[:0], ""
		case "done":
			rec.apply(batch)
			batch = batch[:0]
		case "put", "seen", "drop":
			c, ok := parseChange(verb, rest)
			if last := len(batch) - 1; ok && c.kind == restamped && last >= 0 && batch[last].name == c.name {
				batch[last].seen = c.seen
			} else if ok {
				batch = append(batch, c)
			}
		}
	}
	rec.doubt(batch)
	if format < recordFormat {
		rec.lines = 0
	}
	return rec, nil
}

func parseChange(verb, rest string) (c change, ok bool) {
	var err error
	switch verb {
	case "put":
		var f [6]string
		for i := range f {
			f[i], rest, _ = strings.Cut(rest, " ")
		}
		c.kind, c.sum = kind(f[0]), strings.TrimPrefix(f[5], "-")
		for i, number := range []*int64{&c.mode, &c.size, &c.mtime, &c.stamp} {
			if *number, err = strconv.ParseInt(f[i+1], 0, 64); err != nil {
				return c, false
			}
		}
	case "seen":
		var seen string
		seen, rest, _ = strings.Cut(rest, " ")
		c.kind = restamped
		if c.seen, err = strconv.ParseUint(seen, 16, 64); err != nil {
			return c, false
		}
	}
	c.name, err = strconv.Unquote(rest)
	return c, err == nil && validName(c.name)
}

// validName reports whether a name that a guest gave is that of something inside the folder, in its plainest form.
func validName(name string) bool {
	for part := range strings.SplitSeq(name, "/") {
		if part == "" || part == "." || part == ".." {
			return false
		}
	}
	return !strings.Contains(name, "\x00")
}

func (r *record) apply(batch []change) {
	for _, c := range batch {
		if c.kind == restamped {
			if e, ok := r.entries[c.name]; ok {
				e.seen = c.seen
				r.entries[c.name] = e
			}
			continue
		}
		delete(r.doubts, c.name)
		delete(r.held, c.name)
		switch c.kind {
		case absent:
			delete(r.entries, c.name)
		case held:
			delete(r.entries, c.name)
			r.held[c.name] = c.entry
		default:
			r.entries[c.name] = c.entry
		}
	}
}

func (r *record) doubt(batch []change) {
	for _, c := range batch {
		if c.kind != absent && c.kind != held && c.kind != restamped && !slices.Contains(r.doubts[c.name], c.entry) {
			r.doubts[c.name] = append(r.doubts[c.name], c.entry)
		}
	}
}

// versions returns whatever sync may have left under a name.
func (r *record) versions(name string) []entry {
	if e, ok := r.entries[name]; ok {
		return append([]entry{e}, r.doubts[name]...)
	}
	return r.doubts[name]
}

// encode returns the shortest journal with this content.
func (r *record) encode() []byte {
	text := fmt.Appendf(nil, "%s%d\nbegin\n", recordMagic, recordFormat)
	for name, e := range r.entries {
		text = change{name, e}.appendLine(text)
	}
	for name, e := range r.held {
		text = change{name, e}.appendLine(text)
	}
	text = append(text, "done\nbegin\n"...)
	for name, versions := range r.doubts {
		for _, e := range versions {
			text = change{name, e}.appendLine(text)
		}
	}
	return text
}

// encodeBatch returns a batch without its "done". The first newline ends a line that a crash has torn.
func encodeBatch(batch []change) []byte {
	text := []byte("\nbegin\n")
	for _, c := range batch {
		text = c.appendLine(text)
	}
	return text
}

func (c change) appendLine(text []byte) []byte {
	if c.kind == absent {
		return fmt.Appendf(text, "drop %+q\n", c.name)
	}
	if c.kind != restamped {
		text = fmt.Appendf(text, "put %s %#o %d %d %d %s %+q\n", c.kind, c.mode, c.size, c.mtime, c.stamp, cmp.Or(c.sum, "-"), c.name)
	}
	if c.kind == restamped || c.seen != 0 {
		text = fmt.Appendf(text, "seen %x %+q\n", c.seen, c.name)
	}
	return text
}

// size is the number of names in the record.
func (r *record) size() int { return len(r.entries) + len(r.doubts) + len(r.held) }
