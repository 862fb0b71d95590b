package folder

import "devbox/internal/tree"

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
//
// A guest that was built from a checkpoint is the exception. What steps made in it comes to the host, as it would
// have if they had run.
func rebase(name string, then Record, s State, policy Policy, built bool) Record {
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
	case policy.TwoWay && built && host.Kind == tree.Absent && (then == Record{} || then.FromGuest):
		return Record{}
	case policy.TwoWay && built && hostAsThen:
		return then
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
