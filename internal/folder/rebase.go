package folder

import (
	"errors"
	"io/fs"
	"strconv"

	"devbox/internal/state"
	"devbox/internal/trace"
	"devbox/internal/tree"
)

// past is the base that a guest has brought, which is not the host's: the guest is new, or has gone back in time.
type past struct {
	records tree.Index[Record]
	// held holds names that a release left in the guest, with no record of their content.
	held map[string]bool
}

// unknown, as a record's Host, makes the host count as changed whatever it has.
var unknown = tree.Entry{Kind: tree.Unreadable}

// rebase returns the record for a name over which the guest has no say. The guest then counts as unchanged, so
// Reconcile gives it the host's version, and rescues what it had if that was never synced. A name that only the
// guest has ever had stays there until it changes.
func rebase(name string, then Record, s State, policy Policy) Record {
	host, guest := s.Host.Get(name), s.Guest.Get(name)
	synced := then.isSynced(guest)
	hostAsThen := then != (Record{}) && host.SameContent(then.Host)
	git := gitNameOf(name, s.Host)
	switch {
	case guest.Kind == tree.Absent || !guest.HasContent() && guest.Kind != tree.Dir:
		return Record{}
	case !policy.TwoWay && hostAsThen:
		return then
	case !policy.TwoWay && host.Kind == tree.Absent && then == Record{}:
		return Record{}
	case policy.TwoWay && git.dir != "" && s.Host.Get(git.dir+"/HEAD").Kind == tree.File && !synced && git.isState():
		return Record{Host: unknown, Guest: guest}
	case synced:
		asOnHost := guest
		asOnHost.Stamp, asOnHost.Sum, asOnHost.Time = 0, then.Guest.Sum, then.Host.Time
		guest.Sum = then.Guest.Sum
		return Record{Host: asOnHost, Guest: guest, FromGuest: then.FromGuest}
	case host.Kind == tree.Absent && then.Host.Kind == tree.Absent:
		return Record{Guest: guest}
	}
	return Record{Host: unknown, Guest: guest}
}

// isSynced reports whether the host has, or has had, what the guest has.
func (r Record) isSynced(guest tree.Entry) bool {
	return guest.SameContent(r.Guest) && r.Guest.SameContent(r.Host)
}

// Uses holds the names of a folder that a checkpoint's steps have used. The host has of them what it had for those
// steps, so where a restored guest differs, that is their work.
type Uses map[string]trace.Use

// rebase returns a name's record as it would be if the steps had just run. It reports whether the guest's version stands.
func (u Uses) rebase(name string, then Record, s State, policy Policy) (r Record, stands bool) {
	host, guest := s.Host.Get(name), s.Guest.Get(name)
	stands = u[name] != 0
	if u[name] == trace.Found && host.Kind == tree.File && guest.Kind == tree.File { // a step can only have changed its mode or owner
		if r = rebase(name, then, s, policy); r.Host.Kind == tree.File {
			r.Host.Mode, r.Guest.Mode = host.Mode, host.Mode
		}
		return r, false
	}
	for above := name; above != "." && !stands; {
		above = tree.Parent(above)
		stands = u[above] == trace.Moved || u[above] != 0 && above != "." && s.Host.Get(above).Kind != tree.Dir
	}
	if !stands {
		return rebase(name, then, s, policy), false
	}
	sent := host
	sent.Stamp, sent.Time = 0, 0
	return Record{Host: host, Guest: sent}, true
}

// usesFile waits in a Store for a restored guest's first sync. Its names are quoted, since JSON holds only text.
type usesFile struct {
	state.Versioned
	Uses Uses `json:"uses"`
}

func (s Store) usesPath(guestPath string) string { return s.path("uses-", guestPath, ".json") }

// SetUses comes before the first sync of a guest that was restored from a checkpoint.
func (s Store) SetUses(guestPath string, uses Uses) error {
	file := usesFile{Uses: Uses{}}
	for name, use := range uses {
		file.Uses[strconv.Quote(name)] = use
	}
	return state.Write(s.usesPath(guestPath), &file)
}

func (s Store) readUses(guestPath string) (Uses, error) {
	var file usesFile
	if err := state.Read(s.usesPath(guestPath), &file); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	uses := Uses{}
	for quoted, use := range file.Uses {
		name, _ := strconv.Unquote(quoted)
		uses[name] = use
	}
	return uses, nil
}
