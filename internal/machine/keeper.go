package machine

import (
	"context"
	"errors"
	"sync"
	"time"

	"devbox/internal/agent"
	"devbox/internal/companion"
	"devbox/internal/folder"
	"devbox/internal/forward"
	"devbox/internal/guest"
	"devbox/internal/state"
)

// keeper is one connection of a companion to its guest. It implements companion.Keeper.
type keeper struct {
	*Running
	Watching
	end context.CancelCauseFunc
	// connected is closed once the rest can be used.
	connected chan struct{}
	folders   *folder.Set
	ports     *forward.Ports
}

// errLetGo is why a watch leaves a guest that another command needs to itself.
var errLetGo = errors.New("another devbox command is working on it")

// keepConnected serves until the connection ends. Reached is true if it got as far as the agent.
func keepConnected(ctx context.Context, r *Running, w Watching, patience time.Duration) (reached bool, err error) {
	s, place := r.slot, r.slot.companionPlace(r.record)
	release, err := place.Folders.Acquire(ctx, r.task)
	if err != nil {
		return false, err
	}
	defer release()
	if err := w.blocks.borrow(ctx, r.Machine); err != nil {
		return false, err
	}
	defer w.blocks.tunnel.Store(nil)
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	k := &keeper{Running: r, Watching: w, end: end, connected: make(chan struct{})}
	k.folders = &folder.Set{Store: pairingsOf(r.record), Host: s.HostSide()}
	k.folders.HoldFetches = s.Project.HostStepLock().IsHeld
	defer k.folders.Close()
	// Commands are let in before the login, or each would scan the folders itself meanwhile.
	stop, err := place.Listen(ctx, k)
	if err != nil {
		return false, err
	}
	defer stop()
	defer end(nil)
	client, err := k.connect(ctx, patience)
	if err != nil {
		return false, err
	}
	CheckClock(ctx, r) // or the files that it is sent would be from its future
	var parts sync.WaitGroup
	parts.Go(func() { end(keepClock(ctx, r)) })
	parts.Go(func() { end(k.keepFolders(ctx)) })
	if w.Ports {
		parts.Go(func() { end(k.keepPorts(ctx, client)) })
	}
	parts.Wait()
	return true, context.Cause(ctx)
}

func (k *keeper) connect(ctx context.Context, patience time.Duration) (client *agent.Client, err error) {
	target := guest.TargetOf(k.record)
	target.SilenceLimit = silenceLimit
	if k.conn, err = k.slot.Guests.Dial(ctx, target, patience); err != nil {
		return nil, err
	}
	shared, err := k.slot.Guests.Shared(k.record)
	if err != nil {
		return nil, err
	}
	if client, err = guest.StartAgent(ctx, k.conn, target.User, true); err != nil {
		return nil, err
	}
	tunnel := guest.Tunnel{Conn: k.conn, User: target.User, Shared: shared}
	k.blocks.tunnel.Store(&tunnel)
	k.ports = &forward.Ports{Task: k.task, Carry: tunnel.Carry, Reserved: k.Reserved, Declared: func() []state.Port {
		now, _ := k.slot.Record()
		return localPorts(now)
	}}
	k.folders.Open(client, true)
	close(k.connected)
	return client, nil
}

func (k *keeper) keepFolders(ctx context.Context) error {
	// In the background it leaves the Devfile to commands, which know its variables.
	var request folder.Request
	how := warnings
	if k.Foreground {
		request, how = k.slot.request(k.record, folder.Request{OneWay: true, Force: k.Force}), news
	}
	said := map[string]string{} // each folder's last failure
	return k.folders.Live(ctx, request, k.Foreground, func(result folder.Result) {
		if !k.Foreground {
			result.Left = nil // the next command and `status` say it
		}
		k.slot.tell(result, how)
		before, seen := said[result.Guest]
		said[result.Guest] = ""
		if err := k.slot.failureOf(result); err != nil {
			if said[result.Guest] = err.Error(); err.Error() != before {
				warn(k.task, err)
			}
		}
		if !seen && k.Foreground {
			k.task.Sayf("watching %s; Ctrl-C ends it", result.Host)
		}
	})
}

func (k *keeper) keepPorts(ctx context.Context, client *agent.Client) error {
	defer k.ports.Close()
	for first := true; ; first = false {
		listeners, err := client.Listeners(true)
		if err != nil {
			return err
		}
		if first && k.Foreground {
			k.task.Sayf("watching for ports; Ctrl-C ends it")
		}
		k.ports.Update(ctx, listeners)
		// The pause keeps a guest from flooding this computer.
		if err := guest.Sleep(ctx, agent.GlanceEvery/2); err != nil {
			return err
		}
		select {
		case <-client.Notices(agent.PortsChanged):
		case <-client.Done():
			return client.Err()
		}
	}
}

func (k *keeper) await(ctx context.Context) error {
	select {
	case <-k.connected:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (k *keeper) Describe(ctx context.Context) (companion.Description, error) {
	if err := k.await(ctx); err != nil {
		return companion.Description{}, err
	}
	return companion.Description{Settings: k.Settings, Foreground: k.Foreground, Forwards: k.ports.List()}, nil
}

func (k *keeper) Sync(ctx context.Context, r folder.Request) ([]folder.Result, error) {
	if err := k.await(ctx); err != nil {
		return nil, err
	}
	results, err := k.folders.Sync(ctx, r)
	if err != nil {
		k.end(err) // the asker then does the work itself, and meets the cause
	}
	return results, err
}

func (k *keeper) LetGo() { k.end(errLetGo) }
