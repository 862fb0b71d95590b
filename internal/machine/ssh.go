package machine

import (
	"cmp"
	"context"
	"errors"
	"maps"

	"devbox/internal/guest"
	"devbox/internal/provider"
)

// UnreachableError is a failure of `ssh` to connect, as opposed to a failure of the command.
type UnreachableError struct{ Err error }

func (e UnreachableError) Error() string { return e.Err.Error() }
func (e UnreachableError) Unwrap() error { return e.Err }

// SSH runs a command, or a shell if that is empty, on the user's streams. A status other than zero gives a *guest.ExitError.
func (p *Project) SSH(ctx context.Context, selector, command string, terminal bool) error {
	name, err := p.one(selector)
	if err != nil {
		return err
	}
	v := p.vm(name)
	session, err := v.session(ctx, command == "" && terminal)
	if err != nil {
		return UnreachableError{v.blame(err)}
	}
	session.Command, session.Terminal = command, terminal
	return session.Run(ctx, p.UI)
}

// session shares one connection between commands. A person's shell gets its own
// login, since that is when new groups take effect; so does a forwarded agent, which belongs to one login.
func (v *vm) session(ctx context.Context, interactive bool) (s guest.Session, err error) {
	if v.record == nil {
		return s, cmp.Or(v.unreadable, v.notCreated())
	}
	shared, err := guest.SharedOf(v.record)
	if err != nil {
		return s, err
	}
	// An open connection proves that the guest is there, so the hypervisor is not asked.
	if !shared.Alive() {
		if err := v.reach(ctx); err != nil {
			return s, err
		}
		if err := v.awaitShared(ctx); err != nil {
			return s, err
		}
	}
	s = guest.Session{Target: guest.TargetOf(v.record), ForwardAgent: v.record.Login.ForwardAgent}
	if v.config != nil {
		s.ForwardAgent = v.config.SSH.ForwardAgent
	}
	if !interactive && !s.ForwardAgent {
		s.Shared = &shared
	}
	return s, nil
}

// awaitShared opens the shared connection, also to a guest that is still starting.
func (v *vm) awaitShared(ctx context.Context) error {
	if _, err := guest.FindOpenSSH(); err != nil {
		return err
	}
	if _, err := v.openShared(ctx); err == nil {
		return nil
	}
	// devbox's own client waits out a reboot, and can tell what is wrong.
	defer v.logOut()
	if _, err := v.login(ctx); err != nil {
		return err
	}
	_, err := v.openShared(ctx)
	return err
}

// reach makes a running machine's SSH reachable, for a command that holds no lock and must not wait for one.
func (v *vm) reach(ctx context.Context) error {
	now, err := v.inspect(ctx)
	if err != nil {
		return err
	}
	if err := cmp.Or(v.requireRunning(now), v.requireLogin()); err != nil {
		return err
	}
	before, ports := v.record.Login, maps.Clone(v.record.HostPorts)
	if err := v.hv.Dial(ctx, v.machine()); errors.Is(err, provider.ErrPort) {
		v.task.Warnf("%v", err)
	} else if err != nil {
		return err
	}
	if r := v.record; r.Login.Host != before.Host || r.Login.Port != before.Port || !maps.Equal(ports, r.HostPorts) {
		return v.noteMove(ctx)
	}
	return nil
}

// noteMove saves where the machine is now reached, unless another command holds it and will do so itself.
func (v *vm) noteMove(ctx context.Context) error {
	leave, err := v.p.record.Lock().Share(ctx, v.task)
	if err != nil {
		return err
	}
	defer leave()
	release, err := v.p.record.MachineLock(v.name).Try()
	if release == nil {
		return err
	}
	defer release()
	current := v.p.vm(v.name).record
	if current == nil || current.Stamp != v.record.Stamp {
		return nil
	}
	current.Login, current.HostPorts, current.Leased = v.record.Login, v.record.HostPorts, v.record.Leased
	if err := current.Save(); err != nil {
		return err
	}
	if err := v.p.generate(ctx); err != nil {
		v.task.Warnf("a generated file is out of date: %v", err)
	}
	return nil
}
