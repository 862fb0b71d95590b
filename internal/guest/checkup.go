package guest

import (
	"context"
	"errors"
	"net/netip"
	"strings"

	"golang.org/x/crypto/ssh"

	"devbox/internal/state"
)

// Shutdown is how near a guest is to a reboot.
type Shutdown string

// The values of Shutdown.
const (
	NoShutdown    Shutdown = ""
	ShutdownDue   Shutdown = "due" // within five minutes
	ShutdownBegun Shutdown = "begun"
)

// Health is what decides whether the next login to a guest will work.
type Health struct {
	BootID   string
	Shutdown Shutdown
	// KeyUnlisted means that ~/.ssh/authorized_keys lacks the machine's key. sshd may still take the spare.
	KeyUnlisted bool
	HostKeys    []string
	Neighbours  []netip.Addr
}

// mostHostKeys bounds what a guest can have pinned at one time.
const mostHostKeys = 8

// askHealth gives ErrLost also for a script that a shutdown has ended.
func askHealth(ctx context.Context, r Runner, s *script) (health Health, err error) {
	out, err := s.onWindows(bootIDWindows("boot ")).output(ctx, r, false)
	if WasCutOff(err) {
		err = ErrLost
	}
	for line := range strings.Lines(out) {
		switch name, value, _ := strings.Cut(strings.TrimSpace(line), " "); name {
		case "boot":
			health.BootID = value
		case "shutdown":
			health.Shutdown = Shutdown(value)
		case "key":
			health.KeyUnlisted = true
		case "neighbour":
			if address, err := netip.ParseAddr(value); err == nil {
				health.Neighbours = append(health.Neighbours, address)
			}
		case "host":
			if key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(value)); err == nil && len(health.HostKeys) < mostHostKeys {
				health.HostKeys = append(health.HostKeys, state.PublicText(key))
			}
		}
	}
	return health, err
}

// WasCutOff reports whether a command ended as one does when its guest shuts down: by a signal, or with its connection.
func WasCutOff(err error) bool {
	const firstSignal = 129
	exit, exited := errors.AsType[*ExitError](err)
	return errors.Is(err, ErrLost) || exited && exit.Status >= firstSignal
}

// BootHealth leaves the keys out.
func BootHealth(ctx context.Context, r Runner) (Health, error) {
	return askHealth(ctx, r, newScript("checkup").call("report_boot"))
}

// Checkup also renews the spare of the machine's public key.
func Checkup(ctx context.Context, r Runner, public string) (Health, error) {
	return askHealth(ctx, r, newScript("login", "checkup").call("report_keys", public, keyText(public)).call("report_neighbours").call("report_boot"))
}

// Neighbours returns that part of the Health alone.
func Neighbours(ctx context.Context, r Runner) ([]netip.Addr, error) {
	health, err := askHealth(ctx, r, newScript("checkup").call("report_neighbours"))
	return health.Neighbours, err
}

// AwaitShutdown waits for a shutdown that is due, and reports whether it has begun. It may have been called off.
func AwaitShutdown(ctx context.Context, r Runner) (bool, error) {
	health, err := askHealth(ctx, r, newScript("checkup").call("await_shutdown"))
	if errors.Is(err, ErrLost) {
		return true, nil
	}
	return health.Shutdown != NoShutdown, err
}

// HowItEnded reports whether a Job saw the boot with this id shut down, which after a crash or a reset it has not,
// and whether its script still came to a good end.
func HowItEnded(ctx context.Context, r Runner, bootID string) (inOrder, finished bool) {
	note := "/var/tmp/devbox-shutdown-" + bootID
	status, err := newScript().call("cat", note).call("rm", note).output(ctx, r, true)
	return err == nil, strings.TrimSpace(status) == "0"
}
