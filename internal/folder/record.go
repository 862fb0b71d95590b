package folder

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"devbox/internal/state"
)

const (
	recordFormat = 1
	recordMagic  = "devbox-sync "
)

// record is what sync has put into one guest folder. It is stored in the
// guest, so it follows the disk through snapshots and boxes, as a journal:
//
//	devbox-sync 1
//	begin
//	put KIND MODE SIZE MTIME STAMP SUM "NAME"
//	drop "NAME"
//	done
//
// A batch is written before its files are, and gets its "done" after them.
// The host's cached copy ends with "cached LINES TOKEN".
type record struct {
	entries map[string]entry
	// doubts holds the versions in unfinished batches, which may have arrived whole, in part or not at all.
	doubts map[string][]entry
	token  string
	lines  int // in the guest's journal; 0 if there is none to append to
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
	rec := &record{entries: make(map[string]entry, strings.Count(text, "\n")), doubts: map[string][]entry{}}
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
		rec.lines++
		switch verb, rest, _ := strings.Cut(line, " "); verb {
		case "cached":
			_, _ = fmt.Sscan(rest, &rec.lines, &rec.token) // Without a token, the copy is not used.
		case "begin":
			rec.doubt(batch)
			batch = batch[:0]
		case "done":
			rec.apply(batch)
			batch = batch[:0]
		case "put", "drop":
			if c, ok := parseChange(verb, rest); ok {
				batch = append(batch, c)
			}
		}
	}
	rec.doubt(batch)
	return rec, nil
}

func parseChange(verb, rest string) (c change, ok bool) {
	if verb == "put" {
		var f [6]string
		for i := range f {
			f[i], rest, _ = strings.Cut(rest, " ")
		}
		c.kind, c.sum = kind(f[0]), strings.TrimPrefix(f[5], "-")
		for i, number := range []*int64{&c.mode, &c.size, &c.mtime, &c.stamp} {
			var err error
			if *number, err = strconv.ParseInt(f[i+1], 0, 64); err != nil {
				return c, false
			}
		}
	}
	name, err := strconv.Unquote(rest)
	c.name = name
	return c, err == nil && name != "." && filepath.IsLocal(name) && filepath.Clean(name) == name && !strings.Contains(name, "\x00")
}

func (r *record) apply(batch []change) {
	for _, c := range batch {
		delete(r.doubts, c.name)
		if c.kind == absent {
			delete(r.entries, c.name)
		} else {
			r.entries[c.name] = c.entry
		}
	}
}

func (r *record) doubt(batch []change) {
	for _, c := range batch {
		if c.kind != absent && !slices.Contains(r.doubts[c.name], c.entry) {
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
	sum := c.sum
	if sum == "" {
		sum = "-"
	}
	return fmt.Appendf(text, "put %s %#o %d %d %d %s %+q\n", c.kind, c.mode, c.size, c.mtime, c.stamp, sum, c.name)
}
