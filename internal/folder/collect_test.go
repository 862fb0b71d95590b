package folder

import (
	"archive/tar"
	"bytes"
	"math"
	"os"
	"slices"
	"testing"
	"time"

	"devbox/internal/guest"
)

func TestCollectionBringsFilesAndFoldersToTheirOwnPlace(t *testing.T) {
	onEachGuest(t, func(t *testing.T, r *rig) {
		r.asUser("mkdir -p out/deep/empty; echo new >out/deep/a; ln out/deep/a out/hard; ln -s ../hard out/deep/soft; echo log >out/log")
		r.onHost("mkdir -p build/out/deep; echo old >build/out/deep/a; echo mine >build/out/mine")
		for name, source := range map[string]string{"build/out": "/out", "logs/of/today": "/out/log"} {
			leftOut, err := collect(t, r, Collection{Guest: r.Guest + source, Root: r.Host, Name: name})
			if must(t, err); leftOut != nil {
				t.Errorf("left out %q", leftOut)
			}
		}
		for name, want := range map[string]string{
			"build/out/deep/a": "new", "build/out/hard": "new", "build/out/deep/soft": "new", "build/out/mine": "mine", "logs/of/today": "log",
		} {
			wantFile(t, r.Host+"/"+name, want)
		}
		r.onHost("test -d build/out/deep/empty")
	})
}

func link(kind byte, name, target string) tar.Header {
	return tar.Header{Typeflag: kind, Name: name, Linkname: target}
}

var topFolder = tar.Header{Name: "./", Typeflag: tar.TypeDir}

func TestCollectionLeavesOutWhatCouldHarmTheHost(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(dir+"/secret", []byte("mine"), 0o600))
	refused := []tar.Header{
		{Name: ".git", Typeflag: tar.TypeDir}, {Name: "sub/.GIT"}, {Name: ".devbox"},
		{Name: "Devfile.hcl"}, {Name: "Devfile.local.hcl"}, {Name: "sub/Devfile.lock.hcl"},
		{Name: "device", Typeflag: tar.TypeChar}, {Name: "pipe", Typeflag: tar.TypeFifo},
		link(tar.TypeSymlink, "absolute", "/etc/passwd"), link(tar.TypeSymlink, "up", "../x"),
		link(tar.TypeSymlink, "detour", "self/.."), link(tar.TypeSymlink, "token", ".git/config"),
		link(tar.TypeLink, "hard", "secret"), link(tar.TypeLink, "sub/moved-link", "self"),
	}
	members := []tar.Header{topFolder, link(tar.TypeSymlink, "self", "."), {Name: "suid", Mode: 0o6777}, {Name: ".git/hooks/pre-commit"}}
	leftOut, err := collect(t, archiveOf(t, append(members, refused...)...), Collection{Root: dir, Name: "."})
	must(t, err)
	var want []string
	for _, h := range refused {
		want = append(want, h.Name)
	}
	if !slices.Equal(leftOut, want) {
		t.Errorf("left out %q, want %q", leftOut, want)
	}
	if entries, _ := os.ReadDir(dir); len(entries) != 3 {
		t.Errorf("the folder holds %v", entries)
	}
	if info, err := os.Stat(dir + "/suid"); err != nil || info.Mode() != 0o755 {
		t.Errorf("got %v, %v", info, err)
	}
}

func TestCollectionWritesThroughNoSymlink(t *testing.T) {
	file := tar.Header{Name: "keep", Size: 1}
	for title, test := range map[string]struct {
		name    string
		members []tar.Header
		fails   bool
	}{
		"dot dot":               {"out", []tar.Header{topFolder, {Name: "../src/keep"}}, true},
		"the archive's own":     {".", []tar.Header{topFolder, link(tar.TypeSymlink, "s", "src"), {Name: "s/keep"}}, true},
		"one that was there":    {".", []tar.Header{topFolder, {Name: "folder-link/keep"}}, true},
		"as the folder":         {"folder-link", []tar.Header{topFolder, file}, true},
		"above the file":        {"folder-link/keep", []tar.Header{file}, true},
		"as the file, replaced": {"file-link", []tar.Header{file}, false},
		"a link and no more":    {"out", []tar.Header{link(tar.TypeSymlink, "out", "src")}, true},
		"into git's folder":     {".git/config", []tar.Header{file}, true},
	} {
		t.Run(title, func(t *testing.T) {
			dir := t.TempDir()
			must(t, os.Mkdir(dir+"/src", 0o755))
			must(t, os.WriteFile(dir+"/src/keep", []byte("mine"), 0o644))
			must(t, os.Symlink("src", dir+"/folder-link"))
			must(t, os.Symlink("src/keep", dir+"/file-link"))
			if _, err := collect(t, archiveOf(t, test.members...), Collection{Root: dir, Name: test.name}); (err != nil) != test.fails {
				t.Errorf("got %v", err)
			}
			wantFile(t, dir+"/src/keep", "mine")
		})
	}
}

func TestCollectionRefusesAFileThatWouldFillTheDisk(t *testing.T) {
	var start bytes.Buffer
	must(t, tar.NewWriter(&start).WriteHeader(&tar.Header{Name: "huge", Size: math.MaxInt64, Format: tar.FormatGNU}))
	_, err := collect(t, cannedGuest(start.Bytes()), Collection{Root: t.TempDir(), Name: "huge"})
	wantError(t, err, whyNoRoom)
}

// collect is for a host on which nothing has changed during the run.
func collect(t *testing.T, r guest.Runner, c Collection) (leftOut []string, err error) {
	c.Since = time.Now().Add(time.Hour)
	copied, err := hostIn(t.TempDir()).Collect(t.Context(), r, c)
	return copied.LeftOut, err
}

func TestCollectionSparesWhatTheHostHasChangedMeanwhile(t *testing.T) {
	r := newRig(t, "dash")
	r.onHost("echo old | tee untouched both formatted")
	r.asUser("echo old >untouched; touch -t 202001010000 untouched")
	time.Sleep(20 * time.Millisecond) // the clock that stamps files is coarse
	since := time.Now()
	time.Sleep(20 * time.Millisecond)
	r.onHost("echo host | tee untouched both")
	r.asUser("echo guest | tee both formatted")
	_, err := r.host.Collect(t.Context(), r, Collection{Guest: r.Guest, Root: r.Host, Name: ".", Since: since})
	must(t, err)
	equal(t, r.onHost("cat untouched both formatted | xargs"), "host host guest")
	equal(t, r.trash(false), "both=guest")
	equal(t, r.trash(true), "formatted=old")
}
