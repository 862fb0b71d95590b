package folder

import (
	"context"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"devbox/internal/ui"
)

// tree is the host folder as last seen, without what is excluded.
type tree struct {
	root    string
	filter  *filter
	entries map[string]entry // by relative name; the root is not among them
	askGit  bool
	git     *gitIgnores // nil unless askGit is set
	// draft is the name of what a killed sync may have left half written. It is removed on sight.
	draft string
	// entering is called with each folder's path before the folder is read.
	entering func(path string)
}

func (t *tree) path(name string) string { return filepath.Join(t.root, name) }

// hostFolder resolves the symlinks in the path of a folder that must exist.
func hostFolder(dir string) (string, error) {
	resolved, err := filepath.EvalSymlinks(dir)
	if err != nil && !gone(err) {
		return "", err
	}
	if e, _ := lstat(resolved); e.kind != directory {
		return "", ui.Errorf("there is no folder %s on the host", dir).WithHint("create it, or correct the path.")
	}
	return resolved, nil
}

// dirtyLimit is the number of changed names beyond which all is read again.
const dirtyLimit = 1000

// refreshAll is refresh for sets of names.
func (t *tree) refreshAll(ctx context.Context, sets ...map[string]bool) (changed []string, err error) {
	for _, name := range topmost(sets...) {
		names, err := t.refresh(ctx, name)
		if err != nil {
			return nil, err
		}
		changed = append(changed, names...)
	}
	return changed, nil
}

// topmost returns those names of the sets that are not below another.
func topmost(sets ...map[string]bool) []string {
	all := map[string]bool{}
	for _, set := range sets {
		maps.Copy(all, set)
	}
	if all["."] || len(all) > dirtyLimit {
		return []string{"."}
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(name string) bool { return within(all, path.Dir(name)) })
}

// within reports whether a name, or a folder above it, is in a set.
func within(set map[string]bool, name string) bool {
	for !set[name] {
		if name == "." {
			return false
		}
		name = path.Dir(name)
	}
	return true
}

// refresh looks again at a name and all below it, and returns the names that may have changed.
func (t *tree) refresh(ctx context.Context, name string) ([]string, error) {
	// A folder that has vanished must not read as one whose files were all deleted.
	if _, err := hostFolder(t.root); err != nil {
		return nil, err
	}
	for path.Dir(name) != "." && t.entries[path.Dir(name)].kind != directory {
		name = path.Dir(name)
	}
	if t.askGit {
		name, t.git = ".", newGitIgnores() // Any change may be to what is ignored.
	}
	found := map[string]entry{}
	if err := t.scan(ctx, name, found); err != nil {
		return nil, err
	}
	if t.entries == nil && name == "." {
		t.entries = found
		return nil, nil // A first pass checks every name anyway.
	}
	var changed []string
	for n, e := range found {
		if !e.unchanged(t.entries[n]) {
			changed = append(changed, n)
		}
	}
	forget := func(n string) {
		if found[n].kind == absent {
			delete(t.entries, n)
			changed = append(changed, n)
		}
	}
	if name == "." || t.entries[name].kind == directory {
		for n := range t.entries {
			if name == "." || strings.HasPrefix(n, name+"/") {
				forget(n)
			}
		}
	}
	if t.entries[name].kind != absent {
		forget(name)
	}
	if name == "." {
		t.entries = found
		return changed, nil
	}
	maps.Copy(t.entries, found)
	if parent := path.Dir(name); parent != "." {
		if e, _ := lstat(t.path(parent)); e.looksLike(t.entries[parent]) {
			t.entries[parent] = e // for its time
		}
	}
	return changed, nil
}

func (t *tree) scan(ctx context.Context, name string, found map[string]entry) error {
	if name == "." {
		return t.scanChildren(ctx, name, found)
	}
	if t.draft != "" && path.Base(name) == t.draft {
		_ = os.Remove(t.path(name))
	}
	excluded := t.filter.excludes(name)
	if excluded && !t.filter.reaches(name) || t.git != nil && t.git.ignored[name] {
		return nil
	}
	e, err := lstat(t.root + "/" + name)
	if err != nil {
		return unreadable(err)
	}
	before := len(found)
	if e.kind == directory {
		if err := t.scanChildren(ctx, name, found); err != nil {
			return err
		}
	}
	if e.kind != absent && e.kind != special && (!excluded || len(found) > before) {
		found[name] = e
	}
	return nil
}

func (t *tree) scanChildren(ctx context.Context, name string, found map[string]entry) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if t.entering != nil {
		t.entering(t.path(name))
	}
	children, err := readNames(t.path(name))
	if err != nil && (name == "." || !gone(err)) {
		return unreadable(err)
	}
	if t.git != nil {
		if err := t.git.enter(ctx, t.root, name, children); err != nil {
			return err
		}
	}
	for _, child := range children {
		if err := t.scan(ctx, path.Join(name, child), found); err != nil {
			return err
		}
	}
	return nil
}

func readNames(dir string) ([]string, error) {
	file, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return file.Readdirnames(0)
}
