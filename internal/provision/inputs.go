package provision

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"

	"devbox/internal/build"
	"devbox/internal/devfile"
	"devbox/internal/lazy"
	"devbox/internal/state"
	"devbox/internal/trace"
)

// Inputs are the files that a step reads. Each is named from the Devfile's folder.
type Inputs struct {
	Digests map[string]string
	// Written are left out of Digests: they are still as the step's own last run left them.
	Written []string
	// Unmatched are the patterns of the inputs attribute that found no file.
	Unmatched []string
}

// Watcher finds a step's Inputs.
type Watcher struct {
	dir      string
	step     Step
	patterns []string
}

// Watch is for a step that was decoded from b, in the Devfile's folder dir.
func Watch(b *devfile.Block, dir string, step Step) Watcher {
	return Watcher{dir, step, inputPatterns(b)}
}

// inputPatterns reads the inputs attribute as lines of .dockerignore.
func inputPatterns(b *devfile.Block) (patterns []string) {
	for _, written := range b.Strings("inputs") {
		lines, err := ignorefile.ReadAll(strings.NewReader(written))
		for _, line := range lines {
			if _, err = patternmatcher.MatchesOrParentMatches("x", []string{line}); err == nil {
				_, err = filepath.Match(line, "x")
			}
		}
		if err != nil {
			b.Faultf("inputs", "inputs pattern %q is not valid: %v", written, err).
				WithHint(`use .dockerignore syntax, such as "src/**/*.sql"; write \[ for a plain bracket.`)
			continue
		}
		patterns = append(patterns, lines...)
	}
	return patterns
}

// Read hashes the files as they are now. It runs nothing and writes nothing.
func (w Watcher) Read() Inputs {
	digests, unmatched := w.readAll()
	in := Inputs{Digests: digests, Unmatched: unmatched}
	if _, writes := w.step.(HostStep); !writes {
		return in
	}
	for name, file := range readLedger(w.dir).Written {
		if file.Digest == digests[name] && slices.Contains(file.By, w.writer()) {
			in.Written = append(in.Written, name)
			delete(digests, name)
		}
	}
	return in
}

// notedPrefix and a use's number start the name of an input that a playbook was seen to read.
const notedPrefix = "read "

// NotedInputs returns the files among a step's reads, but for those that come with Ansible.
func NotedInputs(reads []build.Read) state.StepInputs {
	inputs := state.StepInputs{}
	for _, r := range reads {
		if r.Source == build.OnHost && !strings.Contains(r.Name, "-packages/") && !strings.HasPrefix(r.Name, "/usr/") && utf8.ValidString(r.Name) {
			inputs[fmt.Sprint(notedPrefix, r.Use, " ", r.Name)] = r.Digest
		}
	}
	return inputs
}

func parseNoted(input string) (name string, use trace.Use, ok bool) {
	rest, ok := strings.CutPrefix(input, notedPrefix)
	number, name, _ := strings.Cut(rest, " ")
	value, err := strconv.ParseUint(number, 10, 8)
	return name, trace.Use(value), ok && err == nil
}

// ReadAgain returns the NotedInputs among some earlier ones, as they are now.
func (w Watcher) ReadAgain(before state.StepInputs) state.StepInputs {
	now := state.StepInputs{}
	for input := range before {
		if name, use, ok := parseNoted(input); ok {
			now[input] = build.HostDigest(w.dir, name, use)
		}
	}
	return now
}

// ByName merges the inputs that are of one file, for a message.
func ByName(inputs state.StepInputs) state.StepInputs {
	merged := state.StepInputs{}
	for _, input := range slices.Sorted(maps.Keys(inputs)) {
		merged[FileOf(input)] += inputs[input]
	}
	return merged
}

// FileOf returns the name by which a user knows an input.
func FileOf(input string) string {
	if name, _, ok := parseNoted(input); ok {
		return name
	}
	return input
}

func (w Watcher) readAll() (digests map[string]string, unmatched []string) {
	digests = map[string]string{}
	add := func(path string) { digests[w.name(path)] = fileDigest(path) }
	switch step := w.step.(type) {
	case *shell:
		if step.path != "" {
			add(step.path)
		}
	case *local:
		if step.script.path != "" {
			add(step.script.path)
		}
	case *file:
		step.listSource(func(path string, size int64) {
			// The step's own digest covers these. Here they only say which one changed, so large ones are not read again.
			if size > largeFile {
				digests[w.name(path)] = fmt.Sprint(size)
			} else {
				add(path)
			}
		})
	case *ansible:
		for path := range step.scan(w.dir).files {
			add(path)
		}
	}
	return digests, w.matchPatterns(add)
}

const largeFile = 16 << 20

func (w Watcher) name(path string) string {
	if relative, err := filepath.Rel(w.dir, path); err == nil {
		path = relative
	}
	return strings.ToValidUTF8(path, "?") // as JSON can hold it
}

// matchPatterns visits only the folders that a pattern can reach.
func (w Watcher) matchPatterns(add func(path string)) (unmatched []string) {
	matcher, err := patternmatcher.New(w.patterns)
	if err != nil {
		return w.patterns
	}
	for _, pattern := range w.patterns {
		if strings.HasPrefix(pattern, "!") {
			continue
		}
		start, found := pattern, false
		if before, _, deep := strings.Cut(pattern, "**"); deep {
			start = filepath.Dir(before + "x")
		}
		for _, root := range glob(w.dir, start) {
			walkFiles(root, func(path string) {
				if matches, _ := matcher.MatchesOrParentMatches(w.name(path)); matches || pattern == "." {
					add(path)
					found = true
				}
			})
		}
		if !found {
			unmatched = append(unmatched, pattern)
		}
	}
	return unmatched
}

var globCharacter = lazy.Regexp(`[*?\[\\]`)

func escapeGlob(path string) string { return globCharacter().ReplaceAllString(path, `\$0`) }

func glob(dir, pattern string) []string {
	paths, _ := filepath.Glob(filepath.Join(escapeGlob(dir), pattern)) // a bad pattern matches nothing
	return paths
}

// litter is what tools and editors leave in a folder.
var litter = lazy.Regexp(`^(\.git|` + regexp.QuoteMeta(state.LocalDir) + `|__pycache__|\.DS_Store|\.#.*|.*~|\..*\.sw[a-p]|.*\.retry)$`)

// walkFiles visits a file, or each one under a folder. It follows links, to each folder once.
func walkFiles(root string, visit func(path string)) {
	seen := map[string]bool{}
	var walk func(path string, kind fs.FileMode)
	walk = func(path string, kind fs.FileMode) {
		if kind&fs.ModeSymlink != 0 {
			info, err := os.Stat(path)
			if err != nil {
				return
			}
			kind = info.Mode().Type()
		}
		if kind.IsRegular() {
			visit(path)
			return
		}
		target, err := filepath.EvalSymlinks(path)
		if !kind.IsDir() || err != nil || seen[target] {
			return
		}
		seen[target] = true
		entries, _ := os.ReadDir(path) // the step itself reports what it cannot read
		for _, entry := range entries {
			if !litter().MatchString(entry.Name()) {
				walk(filepath.Join(path, entry.Name()), entry.Type())
			}
		}
	}
	walk(root, fs.ModeSymlink)
}

// fileDigest covers the content alone, so that a fresh checkout has the same.
func fileDigest(path string) string {
	sum := sha256.New()
	if err := copyFile(sum, path); err != nil {
		return "unreadable"
	}
	return fmt.Sprintf("%.12x", sum.Sum(nil))
}

// VarsInputs returns, as further inputs, what the Devfile tells a step about a machine. Only Ansible is told anything.
func VarsInputs(step Step, f *devfile.File, m *devfile.Machine, own bool) map[string]string {
	a, ok := step.(*ansible)
	if !ok || m == nil {
		return nil
	}
	machines := []*devfile.Machine{m}
	if own && a.Limit != "" { // it may reach any of them
		machines = f.Machines
	}
	digests := map[string]string{}
	add := func(name string, vars devfile.Vars) {
		if len(vars) > 0 {
			digests[name] = fmt.Sprintf("%.12x", sha256.Sum256(fmt.Appendf(nil, "%q", vars)))
		}
	}
	for _, m := range machines {
		add("vars of machine "+m.Name, m.Vars)
	}
	held := groupsOf(f.Groups, m.Name)
	for _, g := range f.Groups {
		if held[g.Name] || len(machines) > 1 {
			add("vars of group "+g.Name, g.Vars)
		}
	}
	delete(held, devfile.AllGroup)
	if len(held) > 0 {
		digests["groups of machine "+m.Name] = strings.Join(slices.Sorted(maps.Keys(held)), " ")
	}
	return digests
}

// groupsOf includes those that hold the machine through their children.
func groupsOf(groups []*devfile.Group, machine string) map[string]bool {
	held := map[string]bool{devfile.AllGroup: true}
	for count := 0; count != len(held); {
		count = len(held)
		for _, g := range groups {
			if slices.Contains(g.Machines, machine) || slices.ContainsFunc(g.Children, func(child string) bool { return held[child] }) {
				held[g.Name] = true
			}
		}
	}
	return held
}
