package build

import (
	"strings"
	"testing"

	"devbox/internal/state"
	"devbox/internal/trace"
)

// chainOf makes a link of each word: a title, and after a = the digest of its one file. A $ starts a variable that it found unset.
func chainOf(words string) (c Chain) {
	for word := range strings.FieldsSeq(words) {
		word, variable, reads := strings.Cut(word, "$")
		title, digest, _ := strings.Cut(word, "=")
		link := Link{Title: title, Inputs: state.StepInputs{title + ".sh": "0" + digest}}
		if reads {
			link.Reads = []Read{{Subject: Subject{Source: InEnvironment, Name: variable}, Use: trace.Opened}}
		}
		c = append(c, link)
	}
	return c
}

func TestFollows(t *testing.T) {
	ansible := func() Ansible { return Ansible{Variables: map[string]string{"SET": "1"}} }
	for _, test := range []struct {
		now, saved string
		links      int
		reason     string
	}{
		{"boot a b c d", "boot a b c", 4, ""},
		{"boot a b", "boot a b c", 3, ""},
		{"boot a b=2 c", "boot a b c", 2, "b.sh changed"},
		{"boot=2 a", "boot a", 0, "boot.sh changed"},
		{"boot a new b c", "boot a b c", 2, "a new step"},
		{"boot a c", "boot a b c", 2, "step b before it was removed or moved"},
		{"boot a b=2", "boot a$SET b", 1, "$SET added"},
		{"boot a", "boot a$NOT_SET", 2, ""},
	} {
		if links, reason := chainOf(test.now).Follows(chainOf(test.saved), &Present{Ansible: ansible}); links != test.links || reason != test.reason {
			t.Errorf("%+v: got %d, %q", test, links, reason)
		}
	}
}
