package provision

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"devbox/internal/build"
	"devbox/internal/lazy"
)

// ProbeAnsible starts ansible-playbook as far as its first import of Ansible, where the hook ends it.
func ProbeAnsible(dir string) build.Ansible {
	const argument = "--version"
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	p := process{dir: dir, env: append(os.Environ(), "DEVBOX_ONLY_START=1")}
	events, _ := p.audited(ctx, argument) // then no checkpoint of a playbook matches
	found := build.Ansible{Path: subjectsOf(events, "path"), Variables: map[string]string{}}
	resolved, _ := filepath.EvalSymlinks(dir) // the probe has run there
	var added []string
	for _, e := range events {
		switch {
		case e.kind == "variable":
			found.Variables[e.subject] = e.state
		case e.kind == "argument" && e.subject != argument, e.kind == "folder" && e.subject != resolved:
			added = append(added, strings.ReplaceAll(e.subject, resolved, "."))
		case e.kind == "program":
			added = append(added, handWritten(e.subject)...)
		}
	}
	if added = append(added, settingsChangedIn(found.Variables)...); len(added) > 0 && len(found.Path) > 0 {
		found.Wrapper = shortDigest(fmt.Sprintf("%q", added))
	}
	return found
}

// shortDigest is as sitecustomize.py has it.
func shortDigest(text string) string { return fmt.Sprintf("%.12x", sha256.Sum256([]byte(text))) }

// settingsChangedIn lists Ansible's variables that differ from devbox's own. Those count as the step's values.
func settingsChangedIn(variables map[string]string) (changed []string) {
	own := map[string]string{}
	for _, setting := range os.Environ() {
		name, _, _ := strings.Cut(setting, "=")
		own[name] = shortDigest(setting)
	}
	either := maps.Clone(own)
	maps.Copy(either, variables)
	for _, name := range slices.Sorted(maps.Keys(either)) {
		if strings.HasPrefix(name, "ANSIBLE_") && variables[name] != own[name] {
			changed = append(changed, name+"="+variables[name])
		}
	}
	return changed
}

// generatedLine matches a comment, or a line of the launchers that pip, uv and conda write. Those differ among computers.
var generatedLine = lazy.Regexp(`^(|#.*|'''exec' .*|' '''|import (re|sys)|from ansible\.cli\.playbook import main|` +
	`if __name__ == .__main__.:|(if |elif )?sys\.argv\[0\][^;]*|sys\.exit\(main\(\)\))$`)

// handWritten returns the other lines of the Python program that starts Ansible. The distribution's own has none.
func handWritten(program string) []string {
	if strings.HasPrefix(program, "/usr/bin/") {
		return nil
	}
	text, _ := os.ReadFile(program) // `python -m` has no such file
	return slices.DeleteFunc(strings.Split(string(text), "\n"), func(line string) bool {
		return generatedLine().MatchString(strings.TrimSpace(line))
	})
}
