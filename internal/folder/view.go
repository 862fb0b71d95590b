package folder

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"

	"devbox/internal/trace"
	"devbox/internal/tree"
	"devbox/internal/ui"
)

// View is a host folder as a new guest would get it at one moment. It says what a use of a name would find there,
// and whether the folder has stayed that way.
type View struct {
	Spec
	tree *tree.Tree
	then tree.Index[tree.Entry]
	// outputs holds what syncs have brought from the guest.
	outputs map[string]tree.Entry
	// changes holds, for what else has changed, the least use that would notice.
	changes map[string]trace.Use
}

// OpenView reads no file yet.
func (h Host) OpenView(ctx context.Context, spec Spec) (*View, error) {
	filter, err := tree.NewFilter(spec.Exclude)
	if err != nil {
		return nil, err
	}
	v := &View{Spec: spec, then: tree.Index[tree.Entry]{}, outputs: map[string]tree.Entry{}, changes: map[string]trace.Use{}}
	if v.tree, err = tree.Open(spec.Host, tree.Options{Filter: filter}); err != nil {
		return nil, err
	}
	ignored, err := ignoredAtTop(ctx, spec, v.tree.Path(), nil)
	if err != nil {
		return nil, err
	}
	filter.Skip(slices.Concat(h.leftOut(spec, v.tree.Path()), ignored))
	items, err := v.scan(ctx)
	for _, item := range items {
		v.then.Set(item.Name, item.Entry)
	}
	return v, err
}

func (v *View) scan(ctx context.Context) ([]tree.Item, error) {
	items, err := v.tree.Changes(true)
	if err != nil || !v.GitIgnore {
		return items, err
	}
	var names []string
	for _, item := range items {
		names = append(names, item.Name)
	}
	ignored, err := ignoredByGit(ctx, v.tree.Path(), State{Host: v.tree.Index()}, names)
	err = errors.Join(err, v.tree.Skip(ignored))
	return slices.DeleteFunc(items, func(item tree.Item) bool { return v.tree.Filter.Hides(item.Name, item.Kind) }), err
}

// Folders lists their paths in the guest, each after the one that holds it.
func (v *View) Folders() []string {
	paths := []string{v.Guest}
	for name, e := range v.then.Below(".") {
		if e.Kind == tree.Dir {
			paths = append(paths, path.Join(v.Guest, name))
		}
	}
	return paths
}

// Refresh notes what has changed since the view was opened, other than by these syncs of its guest.
func (v *View) Refresh(ctx context.Context, synced []Result) error {
	for _, result := range synced {
		if result.Guest != v.Guest {
			continue
		}
		for _, item := range result.OnHost {
			v.outputs[item.Name] = item.Entry
		}
		for _, left := range result.Left { // the guest may lack the host's version
			if v.then.Get(left.Name).HasContent() && !left.IsNote() && left.Why != whyUnreadable {
				v.changeName(left.Name, trace.Found, true)
			}
		}
	}
	items, err := v.scan(ctx)
	for _, item := range items {
		then := v.then.Get(item.Name)
		if output, made := v.outputs[item.Name]; item.IsVersion(then) && item.Mode == then.Mode || made && item.IsVersion(output) {
			continue
		}
		noticedBy := trace.Examined
		if item.Kind != then.Kind || item.Kind == tree.Link || item.Mode != then.Mode {
			noticedBy = trace.Found
		}
		v.changeName(item.Name, noticedBy, item.Kind != then.Kind)
	}
	return err
}

func (v *View) changeName(name string, noticedBy trace.Use, inListing bool) {
	if v.change(name, noticedBy); inListing {
		v.change(tree.Parent(name), trace.Opened)
	}
	for name != "." {
		name = tree.Parent(name)
		v.change(name, trace.Moved)
	}
}

func (v *View) change(name string, noticedBy trace.Use) {
	if known := v.changes[name]; known == 0 || noticedBy < known {
		v.changes[name] = noticedBy
	}
}

// HasChanged reports whether a use may have found something else than Digest says.
func (v *View) HasChanged(name string, use trace.Use) bool {
	if use == trace.Overwritten {
		use = trace.Examined
	}
	return v.changes[name] != 0 && use >= v.changes[name]
}

// mostDigested bounds the reading that one use of a whole folder costs.
const mostDigested = 4 << 30

// Digest is the same wherever a use would find the same, times and owners apart. It is empty for a name that is not there.
func (v *View) Digest(name string, use trace.Use) (string, error) {
	e := v.then.Get(name)
	switch {
	case name == ".":
		e.Kind = tree.Dir
	case use == trace.Overwritten && (e.Kind == tree.File && e.Mode == 0o644 || e.Kind == tree.Absent):
		return "overwritten", nil
	case e.Kind == tree.Absent:
		return "", nil
	}
	sum, names := sha256.New(), []string{name}
	switch use {
	case trace.Moved:
		names = append(names, slices.Sorted(maps.Keys(maps.Collect(v.then.Below(name))))...)
	case trace.Opened:
		for _, child := range slices.Sorted(maps.Keys(v.then[name])) {
			_, _ = fmt.Fprintf(sum, "%q %d ", child, v.then[name][child].Kind)
		}
	}
	var size int64
	for _, one := range names {
		e := v.then.Get(one)
		if size += e.Size; size > mostDigested && len(names) > 1 {
			return "", ui.Errorf("%s holds more than %s", path.Join(v.Guest, name), ui.Bytes(mostDigested))
		}
		content := ""
		if e.Kind == tree.Link || e.Kind == tree.File && use >= trace.Examined {
			var err error
			if content, err = v.sumOf(one, e); err != nil {
				return "", err
			}
		}
		_, _ = fmt.Fprintf(sum, "%q %d %o %q ", one, e.Kind, e.Mode, content)
	}
	return fmt.Sprintf("%.12x", sum.Sum(nil)), nil
}

func (v *View) sumOf(name string, then tree.Entry) (string, error) {
	if then.Sum != "" {
		return then.Sum, nil
	}
	outcomes, err := v.tree.Sums([]string{name})
	switch {
	case err != nil:
		return "", err
	case outcomes[0].Fault != "" && outcomes[0].Fault != tree.Changed: // the guest does not get it either
		return string(outcomes[0].Fault), nil //nolint:nilerr // That is what a step finds.
	case !outcomes[0].IsVersion(then) || outcomes[0].Writing():
		return "", ChangedMeanwhile(path.Join(v.Guest, name))
	}
	v.then.Set(name, outcomes[0].Entry)
	return outcomes[0].Sum, nil
}

// ChangedMeanwhile is the error for something of which it is not known which version a guest has had.
func ChangedMeanwhile(what string) error {
	return fmt.Errorf("%s changed while the machine was being made", ui.Printable(what))
}

// ignoredAtTop spares the first scan the largest of the folders that git ignores.
func ignoredAtTop(ctx context.Context, spec Spec, root string, known []string) ([]string, error) {
	if !spec.GitIgnore {
		return nil, nil
	}
	entries, err := os.ReadDir(root)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, entry := range entries {
		if !slices.Contains(known, entry.Name()) {
			names = append(names, entry.Name())
		}
	}
	return ignoredByGit(ctx, root, State{}, names)
}
