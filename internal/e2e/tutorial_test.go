//go:build guests

package e2e

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestTutorial(t *testing.T) {
	t.Parallel()
	followTutorial(t, tester)
}

// It needs a warm image of its own, and the same ports as the test above.
func TestLongTutorialWithoutRoot(t *testing.T) {
	t.Parallel()
	followTutorial(t, unprivileged)
}

// followTutorial saves the page's Devfile, types its commands, and requires each line of output that it shows.
func followTutorial(t *testing.T, u user) {
	page, err := os.ReadFile("../../docs/tutorial.md")
	check(t, err)
	p := newProject(t, u, "", "")
	p.write("Devfile.local.hcl", fmt.Sprintf(strings.Replace(small, "defaults", `machine "web"`, 1), "bookworm.qcow2"))
	var terminals []func() string
	for _, block := range regexp.MustCompile("(?ms)^```(\\w+)\n(.*?)^```").FindAllStringSubmatch(string(page), -1) {
		if block[1] == "hcl" {
			p.write("Devfile.hcl", block[2])
			continue
		}
		commands := regexp.MustCompile(`(?m)^\$ `).Split(block[2], -1)
		for _, command := range commands[1:] {
			line, output, _ := strings.Cut(command, "\n")
			t.Log("$", line)
			if strings.Contains(commands[0], "terminal") {
				terminal := p.background(p.command("sh", "-c", "exec "+line))
				p.await(terminal, linesStartingAs(output))
				terminals = append(terminals, terminal)
			} else {
				p.typeIn(line, linesStartingAs(output))
			}
		}
	}
	equal(t, len(terminals), 2)
	has(t, terminals[0](), `port 3000 \(python3\) is at 127.0.0.1:3000$`)
	has(t, p.read("python.lock"), `^Python 3`)
	equal(t, p.tool("stat", "-c", "%U", "python.lock"), u.name)
}

// linesStartingAs is a pattern for these lines in order, among others.
func linesStartingAs(lines string) (pattern string) {
	for line := range strings.Lines(lines) {
		pattern += "^" + regexp.QuoteMeta(strings.TrimSuffix(line, "\n")) + "(?s:.*)"
	}
	return pattern
}

// typeIn runs a command line once. Only curl is repeated, since a person would not be so quick after a start or a save.
func (p *project) typeIn(line, pattern string) {
	p.t.Helper()
	run := func() result { return p.finish(p.command("sh", "-c", line)) }
	if strings.HasPrefix(line, "curl ") {
		p.await(func() string { return run().String() }, pattern)
		return
	}
	r := run()
	if r.status != 0 {
		p.t.Fatalf("status %d\n%s", r.status, r)
	}
	has(p.t, r, pattern)
}
