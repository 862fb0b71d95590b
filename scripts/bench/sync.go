package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"devbox/internal/state"
)

const (
	smallTree      = 20_000
	largeTree      = 10 * smallTree
	filesPerFolder = 100
	oneWayTree     = "/one-way"
	twoWayTree     = "/two-way"
	savedFile      = "0/0/0.txt"
	watchWait      = time.Minute
	// restTime lets each save meet an idle watcher.
	restTime = 1500 * time.Millisecond
)

// syncFigures is what is measured of one way to copy a tree.
type syncFigures struct {
	first, unchanged, firstMemory, unchangedMemory *series
	// rsync takes turns with unchanged, so that both meet the same load on the host.
	rsync *series
}

func newSyncFigures(name string) syncFigures {
	return syncFigures{
		first: timings(name + ", first"), unchanged: timings(name + ", unchanged"), rsync: timings("rsync beside " + name),
		firstMemory:     &series{name: name + ", first, memory", format: megabytes},
		unchangedMemory: &series{name: name + ", unchanged, memory", format: megabytes},
	}
}

// syncBench is one guest, and a tree in the host's memory.
type syncBench struct {
	*bench
	project tool
	tree    string
	// rsyncArgs copy the tree with rsync.
	rsyncArgs []string
}

func (b *bench) sync() []row {
	firstRsync, oneWay, twoWay := timings("rsync, first"), newSyncFigures("one-way"), newSyncFigures("two-way")
	largeOneWay, large := newSyncFigures("one-way, 200,000 files"), newSyncFigures("two-way, 200,000 files")
	bare, toGuest, toHost := timings("ssh -c true"), timings("saved on the host"), timings("saved in the guest")
	noSlower := goal{"no slower", func(ours, theirs float64) bool { return ours <= theirs }}
	soon := goal{"at most 5 times slower", func(ours, theirs float64) bool { return ours <= 5*theirs }}
	small := goal{"at most 10 times as much", func(ours, theirs float64) bool { return ours <= 10*theirs }}
	rows := []row{
		{"First `sync` of 20,000 small files, one-way", oneWay.first, "rsync", firstRsync, noSlower},
		{"The same, two-way", twoWay.first, "rsync", firstRsync, noSlower},
		{"`sync` of 20,000 unchanged files, one-way", oneWay.unchanged, "rsync", oneWay.rsync, timesFaster(2)},
		{"The same, two-way", twoWay.unchanged, "rsync", twoWay.rsync, timesFaster(2)},
		{"`watch` on 20,000 files, until the guest reads a file saved on the host", toGuest, "`ssh -c true`", bare, soon},
		{"The same, until the host reads a file saved in the guest", toHost, "`ssh -c true`", bare, soon},
		{"Two-way `sync` that takes the tree to 200,000 files", large.first, "first 20,000", twoWay.first, inLine},
		{"Its peak memory", large.firstMemory, "first 20,000", twoWay.firstMemory, small},
		{"Two-way `sync` of 200,000 unchanged files", large.unchanged, "20,000 files", twoWay.unchanged, inLine},
		{"Its peak memory", large.unchangedMemory, "20,000 files", twoWay.unchangedMemory, small},
		{"One-way `sync` of 200,000 unchanged files", largeOneWay.unchanged, "20,000 files", oneWay.unchanged, inLine},
	}
	tree, err := os.MkdirTemp("/dev/shm", "bench")
	if !b.ok("making the tree", err) {
		return rows
	}
	defer os.RemoveAll(tree)
	project, err := b.usedDevbox(oneMachine)
	if !b.ok("devbox's project", err) {
		return rows
	}
	defer b.clear(project)
	s := syncBench{bench: b, project: project, tree: tree}
	if !b.ok("up", inOrder(project.step("up"), project.step("ssh", "-c", "true"))()) ||
		!b.ok("making the tree", plant(tree, 0, smallTree)) {
		return rows
	}
	for range b.runs * quickRepeats {
		b.time(bare, project.step("ssh", "-c", "true"))
	}
	if s.rsyncArgs, err = s.prepareRsync(); !b.ok("giving the guest rsync", err) ||
		!b.time(firstRsync, s.rsync) || !b.ok("counting rsync's files", requireFiles(project, "copy", smallTree)) {
		return rows
	}
	s.measureFolder(oneWay, "sync", oneWayTree, smallTree)
	s.measureFolder(twoWay, "two-way", twoWayTree, smallTree)
	if err := s.watch(toGuest, toHost); err != nil {
		b.record(toGuest, 0, err)
		toHost.failed = true
	}
	log.Printf("copying %d more files", largeTree-smallTree)
	if b.ok("making the tree", plant(tree, smallTree, largeTree)) {
		s.measureFolder(large, "two-way", twoWayTree, largeTree)
		s.measureFolder(largeOneWay, "sync", twoWayTree, largeTree)
	}
	return rows
}

func (s syncBench) rsync() error { return s.tool("rsync").run(s.rsyncArgs...) }

// measureFolder gives the machine this folder in place of any other. It syncs once, and then with nothing to do.
func (s syncBench) measureFolder(f syncFigures, folderType, guestTree string, files int) {
	text := fmt.Sprintf("machine \"one\" {\n folder %q {\n host = %q\n type = %q\n }\n}", guestTree, s.tree, folderType)
	if !s.ok("writing the Devfile", os.WriteFile(filepath.Join(s.project.dir, "Devfile.hcl"), []byte(devfile(text)), 0o644)) {
		return
	}
	run := func(elapsed, memory *series) bool {
		var p *process
		succeeded := s.time(elapsed, func() (err error) {
			p, err = s.project.finish("sync")
			return err
		})
		return succeeded && s.record(memory, p.peakBytes(), nil)
	}
	if run(f.first, f.firstMemory) && s.ok("counting the guest's files", requireFiles(s.project, guestTree, files)) {
		for range s.runs * quickRepeats {
			run(f.unchanged, f.unchangedMemory)
			if files == smallTree {
				s.time(f.rsync, s.rsync)
			}
		}
	}
}

var libraryPath = regexp.MustCompile(`(/\S+) \(0x`)

// prepareRsync copies the host's rsync to the guest with its libraries.
// It returns the arguments that use it over devbox's own connection.
func (s syncBench) prepareRsync() ([]string, error) {
	program, err := exec.LookPath("rsync")
	if err != nil {
		return nil, err
	}
	linked, err := s.tool("ldd").stdout(program)
	if err != nil {
		return nil, err
	}
	files, loader := []string{program}, ""
	for _, match := range libraryPath.FindAllStringSubmatch(linked, -1) {
		files = append(files, match[1])
		if name := filepath.Base(match[1]); strings.HasPrefix(name, "ld-") {
			loader = name
		}
	}
	if err := s.project.run(slices.Concat([]string{"cp"}, files, []string{"one:"})...); err != nil {
		return nil, err
	}
	dir, err := state.SocketDir()
	sockets, _ := filepath.Glob(filepath.Join(dir, "*-*")) // the pattern is valid
	if err != nil || len(sockets) != 1 {
		return nil, errors.Join(fmt.Errorf("devbox's connection is not among %q", sockets), err)
	}
	return []string{
		"--archive", "--delete", "--rsh", "ssh -F /dev/null -o ProxyCommand=false -S " + sockets[0],
		"--rsync-path", "./" + loader + " --library-path . ./rsync", s.tree + "/", "guest:copy/",
	}, nil
}

// plant writes the files numbered from first, a multiple of filesPerFolder, to below end.
func plant(tree string, first, end int) error {
	for n := first; n < end; n++ {
		folder := n / filesPerFolder
		dir := filepath.Join(tree, strconv.Itoa(folder/filesPerFolder), strconv.Itoa(folder))
		if n%filesPerFolder == 0 {
			if err := os.MkdirAll(dir, 0o755); err != nil {
				return err
			}
		}
		if err := os.WriteFile(filepath.Join(dir, strconv.Itoa(n)+".txt"), fmt.Appendf(nil, "file %d\n", n), 0o644); err != nil {
			return err
		}
	}
	return nil
}

func requireFiles(project tool, guestTree string, want int) error {
	// The flush keeps the guest's write-back out of the timings that follow.
	out, err := project.stdout("ssh", "-c", "sync; find "+guestTree+" -type f -name '*.txt' | wc -l")
	if got := strings.TrimSpace(out); err == nil && got != strconv.Itoa(want) {
		return fmt.Errorf("the guest has %s files, not %d", got, want)
	}
	return err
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

// watch times saves of a file, from the write on one side until a program on the other has read the new text.
func (s syncBench) watch(toGuest, toHost *series) error {
	watcher, err := s.project.start("watch")
	if err != nil {
		return err
	}
	defer watcher.stop()
	err = s.retry(watchWait, 100*time.Millisecond, func() error {
		if !strings.Contains(watcher.output(), "watching "+s.tree) {
			return errors.New("it has not begun to watch")
		}
		return nil
	})
	if err != nil {
		return watcher.blame(err)
	}

	ctx, cancel := context.WithTimeout(s.ctx, commandLimit)
	defer cancel()
	reader := exec.CommandContext(ctx, s.binary, "ssh", "--", "python3", "-c", follower, twoWayTree+"/"+savedFile)
	reader.Dir, reader.Env = s.project.dir, watcher.cmd.Env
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
		return watcher.blame(err)
	}
	saveInGuest := func(text string) error {
		if _, err := io.WriteString(input, text); err != nil {
			return err
		}
		return watcher.blame(s.retry(watchWait, 2*time.Millisecond, func() error {
			if contents(file) != text {
				return errors.New("the guest's save has not arrived")
			}
			return nil
		}))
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
