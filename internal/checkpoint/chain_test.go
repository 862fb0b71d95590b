package checkpoint

import (
	"os"
	"strings"
	"testing"

	"devbox/internal/state"
)

// chainOf makes a link of each word: a title, and after a = the digest of its one file.
func chainOf(words string) (c Chain) {
	for word := range strings.FieldsSeq(words) {
		title, digest, _ := strings.Cut(word, "=")
		c = append(c, Link{Title: title, Inputs: state.StepInputs{title + ".sh": "0" + digest}})
	}
	return c
}

func TestDeparture(t *testing.T) {
	saved := []*Checkpoint{{Chain: chainOf("boot a")}, {Chain: chainOf("boot a=2 b")}, {Chain: chainOf("boot a b c")}}
	for now, want := range map[string]struct {
		at     int
		reason string
	}{
		"boot a b c":     {4, ""},
		"boot a b c d":   {4, ""},
		"boot a b":       {3, ""},
		"boot a b=2 c":   {2, "b.sh changed"},
		"boot a=2 b=2":   {2, "b.sh changed"},
		"boot=2 a":       {0, "boot.sh changed"},
		"boot a new b c": {2, "a new step"},
		"boot a c":       {2, "step b before it was removed or moved"},
	} {
		if at, reason := chainOf(now).Departure(saved); at != want.at || reason != want.reason {
			t.Errorf("%s: got %d, %q; want %v", now, at, reason, want)
		}
	}
}

// The sample is frozen: users have such records.
func TestFormat1OfAMachinesCheckpoint(t *testing.T) {
	s, saver := newStore(t)
	owner := Owner{Dir: "/home/me/shop", Machine: "web"}
	record, err := os.ReadFile("testdata/format1/checkpoint.json")
	must(t, err)
	must(t, state.WriteFile(s.pathOf(&Checkpoint{Owner: owner, Key: "455a79cd472f3006-c37b1ba678764ff7c58c5d55f0fc118d"}), record, 0o600))

	saved, err := s.Owned(owner)
	must(t, err)
	c := chainOf("boot a b").Matching(saved)[2]
	if c == nil || c.Key != c.Chain.key(owner) || c.Size() != 700 || c.Identity.Files["known_hosts"] == "" || c.Subnets["lab"] == nil {
		t.Fatalf("got %+v of %d", c, len(saved))
	}
	if must(t, s.Trim(t.Context())); len(saver.kept) != 1 {
		t.Errorf("kept %q", saver.kept)
	}
}
