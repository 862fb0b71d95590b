package proxmox

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// snapshotName keeps a name that Proxmox takes, and maps any other to one that no kept name can equal.
func snapshotName(name string) string {
	const prefix = "devbox-"
	if regexp.MustCompile(`^[A-Za-z][\w-]{1,39}$`).MatchString(name) && !strings.HasPrefix(name, prefix) &&
		!slices.Contains([]string{"current", "pending", "vzdump"}, strings.ToLower(name)) {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%s%.20s-%x", prefix, name, sum[:6])
}

// snapshot is an entry in a VM's list of them.
type snapshot struct {
	Name string `json:"name"`
	// Unfinished is set while it is being saved or deleted, and stays if that broke off.
	Unfinished string `json:"snapstate"`
}

// snapshot returns the VM's entry for a snapshot, or nil.
func (s *session) snapshot(ctx context.Context, v *vm, saved state.Snapshot) (*snapshot, error) {
	all, err := call[[]snapshot](ctx, s, http.MethodGet, v.path()+"/snapshot", nil)
	name := snapshotName(saved.ID)
	if i := slices.IndexFunc(all, func(found snapshot) bool { return found.Name == name }); i >= 0 {
		return &all[i], nil
	}
	return nil, err
}

// SaveSnapshot includes the memory of a running machine.
func (c *cluster) SaveSnapshot(ctx context.Context, m provider.Machine, saved state.Snapshot) error {
	s := c.session(m.Task)
	return s.changePower(ctx, m, "saving snapshot "+saved.Name, func(v *vm, now power) error {
		if found, err := s.snapshot(ctx, v, saved); err != nil || found != nil && found.Unfinished == "" {
			return err
		}
		if err := v.refuseSuspended(m.Name); err != nil {
			return err
		}
		p := params{"snapname": snapshotName(saved.ID), "description": "devbox snapshot " + saved.Name}
		if now != off {
			p["vmstate"] = "1"
		}
		return s.act(ctx, v, http.MethodPost, "/snapshot", p)
	})
}

// RestoreSnapshot rolls back. Proxmox stops the VM, and starts it again if the snapshot holds its memory.
func (c *cluster) RestoreSnapshot(ctx context.Context, m provider.Machine, saved state.Snapshot) error {
	s := c.session(m.Task)
	var discarded bool // the memory of a suspended machine
	err := s.changePower(ctx, m, "restoring snapshot "+saved.Name, func(v *vm, now power) error {
		found, err := s.snapshot(ctx, v, saved)
		if found == nil {
			return cmp.Or[error](err, ui.Errorf("%s has no snapshot %s, so %w", v, saved.Name, provider.ErrUntouched).
				WithHint("it was deleted on the cluster; `devbox snapshot delete %s %s` removes it from the list.", saved.Name, m.Name))
		}
		if now == hibernated {
			discarded = true
			if err := s.powerOff(ctx, v, now); err != nil {
				return err
			}
		}
		return s.act(ctx, v, http.MethodPost, "/snapshot/"+found.Name+"/rollback", nil)
	})
	switch {
	case says(err, "not most recent snapshot"):
		if !discarded {
			err = fmt.Errorf("%w, so %w", err, provider.ErrUntouched) // Proxmox looks before it stops the VM
		}
		return ui.Errorf("%w", err).WithHint("this storage restores only its newest snapshot: delete the later ones first.")
	case err != nil || !saved.Running:
		return err
	}
	return s.start(ctx, m)
}

// DeleteSnapshot succeeds if there is no such snapshot.
func (c *cluster) DeleteSnapshot(ctx context.Context, m provider.Machine, saved state.Snapshot) error {
	s := c.session(m.Task)
	return s.change(ctx, m, "deleting snapshot "+saved.Name, func(v *vm) error {
		found, err := s.snapshot(ctx, v, saved)
		if found == nil {
			return err
		}
		if err := v.refuseSuspended(m.Name); err != nil {
			return err
		}
		return s.act(ctx, v, http.MethodDelete, "/snapshot/"+found.Name, nil)
	})
}
