package folder

import (
	"bytes"
	"errors"
	"maps"
	"path"
	"slices"

	"devbox/internal/guest"
)

// takeOverScript runs as root. It gives owner $2 the folders below $1 whose names are its input.
const takeOverScript = `cd "$1" && xargs -0 chown -h "$2"`

// gainAccess returns the names that the SSH user can write in the guest. Provisioners run as root, so root's
// folders are common, and are handed over when the host has a change for them. Any other owner may need its own.
func (g *gathering) gainAccess(names []string) ([]string, error) {
	foreign := map[string]bool{}
	for _, name := range names {
		want, have, parent := g.tree.entries[name], g.guest[name], path.Dir(name)
		isSettled := want.kind == have.kind && (want.kind == absent || want.kind == directory || g.sameOnBothSides(name))
		if above := g.guest[parent]; above.kind == directory && !above.ours && parent != "." && !isSettled {
			foreign[parent] = true
		}
	}
	locked, err := g.sh.lacking("-w", slices.Sorted(maps.Keys(foreign)))
	if err != nil {
		return nil, err
	}
	var roots []string
	for name := range foreign {
		if locked[name] && g.guest[name].owner == "0" {
			roots = append(roots, name)
		}
	}
	err = g.takeOver(roots)
	if _, refused := errors.AsType[*guest.ExitError](err); refused {
		roots = nil
	} else if err != nil {
		return nil, err
	}
	for _, name := range roots {
		have := g.guest[name]
		have.ours = true
		g.guest[name] = have
		delete(locked, name)
	}
	return slices.DeleteFunc(names, func(name string) bool {
		if locked[name] {
			g.refuse(name, whyLocked)
		}
		return within(locked, path.Dir(name))
	}), nil
}

func (g *gathering) takeOver(dirs []string) error {
	if len(dirs) == 0 {
		return nil
	}
	owner, err := g.sh.ask(`printf %s "$(id -u):$(id -g)"`)
	if err != nil {
		return err
	}
	var list bytes.Buffer
	for _, name := range dirs {
		list.WriteString(dotted(name) + "\x00")
	}
	return g.sh.beside(guest.Command{Script: takeOverScript, Args: []string{g.Guest, string(owner)}, Stdin: &list, Root: true})
}
