package trace

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// lineOf writes an event as the kernel does. Its words are the kind, the name in folder 0x10, and an open's flags.
func lineOf(event string) string {
	words := append(strings.Fields(event), "", "0x0")
	if words[0] == createEvent {
		return "  my-tool-42    [001] .....  12.5: create: (do_filp_open+0x0/0x160) how=0x8241"
	}
	return fmt.Sprintf(`  my-tool-42    [001] .....  12.5: %s: (f+0x0/0x30) at40=0x0 at48=%s dir=0x10 self=0x99 name="%s"`, words[0], words[2], words[1])
}

func TestEventsBecomeUses(t *testing.T) {
	for events, want := range map[string]Use{
		"search a/b":                      Found,
		"search a, stat a":                Examined,
		"search a, open a 0x8000, stat a": Opened,
		"claim a, move a, search a":       Moved,
		"create, search a, claim a, open a 0x8241, stat a, open a 0x8000": Overwritten,
		"search a, create, open a 0x8241":                                 Opened, // it has asked whether the file is there
		"create, search a, create, open a 0x8241":                         Opened,
		"create, search a, open a 0x8000":                                 Opened, // the file that it has emptied is elsewhere
		"create, search a, open a 0x82c1":                                 Opened, // that fails if the file is there
	} {
		l := newLog()
		l.folders[0x10], l.flagsAt = "/p", 1
		for event := range strings.SplitSeq(events, ", ") {
			l.add(lineOf(event))
		}
		if got, err := l.take(); err != nil || !slices.Equal(got, []Touch{{"/p/a", want}}) {
			t.Errorf("%s: got %v, %v", events, got, err)
		}
	}
}

func TestWhatCannotBeReadIsAnError(t *testing.T) {
	for _, line := range []string{"CPU:0 [LOST 12 EVENTS]", strings.TrimSuffix(lineOf("stat a"), `"`), "x-1 [0] 1.0: stat: (f) dir=0x10 name=(fault)"} {
		l := newLog()
		l.add(line)
		if _, err := l.take(); err == nil {
			t.Errorf("%s passes", line)
		}
	}
}

func TestRangesCoverEachAddress(t *testing.T) {
	var addresses []uint64
	for i := range uint64(16) {
		addresses = append(addresses, i<<16+8, i<<16, i<<16+4)
	}
	terms := ranges("dir", addresses)
	if len(terms) != 16 || terms[1] != "(dir>=0x10000&&dir<=0x10008)" || len(ranges("dir", nil)) != 0 {
		t.Errorf("got %q", terms)
	}
}
