package folder

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"io"
	"strconv"
	"strings"

	"devbox/internal/agent"
	"devbox/internal/state"
	"devbox/internal/tree"
)

// Record is what each side had under a name when a sync last dealt with it. Mostly the two have the same content.
// If they have not, the name stays as it is until a side changes it.
type Record struct {
	Host, Guest tree.Entry
	// FromGuest means that the guest made this version.
	FromGuest bool
}

// base is the records of a folder. It is stored as a journal, in which only a batch that is done counts:
//
//	devbox-sync 3 ID
//	begin
//	put host|guest HOST-ENTRY GUEST-ENTRY "NAME"
//	drop "NAME"
//	done STEP
//
// An entry is KIND MODE SIZE TIME STAMP SUM. The numbers are in base 36, and the sum is in base64, "-" if it is not
// known, or "=" for the host's. The guest holds a copy, so that a disk which goes back in time brings the base of its time.
type base struct {
	records tree.Index[Record]
	mark    agent.Mark
	// lines is the length of the journal, and unsaved holds the names that it does not have as they are.
	lines   int
	unsaved map[string]bool
}

const (
	baseMagic  = "devbox-sync "
	baseFormat = 3
)

func newBase() *base { return &base{records: tree.Index[Record]{}, unsaved: map[string]bool{}} }

func (b *base) set(name string, r Record) {
	if r.Host.Kind == tree.Absent && r.Guest.Kind == tree.Absent {
		r = Record{}
	}
	if b.records.Get(name) != r {
		b.records.Set(name, r)
		b.unsaved[name] = true
	}
}

// readBase reads the batches up to a step. What it cannot understand is left out, which never makes a sync delete.
func readBase(what string, journal io.Reader, lastStep uint64) (*base, error) {
	type change struct {
		name string
		Record
	}
	b, lines := newBase(), bufio.NewScanner(journal)
	lines.Scan()
	head := strings.Fields(strings.TrimPrefix(lines.Text(), baseMagic))
	if len(head) == 0 {
		return b, nil
	}
	if format, _ := strconv.Atoi(head[0]); format > baseFormat {
		return nil, state.Newer(what, format)
	} else if format != baseFormat || len(head) != 2 {
		return b, nil
	}
	var batch []change
	for lines.Scan() {
		b.lines++
		switch verb, rest, _ := strings.Cut(lines.Text(), " "); verb {
		case "begin":
			batch = nil
		case "put", "drop":
			if name, r, ok := parseRecord(verb, rest); ok {
				batch = append(batch, change{name, r})
			}
		case "done":
			step, err := strconv.ParseUint(rest, 10, 64)
			if err != nil || step > lastStep {
				return b, nil //nolint:nilerr // The journal ends here.
			}
			for _, c := range batch {
				b.records.Set(c.name, c.Record)
			}
			batch, b.mark = nil, agent.Mark{ID: head[1], Step: step}
		}
	}
	return b, nil
}

func parseRecord(verb, text string) (name string, r Record, ok bool) {
	ok = true
	word := func() (word string) {
		word, text, _ = strings.Cut(text, " ")
		return word
	}
	number := func() uint64 {
		value, err := strconv.ParseUint(word(), 36, 64)
		ok = ok && err == nil
		return value
	}
	if verb == "put" {
		r.FromGuest = word() == "guest"
		for _, e := range []*tree.Entry{&r.Host, &r.Guest} {
			e.Kind, e.Mode, e.Size, e.Time, e.Stamp = tree.Kind(number()), uint16(number()), int64(number()), int64(number()), number()
			if sum := word(); sum == "=" {
				e.Sum = r.Host.Sum
			} else if raw, err := base64.RawStdEncoding.DecodeString(sum); err == nil {
				e.Sum = string(raw)
			}
		}
	}
	name, err := strconv.Unquote(text)
	return name, r, ok && err == nil && tree.ValidName(name)
}

func appendRecord(text []byte, name string, r Record) []byte {
	switch {
	case r == Record{}:
		return append(strconv.AppendQuoteToASCII(append(text, "drop "...), name), '\n')
	case r.FromGuest:
		text = append(text, "put guest "...)
	default:
		text = append(text, "put host "...)
	}
	for i, e := range []tree.Entry{r.Host, r.Guest} {
		for _, number := range []uint64{uint64(e.Kind), uint64(e.Mode), uint64(e.Size), uint64(e.Time), e.Stamp} {
			text = append(strconv.AppendUint(text, number, 36), ' ')
		}
		switch {
		case e.Sum == "":
			text = append(text, '-')
		case i == 1 && e.Sum == r.Host.Sum:
			text = append(text, '=')
		default:
			text = base64.RawStdEncoding.AppendEncode(text, []byte(e.Sum))
		}
		text = append(text, ' ')
	}
	return append(strconv.AppendQuoteToASCII(text, name), '\n')
}

// nextBatch returns what brings a journal up to date. With restart, or if that is due, it is a whole new journal.
func (b *base) nextBatch(restart bool) agent.Memo {
	const slack = 1000
	memo := agent.Memo{Mark: agent.Mark{ID: b.mark.ID, Step: b.mark.Step + 1}}
	memo.Restart = restart || b.lines == 0 || b.lines > slack+2*b.records.Len()
	// The first newline ends a line that a crash has torn.
	text := []byte("\nbegin\n")
	if memo.Restart {
		text = []byte(baseMagic + strconv.Itoa(baseFormat) + " " + b.mark.ID + "\nbegin\n")
		for name, r := range b.records.All() {
			text = appendRecord(text, name, r)
		}
	} else {
		for name := range b.unsaved {
			text = appendRecord(text, name, b.records.Get(name))
		}
	}
	memo.Data = append(strconv.AppendUint(append(text, "done "...), memo.Mark.Step, 10), '\n')
	return memo
}

// saved notes that both journals have a batch.
func (b *base) saved(memo agent.Memo) {
	if memo.Restart {
		b.lines = 0
	}
	b.lines += bytes.Count(memo.Data, []byte("\n"))
	b.mark, b.unsaved = memo.Mark, map[string]bool{}
}
