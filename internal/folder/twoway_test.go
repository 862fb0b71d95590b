package folder

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"devbox/internal/state"
)

// twoWay makes the rig's folder two-way, and brings it in step with what a script makes on the host.
func (r *rig) twoWay(script string) {
	r.t.Helper()
	r.TwoWay, r.Project, r.RescueDir = true, r.Host, r.base+"/rescued"
	r.onHost(script)
	r.pass()
}

func (r *rig) pass() Result {
	r.t.Helper()
	result, err := r.Sync.Run(r.t.Context(), r)
	must(r.t, err)
	return result
}

// summary is a result in a few words.
func summary(r Result) string {
	var parts []string
	for word, count := range map[string]int{"copied": r.Copied, "deleted": r.Deleted, "fetched": r.Fetched, "removed": r.DeletedOnHost} {
		if count > 0 {
			parts = append(parts, fmt.Sprint(word, " ", count))
		}
	}
	var refused []string
	for _, refusal := range r.Refused {
		refused = append(refused, refusal.Name)
	}
	for word, names := range map[string][]string{"skipped": r.Skipped, "refused": refused, "held": r.Held, "rescued": r.Rescued} {
		if len(names) > 0 {
			parts = append(parts, word+" "+strings.Join(names, " "))
		}
	}
	slices.Sort(parts)
	return strings.Join(parts, ", ")
}

func (r *rig) want(did string) Result {
	r.t.Helper()
	result := r.pass()
	if got := summary(result); got != did {
		r.t.Fatalf("the sync did %q, want %q", got, did)
	}
	return result
}

// wantHostKept fails if work changes anything on the host.
func (r *rig) wantHostKept(work func()) {
	r.t.Helper()
	before := describe(r.Host, false)
	work()
	if after := describe(r.Host, false); after != before {
		r.t.Fatalf("the host gained\n%s\nand lost\n%s", without(after, before), without(before, after))
	}
}

const smallTree = `mkdir d; echo one >f; echo one >d/f; echo keep >keep; ln -s f l`

func TestTwoWayCarriesTheGuestsChanges(t *testing.T) {
	for name, c := range map[string]struct{ guest, host, did string }{
		"nothing":                  {`:`, `:`, ""},
		"edit":                     {`echo own >f`, `:`, "fetched 1"},
		"edit that keeps the time": {`touch -r f ../t; echo own >f; touch -r ../t f`, `:`, "fetched 1"},
		"edit of a touched file":   {`echo own >f`, `touch -t 200101010101 f`, "fetched 1"},
		"chmod":                    {`chmod +x f`, `:`, "fetched 1"},
		"new files":                {`mkdir -p n/m empty; seq 300000 >n/m/f; : >n/e; ln -s ../f n/l`, `:`, "fetched 3"},
		"hard links":               {`echo own >a; ln a b; ln a c`, `:`, "fetched 3"},
		"rename":                   {`mv d e`, `:`, "fetched 1, removed 1"},
		"deletion":                 {`rm -r d l`, `:`, "removed 2"},
		"symlink changed":          {`ln -sf g l`, `:`, "fetched 1"},
		"symlink for a file":       {`rm f; ln -s keep f`, `:`, "fetched 1"},
		"folder for a file":        {`rm f; mkdir f; echo own >f/g`, `:`, "fetched 1, removed 1"},
		"file for a folder":        {`rm -r d; echo own >d`, `:`, "fetched 1, removed 1"},
		"each side its own":        {`echo own >f`, `echo two >d/f`, "copied 1, fetched 1"},
		"same deletion":            {`rm f`, `rm f`, ""},
		"same new folder":          {`mkdir n; echo own >n/a`, `mkdir n; echo two >n/b`, "copied 1, fetched 1"},
		"deleted, and edited here": {`rm f`, `echo two >f`, "copied 1"},
		"new in a deleted folder":  {`echo own >d/n`, `rm -r d`, "deleted 1, fetched 1"},
		"deleted folder, new here": {`rm -r d`, `echo two >d/n`, "copied 1, removed 1"},
	} {
		t.Run(name, func(t *testing.T) {
			onEachGuest(t, func(_ *testing.T, r *rig) {
				r.twoWay(smallTree)
				r.inGuest(c.guest)
				r.onHost(c.host)
				r.want(c.did)
				r.wantMirror()
				r.want("")
			})
		})
	}
}

func TestTwoWayTakesAnyName(t *testing.T) {
	onEachGuest(t, func(t *testing.T, r *rig) {
		r.twoWay(`:`)
		r.Host, r.Guest = r.Guest, r.Host
		count := r.writeAwkward("one")
		r.writeMany(600, "x")
		r.Host, r.Guest = r.Guest, r.Host
		must(t, ownLike(r.Guest, r.home))
		r.want(fmt.Sprint("fetched ", count+600))
		r.wantMirror()
		r.inGuest(`rm -r d`)
		r.want(fmt.Sprint("removed ", 2*count/3))
		r.wantMirror()
	})
}

func TestTwoWayLeavesAConflictOnBothSides(t *testing.T) {
	for name, c := range map[string]struct{ guest, host, conflict, own string }{
		"edits":                    {`echo own >f`, `echo two >f`, "f", "f"},
		"new files":                {`echo own >n`, `echo two >n`, "n", "n"},
		"edit and deletion":        {`echo own >f`, `rm f`, "f", "f"},
		"folder and file":          {`mkdir n; echo own >n/f`, `echo two >n`, "n", "n/f"},
		"file and folder":          {`echo own >n`, `mkdir n; echo two >n/f`, "n", "n"},
		"new in a replaced folder": {`echo own >d/n`, `rm -r d; echo two >d`, "d", "d/n"},
		"file for a grown folder":  {`rm -r d; echo own >d`, `echo two >d/n`, "d", "d"},
	} {
		t.Run(name, func(t *testing.T) {
			onEachGuest(t, func(t *testing.T, r *rig) {
				r.twoWay(smallTree)
				r.inGuest(c.guest)
				r.onHost(c.host)
				for range 2 {
					if got := r.pass(); !slices.Equal(got.Skipped, []string{c.conflict}) || got.InStep() {
						t.Fatalf("got %+v", got)
					}
					wantFile(t, r.Guest+"/"+c.own, "own")
				}
				r.inGuest(`echo meanwhile >keep`)
				r.Force = true
				result := r.pass()
				r.wantMirror()
				wantFile(t, r.Host+"/keep", "meanwhile")
				wantFile(t, result.RescuedTo+"/"+c.own, "own")
				if strings.Contains(c.host, "two") && !holds(r.Host)["two"] {
					t.Error("the host's version is gone")
				}
			})
		})
	}
}

// holds returns the contents of the files below some folders.
func holds(roots ...string) map[string]bool {
	contents := map[string]bool{}
	for _, root := range roots {
		_ = filepath.WalkDir(root, func(path string, d fs.DirEntry, err error) error {
			if err == nil && d.Type().IsRegular() {
				data, _ := os.ReadFile(path)
				contents[strings.TrimSpace(string(data))] = true
			}
			return nil
		})
	}
	return contents
}

func TestTwoWayStopsAtAMassDeletion(t *testing.T) {
	const twenty = `mkdir a b; echo x >.hidden; for i in $(seq 12); do echo $i >a/$i; done; for i in $(seq 7); do echo b$i >b/$i; done`
	for name, c := range map[string]struct {
		host, guest string
		files       int
	}{
		"more than half":      {twenty, `rm -r a; echo own >b/1`, 12},
		"all that is visible": {`echo x >.hidden; echo one >f`, `rm *`, 1},
		"folder removed":      {smallTree, `rm -r "$PWD"`, 4},
		"unmounted":           {smallTree, `mv "$PWD" ../away; mkdir "$1"`, 4},
		"many":                {`for d in a b c; do mkdir $d; (cd $d; touch $(seq 500)); done`, `rm -r a`, 500},
	} {
		t.Run(name, func(t *testing.T) {
			onEachGuest(t, func(t *testing.T, r *rig) {
				r.twoWay(c.host)
				r.inGuest(c.guest)
				r.wantHostKept(func() {
					for _, agreed := range []int{0, c.files - 1} {
						r.MayDelete = agreed
						_, err := r.Sync.Run(t.Context(), r)
						if mass, ok := errors.AsType[*MassDeletion](err); !ok || mass.Files != c.files {
							t.Fatalf("got %v", err)
						}
					}
				})
				if r.shellName == "dash" {
					r.MayDelete = c.files
				} else {
					r.Force = true
				}
				if got := r.pass(); got.DeletedOnHost+got.Copied != c.files || r.Force != (got.DeletedOnHost == 0) {
					t.Errorf("got %+v", got)
				}
				r.wantMirror()
			})
		})
	}
	t.Run("a rename is none", func(t *testing.T) {
		r := newRig(t, "dash")
		r.twoWay(twenty)
		r.inGuest(`mv a c`)
		r.want("fetched 12, removed 12")
	})
}

func TestTwoWayDistrustsAFolderThatIsMountedAgain(t *testing.T) {
	r := newRig(t, "dash")
	r.twoWay(smallTree)
	r.inGuest(`mv "$PWD" ../away; mkdir "$1"`)
	r.onHost(`echo two >f`)
	r.Force = true
	r.want("copied 4")
	r.Force = false
	r.inGuest(`mv "$PWD" ../under; mv ../away "$1"`)
	r.wantHostKept(func() { r.want("copied 1, rescued f") })
	r.wantMirror()
}

func TestTwoWayTakesNoClosedFolderForAnEmptyOne(t *testing.T) {
	onEachGuest(t, func(t *testing.T, r *rig) {
		r.twoWay(smallTree)
		r.inGuest(`mkdir n; echo own >n/f; echo own >secret; chmod 0 d n secret`)
		r.wantHostKept(func() { r.want("refused d n secret") })
		r.inGuest(`chmod 755 d n; chmod 644 secret`)
		r.want("fetched 2")
	})
}

func (r *rig) snapshot() { r.onHost(`rm -rf ../snapshot; cp -a ../home ../snapshot`) }

// restore keeps the guest folder's inode, as a disk that goes back does.
func (r *rig) restore() {
	r.t.Helper()
	r.onHost(`cd ../home; rm -rf .local; [ ! -d ../snapshot/.local ] || cp -a ../snapshot/.local .
		cd guest*; find . -mindepth 1 -delete; cp -a ../../snapshot/guest*/. .`)
}

func (r *rig) forget() {
	pairs, err := ReadPairs(r.CacheDir)
	must(r.t, errors.Join(err, pairs.Forget()))
}

func TestTwoWayBringsARestoredGuestUpToTheHost(t *testing.T) {
	onEachGuest(t, func(t *testing.T, r *rig) {
		r.twoWay(smallTree)
		r.inGuest(`echo early >f; rm keep; mkdir built; echo built >built/x`)
		r.snapshot()
		r.want("fetched 2, removed 1")
		r.onHost(`echo later >f; rm -r built d; echo keep >keep; echo new >n`)
		r.pass()

		r.restore()
		var result Result
		r.wantHostKept(func() {
			result = r.want("copied 3, deleted 1, held built/x, rescued f")
			r.want("")
		})
		wantFile(t, r.Guest+"/f", "later")
		wantFile(t, result.RescuedTo+"/f", "early")
		r.inGuest(`echo again >built/x`)
		r.want("fetched 1")
		r.wantMirror()
	})
}

func TestTwoWayForgetsAGuestThatWasNotSyncedSinceItsSnapshot(t *testing.T) {
	r := newRig(t, "dash")
	r.twoWay(smallTree)
	r.inGuest(`rm f`)
	r.forget()
	r.wantHostKept(func() { r.want("copied 1") })
}

func TestTwoWayAfterAPowerCut(t *testing.T) {
	const reboot = `for f in ../.local/state/devbox/sync/*/pair; do sed -i 's/ .*/ earlier-boot/' "$f"; done; `
	onEachGuest(t, func(t *testing.T, r *rig) {
		r.twoWay(smallTree)
		for start := time.Now(); time.Since(start) < patience; time.Sleep(10 * time.Millisecond) {
			if flushed, _ := os.ReadFile(filepath.Dir(r.recordPath()) + "/flushed"); len(flushed) > 0 {
				break
			}
		}
		r.inGuest(reboot + `echo own >keep`)
		r.want("fetched 1")

		r.onHost(`echo two >f; echo new >n; ln -sf /bin/false ../stubs/sync`)
		r.want("copied 2")
		r.inGuest(reboot + `: >f; rm n`)
		r.wantHostKept(func() { r.want("copied 2") })
	})
}

func TestTwoWayTakesOverFromOneWay(t *testing.T) {
	r := newRig(t, "dash")
	r.onHost(smallTree)
	r.sync(4, 0)
	r.inGuest(`echo own >lock; echo own >f; rm keep`)
	r.TwoWay = true
	r.want("copied 1, fetched 2")
	r.wantMirror()
	r.inGuest(`rm keep`)
	r.want("removed 1")
}

func TestTwoWayRescuesAllBeforeTheGuestGoes(t *testing.T) {
	onEachGuest(t, func(t *testing.T, r *rig) {
		r.inGuest(`echo found >found`)
		r.twoWay(smallTree + `; mkdir .git; echo one >.git/index`)
		r.inGuest(`echo own >f; echo new >n; echo commit >.git/HEAD; echo status >.git/index; ln -s /etc out`)
		r.onHost(`echo two >f`)
		r.Last = true
		result := r.want("fetched 1, rescued .git/HEAD f found out")
		for name, content := range map[string]string{"guest-.git/HEAD": "commit", "f": "own", "found": "found", "out.symlink": "/etc"} {
			wantFile(t, result.RescuedTo+"/"+name, content)
		}
		wantFile(t, r.Host+"/f", "two")
	})
}

func TestTwoWayLeavesExcludedNamesAlone(t *testing.T) {
	for _, exclude := range [][]string{
		{"**/node_modules", "*.log", "p/*/dist", "build", "**/x/y", Literal("!a[*]")},
		{"**/node_modules", "*.log", "p/*/dist", "build", "**/x/y", Literal("!a[*]"), "!build/none"},
	} {
		onEachGuest(t, func(_ *testing.T, r *rig) {
			r.Exclude = exclude
			r.twoWay(`mkdir -p build p/a/b; echo host >build/f; echo one >f`)
			r.inGuest(`mkdir -p p/node_modules p/a/dist p/a/b/dist build p/x/y lost+found
				touch p/node_modules/f p/a/dist/f build/f a.log p/x/y/f lost+found/f '!a[*]'; touch p/a/b/dist/f p/a.log`)
			r.want("fetched 2")
			wantFile(r.t, r.Host+"/build/f", "host")
		})
	}
}

func TestTwoWaySparesAnEditMadeDuringThePass(t *testing.T) {
	t.Run("on the host", func(t *testing.T) {
		r := newRig(t, "dash")
		r.twoWay(smallTree)
		r.inGuest(`echo own >f; echo own >n; rm keep`)
		r.before("pair ", func() { r.onHost(`echo two >f; echo two >n; echo kept >keep`) })
		if got := r.pass(); got.Fetched+got.DeletedOnHost > 0 {
			t.Errorf("got %+v", got)
		}
		r.want("skipped f n")
		wantFile(t, r.Host+"/f", "two")
		wantFile(t, r.Host+"/keep", "kept")
	})
	t.Run("in the guest", func(t *testing.T) {
		r := newRig(t, "dash")
		r.twoWay(smallTree)
		r.onHost(`echo two >f`)
		r.before("receive spool", func() {
			must(t, os.WriteFile(r.Guest+"/f", []byte("own"), 0o644))
			time.Sleep(staleAfter)
		})
		r.pass()
		r.want("skipped f")
		wantFile(t, r.Guest+"/f", "own")
	})
}

func TestTwoWayRemovesTheDraftOfAKilledSync(t *testing.T) {
	r := newRig(t, "dash")
	r.twoWay(smallTree)
	sy, err := r.start(r)
	must(t, err)
	r.onHost(`echo half >d/` + sy.tree.draft)
	r.want("")
	r.wantMirror()
}

func TestPairFormat1(t *testing.T) {
	dir := t.TempDir()
	fixture, err := os.ReadFile("testdata/pair-1.json")
	must(t, errors.Join(err, os.WriteFile(pairPath(dir, "/project"), fixture, 0o600)))
	pairs, err := ReadPairs(dir)
	must(t, err)
	if got := pairs.Syncs(); len(got) != 1 || got[0].Host != "/src/shop" || !slices.Equal(got[0].Exclude, []string{"tmp"}) || !pairs.AtRest() {
		t.Errorf("got %+v", pairs)
	}
	must(t, os.WriteFile(pairPath(dir, "/project"), []byte(`{"format": 2}`), 0o600))
	if _, err := ReadPairs(dir); !errors.Is(err, state.ErrNewer) {
		t.Errorf("got %v", err)
	}
}

func TestTwoWayListsALargeTreeInHalves(t *testing.T) {
	onEachGuest(t, func(t *testing.T, r *rig) {
		r.Exclude = []string{"**/node_modules"}
		r.writeMany(largeTree, "one")
		r.twoWay(`echo one >top`)
		r.inGuest(`echo own >top; for d in pkg0/part0 pkg0/part1 pkg1/part50 pkg1/part51; do echo own >$d/new; done
			rm pkg0/part2/file40.go; printf own >pkg1/part53/file1060.go; mkdir -p new0/a new1/b; touch new0/a/f new1/b/f`)
		r.want("fetched 8, removed 1")
		r.wantMirror()
		r.want("")

		// Neither a guest without room for the halves, nor a damaged copy of one, hides a change.
		r.onHost(`truncate -s 1000 ../cache/*.half0`)
		r.inGuest(`printf two >pkg0/part0/file0.go`)
		r.want("fetched 1")
		r.inGuest(`rm ../.local/state/devbox/sync/*/half1; (cd ../.local/state/devbox/sync/*/; mkdir half1); echo own >pkg1/part51/last`)
		r.want("fetched 1")

		// A login that has a folder in memory keeps them there.
		r.inGuest(`mkdir "$XDG_RUNTIME_DIR"; printf six >pkg0/part0/file0.go; printf six >pkg0/part1/new`)
		r.want("fetched 2")
		r.inGuest(`test -s "$XDG_RUNTIME_DIR"/*half1`)
	})
}

func TestTwoWayWritesInOtherUsersFolders(t *testing.T) {
	if os.Getuid() != 0 {
		if output, err := exec.Command("sudo", os.Args[0], "-test.run", "^"+t.Name()+"$").CombinedOutput(); err != nil {
			t.Fatalf("with sudo, since only root can give folders to other users: %v\n%s", err, output)
		}
		return
	}
	onEachGuest(t, func(t *testing.T, r *rig) {
		r.twoWay(smallTree)
		r.onHost(`cd ../home/guest*; mkdir -p roots/deep others; touch roots/deep/f others/f; chown 1 others`)
		r.want("fetched 2")
		r.onHost(`rm -r roots; echo two >others/f; echo two >f`)
		r.want("copied 1, deleted 1, refused others")
		r.onHost(`chmod 777 ../home/guest*/others`)
		r.want("copied 1")
		wantFile(t, r.Guest+"/others/f", "two")
	})
}

func TestTwoWayKnowsTheRemovalsOfAKilledSync(t *testing.T) {
	r := newRig(t, "dash")
	r.twoWay(smallTree)
	r.onHost(`mv f ../aside
		printf '#!/bin/sh\n/bin/rm "$@"; exit 1\n' >../stubs/rm; chmod +x ../stubs/rm`)
	_, err := r.Sync.Run(t.Context(), r)
	wantError(t, err, "exit status 1")
	r.onHost(`mv ../aside f; rm ../stubs/rm`)
	r.want("copied 1")
}
