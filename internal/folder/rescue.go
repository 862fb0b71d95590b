package folder

import (
	"errors"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// dealWithTheRest decides what becomes of the guest's work that was not carried. Before any of it
// is overwritten or destroyed, it is rescued: copied to a folder of its own on the host.
func (g *gathering) dealWithTheRest() error {
	overrule := g.Force || g.pairing.isNew
	inTheWay := map[string]bool{} // of what the host has, or has deleted
	var doomed, own []string
	for _, name := range g.changed {
		want, have := g.tree.entries[name], g.guest[name]
		_, wasHeld := g.record.held[name]
		stays := want.kind == absent && !g.copiedAs(name, have.kind)
		inTheWay[name] = !stays && !g.done[name] && (have.kind != directory || want.kind != directory)
		switch {
		case isGitIndex(name):
			g.yields[name], g.done[name] = true, !g.suspects[name]
		case g.done[name] && (!wasHeld || want.kind != absent):
		case g.Last, overrule && (inTheWay[name] || g.isUnderHostFile(name)):
			if have.kind == symlink || have.kind == regular && have.size > 0 {
				doomed = append(doomed, name)
			}
		case g.pairing.isNew && stays && !g.done[name] && have.kind != special:
			own = append(own, name)
		}
	}
	if err := g.holdAll(own); err != nil {
		return err
	}
	unsaved, err := g.rescue(slices.DeleteFunc(doomed, g.sameOnBothSides))
	if err != nil {
		return err
	}
	spared := setOf(withParents(unsaved))
	for name := range g.guest {
		if g.pairing.isNew && !spared[name] {
			g.yields[name] = true
		}
		if g.Force && !g.Last && inTheWay[name] {
			delete(g.refusals, name)
		}
	}
	return nil
}

// isUnderHostFile reports whether the host has a file where the guest has a folder above a name.
func (g *gathering) isUnderHostFile(name string) bool {
	for name = path.Dir(name); name != "."; name = path.Dir(name) {
		if k := g.tree.entries[name].kind; k != absent {
			return k != directory
		}
	}
	return false
}

// holdAll leaves what a new or restored guest was found with where it is.
func (g *gathering) holdAll(names []string) error {
	unstamped := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return g.guest[name].seen != 0 })
	if err := g.readSums(g.sh, unstamped); err != nil {
		return err
	}
	for _, name := range names {
		g.hold(name)
		if g.guest[name].kind != directory {
			g.result.Held = append(g.result.Held, name)
		}
	}
	return nil
}

// report adds the refusals to the result, with one for all that is in a protected folder.
func (g *gathering) report() {
	for name, why := range g.refusals {
		if why == whyProtected {
			name = g.guard.topProtected(name)
		}
		g.result.Refused = append(g.result.Refused, Refusal{name, why})
	}
}

// rescue returns the names that it could not save.
func (g *gathering) rescue(names []string) (unsaved []string, err error) {
	if g.Last {
		maps.DeleteFunc(g.refusals, func(_, why string) bool { return why != whyUnreadable })
		g.result.Skipped = nil
	}
	if len(names) == 0 {
		return nil, nil
	}
	if err := g.makeRescueFolder(); err != nil {
		return nil, err
	}
	if g.room, err = roomAt(g.result.RescuedTo); err != nil {
		return nil, err
	}
	var files, saved []string
	save := func(name string, content io.Reader) error {
		safe := harmlessName(name, g.guest[name].kind)
		err := writeNew(filepath.Join(g.result.RescuedTo, safe), content)
		if _, onHost := errors.AsType[*os.PathError](err); onHost {
			unsaved = append(unsaved, name)
			g.refuse(name, "it cannot be saved on the host")
			return nil
		}
		saved, g.result.Rescued = append(saved, safe), append(g.result.Rescued, name)
		return err
	}
	for _, name := range names {
		switch have := g.guest[name]; {
		case have.size > fileLimit:
			unsaved = append(unsaved, name)
			g.refuse(name, whyTooLarge)
		case !g.room.take(have.size):
			unsaved = append(unsaved, name)
			g.refuse(name, whyNoRoom)
		case have.kind == symlink:
			_ = save(name, strings.NewReader(have.target)) // Only a guest's stream can fail it.
		default:
			files = append(files, name)
		}
	}
	unread, err := g.fetchFiles(files, save)
	for _, name := range unread {
		g.refuse(name, whyUnreadable)
	}
	return append(unsaved, unread...), errors.Join(err, flush(g.result.RescuedTo, saved))
}

func (g *gathering) makeRescueFolder() (err error) {
	if g.result.RescuedTo != "" {
		return nil
	}
	if err := os.MkdirAll(g.RescueDir, 0o700); err != nil {
		return err
	}
	g.result.RescuedTo, err = os.MkdirTemp(g.RescueDir, time.Now().Format("2006-01-02-150405-"))
	return err
}

// harmlessName keeps git and devbox from acting on rescued files. A symlink becomes a file that holds its target.
func harmlessName(name string, k kind) string {
	parts := strings.Split(name, "/")
	for i, part := range parts {
		if IsProtected(part) {
			parts[i] = "guest-" + part
		}
	}
	if k == symlink {
		parts[len(parts)-1] += ".symlink"
	}
	return path.Join(parts...)
}

// writeNew adds a number to a name that is taken.
func writeNew(path string, content io.Reader) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, os.ErrExist) {
		return writeNew(path+"~", content)
	} else if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}
