package provision

import (
	"bytes"
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"devbox/internal/lazy"
)

// Programs returns the files that a step would run on this computer, as far as its text tells.
// The data that it only reads or copies is not among them. The Devfile's functions have read the files in quoted.
func (w Watcher) Programs(quoted []string) []string {
	found := programs{project: w.dir, paths: map[string]bool{}}
	switch step := w.step.(type) {
	case *local:
		if step.script.path != "" {
			found.paths[step.script.path] = true
		}
		for _, path := range quoted {
			if isQuotedAsCode(path, step.script.Text) {
				found.paths[path] = true
			}
		}
		found.inShellText(step.script.Text, filepath.Dir(cmp.Or(step.script.path, w.dir+"/inline")))
	case *ansible:
		found.paths[step.playbook] = true
		found.paths[absolute(w.dir, cmp.Or(step.configFile, os.Getenv("ANSIBLE_CONFIG"), "ansible.cfg"))] = true
		for path := range step.scan(w.dir).files {
			found.inAnsibleFile(path, filepath.Dir(step.playbook))
		}
		for _, path := range glob(w.dir, "collections/ansible_collections/*/*/plugins") {
			walkFiles(path, func(path string) { found.paths[path] = true })
		}
	}
	return slices.Sorted(maps.Keys(found.paths))
}

var (
	templateGap = lazy.Regexp(`[$%]\{[^}]*\}|\n`)
	plainWord   = lazy.Regexp(`^[\w./:@=+,-]*$`)
)

// isQuotedAsCode reports whether a script has a piece of a file in it that is more than one of its words.
func isQuotedAsCode(path, script string) bool {
	return slices.ContainsFunc(templateGap().Split(string(readSource(path)), -1), func(piece string) bool {
		piece = strings.TrimSpace(piece)
		return piece == strings.TrimSpace(script) || !plainWord().MatchString(piece) && strings.Contains(script, piece)
	})
}

type programs struct {
	project string
	paths   map[string]bool
}

var (
	// ansibleCode matches what makes a file more than data: Jinja can run commands, and so can a connection's settings.
	ansibleCode = lazy.Regexp(`\{\{|\{%|\bansible_\w+["']?\s*[:=]`)
	runsLocally = lazy.Regexp(`localhost|127\.0\.0\.1|\blocal(_action)?\b|\bpipe\b`)
	commandKey  = lazy.Regexp(`\b(shell|command|cmd|script|raw|local_action|pipe["'],)\s*:?`)
)

func (p programs) inAnsibleFile(path, playbookDir string) {
	text, ending := readSource(path), filepath.Ext(path)
	info, err := os.Stat(path)
	isTasks := slices.ContainsFunc(parseYAML(path).Content, func(n *yaml.Node) bool { return n.Kind != yaml.ScalarNode }) &&
		parseYAML(path).Kind == yaml.SequenceNode && ending != ".json"
	switch {
	case strings.Contains(path, "/files/") && ending != ".py":
	case ending == ".py", err == nil && info.Mode()&0o111 != 0 && ending != ".sh" && bytes.HasPrefix(text, []byte("#!")):
		p.paths[path] = true
	case isTasks, ansibleCode().Match(text), text == nil && slices.Contains([]string{".yml", ".yaml", ".j2"}, ending):
		p.paths[path] = true
		if runsLocally().Match(text) {
			plain := expression().ReplaceAllStringFunc(string(text), func(jinja string) string {
				if strings.Contains(jinja, "pipe") {
					return jinja
				}
				return "$VARIABLE"
			})
			p.inShellText(commandKey().ReplaceAllString(plain, "\n"), playbookDir)
		}
	}
}

var (
	commandEnd = lazy.Regexp("[;&|()`\n]")
	// ownFolder matches the ways in which a script names a folder that its text does not give.
	ownFolder   = lazy.Regexp(`\$\((dirname|pwd|git rev-parse)[^()]*\)|\$\{[^}]*\}|\$\w+`)
	commandLead = lazy.Regexp(`^(if|then|else|elif|do|while|until|!|\{|exec|sudo|env|time|timeout|nohup|nice|command|xargs|-.*|\w+=.*|\d+\w?)$`)
	interpreter = lazy.Regexp(`(^|/)(\.|source|(ba|da|z|k|fi)?sh|python[\d.]*|ruby|perl|node|php|pwsh|lua|ansible-playbook)$`)
	evaluates   = lazy.Regexp(`\beval\b|\|\s*(sudo\s+)?(ba|da|z)?sh\b|sh\s+-c\s+["']?\$\(`)
	// recipes holds the files in which tools find the commands that they run.
	recipes = map[string][]string{
		"make": {"Makefile", "makefile", "GNUmakefile"}, "just": {"justfile", "Justfile"}, "rake": {"Rakefile"},
		"npm": {"package.json"}, "yarn": {"package.json"}, "pnpm": {"package.json"},
	}
)

// inShellText adds the scripts that some shell text calls, and those that they call in turn.
func (p programs) inShellText(text, dir string) {
	dirs := []string{p.project, dir}
	add := func(word string) {
		for _, from := range dirs {
			path := absolute(from, word)
			if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && !p.paths[path] {
				p.paths[path] = true
				if source := readSource(path); !bytes.Contains(source, []byte{0}) {
					p.inShellText(string(source), filepath.Dir(path))
				}
			}
		}
	}
	text = strings.NewReplacer("\\\n", " ", `"`, "", "'", "", "<", " ").Replace(ownFolder().ReplaceAllString(text, "."))
	for line := range strings.Lines(text) {
		for _, command := range commandEnd().Split(line, -1) {
			words := strings.Fields(command)
			for len(words) > 0 && commandLead().MatchString(words[0]) {
				words = words[1:]
			}
			if len(words) == 0 {
				continue
			}
			operands := slices.DeleteFunc(slices.Clone(words[1:]), func(word string) bool { return strings.HasPrefix(word, "-") })
			called := recipes[words[0]]
			switch {
			case words[0] == "cd" && len(operands) > 0:
				dirs = append(dirs, absolute(dirs[len(dirs)-1], operands[0]), absolute(p.project, operands[0]))
			case evaluates().MatchString(line):
				called = words
			case interpreter().MatchString(words[0]) && len(operands) > 0:
				called = operands[:1]
			case strings.Contains(words[0], "/"):
				called = words[:1]
			}
			for _, word := range called {
				add(word)
			}
		}
	}
}
