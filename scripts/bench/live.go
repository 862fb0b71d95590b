package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// liveFigures is what is measured of a large two-way folder, with no command running.
type liveFigures struct {
	bare, ssh, toGuest, toHost *series
	companion, agent           idleFigures
}

type idleFigures struct{ load, memory *series }

func percent(share float64) string { return fmt.Sprintf("%.2f%% of a core", 100*share) }

func newLiveFigures() liveFigures {
	idle := func(name string) idleFigures {
		return idleFigures{&series{name: name + ", load", format: percent}, &series{name: name + ", memory", format: megabytes}}
	}
	return liveFigures{
		timings("ssh -c true, no folder"), timings("ssh -c true, live folder"), timings("saved on the host"), timings("saved in the guest"),
		idle("companion"), idle("agent"),
	}
}

func (f liveFigures) rows() []row {
	const bare = "`ssh -c true` with no folder"
	return []row{
		{"`ssh -c true` with a live folder of 100,000 files", f.ssh, bare, f.bare, atMost(1.5)},
		{"A file saved on the host, until the guest reads it", f.toGuest, bare, f.bare, atMost(2)},
		{"A file saved in the guest, until the host reads it", f.toHost, bare, f.bare, atMost(2)},
		{"The idle companion", f.companion.load, "", nil, under(0.01, percent)},
		{"Its memory", f.companion.memory, "", nil, under(100e6, megabytes)},
		{"The idle agent", f.agent.load, "", nil, under(0.01, percent)},
		{"Its memory", f.agent.memory, "", nil, under(100e6, megabytes)},
	}
}

func (s syncBench) measureLive(f liveFigures) {
	// A second machine with no folder takes turns with the first.
	const plain = "machine \"plain\" {}\n"
	if !s.ok("writing the Devfile", os.WriteFile(filepath.Join(s.project.dir, "Devfile.local.hcl"), []byte(plain), 0o644)) ||
		!s.ok("up", inOrder(s.project.step("up", "plain"), s.project.step("ssh", "plain", "-c", "true"))()) {
		return
	}
	s.ok("measuring the idle processes", s.idle(f))
	for range 3 * s.runs * quickRepeats {
		s.time(f.bare, s.project.step("ssh", "plain", "-c", "true"))
		s.time(f.ssh, s.project.step("ssh", "one", "-c", "true"))
	}
	if err := s.saves(f.toGuest, f.toHost); err != nil {
		s.record(f.toGuest, 0, err)
		f.toHost.failed = true
	}
}

// idleScript prints the clock ticks that a process uses in a minute, and then its resident kilobytes.
const idleScript = `process=/proc/$(pgrep -nf "$1")
ticks() { awk '{ print $14 + $15 }' "$process/stat"; }
before=$(ticks); sleep 60; echo $(($(ticks) - before)) $(awk '/^VmRSS/ { print $2 }' "$process/status")`

func (s syncBench) idle(f liveFigures) error {
	const ticksPerMinute = 6000
	note := func(figures idleFigures, output string, err error) error {
		var ticks, kilobytes float64
		_, scanErr := fmt.Sscan(strings.TrimSpace(output), &ticks, &kilobytes)
		s.record(figures.load, ticks/ticksPerMinute, cmp.Or(err, scanErr))
		s.record(figures.memory, kilobytes*1024, cmp.Or(err, scanErr))
		return cmp.Or(err, scanErr)
	}
	output, err := s.project.stdout("ssh", "one", "--", "sh", "-c", idleScript, "sh", "^/usr/local/lib/devbox/agent")
	agentErr := note(f.agent, output, err)
	output, err = s.tool("sh").stdout("-c", idleScript, "sh", "^"+s.binary+" companion")
	return errors.Join(agentErr, note(f.companion, output, err))
}

// follower prints a one-line file whenever it changes, and writes to it each line that it is given.
// A shell loop would start a process for each look, which takes too much of an emulated guest.
const follower = `
import select, sys
last = ""
while True:
    try:
        with open(sys.argv[1]) as file:
            text = file.read()
    except FileNotFoundError:
        text = last
    if text != last and text.endswith("\n"):
        last = text
        print(text, end="", flush=True)
    if select.select([sys.stdin], [], [], 0.02)[0]:
        last = sys.stdin.readline()
        if not last:
            break
        with open(sys.argv[1], "w") as file:
            file.write(last)
`

// saves times saves of a file, from the write on one side until a program on the other has read the new text.
func (s syncBench) saves(toGuest, toHost *series) error {
	ctx, cancel := context.WithTimeout(s.ctx, commandLimit)
	defer cancel()
	reader := exec.CommandContext(ctx, s.binary, "ssh", "one", "--", "python3", "-c", follower, twoWayTree+"/"+savedFile)
	reader.Dir, reader.Env = s.project.dir, s.project.environment()
	input, inputErr := reader.StdinPipe()
	output, outputErr := reader.StdoutPipe()
	if err := cmp.Or(inputErr, outputErr, reader.Start()); err != nil {
		return err
	}
	defer func() { _, _ = input.Close(), reader.Wait() }()
	lines, file := bufio.NewReader(output), filepath.Join(s.tree, savedFile)
	saveOnHost := func(text string) error {
		defer time.AfterFunc(watchWait, cancel).Stop()
		err := os.WriteFile(file, []byte(text), 0o644)
		for line := ""; err == nil && line != text; {
			line, err = lines.ReadString('\n')
		}
		return err
	}
	saveInGuest := func(text string) error {
		if _, err := io.WriteString(input, text); err != nil {
			return err
		}
		return s.retry(watchWait, 2*time.Millisecond, func() error {
			if contents(file) != text {
				return errors.New("the guest's save has not arrived")
			}
			return nil
		})
	}

	if err := saveOnHost("start\n"); err != nil { // this one waits for Python too
		return err
	}
	for n := range s.runs * quickRepeats {
		time.Sleep(restTime)
		arrived := s.time(toGuest, func() error { return saveOnHost(fmt.Sprintf("host %d\n", n)) })
		time.Sleep(restTime)
		if !arrived || !s.time(toHost, func() error { return saveInGuest(fmt.Sprintf("guest %d\n", n)) }) {
			break
		}
	}
	return nil
}
