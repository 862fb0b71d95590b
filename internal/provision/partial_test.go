package provision

import (
	"strings"
	"testing"
)

func TestIsPartial(t *testing.T) {
	for want, lines := range map[bool][]string{
		false: {"", "-vvv", "--diff -D", "-e a=1", "-ea=1 -f 3", "--extra-vars=--check", "-e --check", "--vault-id dev@file", "-K"},
		true: {
			"--check", "-C", "-vC", "--chec", "--tags nosuch", "-tweb", "--skip-tags=slow", "-l db", "--start-at-task x", "--step",
			"--syntax-check", "--list-tasks", "--help", "-e a=1 --check", "--extra-vars=a=1 -C",
		},
	} {
		for _, line := range lines {
			if got := IsPartial(strings.Fields(line)); got != want {
				t.Errorf("IsPartial(%s) = %v", line, got)
			}
		}
	}
}
