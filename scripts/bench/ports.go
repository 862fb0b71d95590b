package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"devbox/internal/agent"
)

const firstPort = 4000

// portOpener answers on a loopback port. At a second connection it goes on to the next port, so no process has to start.
const portOpener = `
import itertools, socket, sys
for port in itertools.count(int(sys.argv[1])):
    with socket.create_server(("127.0.0.1", port)) as server:
        for _ in 1, 2:
            with server.accept()[0] as client:
                client.sendall(b"here")
`

func (b *bench) ports() []row {
	bare, opened := timings("ssh -c true"), timings("new port")
	within := goal{
		fmt.Sprintf("at most 5 times slower, plus the polling interval of %s", seconds(agent.GlanceEvery.Seconds())),
		func(ours, theirs float64) bool { return ours <= 5*theirs+agent.GlanceEvery.Seconds() },
	}
	rows := []row{{"`watch`, until a port that the guest has opened answers", opened, "`ssh -c true`", bare, within}}
	project, err := b.usedDevbox(oneMachine)
	if !b.ok("devbox's project", err) {
		return rows
	}
	defer b.clear(project)
	if !b.ok("up", inOrder(project.step("up"), project.step("ssh", "-c", "true"))()) {
		return rows
	}
	if err := b.openPorts(project, bare, opened); err != nil {
		b.record(opened, 0, err)
	}
	return rows
}

// openPorts times new ports, from asking the guest for one until it has answered on the host.
func (b *bench) openPorts(project tool, bare, opened *series) error {
	watcher, err := project.start("watch")
	if err != nil {
		return err
	}
	defer watcher.stop()
	opener, err := project.start("ssh", "--", "python3", "-c", portOpener, fmt.Sprint(firstPort))
	if err != nil {
		return err
	}
	defer opener.stop()
	reach := func(port int) func() error {
		return func() error {
			err := b.retry(watchWait, 5*time.Millisecond, func() error { return askPort(port) })
			return errors.Join(watcher.blame(err), opener.blame(err))
		}
	}
	if err := reach(firstPort)(); err != nil {
		return err
	}
	rounds := b.runs * quickRepeats
	for n := range rounds {
		// Each round falls on another part of the polling interval.
		time.Sleep(time.Second + agent.GlanceEvery*time.Duration(n)/time.Duration(rounds))
		if !b.time(opened, inOrder(reach(firstPort+n), reach(firstPort+n+1))) {
			break
		}
	}
	for range rounds {
		b.time(bare, project.step("ssh", "-c", "true"))
	}
	return nil
}

func askPort(port int) error {
	conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(watchWait))
	if answer, err := io.ReadAll(conn); string(answer) != "here" {
		return errors.Join(fmt.Errorf("port %d answered %q", port, answer), err)
	}
	return nil
}
