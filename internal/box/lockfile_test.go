package box

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"devbox/internal/state"
)

func TestTeamSharesAPin(t *testing.T) {
	server := newUpstream(t)
	release := func(mark string) string {
		return catalogOf("os", server.put("/os.img", disk(mark)), server.put("/SUMS", []byte(hex512(disk(mark))+"  os.img")))
	}
	first, second, third := newUser(t), newUser(t), newUser(t)
	for _, u := range []*user{first, second, third} {
		u.setCatalog(release("old"))
		u.enter(first.dir)
	}
	ref := Ref{Source: "os", Arch: "amd64"}
	equal(t, len(must(os.ReadDir(first.dir))), 0)
	old := first.gets(ref, disk("old"))
	pinned := first.lockText()
	second.gets(ref, disk("old"))
	equal(t, must(first.Update(t.Context(), first.task, ref, first.lock)), false)
	equal(t, server.requests("/os.img"), `["" ""]`)
	equal(t, first.lockText(), pinned)

	release("new")
	second.gets(ref, disk("old"))
	third.refuses(ref, "moved on", "devbox box update")
	equal(t, must(first.Update(t.Context(), first.task, ref, first.lock)), true)
	third.gets(ref, disk("new"))
	equal(t, isFile(old.Path), true)

	server.Close()
	first.gets(ref, disk("new"))
	first.enter(t.TempDir())
	first.file(LockFileName, []byte(pinned))
	first.gets(ref, disk("old"))
	first.enter(t.TempDir())
	first.gets(ref, disk("new"))
	equal(t, strings.Contains(first.lockText(), hex512(disk("new"))), true)
}

func TestPinOutlivesItsAddress(t *testing.T) {
	server := newUpstream(t)
	ref, first := Ref{Source: "os", Arch: "amd64"}, newUser(t)
	colleague := func(url string) *user {
		u := newUser(t)
		u.setCatalog(catalogOf("os", url, ""))
		u.enter(first.dir)
		return u
	}
	colleague(server.put("/1.img", disk("1"))).gets(ref, disk("1"))
	colleague(server.put("/mirror.img", disk("1"))).gets(ref, disk("1"))
	equal(t, server.requests("/1.img"), `[""]`)

	u := colleague(server.put("/2.img", disk("2")))
	u.gets(ref, disk("1"))
	u.enter(t.TempDir())
	u.gets(ref, disk("2")) // one project's pin does not decide for another

	server.handle("/1.img", status(404))
	colleague(server.URL+"/2.img").refuses(ref, "moved on", "404")
}

func TestFirstUseAndNewChecksum(t *testing.T) {
	u, server := newUser(t), newUpstream(t)
	ref := Ref{Source: server.put("/a", disk("1")) + "?odd=${x}%{y}\"\\"}
	u.gets(ref, disk("1"))
	u.gets(ref, disk("1"))
	equal(t, strings.Count(u.said.String(), "trusted on first use"), 1)

	server.put("/a", disk("2"))
	ref.Checksum = "sha256:" + hex256(disk("2"))
	u.gets(ref, disk("2"))
	equal(t, strings.Contains(u.lockText(), ref.Checksum), true)

	ref.Checksum = server.put("/sum", []byte(hex256(nil)))
	u.refuses(ref, "checksum mismatch")
}

func TestLostImageIsFetchedAgain(t *testing.T) {
	u := newUser(t)
	ref := Ref{Source: newUpstream(t).put("/a", disk("a"))}
	check(os.Remove(u.gets(ref, disk("a")).Path))
	u.gets(ref, disk("a"))
}

func TestLockFileFromWindows(t *testing.T) {
	u := newUser(t)
	text := strings.ReplaceAll(strings.TrimSpace(string(fixture("format1/"+LockFileName))), "\n", "\r\n")
	u.file(LockFileName, []byte(byteOrderMark+text))
	u.enter(u.dir)
	u.gets(Ref{Source: newUpstream(t).put("/a", disk("a"))}, disk("a"))
	equal(t, strings.HasPrefix(u.lockText(), text), true)
	equal(t, strings.Count(u.lockText(), "\n"), strings.Count(u.lockText(), "\r\n"))
}

func TestFaultyLockFile(t *testing.T) {
	good := string(fixture("format1/" + LockFileName))
	for text, want := range map[string]string{
		"<<<<<<< HEAD\n" + good:                          "line 1",
		"format = " + strings.Repeat("1+", 9000) + "1":   "operators in a row",
		"format = 2\nfuture {}":                          "newer devbox",
		strings.Replace(good, "format = 1", "", 1):       "no format version",
		strings.Replace(good, "sha512:", "md5:", 1):      "digest must be",
		strings.Replace(good, "http://", "file://", 1):   "url must start",
		good + strings.Replace(good, "format =", "#", 1): "pinned twice",
	} {
		u := newUser(t)
		u.file(LockFileName, []byte(text))
		_, err := OpenLockFile(u.home, u.dir)
		wantError(t, err, LockFileName, want)
	}
}

func TestPipeIsNoLockFileOrCatalog(t *testing.T) {
	u := newUser(t)
	check(syscall.Mkfifo(filepath.Join(u.dir, LockFileName), 0o600))
	check(syscall.Mkfifo(filepath.Join(u.home.Config, "catalog.hcl"), 0o600))
	_, err := OpenLockFile(u.home, u.dir)
	equal(t, strings.Count(fmt.Sprint(err, u.Check(Ref{Source: "debian/13"})), "is not a regular file"), 2)
}

// The files in testdata/format1 are frozen: users have files like them.
func TestFormat1StaysReadable(t *testing.T) {
	u, image, lock := newUser(t), fixture("disk.qcow2"), fixture("format1/"+LockFileName)
	u.setCatalog(catalogOf("debian/13", "http://127.0.0.1:1/debian.qcow2", ""))
	u.file(LockFileName, lock)
	write(u.indexPath(), fixture("format1/index.json"))
	write(filepath.Join(u.home.Data, "boxes", "images", hex256(image)+".qcow2"), image)

	equal(t, u.gets(Ref{Source: "debian/13", Arch: "amd64"}, image).VirtualSize, 1<<20)
	equal(t, metaOf(u.gets(Ref{Source: "team/base"}, image)), Meta{"uefi", "arm64", true, ""})
	equal(t, metaOf(u.gets(u.file("p.box", fixture("format1/packaged.box")), image)), Meta{"uefi", "arm64", false, ""})
	equal(t, string(formatPins(must(parsePins(lock)))), string(lock))
}

func TestUnreadableIndexIsLeftAlone(t *testing.T) {
	for text, want := range map[string]error{
		`{"format": 2}`: state.ErrNewer,
		`{"format": 1, "boxes": [{"name": "a"}]}`: state.ErrDamaged,
		`{"form`: state.ErrDamaged,
	} {
		u := newUser(t)
		ref := u.file("a", disk("a"))
		img := u.gets(ref, disk("a"))
		write(u.indexPath(), []byte(text))
		u.refuses(ref, "index.json")
		equal(t, errors.Is(u.Prune(t.Context(), u.task, nil), want), true)
		equal(t, isFile(img.Path), true)
	}
}
