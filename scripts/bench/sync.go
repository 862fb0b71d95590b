package main

import (
	"errors"
	"fmt"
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
	largeTree      = 5 * smallTree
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
	first, unchanged *series
	// rsync takes turns with unchanged, so that both meet the same load on the host.
	rsync *series
}

func newSyncFigures(name string) syncFigures {
	return syncFigures{timings(name + ", first"), timings(name + ", unchanged"), timings("rsync beside " + name)}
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
	large, live := newSyncFigures("two-way, 100,000 files"), newLiveFigures()
	rows := append([]row{
		{"First `sync` of 20,000 small files, one-way", oneWay.first, "rsync", firstRsync, timesFaster(3)},
		{"The same, two-way", twoWay.first, "rsync", firstRsync, timesFaster(3)},
		{"`sync` of 20,000 unchanged files, one-way", oneWay.unchanged, "rsync", oneWay.rsync, timesFaster(2)},
		{"The same, two-way", twoWay.unchanged, "rsync", twoWay.rsync, timesFaster(2)},
		{"Two-way `sync` that takes the tree to 100,000 files", large.first, "first 20,000", twoWay.first, atMost(5)},
		{"Two-way `sync` of 100,000 unchanged files", large.unchanged, "20,000 files", twoWay.unchanged, atMost(6)},
	}, live.rows()...)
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
	if s.rsyncArgs, err = s.prepareRsync(); !b.ok("giving the guest rsync", err) ||
		!b.time(firstRsync, s.rsync) || !b.ok("counting rsync's files", requireFiles(project, "copy", smallTree)) {
		return rows
	}
	s.measureFolder(oneWay, "sync", oneWayTree, smallTree)
	s.measureFolder(twoWay, "two-way", twoWayTree, smallTree)
	log.Printf("copying %d more files", largeTree-smallTree)
	if b.ok("making the tree", plant(tree, smallTree, largeTree)) {
		s.measureFolder(large, "two-way", twoWayTree, largeTree)
		s.measureLive(live)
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
	sync := s.project.step("sync")
	if s.time(f.first, sync) && s.ok("counting the guest's files", requireFiles(s.project, guestTree, files)) {
		for range s.runs * quickRepeats {
			s.time(f.unchanged, sync)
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
