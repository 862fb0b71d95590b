package provision

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"devbox/internal/build"
	"devbox/internal/folder"
	"devbox/internal/trace"
	"devbox/internal/ui"
)

// Notes are what a playbook was seen to do on this computer.
type Notes struct {
	Reads []build.Read
	// Unknown says why the reads are not all that decides its effect. It is nil if they are.
	Unknown error

	// written holds the files that Ansible itself wrote. Watched means that nothing else did, as part of the step.
	written map[string]bool
	watched bool
	// searchPath is that of Ansible's Python.
	searchPath []string
}

// pathNote is the first look at a path, and the most that came of it.
type pathNote struct {
	use              trace.Use
	state, listed    string
	written, scratch bool
}

func readNotes(events []event, run Run, start build.Ansible) Notes {
	n := Notes{written: map[string]bool{}, searchPath: subjectsOf(events, "path")}
	wrapper := build.Subject{Source: build.WithAnsible, Name: build.AnsibleWrapper}
	n.Reads = []build.Read{{Subject: wrapper, Use: trace.Opened, Digest: start.Wrapper}}
	paths, variables := map[string]*pathNote{}, map[string]bool{}
	var unknown []error
	started, ranPrograms := false, false
	for _, e := range events {
		switch kind, subject := e.kind, e.subject; kind {
		case "path":
		case "start":
			started = true
		case "run":
			ranPrograms = true
			unknown = append(unknown, fmt.Errorf("it runs %s on this computer", programTitle(subject)))
		case "login":
			unknown = append(unknown, run.checkLogin(subject))
		case "env":
			variables[subject] = true
		default:
			if holds(filepath.Dir(absolute(run.Dir, run.Inventory)), subject) {
				continue
			}
			if kind == "read" && run.All.hasKey(subject) {
				unknown = append(unknown, errors.New("it reads a machine's login key, which differs for each new machine"))
			}
			paths[subject] = paths[subject].add(kind, e.state)
		}
	}
	if n.watched = started && !ranPrograms; !started {
		unknown = append(unknown, errors.New("devbox cannot see what this ansible-playbook reads"))
	}
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		subject := build.Subject{Source: build.InEnvironment, Name: name}
		n.Reads = append(n.Reads, build.Read{Subject: subject, Use: trace.Opened, Digest: start.Variables[name]})
	}
	top := worktreeOf(run.Dir)
	for _, path := range slices.Sorted(maps.Keys(paths)) {
		unknown = append(unknown, n.addPath(run.Dir, top, path, paths))
	}
	n.Unknown = cmp.Or(unknown...)
	return n
}

func programTitle(noted string) string {
	if plugin, isLookup := strings.CutSuffix(noted, ".py"); isLookup {
		noted = "a " + plugin + " lookup"
	}
	return ui.Printable(noted)
}

func (p *pathNote) add(kind, then string) *pathNote {
	if p == nil {
		p = &pathNote{state: then}
		if strings.HasPrefix(then, "/") {
			p.state = "/"
		}
	}
	p.use, p.written, p.scratch = max(p.use, trace.Examined), p.written || kind == "write", p.scratch || kind == "scratch"
	if kind == "list" {
		p.use, p.listed = trace.Opened, cmp.Or(p.listed, then)
	}
	return p
}

func (p *pathNote) hasChanged(path string) bool {
	return stateOf(path) != p.state || p.listed != "" && !build.Lists(path, strings.Split(p.listed[1:], "/"))
}

// stateOf is as sitecustomize.py has it.
func stateOf(path string) string {
	var st syscall.Stat_t
	switch {
	case syscall.Stat(path, &st) != nil:
		return ""
	case st.Mode&syscall.S_IFMT == syscall.S_IFDIR:
		return "/"
	}
	return fmt.Sprint(st.Ino, st.Ctim.Nano())
}

// addPath returns what keeps a path from counting as a read, if that matters.
func (n *Notes) addPath(dir, top, path string, all map[string]*pathNote) error {
	p := all[path]
	isPassing := stateOf(path) == "" && (p.written && p.state == "" || isInNewFolder(path, all))
	if p.scratch || isPassing || p.use < trace.Opened && holds(path, dir) {
		return nil
	}
	changed := p.hasChanged(path)
	if name, ok := n.nameWithAnsible(path); ok && !changed {
		subject := build.Subject{Source: build.WithAnsible, Name: name}
		n.Reads = append(n.Reads, build.Read{Subject: subject, Use: p.use, Digest: build.Ansible{Path: n.searchPath}.Digest(name, p.use)})
		return nil
	}
	names := namesOf(dir, top, path)
	digest := build.HostDigest(dir, path, p.use)
	switch {
	case changed && p.written:
		n.written[path] = true
		return fmt.Errorf("it writes %s on this computer", ui.Printable(names[0]))
	case changed && n.watched: // so the user has edited it
		digest = "changed"
	}
	for _, name := range names {
		n.Reads = append(n.Reads, build.Read{Subject: build.Subject{Source: build.OnHost, Name: name}, Use: p.use, Digest: digest})
	}
	if changed {
		return folder.ChangedMeanwhile(names[0])
	}
	return nil
}

// nameWithAnsible finds Ansible's version, and the collections that were installed with it.
func (n *Notes) nameWithAnsible(path string) (name string, ok bool) {
	for _, dir := range n.searchPath {
		name, inside := strings.CutPrefix(path, dir+"/")
		isCollection := strings.HasSuffix(dir, "-packages") && strings.Contains("/"+name+"/", "/ansible_collections/")
		if inside && (name == build.AnsibleRelease || isCollection) {
			return name, true
		}
	}
	return "", false
}

// isInNewFolder reports whether a path is in a folder that was not there before the playbook.
func isInNewFolder(path string, all map[string]*pathNote) bool {
	for above := filepath.Dir(path); above != "/"; above = filepath.Dir(above) {
		if all[above] != nil && all[above].scratch && all[above].state == "" {
			return true
		}
	}
	return false
}

// namesOf returns what a path may be to a clone of the project. One near it may have been named in either way.
func namesOf(dir, top, path string) []string {
	relative, err := filepath.Rel(dir, path)
	first, _, _ := strings.Cut(dir[1:], "/")
	switch {
	case err == nil && holds(top, path):
		return []string{relative}
	case err != nil || !holds("/"+first, path) || isHidden(relative):
		return []string{path}
	}
	return []string{relative, path}
}

// isHidden reports whether a way up leads into a folder such as ~/.ansible.
func isHidden(relative string) bool {
	for strings.HasPrefix(relative, "../") {
		relative = relative[len("../"):]
	}
	return strings.HasPrefix(relative, ".")
}

// worktreeOf returns the top of the git checkout that holds a folder, or the folder itself.
func worktreeOf(dir string) string {
	for above := dir; above != "/" && above != os.Getenv("HOME"); above = filepath.Dir(above) {
		if _, err := os.Lstat(filepath.Join(above, ".git")); err == nil {
			return above
		}
	}
	return dir
}

func (m Machines) hasKey(path string) bool {
	return slices.ContainsFunc(m.Hosts, func(h InventoryHost) bool { return slices.Contains(h.Target.Keys, path) })
}

// checkLogin fails for a command line that logs in to a machine which is not saved with the step.
func (run Run) checkLogin(command string) error {
	for _, h := range run.All.Hosts {
		if h.ControlPath != "" && !slices.Contains(run.Machines, h.Name) && strings.Contains(command, filepath.Base(h.ControlPath)) {
			return fmt.Errorf("it works on machine %s too; a top-level step is cached for all machines", h.Name)
		}
	}
	return nil
}
