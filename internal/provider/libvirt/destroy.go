package libvirt

import (
	"context"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"

	lv "github.com/digitalocean/go-libvirt"

	"devbox/internal/provider"
	"devbox/internal/state"
)

// Destroy implements provider.Provider.
func (p *Provider) Destroy(ctx context.Context, m provider.Machine) error {
	return p.work(ctx, m, (*job).removeMachine)
}

// removeMachine looks for domains twice. A start or restore that a killed command asked for may show only after the
// first look, and once the volumes are gone it has either shown or can no longer succeed.
func (j *job) removeMachine() error {
	for _, step := range []func() error{j.awaitDefinitions, j.removeDomain, j.removeVolumes, j.removeDomain} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// removeVolumes goes by their stamp, whatever was attached.
func (j *job) removeVolumes() error {
	prefix := machinePrefix(j.m.Stamp)
	for _, name := range []string{j.notes.Pool, logPool} {
		p, err := j.findPool(name) // starts it
		if p != nil {
			err = p.remove(prefix + rootVolume) // before the rest, so that a machine that has it is whole
		}
		if err != nil {
			return err
		}
	}
	return j.eachPool(func(p *pool) error {
		if names, err := p.list(prefix); err != nil || len(names) == 0 && p.handle.Name != j.notes.Pool {
			return err
		}
		return p.removeAll(prefix)
	})
}

func (j *job) removeDomain() error {
	dom, err := j.find()
	if errors.Is(err, errForeign) {
		// It stays, and so must any disk of ours that it uses.
		if text, xmlErr := j.lv.DomainGetXMLDesc(dom, 0); xmlErr == nil && !strings.Contains(text, machinePrefix(j.m.Stamp)) {
			return nil
		}
	}
	if errors.Is(err, errNoDomain) {
		return nil
	}
	if err != nil {
		return err
	}
	// A start that a killed command asked for may still be under way.
	if _, err := j.awaitIdle(dom); err != nil && !lv.IsNotFound(err) {
		return err
	}
	if err := j.pullPlug(dom); err != nil {
		return err
	}
	err = j.lv.DomainUndefineFlags(dom, lv.DomainUndefineManagedSave|lv.DomainUndefineCheckpointsMetadata|lv.DomainUndefineSnapshotsMetadata|lv.DomainUndefineNvram)
	if hasCode(err, lv.ErrNoDomain) { // it was transient
		return nil
	}
	if err != nil {
		return err
	}
	return j.pullPlug(dom)
}

var stampedVolume = regexp.MustCompile(`^devbox-([0-9a-f]+)-([0-9a-f]{10})-([0-9a-f]{10})-`)

// List implements provider.Provider.
func (p *Provider) List(ctx context.Context) ([]provider.Owned, error) {
	found := map[state.Stamp]provider.Owned{}
	err := p.with(ctx, p.env.Task, func(s *session) error {
		err := s.eachPool(func(pool *pool) error {
			names, err := pool.list(s.ownPrefix())
			for _, name := range names {
				if ids := stampedVolume.FindStringSubmatch(name); ids != nil {
					stamp := state.Stamp{Installation: ids[1], Project: ids[2], Machine: ids[3]}
					found[stamp] = provider.Owned{Stamp: stamp}
				}
			}
			return err
		})
		if err != nil {
			return err
		}
		return s.eachOwnDomain(func(_ lv.Domain, owner provider.Owned) error {
			found[owner.Stamp] = owner
			return nil
		})
	})
	return slices.SortedFunc(maps.Values(found), func(a, b provider.Owned) int { return strings.Compare(a.Stamp.String(), b.Stamp.String()) }), err
}

func (s *session) eachOwnDomain(visit func(lv.Domain, provider.Owned) error) error {
	domains, _, err := s.lv.ConnectListAllDomains(1, 0)
	if err != nil {
		return err
	}
	for _, dom := range domains {
		owner, err := s.ownerOf(dom)
		if err == nil && owner.Stamp.Installation == s.env.Installation {
			err = visit(dom, owner)
		}
		if err != nil && !errors.Is(err, state.ErrNewer) {
			return err
		}
	}
	return nil
}
