package folder

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"devbox/internal/tree"
)

// history is a user's random work on both sides. Every write is a text of its own, so it can be followed.
type history struct {
	*rig
	texts int
	// known holds the texts that the host has had.
	known map[string]bool
	// unfinished holds those that it has got from a file that the guest still had open.
	unfinished map[string]bool
	// touched holds the names that the user has changed in the guest, and commits those made there.
	touched map[string]bool
	commits []string
	open    []*os.File
	mounted string
	live    *Set
	stop    func()
	restore func()
}

var (
	someNames = rapid.SampledFrom([]string{"a", "b", "d", "d/a", "d/b", "d/e", "d/e/a", "x", "x/a"})
	eitherWay = rapid.Bool()
)

func (h *history) side(t *rapid.T) (dir string, inGuest bool) {
	if eitherWay.Draw(t, "in the guest") {
		return h.Guest, true
	}
	return h.Host, false
}

func (h *history) text() string {
	h.texts++
	return fmt.Sprintf("text-%04d", h.texts)
}

// edit ignores failures, such as a write below a file.
func (h *history) edit(t *rapid.T) {
	dir, inGuest := h.side(t)
	name := someNames.Draw(t, "name")
	path := filepath.Join(dir, name)
	h.touched[name] = h.touched[name] || inGuest
	if h.mounted != "" && inGuest && tree.Within(h.mounted, name) {
		return
	}
	_ = os.MkdirAll(filepath.Dir(path), 0o755)
	switch rapid.SampledFrom([]string{"write", "write", "replace", "remove", "rename", "chmod", "open"}).Draw(t, "edit") {
	case "write":
		_ = os.WriteFile(path, []byte(h.text()), 0o644)
	case "replace":
		_, _ = os.RemoveAll(path), os.WriteFile(path, []byte(h.text()), 0o644)
	case "remove":
		_ = os.RemoveAll(path)
	case "rename":
		other := someNames.Draw(t, "to")
		h.touched[other] = h.touched[other] || inGuest
		_ = os.Rename(path, filepath.Join(dir, other))
	case "chmod":
		_ = os.Chmod(path, 0o755)
	case "open":
		if file, err := os.OpenFile(path, os.O_WRONLY, 0); err == nil {
			h.open = append(h.open, file)
		}
	}
}

func (h *history) closeFiles(*rapid.T) {
	for _, file := range h.open {
		_, _ = file.WriteAt([]byte(h.text()), 0)
		_ = file.Close()
	}
	h.open = nil
}

func (h *history) mount(t *rapid.T) {
	if h.mounted != "" {
		h.unmount()
	} else if name := someNames.Draw(t, "mount point"); unix.Mount("none", filepath.Join(h.Guest, name), "tmpfs", 0, "") == nil {
		h.mounted = name
	}
}

func (h *history) unmount() {
	if h.mounted != "" {
		must(h.t, unix.Unmount(filepath.Join(h.Guest, h.mounted), unix.MNT_DETACH))
		h.mounted = ""
	}
}

func (h *history) git(t *rapid.T) {
	dir, inGuest := h.side(t)
	command := rapid.SampledFrom([]string{"commit", "commit", "stash", "checkout -B other", "checkout main", "gc --prune=now", "status"}).Draw(t, "git")
	if command == "commit" {
		command = "add -A; git commit --allow-empty -m " + h.text()
	}
	if inGuest && (command == "stash" || command == "checkout main") {
		h.touched["."] = true
	}
	head := h.run(dir, "{ git "+command+"; } >/dev/null 2>&1 || :; git rev-parse HEAD")
	if inGuest && strings.HasPrefix(command, "add") {
		h.commits = append(h.commits, head)
	}
}

func (h *history) editDevfile(t *rapid.T) {
	h.Exclude = rapid.SampledFrom([][]string{nil, nil, {"d"}, {"**/a"}, {"d", "!d/e"}}).Draw(t, "exclude")
	h.Inner = rapid.SampledFrom([][]string{nil, nil, {"x"}}).Draw(t, "inner")
}

func (h *history) disconnect() {
	if h.live != nil {
		h.stop()
		h.live = nil
	}
}

func textsIn(files map[string]string) map[string]bool {
	texts := map[string]bool{}
	for _, text := range files {
		texts[text] = true
	}
	return texts
}

// workIn leaves out git's own files.
func workIn(dir string) map[string]string {
	files := filesIn(dir)
	maps.DeleteFunc(files, func(name, _ string) bool { return tree.Within(name, ".git") })
	return files
}

// isShared is false of what is excluded or hidden.
func (h *history) isShared(name string) bool {
	filter, err := tree.NewFilter(h.Exclude)
	must(h.t, err)
	filter.Skip(h.Inner)
	return !filter.Excludes(name) && (h.mounted == "" || !tree.Within(name, h.mounted))
}

// checked runs a sync, which may be cut short, and checks what it has done.
func (h *history) checked(t *rapid.T, request Request, cutAt int) (result Result, whole bool) {
	hostBefore, guestBefore := workIn(h.Host), workIn(h.Guest)
	maps.Copy(h.known, textsIn(hostBefore))
	linked := func(file *os.File) bool {
		path, _ := os.Readlink(fmt.Sprint("/proc/self/fd/", file.Fd()))
		return !strings.HasSuffix(path, "(deleted)") && !strings.Contains(path, "/rescued/")
	}
	wasLinked := slices.DeleteFunc(slices.Clone(h.open), func(file *os.File) bool { return !linked(file) })
	for _, file := range wasLinked {
		if text, _ := os.ReadFile(fmt.Sprint("/proc/self/fd/", file.Fd())); strings.HasPrefix(file.Name(), h.Guest) {
			h.unfinished[string(text)] = true
		}
	}
	if h.live == nil {
		h.before = func([]byte) error {
			if cutAt--; cutAt == 0 {
				return errHungUp
			}
			return nil
		}
		h.live, h.stop = h.connect(eitherWay.Draw(t, "live"))
	}
	results, err := h.live.Sync(h.t.Context(), h.request(request))
	if err != nil || cutAt > 0 || h.live.notify == nil {
		h.disconnect()
	}

	host, guest, trash := workIn(h.Host), workIn(h.Guest), textsIn(filesIn(h.host.Trash.Dir))
	onHost, inGuest := textsIn(host), textsIn(guest)
	for name, text := range hostBefore {
		if host[name] != text && !trash[text] && !h.unfinished[text] {
			t.Fatalf("the host's %s (%s) is gone, with no copy", name, text)
		}
		if host[name] != text && !tree.Covers(h.touched, name) {
			t.Fatalf("the host's %s has changed, which nobody touched in the guest", name)
		}
	}
	for name, text := range guestBefore {
		lost := !h.known[text] && !onHost[text] && !trash[text]
		if lost && (!inGuest[text] || request.Save && err == nil && h.isShared(name)) {
			t.Fatalf("the guest's %s (%s) is lost", name, text)
		}
	}
	maps.Copy(h.known, onHost)
	if slices.ContainsFunc(wasLinked, func(file *os.File) bool { return !linked(file) }) {
		t.Fatal("an open file was replaced")
	}
	if err != nil {
		return result, false
	}
	result = results[len(results)-1]
	if result.Failure != "" {
		t.Fatal(result.Failure)
	}
	return result, true
}

func (h *history) syncStep(t *rapid.T) {
	request := Request{Force: rapid.IntRange(0, 4).Draw(t, "force") == 0}
	cutAt := 0
	if rapid.IntRange(0, 3).Draw(t, "cut") == 0 {
		cutAt = rapid.IntRange(1, 9).Draw(t, "cut at")
	}
	result, whole := h.checked(t, request, cutAt)
	if !whole || !result.InStep() {
		return
	}
	guest := workIn(h.Guest)
	for name, text := range workIn(h.Host) {
		if h.isShared(name) && guest[name] != text {
			t.Fatalf("it is in step, but %s is %q on the host and %q in the guest", name, text, guest[name])
		}
	}
	const refs = `git fsck --connectivity-only --no-dangling --no-progress --no-reflogs; git symbolic-ref HEAD; git show-ref; git ls-files -s`
	if onHost, inGuest := h.onHost(refs), h.inGuest(refs); onHost != inGuest {
		t.Fatalf("the repositories differ:\n%s\n\n%s", onHost, inGuest)
	}
	h.checkCommits()
}

func (h *history) checkCommits() {
	if len(h.commits) > 0 {
		h.onHost("git log --stat " + h.commits[len(h.commits)-1])
		h.commits = nil
	}
}

func (h *history) snapshotStep(t *rapid.T) {
	h.closeFiles(t)
	h.unmount()
	h.disconnect()
	if h.restore == nil {
		h.restore = h.snapshot()
		return
	}
	h.checked(t, Request{Save: true}, 0)
	h.disconnect()
	h.commits = nil
	must(h.t, h.store.SetRestored(true))
	h.restore()
	before := workIn(h.Host)
	if h.checked(t, Request{}, 0); !maps.Equal(before, workIn(h.Host)) {
		t.Fatal("a restore has changed the host's files")
	}
}

// rapidTB lets the rig fail one try of the property, so that it can be shrunk.
type rapidTB struct {
	testing.TB
	try *rapid.T
}

func (t rapidTB) Fatal(args ...any)                 { t.try.Fatal(args...) }
func (t rapidTB) Fatalf(format string, args ...any) { t.try.Fatalf(format, args...) }
func (rapidTB) Cleanup(func())                      {}

func TestTwoWayLosesNothing(t *testing.T) {
	if !inMountNamespace(t) {
		return
	}
	rapid.Check(t, func(try *rapid.T) {
		top, err := os.MkdirTemp("/dev/shm", "devbox-property-")
		must(t, err)
		h := &history{rig: newRigIn(rapidTB{t, try}, top, "dash"), touched: map[string]bool{}, unfinished: map[string]bool{}}
		defer func() {
			h.disconnect()
			h.closeFiles(try)
			h.unmount()
			must(t, os.RemoveAll(top))
		}()
		h.share(`git init -q -b main --template=; mkdir d; echo first-a >a; echo first-d >d/a; git add .; git commit -qm first`)
		h.known = textsIn(workIn(h.Host))
		try.Repeat(map[string]func(*rapid.T){
			"edit": h.edit, "edit more": h.edit, "edit again": h.edit, "and again": h.edit, "sync": h.syncStep, "sync again": h.syncStep,
			"close": h.closeFiles, "mount": h.mount, "git": h.git, "Devfile": h.editDevfile, "snapshot": h.snapshotStep,
		})
		h.disconnect()
		if result, _ := h.checked(try, Request{Save: true}, 0); !result.InStep() {
			try.Fatalf("not all was saved: %v", result.Left)
		}
	})
}
