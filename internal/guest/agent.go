package guest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/netip"
	"strconv"

	"devbox/internal/agent"
	"devbox/internal/agent/binary"
	"devbox/internal/tree"
	"devbox/internal/ui"
)

// agentArchs holds the statuses with which find_agent says that the agent is missing.
var agentArchs = map[int]string{80: "amd64", 81: "arm64"}

// agentScript is a script in which $agent is the agent's path.
func agentScript(user string, libraries ...string) *script {
	return newScript(append(libraries, "agent")...).line("find_agent " + Quote(binary.Version()) + " " + home(user))
}

// withAgent runs an agentScript, and once more if the agent had to be installed.
func withAgent(ctx context.Context, r Runner, user string, run func() error) error {
	err := run()
	exit, failed := errors.AsType[*ExitError](err)
	if !failed || agentArchs[exit.Status] == "" {
		return err
	}
	program, err := binary.For(agentArchs[exit.Status])
	if err != nil {
		return ui.Errorf("%w", err).WithHint("build it with `make`.")
	}
	install := func(folder string, root bool) error {
		s := newScript("agent").line("install_agent " + Quote(binary.Version()) + " " + folder + " " + strconv.Itoa(len(program)))
		return r.Run(ctx, Command{Script: s.String(), Root: root, Stdin: bytes.NewReader(program)})
	}
	if err = install("/usr/local/lib/devbox", true); isRefusal(err) {
		err = install(home(user)+"/"+tree.GuestState, false)
	}
	if isRefusal(err) {
		return ui.Errorf("devbox's agent cannot be installed in the guest: %w", err).
			WithHint("it needs 4 MB in /usr/local/lib or in the SSH user's home, on a file system without noexec.")
	}
	if err != nil {
		return err
	}
	return run()
}

func isRefusal(err error) bool {
	_, refused := errors.AsType[*ExitError](err)
	return refused
}

// serveAgent is the script's last line in a command that runs the agent on its streams.
const serveAgent = `exec "$agent" serve "$1"`

// StartAgent runs the agent until ctx ends or the Client is closed. If it is to be root and cannot, it runs as the user.
func StartAgent(ctx context.Context, r Runner, user string, root bool) (client *agent.Client, err error) {
	script := agentScript(user).line(serveAgent).String()
	start := func(root bool) (err error) {
		client, err = agent.Start(ctx, func(ctx context.Context, stdin io.Reader, stdout io.Writer) error {
			return r.Run(ctx, Command{Script: script, Args: []string{user}, Root: root, Stdin: stdin, Stdout: stdout})
		})
		return err
	}
	err = withAgent(ctx, r, user, func() error {
		err := start(root)
		if exit, failed := errors.AsType[*ExitError](err); failed && root && agentArchs[exit.Status] == "" {
			return start(false)
		}
		return err
	})
	if isRefusal(err) && ui.HintOf(err) == "" {
		err = ui.Errorf("devbox's agent does not run in the guest: %w", err).
			WithHint("it needs Linux 3.2 or later on x86_64 or aarch64, with /proc mounted.")
	}
	return client, err
}

// relayCommand joins its streams to a server in the guest. The agent must have run there.
func relayCommand(user string, address netip.AddrPort) Command {
	return Command{Script: agentScript(user).line(`exec "$agent" relay "$1"`).String(), Args: []string{address.String()}}
}
