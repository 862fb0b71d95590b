package folder

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"devbox/internal/state"
)

func TestSyncSendsOnlyChanges(t *testing.T) {
	onEachGuest(t, func(t *testing.T, r *rig) {
		r.sync(0, 0)
		r.onHost(variedTree)
		r.sync(7, 0)
		wantSame(t, r.Host, r.Guest, true)
		r.sent.Store(0)
		r.runs.Store(0)
		r.sync(0, 0)
		r.onHost(`echo b >a; chmod 700 src/run empty; ln -sfn other src/up; rm -r private
			chmod 755 locked; rm -f locked/ro; echo new >locked/new; chmod 555 locked`)
		r.sync(4, 2)
		r.wantMirror()
		if runs, sent := r.runs.Load(), r.sent.Load(); runs != 2 || sent > 50_000 {
			t.Errorf("two small syncs took %d runs and %d bytes", runs, sent)
		}
		r.onHost(`touch -r a ../time; echo c >a; touch -r ../time a`)
		r.sync(1, 0)
		r.force(0, 0)
		r.wantMirror()
	})
}

func TestSyncTakesAnyName(t *testing.T) {
	onEachGuest(t, func(_ *testing.T, r *rig) {
		count := r.writeAwkward("one")
		r.sync(count, 0)
		r.wantMirror()
		r.sync(0, 0)
		r.writeAwkward("three")
		must(r.t, os.RemoveAll(r.CacheDir))
		r.sync(count, 0)
		r.wantMirror()
		r.onHost(`find . -mindepth 1 -delete`)
		r.sync(0, count)
		r.wantMirror()
	})
}

func TestSyncManyFiles(t *testing.T) {
	onEachGuest(t, func(t *testing.T, r *rig) {
		const files, links = 1500, 600
		for round := range 4 {
			r.writeMany(files, strings.Repeat("x", round))
			for i := range links {
				link := fmt.Sprintf("%s/%0240d", r.Host, i)
				_ = os.Remove(link)
				must(t, os.Symlink(strings.Repeat("x", round+1), link))
			}
			r.sync(files+links, 0)
		}
		r.wantMirror()
		if text, _ := os.ReadFile(r.recordPath()); strings.Count(string(text), "\n") > 3*(files+links)+500 {
			t.Error("the record was never shortened")
		}
	})
}

func TestSyncSparesGuestWork(t *testing.T) {
	const start = `mkdir d; echo one >f; echo one >d/f; ln -s f l`
	for name, c := range map[string]struct{ guest, host, skipped string }{
		"edit":                       {`echo own >f`, `echo two >f`, "f"},
		"edit that keeps the time":   {`touch -r f ../t; echo own >f; touch -r ../t f`, `echo two >f`, "f"},
		"chmod":                      {`chmod +x f`, `echo second >f`, "f"},
		"edit of a deleted file":     {`echo own >f`, `rm f`, "f"},
		"edit in a deleted folder":   {`echo own >d/f`, `rm -r d`, "d/f"},
		"new file":                   {`echo own >n`, `echo two >n`, "n"},
		"new empty file":             {`: >n`, `echo two >n`, "n"},
		"new folder":                 {`mkdir n; echo own >n/f`, `echo two >n`, "n"},
		"new file for a folder":      {`echo own >n`, `mkdir -p n/m; echo two >n/m/f`, "n"},
		"symlink changed":            {`ln -sf g l`, `ln -sf h l`, "l"},
		"symlink for a file":         {`rm f; ln -s ../outside/f f`, `echo second >f`, "f"},
		"symlink for a folder":       {`rm -r d; ln -s ../outside d`, `echo second >d/f`, "d"},
		"pipe for a file":            {`rm f; mkfifo f`, `echo second >f`, "f"},
		"file in a replaced folder":  {`echo own >d/n`, `rm -r d; echo two >d`, "d"},
		"edit of what is now folder": {`echo own >f`, `rm f; mkdir f; echo two >f/g`, "f"},
	} {
		t.Run(name, func(t *testing.T) {
			onEachGuest(t, func(t *testing.T, r *rig) {
				r.onHost(start)
				r.sync(3, 0)
				r.inGuest(`cp -pR d ../outside; ` + c.guest)
				r.onHost(c.host)
				own := filepath.Join(r.Guest, c.skipped)
				if strings.Contains(c.guest, "d/n") {
					own += "/n"
				}
				before := describe(own, false)
				for range 2 {
					got, err := r.Sync.Run(t.Context(), r)
					if err != nil || !slices.Equal(got.Skipped, []string{c.skipped}) || describe(own, false) != before {
						t.Fatalf("got %+v, %v; the guest holds %s", got, err, describe(own, false))
					}
				}
				r.Force = true
				_, err := r.Sync.Run(t.Context(), r)
				must(t, err)
				r.wantMirror()
				wantFile(t, r.home+"/outside/f", "one")
			})
		})
	}
}

func TestSyncDeletesOnlyItsOwn(t *testing.T) {
	onEachGuest(t, func(t *testing.T, r *rig) {
		r.onHost(`mkdir d e; echo one >d/f; echo one >e/f`)
		r.sync(2, 0)
		r.inGuest(`echo own >d/built; mv e ../moved; ln -s ../moved e`)
		r.onHost(`rm -r d e`)
		r.sync(0, 1, "e")
		r.force(0, 0)
		wantFile(t, r.Guest+"/d/built", "own")
		wantFile(t, r.Guest+"/e/f", "one")
	})
}

func TestSyncFollowsTypeChanges(t *testing.T) {
	onEachGuest(t, func(_ *testing.T, r *rig) {
		shapes := []string{`echo f >x`, `mkdir -p x/y; echo f >x/y/z`, `ln -s .. x`}
		for _, i := range []int{0, 1, 2, 0, 2, 1, 0} {
			r.onHost(`rm -rf x; ` + shapes[i])
			_, err := r.Sync.Run(r.t.Context(), r)
			must(r.t, err)
			r.wantMirror()
		}
	})
}

func TestSyncRestores(t *testing.T) {
	onEachGuest(t, func(t *testing.T, r *rig) {
		r.onHost(`mkdir d; echo one >d/f; echo one >f; echo one >g`)
		r.sync(3, 0)
		r.inGuest(`rm -r d f; echo own >g`)
		r.sync(2, 0)
		wantFile(t, r.Guest+"/g", "own")
		r.force(1, 0)
		r.inGuest(`rm -r "$PWD"`)
		r.sync(3, 0)
		r.wantMirror()
	})
}

func TestSyncFollowsTheGuestsDisk(t *testing.T) {
	onEachGuest(t, func(t *testing.T, r *rig) {
		r.onHost(`echo one >f; echo one >old; echo one >same`)
		r.sync(3, 0)
		r.onHost(`cp -a ../home ../snapshot; echo two >f; mv old new`)
		r.sync(2, 1)

		r.onHost(`rm -r ../home; cp -a ../snapshot ../home`)
		r.sync(2, 1)
		r.wantMirror()

		// A packaged box: another machine, and another checkout.
		r.onHost(`rm -r ../home ../cache; mv ../snapshot ../home; cp -a . ../checkout`)
		r.Host = r.base + "/checkout"
		r.sync(2, 1)

		// A rebuild.
		r.inGuest(`rm -r ../.local "$PWD"`)
		r.sync(3, 0)

		// Without a record, equal files are adopted and others are the guest's.
		r.inGuest(`rm -r ../.local; echo own >f`)
		r.sync(0, 0, "f")
		r.onHost(`echo three >same`)
		r.sync(1, 0, "f")
		wantFile(t, r.Guest+"/f", "own")
	})
}

func TestSyncSurvivesTheHostsDeath(t *testing.T) {
	onEachGuest(t, func(t *testing.T, r *rig) {
		edit := func(round int) {
			r.onHost(fmt.Sprintf(`rm -rf *; mkdir d%[1]d; seq %[1]d 500 >f; echo %[1]d >d%[1]d/é; ln -s ../%[1]d d%[1]d/l`, round))
		}
		deaths := 0
		for cut := int64(1); ; cut += 100 + cut/8 {
			edit(2 * deaths)
			r.cutAt = cut
			_, died := r.Sync.Run(t.Context(), r)
			r.cutAt = 0
			edit(2*deaths + 1)
			if got, err := r.Sync.Run(t.Context(), r); err != nil || len(got.Skipped) > 0 {
				t.Fatalf("after a death at byte %d: %+v, %v", cut, got, err)
			}
			r.wantMirror()
			if died == nil {
				break
			}
			deaths++
		}
		if deaths < 10 {
			t.Errorf("only %d syncs were cut short", deaths)
		}
	})
}

func TestSyncRepairsAFailedUnpack(t *testing.T) {
	r := newRig(t, "dash")
	r.onHost(`seq 1000 >f; mkdir ../full
		printf '#!/bin/sh\nseq 10 >f; echo No space left >&2; exit 2\n' >../full/tar; chmod +x ../full/tar`)
	path := r.path
	r.path = r.base + "/full:" + path
	_, err := r.Sync.Run(t.Context(), r)
	wantError(t, err, "No space left")
	r.path = path
	r.sync(1, 0)
	r.wantMirror()
}

func TestSyncStopsWithoutStat(t *testing.T) {
	r := newRig(t, "dash")
	r.inGuest(`echo own >f`)
	r.onHost(`echo one >f; mkdir ../broken; ln -s /bin/false ../broken/stat`)
	r.path = r.base + "/broken:" + r.path
	_, err := r.Sync.Run(t.Context(), r)
	wantError(t, err, "no stat")
	wantFile(t, r.Guest+"/f", "own")
}

func TestSyncClaimsAFolder(t *testing.T) {
	onEachGuest(t, func(t *testing.T, r *rig) {
		r.onHost(`echo one >f; mkdir ../cache ../etc; : >../etc/passwd; chmod 555 ../etc ..`)
		r.Guest = r.base + "/srv/project"
		r.sync(1, 0)
		owner := func(path string) uint32 {
			info, err := os.Stat(path)
			must(t, err)
			return info.Sys().(*syscall.Stat_t).Uid
		}
		if owner(r.Guest) != owner(r.home) || owner(r.Guest+"/f") != owner(r.home) {
			t.Error("the copy is not the SSH user's")
		}
		for folder, want := range map[string]string{r.base + "/etc": "holds files", r.Guest + "/f": "is a file", "/": "cannot sync"} {
			r.Guest = folder
			_, err := r.Sync.Run(t.Context(), r)
			wantError(t, err, want)
		}
	})
}

func TestSyncRefusesAMissingHostFolder(t *testing.T) {
	r := newRig(t, "dash")
	r.onHost(`echo one >f`)
	r.sync(1, 0)
	must(t, os.RemoveAll(r.Host))
	_, err := r.Sync.Run(t.Context(), r)
	wantError(t, err, "no folder")
	wantFile(t, r.Guest+"/f", "one")
}

func TestExcludes(t *testing.T) {
	r := newRig(t, "dash")
	r.Exclude = []string{"/.git/", "**/node_modules", "*.log", "build", "!build/keep/*.txt", "!.devbox"}
	r.onHost(`mkdir -p .git .devbox a/.devbox a/node_modules build/keep build/tmp; mkfifo pipe
		touch .git/x .devbox/id a/.devbox/id a/node_modules/x a/x.log x.log build/keep/a.txt build/keep/b build/tmp/c`)
	r.sync(3, 0)
	// What is excluded later stays in the guest.
	r.Exclude = append(r.Exclude, "a")
	r.sync(0, 0)
	var got []string
	must(t, fs.WalkDir(os.DirFS(r.Guest), ".", func(name string, _ fs.DirEntry, err error) error {
		got = append(got, name)
		return err
	}))
	if want := ". a a/.devbox a/.devbox/id a/x.log build build/keep build/keep/a.txt"; strings.Join(got, " ") != want {
		t.Errorf("the guest holds %q", got)
	}
	for _, bad := range []string{"[", "!", "![z-a]", `a\`} {
		wantError(t, CheckExcludes([]string{"fine", bad}), fmt.Sprintf("%q", bad))
	}
}

func (r *rig) recordPath() string {
	return r.home + "/.local/state/devbox/sync/" + recordName(r.Guest) + "/record"
}

func TestRecordFormat1(t *testing.T) {
	r := newRig(t, "dash")
	fixture, err := os.ReadFile("testdata/record-1")
	must(t, err)
	r.sync(0, 0)
	must(t, os.WriteFile(r.recordPath(), fixture, 0o644))
	r.inGuest(`cp "` + r.recordPath() + `" ../r; mv -f ../r "` + r.recordPath() + `"
		mkdir src; ln -s one link; for f in "src/é" dropped unfinished ../outside; do printf one >"$f"; done`)
	r.sync(0, 3)
	if left, _ := os.ReadDir(r.Guest); len(left) != 1 {
		t.Errorf("the guest holds %v", left)
	}
	wantFile(t, r.Guest+"/dropped", "one")
	wantFile(t, r.home+"/outside", "one")
	if got := recordName("/project"); got != "ea0135bca5e3bd815f5b7b8f" {
		t.Errorf("the record of /project has moved to %s", got)
	}
}

func TestNewerRecordIsRefused(t *testing.T) {
	r := newRig(t, "dash")
	r.sync(0, 0)
	must(t, os.WriteFile(r.recordPath(), []byte("devbox-sync 3\n"), 0o644))
	r.onHost(`echo one >f`)
	if _, err := r.Sync.Run(t.Context(), r); !errors.Is(err, state.ErrNewer) {
		t.Fatalf("got %v", err)
	}
	wantFile(t, r.recordPath(), "devbox-sync 3")
}

func BenchmarkSyncUnchanged(b *testing.B) {
	for _, count := range []int{20_000, 200_000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			r := newRig(b, "dash")
			r.writeMany(count, "package part\n")
			time.Sleep(2 * clockTick)
			r.sync(count, 0)
			for b.Loop() {
				r.sync(0, 0)
			}
		})
	}
}
