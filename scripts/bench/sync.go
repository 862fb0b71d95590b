package main

import (
	"bufio"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

const (
	smallTree      = 20_000
	largeTree      = 10 * smallTree
	filesPerFolder = 100
	guestTree      = "/project"
	savedFile      = "0/0/0.txt"
	watchWait      = time.Minute
)

func (b *bench) sync() []row {
	copied, small := timings("first sync, 20,000 files"), timings("unchanged sync, 20,000 files")
	large, saves := timings("unchanged sync, 200,000 files"), timings("saved file")
	rows := []row{
		{step: "First `sync` of 20,000 small files", ours: copied},
		{step: "`sync` of 20,000 unchanged files", ours: small, goal: under(2, seconds)},
		{"`sync` of 200,000 unchanged files", large, "20,000 files", small, inLine},
		{step: "`sync --watch` on 20,000 files, until the guest reads a saved file", ours: saves, goal: under(1, seconds)},
	}
	tree, err := os.MkdirTemp("/dev/shm", "bench")
	if !b.ok("making the tree", err) {
		return rows
	}
	defer os.RemoveAll(tree)
	project, err := b.usedDevbox(fmt.Sprintf("machine \"one\" {\n  folder %q { host = %q }\n}", guestTree, tree))
	if !b.ok("devbox's project", err) {
		return rows
	}
	defer b.clear(project)
	sync := project.step("sync")
	unchanged := func(s *series, files int) {
		if b.ok("counting the guest's files", requireFiles(project, files)) {
			for range b.runs {
				b.time(s, sync)
			}
		}
	}

	if !b.ok("up", project.run("up")) || !b.ok("making the tree", plant(tree, 0, smallTree)) || !b.time(copied, sync) {
		return rows
	}
	unchanged(small, smallTree)
	if err := b.watch(project, filepath.Join(tree, savedFile), saves); err != nil {
		b.record(saves, 0, err)
	}
	log.Printf("copying %d more files", largeTree-smallTree)
	if b.ok("making the tree", plant(tree, smallTree, largeTree)) && b.ok("sync", sync()) {
		unchanged(large, largeTree)
	}
	return rows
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

func requireFiles(project tool, want int) error {
	// The flush keeps the guest's write-back out of the timings that follow.
	out, err := project.stdout("ssh", "-c", "sync; find "+guestTree+" -type f -name '*.txt' | wc -l")
	if got := strings.TrimSpace(out); err == nil && got != strconv.Itoa(want) {
		return fmt.Errorf("the guest has %s files, not %d", got, want)
	}
	return err
}

// follower prints a one-line file whenever it changes. A shell loop would
// start a process for each look, which takes too much of an emulated guest.
const follower = `
import sys, time
last = ""
while last != "end\n":
    try:
        with open(sys.argv[1]) as file:
            text = file.read()
    except FileNotFoundError:
        text = last
    if text != last and text.endswith("\n"):
        last = text
        print(text, end="", flush=True)
    time.sleep(0.02)
`

// watch times saves of a file, from the write on the host until a program in the guest has reported the new text.
func (b *bench) watch(project tool, file string, s *series) error {
	watcher, err := project.start(nil, "sync", "--watch")
	if err != nil {
		return err
	}
	defer watcher.stop()
	err = b.retry(watchWait, 100*time.Millisecond, func() error {
		if !strings.Contains(watcher.output(), "watching") {
			return errors.New("it has not begun to watch")
		}
		return nil
	})
	if err != nil {
		return watcher.blame(err)
	}

	r, w, err := os.Pipe()
	if err != nil {
		return err
	}
	defer r.Close()
	reader, err := project.start(w, "ssh", "--", "python3", "-c", follower, guestTree+"/"+savedFile)
	w.Close()
	if err != nil {
		return err
	}
	defer reader.stop()
	lines := bufio.NewReader(r)
	save := func(text string) error {
		err := errors.Join(r.SetReadDeadline(time.Now().Add(watchWait)), os.WriteFile(file, []byte(text), 0o644))
		for line := ""; err == nil && line != text; {
			line, err = lines.ReadString('\n')
		}
		return errors.Join(watcher.blame(err), reader.blame(err))
	}

	if err := save("start\n"); err != nil { // this one waits for Python too
		return err
	}
	for n := range b.runs * quickRepeats {
		time.Sleep(time.Second) // each save meets an idle watcher
		if !b.time(s, func() error { return save(fmt.Sprintf("save %d\n", n)) }) {
			break
		}
	}
	return save("end\n")
}
