package box

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func nobody(string) ([]string, error) { return nil, nil }

func usedBy(machine string, img Image) Users {
	return func(digest string) ([]string, error) {
		if digest == img.Digest {
			return []string{machine}, nil
		}
		return nil, nil
	}
}

func writes(data []byte) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	}
}

func summary(entries []Entry, err error) string {
	check(err)
	var lines []string
	for _, e := range entries {
		lines = append(lines, fmt.Sprint(e.Kind, " ", filepath.Base(e.Name), " ", e.Old))
	}
	return strings.Join(lines, ", ")
}

func TestPathIsImportedOnlyWhenItChanges(t *testing.T) {
	u := newUser(t)
	ref := u.file("a.img", disk("1"))
	first := u.gets(ref, disk("1"))
	ref.Checksum = "sha512:" + hex512(disk("1"))
	u.gets(ref, disk("1"))
	equal(t, strings.Count(u.said.String(), "imported"), 1)
	ref.Checksum = "sha256:" + hex256(nil)
	u.refuses(ref, "checksum mismatch")

	ref = u.file("a.img", disk("2"))
	check(os.Chtimes(filepath.Join(u.dir, "a.img"), time.Time{}, time.Unix(1, 0)))
	equal(t, must(u.Update(t.Context(), u.task, ref, u.lock)), true)
	equal(t, must(u.Update(t.Context(), u.task, ref, u.lock)), false)
	u.gets(ref, disk("2"))
	equal(t, string(must(os.ReadFile(first.Path))), string(disk("1")))
	equal(t, u.lockText(), "")
	equal(t, summary(u.List()), "path a.img false, path a.img true")

	t.Chdir(u.dir)
	check(u.Remove(t.Context(), u.task, "a.img", nobody))
	equal(t, summary(u.List()), "")
	equal(t, isFile("a.img"), true)
}

func TestAddReplaceRemove(t *testing.T) {
	u, ctx := newUser(t), t.Context()
	first := must(u.Add(ctx, u.task, "team/base", u.file("a", disk("1")), false))
	check(os.Remove(filepath.Join(u.dir, "a")))
	u.gets(Ref{Source: "team/base", Arch: "arm64", Checksum: first.Digest}, disk("1"))
	u.refuses(Ref{Source: "team/base", Checksum: "sha256:" + hex256(nil)}, "checksum mismatch")

	second := Ref{Source: newUpstream(t).put("/b", disk("2")), Arch: "arm64"}
	_, err := u.Add(ctx, u.task, "team/base", second, false)
	wantError(t, err, "already exists", "-f")
	_, err = u.Add(ctx, u.task, "team/base", u.file("bad", []byte("x")), true)
	wantError(t, err, "not a disk image")
	u.gets(Ref{Source: "team/base"}, disk("1"))
	must(u.Add(ctx, u.task, "team/base", second, true))
	u.gets(Ref{Source: "team/base"}, disk("2"))
	u.refuses(Ref{Source: "team/base", Arch: "amd64"}, "only arm64")
	equal(t, summary(u.Unused(nobody)), "added base true")

	wantError(t, u.Remove(ctx, u.task, "team/base", usedBy("shop/web", first)), "in use by shop/web")
	wantError(t, u.Remove(ctx, u.task, "team/bse", nobody), `did you mean "team/base"`)
	must(u.Add(ctx, u.task, "alias", Ref{Source: "team/base"}, false))
	check(u.Remove(ctx, u.task, "team/base", nobody))
	equal(t, isFile(first.Path), false)
	check(os.Remove(u.gets(Ref{Source: "alias"}, disk("2")).Path))
	u.refuses(Ref{Source: "alias"}, "box add -f alias")
}

func TestNewNames(t *testing.T) {
	u := newUser(t)
	for _, name := range []string{"", "../a", "/a", "a b", "-f", "a/", "a\n", "http://a"} {
		wantError(t, u.CheckNewName(name, true), "cannot name a box")
	}
	wantError(t, u.CheckNewName("debian/13", false), "catalog")
	u.setCatalog(catalogOf("debian/13", "http://127.0.0.1:1/a", ""))
	must(u.Add(t.Context(), u.task, "debian/13", u.file("a", disk("a")), true))
	u.file(LockFileName, fixture("format1/"+LockFileName))
	u.gets(Ref{Source: "debian/13", Arch: "amd64"}, disk("a"))
	equal(t, strings.Contains(u.said.String(), "hides"), true)
}

func TestImportAndWriteArchive(t *testing.T) {
	u, ctx, meta := newUser(t), t.Context(), Meta{Firmware: "uefi", Arch: "arm64"}
	broken := errors.New("the stream broke")
	_, err := u.Import(ctx, u.task, "app", meta, false, func(w io.Writer) error { return errors.Join(writes(disk("a"))(w), broken) })
	equal(t, errors.Is(err, broken), true)
	_, err = u.Import(ctx, u.task, "app", meta, false, writes(patched(disk("a"), 15, "\x80")))
	wantError(t, err, "backing file")
	equal(t, u.stored(), "")

	img := must(u.Import(ctx, u.task, "app", meta, false, writes(disk("a"))))
	equal(t, metaOf(u.gets(Ref{Source: "app"}, disk("a"))), meta)
	out := filepath.Join(u.dir, "app.box")
	check(u.WriteArchive(ctx, u.task, img, out))
	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	equal(t, errors.Is(u.WriteArchive(cancelled, u.task, img, out), context.Canceled), true)
	equal(t, len(folderFiles(u.dir)), 1)
	colleague := newUser(t)
	equal(t, metaOf(must(colleague.Add(ctx, u.task, "app", Ref{Source: out, Arch: "amd64"}, false))), meta)

	check(u.WriteArchive(ctx, u.task, img, out+".qcow2"))
	equal(t, string(must(os.ReadFile(out+".qcow2"))), string(disk("a")))
	wantError(t, u.WriteArchive(ctx, u.task, img, u.dir), "not a regular file")
	wantError(t, u.WriteArchive(ctx, u.task, img, u.dir+"/none/a.box"), "cannot be written")
}

func TestCheckOutput(t *testing.T) {
	u := newUser(t)
	u.file("old.box", []byte("old"))
	for path, want := range map[string]string{
		"/none/a.box": "no such file or directory", "/old.box/a.box": "not a directory",
		"": "not a regular file", "/new/": "not a regular file",
	} {
		wantError(t, u.CheckOutput(u.dir+path), u.dir+path, want)
	}
	check(u.CheckOutput(u.dir + "/new.box"))
	check(u.CheckOutput(u.dir + "/old.box"))
	equal(t, len(must(os.ReadDir(u.dir))), 1)
	equal(t, string(must(os.ReadFile(u.dir+"/old.box"))), "old")
}

func TestPrune(t *testing.T) {
	u, ctx := newUser(t), t.Context()
	busy := u.gets(u.file("busy", disk("busy")), disk("busy"))
	idle := u.gets(u.file("idle", disk("idle")), disk("idle"))
	late := u.gets(u.file("late", disk("late")), disk("late"))
	shared := u.file("shared", disk("shared"))
	u.gets(shared, disk("shared"))
	must(u.Add(ctx, u.task, "kept", shared, false))

	machines := map[string][]string{busy.Digest: {"web"}}
	unused, err := u.Unused(func(digest string) ([]string, error) { return machines[digest], nil })
	equal(t, summary(unused, err), "path idle false, path late false, path shared false")
	machines[late.Digest] = []string{"db"}
	check(u.Prune(ctx, u.task, unused))
	equal(t, summary(u.List()), "path busy false, path late false, added kept false")
	equal(t, isFile(idle.Path), false)
	u.gets(Ref{Source: "kept"}, disk("shared"))
}

func TestHoldKeepsRemoveWaiting(t *testing.T) {
	u := newUser(t)
	release := must(u.Hold(t.Context(), u.task))
	img := must(u.Add(t.Context(), u.task, "a", u.file("a", disk("a")), false))
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	err := u.Remove(cancelled, u.task, "a", func(string) ([]string, error) {
		t.Error("Remove asked for the users before it had the lock")
		return nil, nil
	})
	equal(t, errors.Is(err, context.Canceled), true)
	equal(t, errors.Is(u.Prune(cancelled, u.task, nil), context.Canceled), true)
	release()
	check(u.Remove(t.Context(), u.task, "a", nobody))
	equal(t, isFile(img.Path), false)
}
