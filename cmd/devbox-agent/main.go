// Devbox-agent runs in a guest. Devbox carries it, puts it there and starts it; see package agent.
package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/signal"
	"os/user"
	"runtime/debug"
	"strconv"
	"syscall"

	"devbox/internal/agent"
	"devbox/internal/trace"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(words []string) error {
	switch {
	case len(words) == 2 && words[0] == "serve":
		return serve(words[1])
	case len(words) == 2 && words[0] == "relay":
		address, err := netip.ParseAddrPort(words[1])
		if err != nil {
			return err
		}
		return agent.Relay(address, os.Stdin, os.Stdout)
	case len(words) == 1 && words[0] == "await-identity":
		return agent.AwaitIdentity()
	case len(words) == 3 && words[0] == "await-wake":
		u, userErr := user.Lookup(words[1])
		login, loginErr := strconv.Atoi(words[2])
		if err := errors.Join(userErr, loginErr); err != nil {
			return err
		}
		return agent.AwaitWake(agent.OwnerOf(u).User, login)
	}
	return errors.New("this is devbox's agent, and only devbox runs it")
}

func serve(name string) error {
	u, err := user.Lookup(name)
	if err != nil {
		return err
	}
	syscall.Umask(0o022)
	debug.SetGCPercent(300)        // collecting is a large part of a scan
	signal.Ignore(syscall.SIGPIPE) // a lost connection must not end it in the middle of a file
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGHUP, syscall.SIGINT)
	defer stop()
	server := agent.Server{Root: "/", Home: u.HomeDir, User: agent.OwnerOf(u), StartTracer: trace.Start}
	return server.Serve(ctx, os.Stdin, os.Stdout)
}
