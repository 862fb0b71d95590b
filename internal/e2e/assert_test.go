//go:build guests

package e2e

import (
	"fmt"
	"regexp"
	"testing"
	"time"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func has[T string | result](t *testing.T, text T, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(fmt.Sprint(text)) {
			t.Fatalf("no match for %#q in:\n%s", pattern, fmt.Sprint(text))
		}
	}
}

func lacks[T string | result](t *testing.T, text T, pattern string) {
	t.Helper()
	if regexp.MustCompile("(?m)" + pattern).MatchString(fmt.Sprint(text)) {
		t.Fatalf("unwanted match for %#q in:\n%s", pattern, fmt.Sprint(text))
	}
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %#v, want %#v", got, want)
	}
}

// eventually waits for something that another process brings about. The limit only ends a test that is lost.
func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !done(); time.Sleep(250 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}
