package libvirt

import (
	"context"
	"errors"
	"os"
	"time"

	lv "github.com/digitalocean/go-libvirt"

	"devbox/internal/guest"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// status is a domain's state, and why it is in it.
type status struct {
	state  lv.DomainState
	reason int32
}

func (s *session) status(dom lv.Domain) (status, error) {
	now, reason, err := s.lv.DomainGetState(dom, 0)
	return status{lv.DomainState(now), reason}, err
}

func (s status) off() bool { return s.state == lv.DomainShutoff || s.state == lv.DomainCrashed }

func (s status) pausedFor(reason lv.DomainPausedReason) bool {
	return s.state == lv.DomainPaused && lv.DomainPausedReason(s.reason) == reason
}

// passing reports a pause that libvirt will end by itself. The command that asked for the work may be dead.
func (s status) passing() bool {
	return s.pausedFor(lv.DomainPausedStartingUp) || s.pausedFor(lv.DomainPausedSave) || s.pausedFor(lv.DomainPausedSnapshot)
}

const earlierWork = "waiting for libvirt to finish earlier work"

func (s *session) settle(dom lv.Domain) (status, error) {
	ctx, cancel := context.WithTimeoutCause(s.ctx, busyLimit, ui.Errorf("libvirt has been busy with the domain for %s", busyLimit))
	defer cancel()
	wait := s.task.Wait(earlierWork)
	defer wait.End()
	for {
		status, err := s.status(dom)
		if err != nil || !status.passing() {
			return status, err
		}
		if err := guest.Sleep(ctx, 50*time.Millisecond); err != nil {
			return status, err
		}
	}
}

// Inspect implements provider.Provider.
func (p *Provider) Inspect(ctx context.Context, m *provider.Machine) (provider.State, error) {
	result := provider.Unknown
	err := p.work(ctx, m, func(j *job) (err error) {
		result, err = j.inspect()
		return err
	})
	if err != nil {
		return provider.Unknown, err
	}
	return result, nil
}

func (j *job) inspect() (provider.State, error) {
	dom, err := j.find("")
	if errors.Is(err, errNoDomain) || errors.Is(err, errForeign) {
		return j.inspectDisks()
	}
	if err != nil {
		return provider.Unknown, err
	}
	switch status, err := j.status(dom); {
	case err != nil:
		return provider.Unknown, err
	case status.off():
		if saved, err := j.lv.DomainHasManagedSaveImage(dom, 0); saved == 0 {
			return provider.Stopped, err
		}
		return provider.Suspended, nil
	case status.state == lv.DomainPaused || status.state == lv.DomainPmsuspended:
		return provider.Suspended, nil
	}
	return provider.Running, nil
}

// inspectDisks looks for a machine whose domain is gone. To say NotCreated gives its record up, so that takes proof.
func (j *job) inspectDisks() (provider.State, error) {
	disks, err := j.findPool(j.notes.Pool)
	if disks == nil {
		if j.m.Phase == state.Ready {
			return provider.Stopped, err // the files may outlive the pool; Start defines it again and looks
		}
		return provider.NotCreated, err
	}
	// A disk that libvirt knows settles it. A refresh would wait for any other volume that is being built.
	if found, err := disks.has(j.volumeName(rootVolume)); found || err != nil {
		return provider.Stopped, err
	}
	stale := disks.refresh()
	if names, err := disks.list(machinePrefix(j.m.Stamp)); err != nil || len(names) > 0 {
		return provider.Stopped, err
	}
	return provider.NotCreated, stale
}

// Start implements provider.Provider. It puts back whatever was removed behind devbox's back, but for a disk.
func (p *Provider) Start(ctx context.Context, m *provider.Machine) error {
	return p.work(ctx, m, func(j *job) error {
		s, err := j.site()
		if err != nil {
			return err
		}
		dom, err := s.find("")
		if errors.Is(err, errNoDomain) || err == nil && s.domainDefinition().unanswered() {
			if err = s.requireDisk(rootVolume); err == nil {
				s.task.Sayf("defining the domain again around its disk")
				dom, err = s.define(m.Spec)
			}
		}
		if err != nil {
			return err
		}
		switch status, err := s.settle(dom); {
		case err != nil:
			return err
		case status.state == lv.DomainPaused:
			return s.unlessRunning(dom, s.lv.DomainResume(dom))
		case status.state == lv.DomainPmsuspended:
			return s.lv.DomainPmWakeup(dom, 0)
		case !status.off():
			return nil
		}
		return s.boot(dom)
	})
}

// unlessRunning forgives a refusal to start a domain that a killed command's request has started meanwhile.
func (s *session) unlessRunning(dom lv.Domain, err error) error {
	if hasCode(err, lv.ErrOperationInvalid) {
		if status, _ := s.settle(dom); status.state == lv.DomainRunning {
			return nil
		}
	}
	return err
}

func (s *site) requireDisk(part string) error {
	found, err := s.disks.has(s.volumeName(part))
	if err == nil && !found {
		return ui.Errorf("its disk %s is gone", s.disks.path(s.volumeName(part))).
			WithHint("put the file back and run `virsh pool-refresh %s`, or `devbox rebuild` to start afresh.", s.notes.Pool)
	}
	return err
}

// furnish checks the disks, and makes whatever else a start needs.
func (s *site) furnish() error {
	if err := s.requireDisk(rootVolume); err != nil {
		return err
	}
	for _, d := range s.m.Spec.Disks {
		if err := s.requireDisk(diskVolume(d)); err != nil {
			return err
		}
	}
	found, err := s.disks.has(s.volumeName(seedVolume))
	if err == nil && !found && s.notes.Seed {
		var iso []byte
		if iso, err = os.ReadFile(s.m.Path(seedVolume)); err == nil {
			err = s.disks.putBytes(s.volumeName(seedVolume), iso)
		}
	}
	if err != nil {
		return err
	}
	if found, err = s.logs.has(s.volumeName(logVolume)); err == nil && !found {
		err = s.logs.putBytes(s.volumeName(logVolume), nil)
	}
	if err != nil {
		return err
	}
	_, err = s.ensureNetworks()
	return err
}

// boot starts a domain that is off, from its saved memory if it has any.
func (s *site) boot(dom lv.Domain) error {
	if err := s.furnish(); err != nil {
		return err
	}
	saved, err := s.lv.DomainHasManagedSaveImage(dom, 0)
	if err != nil {
		return err
	}
	if saved == 0 {
		if err := s.updateDefinition(dom); err != nil {
			return err
		}
	}
	err = s.showing("starting the domain", func() error { return s.unlessRunning(dom, s.lv.DomainCreate(dom)) })
	if saved == 0 {
		return s.uri.explainStart(err, dom.Name, s.m.DomainType)
	}
	if err != nil {
		return ui.Errorf("its saved memory cannot be resumed: %w", err).WithHint("`devbox halt -f` discards that memory and keeps the disk.")
	}
	// libvirt drops a damaged image and boots instead, with no error.
	status, err := s.status(dom)
	if status.state == lv.DomainRunning && lv.DomainRunningReason(status.reason) == lv.DomainRunningBooted {
		s.task.Warnf("its saved memory was damaged, so libvirt booted it from its disk")
	}
	if status.state == lv.DomainPaused {
		return s.unlessRunning(dom, s.lv.DomainResume(dom))
	}
	return err
}

// pressEvery repeats the power button, which a guest ignores early in its boot.
const pressEvery = 3 * time.Second

// Stop implements provider.Provider.
func (p *Provider) Stop(ctx context.Context, m *provider.Machine, force bool) error {
	err := p.onDomain(ctx, m, func(j *job, dom lv.Domain) error {
		if force {
			if err := j.pullPlug(dom); err != nil {
				return err
			}
			return j.discardMemory(dom)
		}
		for pressed := (time.Time{}); ; {
			if status, err := j.status(dom); err != nil || status.off() {
				return err
			}
			if time.Since(pressed) > pressEvery {
				if err := j.lv.DomainShutdown(dom); err != nil && !hasCode(err, lv.ErrOperationInvalid) {
					return err
				}
				pressed = time.Now()
			}
			if err := guest.Sleep(j.ctx, 50*time.Millisecond); err != nil {
				return err
			}
		}
	})
	if errors.Is(err, errNoDomain) {
		return nil
	}
	return err
}

func (s *session) pullPlug(dom lv.Domain) error {
	err := s.showing("stopping the domain", func() error { return s.lv.DomainDestroy(dom) })
	if hasCode(err, lv.ErrOperationInvalid, lv.ErrNoDomain) { // it is not running
		return nil
	}
	return err
}

// discardMemory drops a suspended domain's saved memory, if it has any.
func (s *session) discardMemory(dom lv.Domain) error {
	if saved, err := s.lv.DomainHasManagedSaveImage(dom, 0); saved == 0 {
		return err
	}
	return s.lv.DomainManagedSaveRemove(dom, 0)
}

func refuseWithMounts(m *provider.Machine, what, instead string) error {
	if len(m.Spec.Mounts) == 0 {
		return nil
	}
	return ui.Errorf("a running machine with a mount cannot %s, because the share's state cannot be saved", what).WithHint("%s", instead)
}

// Suspend implements provider.Suspender.
func (p *Provider) Suspend(ctx context.Context, m *provider.Machine) error {
	if err := refuseWithMounts(m, "be suspended", "use `devbox halt`, or make the folder type = \"sync\"."); err != nil {
		return err
	}
	return p.onDomain(ctx, m, func(j *job, dom lv.Domain) error {
		if status, err := j.status(dom); err != nil || status.off() {
			return err
		}
		err := j.showing("saving the memory", func() error { return j.lv.DomainManagedSave(dom, uint32(lv.DomainSaveRunning)) })
		if saved, _ := j.lv.DomainHasManagedSaveImage(dom, 0); saved == 1 {
			return nil // by this request, or by a killed command's that came first
		}
		return err
	})
}
