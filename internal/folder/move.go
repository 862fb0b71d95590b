package folder

import (
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"devbox/internal/lazy"
	"devbox/internal/tree"
)

// This file carries out a repository's Move.

// largestMove bounds the refs, index and logs of one repository, which are held in memory.
const largestMove = 2 * tree.LargestGitIndex

// move reads all of it, makes sure that git has done nothing meanwhile, and writes it under git's own lock.
func (p *pass) move(m Move) error {
	from, size := p.side(m.To.reverse()), int64(0)
	for _, c := range m.Changes {
		size += min(c.New.Size, largestMove+1)
	}
	if size > largestMove {
		p.leave(m.Dir, "its index and logs are over 512 MiB")
	}
	if p.isBlocked(m) {
		return nil
	}
	if m.KeepCommits {
		if err := p.keepCommits(m.Dir); err != nil || p.Save {
			return err
		}
	}
	var parcels []parcel
	for batch, err := range load(from, m.Changes) {
		if err != nil {
			return err
		}
		parcels = append(parcels, batch...)
	}
	parcels = p.vet(m.To, parcels)
	items, err := p.lookAgain(from, m.Dir)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(items, func(item tree.Item) bool { return tree.Within(item.Name, m.Dir) }) {
		p.leave(m.Dir, string(tree.Changed))
	}
	if p.isBlocked(m) {
		return nil
	}
	for _, name := range []string{"HEAD", "index", "packed-refs"} {
		name = m.Dir + "/" + name
		parcels = slices.Insert(parcels, 0, parcel{Change: tree.Change{Op: tree.Check, Name: name, Old: p.side(m.To).Index().Get(name)}})
	}
	return p.deliver(m.To, parcels, m.Dir+"/index.lock")
}

// isBlocked reports whether something that a move needs has been left, such as an object. Then all of it waits.
func (p *pass) isBlocked(m Move) bool {
	for name := range p.left {
		if git := gitNameOf(name, p.host.Index()); git.dir == m.Dir && (git.role == gitObject || git.isState()) {
			for _, c := range m.Changes {
				p.pending[c.Name] = true
			}
			return true
		}
	}
	return false
}

func (p *pass) lookAgain(at side, dir string) (items []tree.Item, err error) {
	if p.set.notify != nil {
		items, err = at.Changes(false)
	} else {
		items, err = at.Look([]string{dir}, true)
	}
	p.notice(items)
	p.again = p.again || len(items) > 0
	return items, err
}

// breakOwnLock removes a lock that a killed sync has left in a repository.
func (p *pass) breakOwnLock(d Direction, name string, e tree.Entry) error {
	if gitNameOf(name, nil).role != gitLock || e.Size != int64(len(tree.LockText)) {
		return nil
	}
	if text, _ := io.ReadAll(contentOf(p.side(d), name)); string(text) != tree.LockText {
		return nil
	}
	_, err := p.side(d).Apply(tree.Batch{Changes: []tree.Change{{Name: name, Old: e}}})
	return err
}

var (
	objectID = lazy.Regexp(`^([0-9a-f]{40}|[0-9a-f]{64})$`)
	// notInRef matches what git does not allow in a ref's name, and more.
	notInRef = lazy.Regexp(`[^\w/+-]+`)
)

// refsOf returns the commits that a side's refs and stashes name, in the files that wanted accepts.
func refsOf(at side, dir string, wanted func(name string) bool) map[string]string {
	const largestFile = 64 << 20
	refs := map[string]string{}
	read := func(name string) string {
		if e := at.Index().Get(name); e.Kind != tree.File || e.Size > largestFile || !wanted(name) {
			return ""
		}
		text, _ := io.ReadAll(contentOf(at, name)) // a file that has changed stops the move
		return string(text)
	}
	for line := range strings.Lines(read(dir + "/packed-refs")) {
		id, ref, _ := strings.Cut(strings.TrimSpace(line), " refs/")
		refs[ref] = id
	}
	for name := range at.Index().Below(dir + "/refs") {
		refs[strings.TrimPrefix(name, dir+"/refs/")] = strings.TrimSpace(read(name))
	}
	for line := range strings.Lines(read(dir + "/logs/refs/stash")) {
		if words := strings.Fields(line); len(words) > 1 && objectID().MatchString(words[1]) {
			refs["stash-"+words[1][:7]] = words[1]
		}
	}
	delete(refs, "stash")
	refs["detached"] = strings.TrimSpace(read(dir + "/HEAD"))
	maps.DeleteFunc(refs, func(ref, id string) bool { return !objectID().MatchString(id) || strings.HasPrefix(ref, "remotes/") })
	return refs
}

// keepCommits gives the host a ref for each of the guest's own, before those are replaced by the host's.
func (p *pass) keepCommits(dir string) error {
	s := p.state()
	onHost := slices.Collect(maps.Values(refsOf(p.host, dir, func(string) bool { return true })))
	own := refsOf(p.guest, dir, func(name string) bool { return !s.Base.Get(name).isSynced(s.Guest.Get(name)) })
	var changes []tree.Change
	made := map[string]bool{}
	for _, ref := range slices.Sorted(maps.Keys(own)) {
		id := own[ref]
		plain := strings.ReplaceAll(notInRef().ReplaceAllString(strings.TrimPrefix(ref, "heads/"), "-"), "/", "-")
		kept := "refs/devbox/" + p.set.Host.Trash.Machine + "/" + plain[:min(len(plain), 200)] + "-" + id[:7]
		if slices.Contains(onHost, id) || made[dir+"/"+kept] {
			continue
		}
		for _, folder := range []string{"refs", "refs/devbox", tree.Parent(kept)} {
			if name := dir + "/" + folder; s.Host.Get(name).Kind == tree.Absent && !made[name] {
				made[name] = true
				changes = append(changes, tree.Change{Name: name, New: tree.Entry{Kind: tree.Dir, Mode: 0o755}})
			}
		}
		made[dir+"/"+kept] = true
		file := tree.Entry{Kind: tree.File, Mode: 0o644, Time: time.Now().UnixNano()}
		changes = append(changes, tree.Change{Name: dir + "/" + kept, New: file, Data: []byte(id + "\n")})
	}
	outcomes, err := p.host.Apply(tree.Batch{Changes: changes})
	for i, outcome := range outcomes {
		c := changes[i]
		p.pending[c.Name], p.again = true, true
		if outcome.Fault != "" {
			p.leave(c.Name, string(outcome.Fault))
		} else if c.New.Kind == tree.File {
			p.result.KeptRefs = append(p.result.KeptRefs, strings.TrimPrefix(c.Name, dir+"/"))
		}
	}
	return err
}
