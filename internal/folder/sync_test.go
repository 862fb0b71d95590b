package folder

import (
	"errors"
	"io"
	"os"
	"strings"
	"testing"

	"devbox/internal/trace"
)

func TestEveryKindOfFileAndNameTravelsBothWays(t *testing.T) {
	r := newRig(t, "dash")
	r.TwoWay = true
	r.onHost(variedTree + "; chmod 755 locked; rm src/dangling")
	count := r.writeAwkward()
	equal(t, r.sync(Request{}).Copied, count+6)
	r.wantMirror()
	r.want("")
	r.inGuest(`mkdir ../all; cp -a . ../all; mv ../all again`)
	equal(t, r.sync(Request{}).Fetched, count+6)
	r.wantMirror()
	r.want("")
	equal(t, r.trash(true)+r.trash(false), "")
}

func TestOneWay(t *testing.T) {
	for name, c := range map[string]struct{ host, guest, did, forced string }{
		"changed":                {`echo two >f`, ``, "copied 1", ""},
		"deleted":                {`rm -r f d`, ``, "deleted 2", ""},
		"deleted in the guest":   {``, `rm -r f d`, "copied 2", ""},
		"changed in the guest":   {``, `echo own >f`, "", "copied 1, rescued f"},
		"changed on both":        {`echo two >f`, `echo own >f`, "conflict f", "copied 1, rescued f"},
		"deleted and changed":    {`rm f`, `echo own >f`, "conflict f", "deleted 1, rescued f"},
		"new and the same":       {`echo n >n`, `echo n >n`, "", ""},
		"new and different":      {`echo n >n`, `echo own >n`, "conflict n", "copied 1, rescued n"},
		"a link for a folder":    {`echo two >d/f`, `rm -r d; ln -s /tmp d`, "conflict d/f", "copied 1, deleted 1, rescued d"},
		"a file for a full one":  {`rm -r d; echo two >d`, `echo own >d/own`, "deleted 1, conflict d", "copied 1, deleted 1, rescued d/own"},
		"a folder for a file":    {`rm f; mkdir f; echo two >f/f`, ``, "copied 1, deleted 1", ""},
		"mode and time in place": {`chmod 700 f d; touch -t 200101010000 keep`, ``, "copied 2", ""},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "dash")
			r.onHost(smallTree)
			r.want("copied 3")
			r.onHost(c.host)
			r.inGuest(c.guest)
			r.wantHostKept(func() {
				r.want(c.did)
				r.wantOf(Request{Force: true}, c.forced)
			})
			equal(t, r.inGuest("find . -type f -printf '%p %m ' -exec cat {} \\; | sort"), r.onHost("find . -type f -printf '%p %m ' -exec cat {} \\; | sort"))
		})
	}
}

func TestOneWayLeavesTheGuestsOwnFiles(t *testing.T) {
	r := newRig(t, "dash")
	r.onHost(smallTree)
	r.want("copied 3")
	r.inGuest(`echo own | tee n d/n`)
	r.onHost(`rm -r d`)
	r.wantOf(Request{Force: true}, "deleted 1")
	equal(t, r.inGuest("cat n d/n | xargs"), "own own")
}

func TestTwoWay(t *testing.T) {
	for name, c := range map[string]struct{ host, guest, did, trash string }{
		"an edit":                 {``, `echo own >f`, "fetched 1", "f=one"},
		"a deletion":              {``, `rm -r d`, "removed 1", "d/f=one"},
		"a rename":                {``, `mv d e`, "fetched 1, removed 1", "d/f=one"},
		"a mode":                  {``, `chmod 755 f`, "fetched 1", ""},
		"a time":                  {``, `touch -t 200101010000 f`, "fetched 1", ""},
		"a file for a folder":     {``, `rm -r d; echo own >d`, "fetched 1, removed 1", "d/f=one"},
		"a link":                  {``, `ln -sf keep f`, "fetched 1", "f=one"},
		"the same edit":           {`echo two >f; touch -t 200101010000 f`, `echo two >f; touch -t 200101010000 f`, "", ""},
		"changed and deleted":     {`echo two >f`, `rm f`, "copied 1", ""},
		"new in a deleted folder": {`rm -r d`, `echo own >d/n`, "deleted 1, fetched 1", ""},
		"the reverse":             {`echo two >d/n`, `rm -r d`, "copied 1, removed 1", "d/f=one"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "dash")
			r.share(smallTree)
			r.onHost(c.host)
			r.inGuest(c.guest)
			r.want(c.did)
			r.wantMirror()
			r.want("")
			equal(t, r.trash(true), c.trash)
		})
	}
}

func TestAConflictStaysOnBothSidesAndIsSaidOnce(t *testing.T) {
	r := newRig(t, "dash")
	r.share(smallTree)
	r.onHost(`echo two >f; rm keep`)
	r.inGuest(`echo own | tee f keep`)
	equal(t, r.want("conflict f keep").Left[0].Said, false)
	again := r.want("conflict f keep")
	equal(t, again.Left[0].Said && !again.InStep(), true)
	r.wantOf(Request{Force: true}, "copied 1, deleted 1, rescued keep f")
	equal(t, r.trash(false), "f=own keep=own")
	r.wantMirror()
}

func TestMassDeletions(t *testing.T) {
	const many = `mkdir a b; for i in $(seq 20); do echo $i >a/$i; done; echo one | tee b/f .hidden`
	for name, c := range map[string]struct{ guest, did string }{
		"most":        {`rm -r a; echo own >b/n`, "fetched 1, 20 of its 22 files are gone from the guest, and are not deleted on the host"},
		"all visible": {`rm -r *`, "21 of its 22 files are gone from the guest, and are not deleted on the host"},
		"a few":       {`rm a/?`, "removed 9"},
		"renamed":     {`mv a c`, "fetched 20, removed 20"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "dash")
			r.share(many)
			r.inGuest(c.guest)
			if r.want(c.did).Mass != nil {
				equal(t, r.sync(Request{Force: true}).DeletedOnHost, 0)
			}
			r.wantMirror()
		})
	}
	t.Run("still held after a new file", func(t *testing.T) {
		r := newRig(t, "dash")
		r.share(`touch a b c`)
		r.inGuest(`rm *`)
		equal(t, r.sync(Request{}).Mass != nil, true)
		r.inGuest(`touch new`)
		equal(t, r.sync(Request{}).Mass != nil, true)
		equal(t, r.sync(Request{Force: true}).DeletedOnHost, 0)
		r.wantMirror()
	})
	t.Run("agreed to", func(t *testing.T) {
		r := newRig(t, "dash")
		r.share(many)
		r.inGuest(`rm -r a`)
		r.wantOf(Request{MayDelete: map[string]int{r.guestPath(): 20}}, "removed 20")
		equal(t, strings.Count(r.trash(true), "="), 20)
	})
}

func TestExcludes(t *testing.T) {
	r := newRig(t, "dash")
	r.Exclude, r.Inner = []string{"**/node_modules", "*.log", "build", "!build/keep"}, []string{"inner"}
	r.share(`mkdir -p d/node_modules build .devbox inner; echo one | tee d/node_modules/m d/f a.log d/b.log build/keep build/x .devbox/id inner/f`)
	equal(t, r.guestFiles(), "build/keep d/b.log d/f")
	r.inGuest(`mkdir d/node_modules inner; echo own | tee d/node_modules/m build/x inner/f`)
	r.wantHostKept(func() { r.want("") })
	r.onHost(`rm -r d`)
	r.want("deleted 2")
	r.want("")
	equal(t, r.guestFiles(), "build/keep build/x d/node_modules/m inner/f")
}

func TestEditsToTheFolderBlockLoseNothing(t *testing.T) {
	t.Run("an exclude comes and goes", func(t *testing.T) {
		r := newRig(t, "dash")
		r.share(smallTree)
		r.inGuest(`echo own >d/unsynced`)
		r.Exclude = []string{"d"}
		r.want("")
		r.inGuest(`rm -r d`)
		r.Exclude = nil
		r.want("copied 2")
		equal(t, r.onHost("cat d/* | xargs"), "one own")
	})
	t.Run("another host folder", func(t *testing.T) {
		r := newRig(t, "dash")
		r.share(smallTree)
		r.inGuest(`echo own >f`)
		r.onHost(`mkdir ../other; echo other | tee ../other/keep ../other/n`)
		first := r.Host
		r.Host = r.base + "/other"
		r.wantHostKept(func() { r.want("copied 2, deleted 2") })
		r.wantMirror()
		wantFile(t, first+"/f", "own")
	})
	t.Run("the host folder has moved", func(t *testing.T) {
		r := newRig(t, "dash")
		r.share(smallTree)
		r.inGuest(`echo own >f`)
		must(t, os.Rename(r.Host, r.base+"/moved"))
		r.Host = r.base + "/moved"
		r.want("fetched 1")
	})
	t.Run("another guest folder", func(t *testing.T) {
		r := newRig(t, "dash")
		r.share(smallTree)
		r.inGuest(`echo own >n`)
		r.Guest = r.home + "/elsewhere"
		r.want("copied 4")
	})
	t.Run("one-way and back", func(t *testing.T) {
		r := newRig(t, "dash")
		r.share(smallTree)
		r.inGuest(`echo own >early`)
		r.TwoWay = false
		r.want("")
		r.inGuest(`echo own | tee late f; rm keep`)
		r.TwoWay = true
		r.want("copied 1, fetched 2")
		equal(t, r.onHost("cat early late f keep | xargs"), "own own own one")
	})
}

func TestSaveRescuesAllThatOnlyTheGuestHas(t *testing.T) {
	const work = `echo own | tee n f Devfile.hcl; ln -s /etc out`
	t.Run("with a host folder", func(t *testing.T) {
		r := newRig(t, "dash")
		r.share(smallTree)
		r.onHost(`echo two | tee f keep`)
		r.inGuest(work)
		r.wantOf(Request{Save: true}, "fetched 1, rescued Devfile.hcl f out")
		equal(t, r.trash(false), "f=own guest-Devfile.hcl=own out.symlink=/etc")
	})
	t.Run("with none", func(t *testing.T) {
		r := newRig(t, "dash")
		r.share(smallTree)
		r.inGuest(work)
		must(t, os.RemoveAll(r.Host))
		wantError(t, r.sync(Request{}).Err(), "there is no folder")
		r.wantOf(Request{Save: true}, "rescued Devfile.hcl f n out")
	})
}

func TestNoCopyMeansNoChange(t *testing.T) {
	r := newRig(t, "dash")
	r.share(smallTree)
	r.host.Trash.Dir = os.DevNull
	r.onHost(`echo two >keep`)
	r.inGuest(`echo own | tee f keep; rm d/f`)
	r.wantHostKept(func() {
		r.wantOf(Request{Force: true}, "left d/f f keep")
		equal(t, r.sync(Request{Save: true}).InStep(), false)
	})
	equal(t, r.inGuest("cat f keep | xargs"), "own own")
}

func TestFullDisks(t *testing.T) {
	if !inMountNamespace(t) {
		return
	}
	for _, full := range []string{"host", "guest", "trash"} {
		r := newRig(t, "dash")
		dir := map[string]string{"host": r.Host, "guest": r.home, "trash": r.base + "/data"}[full]
		r.run(r.base, `mkdir -p "`+dir+`"; mount -t tmpfs -o size=1m none "`+dir+`"`)
		r.Exclude = []string{"filler"}
		r.share(smallTree)
		r.onHost(`seq 9999 >f`)
		r.inGuest(`seq 8888 >keep`)
		r.run(dir, `cat /dev/zero >filler || :`)
		equal(t, r.sync(Request{}).InStep(), false)
		if got := r.onHost(`wc -l <f; wc -l <keep`) + " " + r.inGuest(`wc -l <keep`); got != "9999\n1 8888" && got != "9999\n8888 8888" {
			t.Errorf("with a full %s: %q", full, got)
		}
		r.run(dir, `rm filler`)
		equal(t, r.sync(Request{}).InStep(), true)
		r.wantMirror()
		equal(t, r.trash(true)+r.trash(false), "keep=one")
		r.run("/", `umount "`+dir+`"`)
	}
}

func TestWhatAMountHidesWasNotDeleted(t *testing.T) {
	if !inMountNamespace(t) {
		return
	}
	r := newRig(t, "dash")
	r.share(smallTree)
	r.inGuest(`mkdir ../empty; mount --bind ../empty d; echo own >d/own`)
	r.onHost(`echo two >d/n`)
	r.wantHostKept(func() { r.want("") })
	r.inGuest(`umount d`)
	r.want("copied 1")

	r.inGuest(`mount -t tmpfs none "$PWD"`)
	r.wantHostKept(func() { r.want("copied 4") })
	r.run("/", `umount "`+r.Guest+`"`)
	r.wantHostKept(func() { r.want("") })
}

func TestAMountOverAnExcludedFolderHidesItsException(t *testing.T) {
	if !inMountNamespace(t) {
		return
	}
	r := newRig(t, "dash")
	r.Exclude = []string{"d", "!d/e"}
	r.share(`mkdir -p d/e; echo one >d/e/a`)
	r.inGuest(`mount -t tmpfs none d`)
	r.wantHostKept(func() { r.want("") })
	r.inGuest(`umount d`)
	r.wantHostKept(func() { r.want("") })
}

func TestAnOpenFileIsNotReplaced(t *testing.T) {
	r := newRig(t, "dash")
	r.share(smallTree)
	inGuest, guestErr := os.OpenFile(r.Guest+"/f", os.O_WRONLY|os.O_APPEND, 0)
	onHost, hostErr := os.OpenFile(r.Host+"/keep", os.O_WRONLY|os.O_APPEND, 0)
	must(t, errors.Join(guestErr, hostErr))
	r.onHost(`rm f; echo hot >f-journal`)
	r.inGuest(`echo own >keep`)
	r.want("left f f-journal keep")
	r.onHost(`rm f-journal`)
	_, err := io.WriteString(inGuest, "more")
	must(t, errors.Join(err, inGuest.Close(), onHost.Close()))
	r.want("fetched 1, conflict f")
	wantFile(t, r.Guest+"/f", "one\nmore")
}

func TestALogThatGrowsFillsNoTrash(t *testing.T) {
	r := newRig(t, "dash")
	r.share(smallTree)
	log, err := os.OpenFile(r.Guest+"/f", os.O_WRONLY|os.O_APPEND, 0)
	must(t, err)
	defer log.Close()
	for range 3 {
		_, err := io.WriteString(log, "x")
		must(t, err)
		r.want("fetched 1")
	}
	wantFile(t, r.Host+"/f", "one\nxxx")
	equal(t, r.trash(true), "f=one")
}

func TestAnEditKeepsTheGuestsInodeAndMode(t *testing.T) {
	r := newRig(t, "dash")
	r.onHost(smallTree)
	r.want("copied 3")
	before := r.inGuest(`chmod 640 f; stat -c '%i %a' f`)
	r.onHost(`echo much longer >new; mv new f`)
	r.want("copied 1")
	equal(t, r.inGuest(`stat -c '%i %a' f; cat f`), before+"\nmuch longer")
}

func TestASaveDuringThePassSurvives(t *testing.T) {
	for name, c := range map[string]struct{ host, guest, at, lateHost, lateGuest string }{
		"in the guest, before a copy":    {`echo fresh >f`, ``, "fresh", ``, `echo late >f`},
		"in the guest, before a new one": {`echo fresh >n`, ``, "fresh", ``, `echo late >n`},
		"in the guest, before a removal": {`rm f; echo fresh >n`, ``, "fresh", ``, `echo late >f`},
		"on the host, before a copy":     {``, `echo longer | tee f wanted`, "wanted", `echo late >f`, ``},
		"on the host, before a removal":  {``, `rm f; echo own >wanted`, "wanted", `echo late >f`, ``},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "dash")
			r.share(smallTree)
			r.onHost(c.host)
			r.inGuest(c.guest)
			r.once(c.at, func() { _, _ = r.onHost(c.lateHost), r.inGuest(c.lateGuest) })
			r.sync(Request{})
			side := r.inGuest
			if c.lateHost != "" {
				side = r.onHost
			}
			equal(t, side("cat f n 2>/dev/null | grep -c late"), "1")
		})
	}
}

func TestASyncThatIsCutShortLosesNothing(t *testing.T) {
	for cutAt := 1; ; cutAt++ {
		r := newRig(t, "dash")
		r.share(smallTree)
		r.onHost(`echo two >f; head -c 3000000 /dev/urandom >big`)
		r.inGuest(`echo own >n; rm keep; head -c 3000000 /dev/urandom >d/big`)
		requests := 0
		r.before = func([]byte) error {
			if requests++; requests == cutAt {
				return errHungUp
			}
			return nil
		}
		_, err := r.trySync(Request{})
		r.before = nil
		if result := r.sync(Request{}); !result.InStep() || len(result.Rescued) > 0 {
			t.Fatalf("after a cut at %d: %s", cutAt, summary(result))
		}
		r.wantMirror()
		equal(t, r.onHost("cat f n; ls -A . d | xargs"), "two\nown\n.: big d f n d: big f")
		if must(t, os.RemoveAll(r.base+"/store")); err == nil {
			return
		}
	}
}

func TestARestoredGuestIsBroughtUpToTheHost(t *testing.T) {
	r := newRig(t, "dash")
	r.share(smallTree)
	r.inGuest(`echo early | tee f only; rm keep`)
	restore := r.snapshot()
	r.want("fetched 2, removed 1")
	r.onHost(`echo later | tee f keep; rm only d/f`)
	r.want("copied 2, deleted 2")
	restore()
	must(t, r.store.SetRestored(true))
	r.wantHostKept(func() {
		r.want("copied 2, deleted 1, held only, rescued f")
		r.want("")
	})
	r.inGuest(`echo changed >only`)
	r.want("fetched 1")
}

func TestAPowerCutLosesOnlyItsOwnSteps(t *testing.T) {
	r := newRig(t, "dash")
	r.share(smallTree)
	restore := r.snapshot()
	r.onHost(`echo two | tee f n`)
	r.want("copied 2")
	restore()
	r.inGuest(`: >f; echo own >keep`)
	r.want("copied 2, fetched 1, rescued f")
	equal(t, r.onHost("cat f n keep | xargs"), "two two own")
}

func TestAMachineFromACheckpointGivesTheHostWhatStepsMade(t *testing.T) {
	r := newRig(t, "dash")
	r.share(smallTree)
	r.inGuest(`echo step >synced`)
	r.want("fetched 1")
	r.inGuest(`echo step >unsynced`)
	must(t, os.RemoveAll(string(r.store)))
	r.onHost(`rm synced keep; echo two >f`)
	must(t, r.store.SetUses(r.guestPath(), Uses{"synced": trace.Overwritten, "unsynced": trace.Opened}))
	r.want("copied 1, deleted 1, fetched 2")
	r.wantMirror()
}

func TestAtRest(t *testing.T) {
	r := newRig(t, "dash")
	r.share(smallTree)
	atRest := func() bool {
		r.sync(Request{Stopping: true})
		unsaved, err := r.store.Unsaved(nil)
		must(t, err)
		return unsaved == nil
	}
	equal(t, atRest(), true)
	open, err := os.OpenFile(r.Guest+"/f", os.O_WRONLY, 0)
	must(t, err)
	equal(t, atRest(), false)
	must(t, open.Close())
	r.inGuest(`ln -s /etc refused`)
	equal(t, atRest(), false)
}

func TestOwners(t *testing.T) {
	r := newRig(t, "dash")
	if os.Getuid() != 0 {
		r.Owner = "1234"
		wantError(t, r.sync(Request{}).Err(), "takes root")
		return
	}
	r.Owner, r.Group = "not-yet", "4321"
	r.share(smallTree)
	equal(t, r.want("").Unknown, "not-yet")
	r.inGuest(`chown 77:77 keep`)
	r.Owner = "1234"
	r.onHost(`echo two | tee keep n; chown 55 f`)
	r.inGuest(`echo own >f`)
	r.want("copied 2, fetched 1")
	equal(t, r.inGuest(`stat -c %u:%g . d d/f n keep | xargs`), "1234:4321 1234:4321 1234:4321 1234:4321 77:77")
	equal(t, r.onHost(`stat -c %u f`), "55")

	r.Guest, r.Owner, r.Group = r.home+"/theirs", "", ""
	r.run(r.home, `mkdir theirs; touch theirs/passwd; chown -R 99:99 theirs`)
	wantError(t, r.sync(Request{}).Err(), "holds files")
	r.Guest = r.home + "/theirs/passwd"
	wantError(t, r.sync(Request{}).Err(), "is a file")
}
