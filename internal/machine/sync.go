package machine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"devbox/internal/companion"
	"devbox/internal/folder"
	"devbox/internal/guest"
	"devbox/internal/state"
	"devbox/internal/ui"
)

func pairingsOf(record *state.Machine) folder.Store { return folder.Store(record.Path("sync")) }

// Origins lists the files of this computer that hold what a guest wrote.
func Origins(home state.Home) folder.Origins {
	return folder.Origins(filepath.Join(home.Data, "guest-written"))
}

// HostSide is how the machine's guest writes to this computer.
func (s Slot) HostSide() folder.Host {
	return folder.Host{
		Trash:   folder.Trash{Dir: filepath.Join(s.Home.Data, "rescued"), Project: s.Project.Name, Machine: s.Name},
		Origins: Origins(s.Home), Project: s.Project.Dir, Private: privatePaths(s.Home), Anonymous: s.Project.IsPush(),
	}
}

func privatePaths(home state.Home) []string { return []string{home.Data, home.Cache, home.Config} }

// specs leaves out a folder that the Devfile now copies, but that is the host's own until the next reload.
func (s Slot) specs(record *state.Machine) (specs []folder.Spec) {
	var guestPaths []string
	for _, m := range record.Spec.Mounts {
		guestPaths = append(guestPaths, m.Guest)
	}
	mounted := slices.Clone(guestPaths)
	for _, f := range s.Settings.Folders {
		guestPaths = append(guestPaths, f.Guest)
	}
	for _, f := range s.Settings.Folders {
		if f.Mount || slices.Contains(mounted, f.Guest) {
			continue
		}
		spec := folder.Spec{
			Host: f.Host, Guest: f.Guest, Exclude: f.Exclude, GitIgnore: f.GitIgnore, TwoWay: f.TwoWay, Owner: f.Owner, Group: f.Group,
		}
		// What another folder block puts inside this one belongs to another host folder.
		for _, other := range guestPaths {
			if inner, nested := strings.CutPrefix(other, f.Guest+"/"); nested && f.TwoWay && !slices.Contains(spec.Inner, inner) {
				spec.Inner = append(spec.Inner, inner)
			}
		}
		specs = append(specs, spec)
	}
	return specs
}

// request follows the Devfile. If that is invalid or no longer has the machine, the folders stay as they are stored.
func (s Slot) request(record *state.Machine, r folder.Request) folder.Request {
	r.Specs, r.Declared = s.specs(record), !s.Settings.Undeclared
	return r
}

// hasFolders reports whether a request has anything to do. Pairings that cannot be read count, so that a sync says why.
func (s Slot) hasFolders(record *state.Machine, oneWay bool) bool {
	stored, err := pairingsOf(record).Pairings()
	return requireLogin(record) == nil && (err != nil ||
		slices.ContainsFunc(stored, func(p *folder.Pairing) bool { return p.TwoWay || oneWay }) ||
		slices.ContainsFunc(s.specs(record), func(spec folder.Spec) bool { return spec.TwoWay || oneWay }))
}

// reach does work in a guest.
type reach func(ctx context.Context, what string, work func(context.Context, guest.Runner) error) error

// syncOnce asks the companion, or else runs an agent of its own.
func syncOnce(ctx context.Context, s Slot, record *state.Machine, r folder.Request, inGuest reach) (results []folder.Result, err error) {
	const what = "syncing folders"
	place := s.companionPlace(record)
	for {
		wait := s.Task.Busy(what)
		results, err = place.Sync(ctx, r)
		wait.End()
		if !errors.Is(err, companion.ErrAbsent) {
			return results, err
		}
		release, err := place.Folders.Try()
		if err != nil {
			return nil, err
		}
		if release != nil {
			defer release()
			break
		}
		if err := guest.Sleep(ctx, 20*time.Millisecond); err != nil {
			return nil, err
		}
	}
	err = inGuest(ctx, what, func(ctx context.Context, conn guest.Runner) error {
		if isPlainFirstCopy(record, r) {
			results, err = syncOver(ctx, s, conn, record, r, false)
			if err != nil || !slices.ContainsFunc(results, func(result folder.Result) bool { return !result.InStep() }) {
				return err
			}
			for _, result := range results {
				result.Left = nil
				s.tell(result, news)
			}
		}
		results, err = syncOver(ctx, s, conn, record, r, true)
		return err
	})
	return results, err
}

// isPlainFirstCopy is true where root is hardly ever needed. A sudo takes an emulated guest longer than a small sync.
func isPlainFirstCopy(record *state.Machine, r folder.Request) bool {
	stored, _ := pairingsOf(record).Pairings()
	return len(stored) == 0 && len(record.Steps) == 0 &&
		!slices.ContainsFunc(r.Specs, func(spec folder.Spec) bool { return spec.TwoWay || spec.Owner+spec.Group != "" })
}

func syncOver(ctx context.Context, s Slot, conn guest.Runner, record *state.Machine, r folder.Request, root bool) ([]folder.Result, error) {
	client, err := guest.StartAgent(ctx, conn, record.Login.User, root)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	set := &folder.Set{Store: pairingsOf(record), Host: s.HostSide()}
	set.Open(client, false)
	defer set.Close()
	return set.Sync(ctx, r)
}

// syncAndTell reports what a sync did, and returns each folder's failure. At a mass deletion it asks, if there is a terminal.
func syncAndTell(ctx context.Context, s Slot, record *state.Machine, r folder.Request, inGuest reach, tell telling) (all passes, err error) {
	if !s.hasFolders(record, r.OneWay) {
		return nil, nil
	}
	r = s.request(record, r)
	r.MayDelete = map[string]int{}
	for {
		results, err := syncOnce(ctx, s, record, r, inGuest)
		errs, again := []error{err}, false
		all = append(all, results...)
		for _, result := range results {
			s.tell(result, tell)
			if _, asked := r.MayDelete[result.Guest]; result.Mass != nil && !asked && tell != warningsBefore {
				question := fmt.Sprintf("%d of the %d files in %s are gone from the guest. Delete them from %s too?",
					result.Mass.Files, result.Mass.Of, result.Guest, result.Host)
				r.MayDelete[result.Guest] = 0
				if yes, _ := s.Task.Confirm(ctx, question); yes { // no terminal is a no
					r.MayDelete[result.Guest], again = result.Mass.Files, true
				}
			}
			errs = append(errs, s.failureOf(result))
		}
		if !again {
			return all, ui.Join(errs...)
		}
	}
}

// passes holds results in their order, and so may have several of one folder.
type passes []folder.Result

func (p passes) inStep() bool {
	behind := map[string]bool{}
	for _, result := range p {
		behind[result.Guest] = !result.InStep()
	}
	return !slices.Contains(slices.Collect(maps.Values(behind)), true)
}

// Sync is the command. With force the host's version wins where the guest has its own.
func (r *Running) Sync(ctx context.Context, force bool) error {
	request := folder.Request{OneWay: true, Thorough: true, Force: force}
	synced, err := syncAndTell(ctx, r.slot, r.record, request, r.overShared, everything)
	if err == nil && !synced.inStep() {
		return ui.Errorf("some changes were left behind").WithHint("the notes above name them, and say what to do.")
	}
	return err
}

// SyncFolders carries what has changed in the two-way folders, and with oneWay in the others too.
// It returns each pass's result, itemized.
func (r *Running) SyncFolders(ctx context.Context, oneWay bool) ([]folder.Result, error) {
	return syncAndTell(ctx, r.slot, r.record, folder.Request{OneWay: oneWay, Thorough: true, Itemize: true}, r.overShared, news)
}

// withFolders runs a session of `ssh` between two syncs of the two-way folders, and returns its error.
// Their trouble is only warned of.
func withFolders(ctx context.Context, s Slot, record *state.Machine, conn guest.Runner, session func() error) error {
	if !record.WasReady {
		return session()
	}
	inGuest := func(ctx context.Context, what string, work func(context.Context, guest.Runner) error) error {
		defer s.Task.Busy(what).End()
		return work(ctx, conn)
	}
	checkClock(ctx, s, record, commandClockAge, inGuest)
	StartCompanion(ctx, s)
	if _, err := syncAndTell(ctx, s, record, folder.Request{}, inGuest, warningsBefore); ctx.Err() == nil && !isMassDeletion(err) {
		warn(s.Task, err)
	}
	sessionErr := session()
	if ctx.Err() != nil {
		return sessionErr
	}
	// A command that reboots the guest ends the connection. The next sync carries its changes.
	if _, err := syncAndTell(ctx, s, record, folder.Request{}, inGuest, warnings); ctx.Err() == nil && !guest.WasCutOff(err) {
		warn(s.Task, err)
	}
	return sessionErr
}

func isMassDeletion(err error) bool {
	_, is := errors.AsType[*folder.MassDeletion](err)
	return is
}
