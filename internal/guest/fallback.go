package guest

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"devbox/internal/state"
	"devbox/internal/ui"
)

// OpenSSH speaks algorithms that Go's client lacks, and gives better reasons. So it is asked when that has failed.

// unattended are the options of a login that nobody watches. OpenSSH logs a failed negotiation only from INFO on.
var unattended = []Option{{"ConnectTimeout", "10"}, {"BatchMode", "yes"}, {"LogLevel", "INFO"}}

// reasonIn finds the cause in what a failed ssh has printed.
func reasonIn(log string) string { return strings.ReplaceAll(ui.LastLines(log, 2), "\n", " ") }

// reason says why OpenSSH cannot log in, or nothing if it can.
func (t Target) reason(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	said, err := exec.CommandContext(ctx, "ssh", append(t.arguments(unattended, "-T"), "true")...).CombinedOutput()
	if err == nil {
		return ""
	}
	return reasonIn(string(said))
}

// privateMaster is a Conn through OpenSSH.
type privateMaster struct {
	seat
	master master
}

func (p privateMaster) Close() { p.master.Close(context.Background()) }

// dialOpenSSH logs in to a server with which Go's client has no algorithm in common.
func (t Target) dialOpenSSH(ctx context.Context, mismatch error) (Conn, error) {
	const hint = "sshd in the guest accepts too few algorithms. `devbox console %[1]s` attaches to it, and `devbox rebuild %[1]s` makes a new one."
	dir, err := state.SocketDir()
	if err != nil {
		return nil, err
	}
	if _, err := FindOpenSSH(); err != nil {
		return nil, ui.Errorf("%w", mismatch).WithHint("install OpenSSH's ssh, which knows more algorithms.")
	}
	options := []Option{{"ForwardAgent", "yes"}} // for the commands that ask for it
	for _, key := range t.Keys[1:] {
		options = append(options, Option{"IdentityFile", QuotePath(key)})
	}
	m := master{target: t, socket: filepath.Join(dir, "own-"+state.NewID())}
	switch err := m.start(ctx, options...); {
	case err == nil:
		return privateMaster{seat{m.socket}, m}, nil
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case strings.Contains(err.Error(), "Unable to negotiate"):
		return nil, ui.Errorf("%w", err).WithHint(hint, t.Machine)
	case strings.Contains(err.Error(), "Host key verification failed"):
		return nil, ui.Errorf("%w", ErrHostKey).WithHint(
			"if you changed it yourself, write `* KEY` as the only line of %s. `devbox rebuild %s` makes a new machine.", t.KnownHosts, t.Machine)
	case strings.Contains(err.Error(), "Permission denied"):
		return nil, fmt.Errorf("%w: %w", ErrRefused, err)
	default:
		return nil, fmt.Errorf("%w at %s: %w", ErrNoAnswer, t.address(), err)
	}
}
