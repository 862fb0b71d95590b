package libvirt

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	lv "github.com/digitalocean/go-libvirt"

	"devbox/internal/guest"
	"devbox/internal/provider"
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

// isBusy reports a pause that libvirt will end by itself. The command that asked for the work may be dead.
func (s *session) isBusy(dom lv.Domain, now status) bool {
	if !now.pausedFor(lv.DomainPausedSave) && !now.pausedFor(lv.DomainPausedSnapshot) {
		return now.pausedFor(lv.DomainPausedStartingUp)
	}
	// A daemon that was killed in the middle of a save leaves the pause, and has no work to finish.
	if control, _, _, err := s.lv.DomainGetControlInfo(dom, 0); err != nil || lv.DomainControlState(control) != lv.DomainControlOk {
		return true
	}
	job, _, err := s.lv.DomainGetJobStats(dom, 0)
	again, _ := s.status(dom)
	return err != nil || lv.DomainJobType(job) != lv.DomainJobNone || again != now
}

const earlierWork = "waiting for libvirt to finish earlier work"

func (s *session) awaitIdle(dom lv.Domain) (status, error) {
	ctx, cancel := context.WithTimeoutCause(s.ctx, busyLimit, ui.Errorf("libvirt has been busy with this machine's domain for %s", busyLimit))
	defer cancel()
	wait := s.task.Wait(earlierWork)
	defer wait.End()
	for {
		status, err := s.status(dom)
		if err != nil || !s.isBusy(dom, status) {
			return status, err
		}
		if err := guest.Sleep(ctx, 50*time.Millisecond); err != nil {
			return status, err
		}
	}
}

// Inspect implements provider.Provider.
func (p *Provider) Inspect(ctx context.Context, m provider.Machine) (provider.State, error) {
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
	dom, err := j.find()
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
	case status.pausedFor(lv.DomainPausedIoerror): // QEMU pauses for no other error
		return provider.OutOfSpace, nil
	case status.state == lv.DomainPaused || status.state == lv.DomainPmsuspended:
		return provider.Suspended, nil
	}
	return provider.Running, nil
}

// inspectDisks looks for a machine whose domain is gone. To say NotCreated gives its record up, so that takes proof.
func (j *job) inspectDisks() (provider.State, error) {
	disks, err := j.findPool(j.notes.Pool)
	if disks == nil {
		if j.m.WasReady {
			return provider.Stopped, err // the files may outlive the pool; Start defines it again and looks
		}
		return provider.NotCreated, err
	}
	// A disk that libvirt knows settles it. A refresh would wait for any other volume that is being built.
	if found, err := disks.has(j.volumeName(rootVolume)); found || err != nil {
		return provider.Stopped, err
	}
	stale := disks.refresh()
	switch names, err := disks.list(machinePrefix(j.m.Stamp)); {
	case err != nil || slices.Contains(names, j.volumeName(rootVolume)):
		return provider.Stopped, err
	case len(names) > 0:
		return provider.Remnant, stale
	}
	return provider.NotCreated, stale
}

// Start implements provider.Provider. It puts back whatever was removed behind devbox's back, but for a disk.
func (p *Provider) Start(ctx context.Context, m provider.Machine) error {
	return p.workInPools(ctx, m, func(j *job) error {
		dom, err := j.findOrDefine()
		if err != nil {
			return err
		}
		switch status, err := j.awaitIdle(dom); {
		case err != nil:
			return err
		case status.state == lv.DomainPaused:
			if err := j.endCopies(dom); err != nil {
				return err
			}
			return j.unlessRunning(dom, j.lv.DomainResume(dom))
		case status.state == lv.DomainPmsuspended:
			return j.lv.DomainPmWakeup(dom, 0)
		case !status.off():
			return nil
		}
		return j.boot(dom)
	})
}

// unlessRunning forgives a refusal to start a domain that a killed command's request has started meanwhile.
func (s *session) unlessRunning(dom lv.Domain, err error) error {
	if hasCode(err, lv.ErrOperationInvalid) {
		if status, _ := s.awaitIdle(dom); status.state == lv.DomainRunning {
			return nil
		}
	}
	return err
}

func (j *job) requireDisk(part string) error {
	found, err := j.disks.has(j.volumeName(part))
	if err == nil && !found {
		return ui.Errorf("its disk %s is gone", j.disks.path(j.volumeName(part))).
			WithHint("put the file back and run `virsh pool-refresh %s`, or `devbox rebuild %s` to start afresh.", j.notes.Pool, j.m.Name)
	}
	return err
}

// prepareStart checks the disks, and makes whatever else a start needs.
func (j *job) prepareStart() error {
	if err := j.requireDisk(rootVolume); err != nil {
		return err
	}
	for _, d := range j.m.Spec.Disks {
		if err := j.requireDisk(diskVolume(d)); err != nil {
			return err
		}
	}
	found, err := j.disks.has(j.volumeName(seedVolume))
	if err == nil && !found && j.notes.Seed {
		var iso []byte
		if iso, err = os.ReadFile(seedCopy(j.m)); err == nil {
			err = j.disks.putBytes(j.volumeName(seedVolume), iso)
		}
	}
	if err != nil {
		return err
	}
	if found, err = j.logs.has(j.volumeName(logVolume)); err == nil && !found {
		err = j.logs.putBytes(j.volumeName(logVolume), nil)
	}
	if err != nil {
		return err
	}
	_, err = j.ensureNetworks()
	return err
}

// boot starts a domain that is off, from its saved memory if it has any.
func (j *job) boot(dom lv.Domain) error {
	if err := j.prepareStart(); err != nil {
		return err
	}
	saved, err := j.lv.DomainHasManagedSaveImage(dom, 0)
	if err != nil {
		return err
	}
	if saved == 0 {
		if err := j.updateDefinition(dom); err != nil {
			return err
		}
	}
	err = j.showing("starting the domain", func() error { return j.unlessRunning(dom, j.lv.DomainCreate(dom)) })
	if saved == 0 {
		return j.uri.explainStart(err, dom.Name, j.m.DomainType)
	}
	if err != nil {
		return ui.Errorf("its saved memory cannot be resumed: %w", err).
			WithHint("`devbox halt -f %s` discards that memory and keeps the disk.", j.m.Name)
	}
	// libvirt drops a damaged image and boots instead, with no error.
	status, err := j.status(dom)
	if status.state == lv.DomainRunning && lv.DomainRunningReason(status.reason) == lv.DomainRunningBooted {
		j.task.Warnf("its saved memory was damaged, so libvirt booted it from its disk")
	}
	if status.state == lv.DomainPaused {
		return j.unlessRunning(dom, j.lv.DomainResume(dom))
	}
	return err
}

// pressEvery repeats the power button, which a guest ignores early in its boot.
const pressEvery = 3 * time.Second

// Stop implements provider.Provider.
func (p *Provider) Stop(ctx context.Context, m provider.Machine, force bool) error {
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
	if errors.Is(err, errNoDomain) || lv.IsNotFound(err) { // a transient domain goes when it stops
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

func refuseWithMounts(m provider.Machine, what, instead string) error {
	if len(m.Spec.Mounts) == 0 {
		return nil
	}
	return ui.Errorf("a running machine with a mount cannot %s, because the share's state cannot be saved", what).
		WithHint("%s", instead)
}

// Suspend implements provider.Suspender.
func (p *Provider) Suspend(ctx context.Context, m provider.Machine) error {
	if err := refuseWithMounts(m, "be suspended", "use `devbox halt "+m.Name+"`, or make the folder type = \"two-way\"."); err != nil {
		return err
	}
	return p.onDefined(ctx, m, func(j *job, dom lv.Domain) error {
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
