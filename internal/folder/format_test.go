package folder

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"strings"
	"testing"
	"time"

	"devbox/internal/state"
	"devbox/internal/tree"
)

func testdata(t *testing.T, name string) string {
	text, err := os.ReadFile("testdata/" + name)
	must(t, err)
	return string(text)
}

// asReleased leaves the rig as an earlier release would have after a sync of the files in record-1.
func (r *rig) asReleased(t *testing.T, version string, twoWay bool) {
	const files = `mkdir src; printf one >src/é; ln -s one link; printf one >dropped`
	r.TwoWay = twoWay
	r.onHost(files)
	must(t, os.MkdirAll(r.Guest, 0o755))
	r.inGuest(files)
	record := strings.Replace(testdata(t, "record-1"), "devbox-sync 1", "devbox-sync "+version, 1)
	stored := map[string]string{r.stateDir() + "/record": record, r.store.path("sync-", r.guestPath(), ""): record}
	if twoWay {
		pair := strings.NewReplacer("/src/shop", r.Host, "/project", r.guestPath(), `["tmp"]`, "[]").Replace(testdata(t, "pair-1.json"))
		stored[r.store.path("pair-", r.guestPath(), ".json")] = pair
		stored[r.stateDir()+"/pair"] = "K5N2V7QX4RJ3W6ZB2YH7DM4CFT boot\n"
		stored[r.stateDir()+"/record"] += "begin\nput held 0644 4 1 0 - \"held\"\nseen 1f \"held\"\ndone\n"
		r.inGuest(`echo own >held`)
	}
	for path, text := range stored {
		must(t, state.WriteFile(path, []byte(text), 0o600))
	}
}

func TestAOneWayFolderOfTheFirstReleaseCarriesOn(t *testing.T) {
	r := newRig(t, "dash")
	r.asReleased(t, "1", false)
	r.onHost(`echo two >src/é; rm link dropped`)
	r.want("copied 1, deleted 1")
	equal(t, r.guestFiles(), "dropped src/é")
	equal(t, r.store.wasSyncedBefore(r.guestPath()), false)
}

func TestATwoWayFolderOfTheSecondReleaseCarriesOn(t *testing.T) {
	r := newRig(t, "dash")
	r.asReleased(t, "2", true)
	unsaved, err := r.store.Unsaved(nil)
	equal(t, len(unsaved) == 0 && err == nil, true)
	r.inGuest(`echo own | tee src/é new; rm link`)
	r.want("copied 1, fetched 2")
	equal(t, r.onHost(`cat src/é; ls | xargs`), "own\ndropped link new src")
	r.wantOf(Request{Save: true}, "rescued held")
}

func TestARestoredGuestOfTheSecondReleaseHasNoSay(t *testing.T) {
	r := newRig(t, "dash")
	r.asReleased(t, "2", true)
	must(t, os.WriteFile(r.stateDir()+"/pair", []byte("EARLIER boot\n"), 0o600))
	r.inGuest(`echo own >src/é`)
	r.wantHostKept(func() { r.want("copied 1, rescued src/é") })
}

func TestASnapshotOfAnEarlierReleaseBringsItsRecord(t *testing.T) {
	r := newRig(t, "dash")
	r.asReleased(t, "2", false)
	r.inGuest(`cp -a ` + r.stateDir() + ` ../record-then`)
	r.onHost(`echo two >src/é`)
	r.want("copied 1")
	r.inGuest(`printf one >src/é; rm -r ` + r.stateDir() + `; mv ../record-then ` + r.stateDir())
	must(t, r.store.SetRestored(true))
	r.want("copied 1")
}

func TestBaseFormat3(t *testing.T) {
	journal := testdata(t, "base-3")
	for step, want := range map[uint64]string{1: "2 src", 2: "2 src/é", math.MaxUint64: "2 src/é"} {
		b, err := readBase("base", strings.NewReader(journal), step)
		must(t, err)
		name := "src"
		if b.records.Get("src/é").FromGuest {
			name = "src/é"
		}
		equal(t, fmt.Sprint(b.records.Len(), " ", name), want)
		equal(t, b.mark.Step, min(step, 2))
		again, err := readBase("base", bytes.NewReader(b.nextBatch(true).Data), math.MaxUint64)
		must(t, err)
		equal(t, maps.Equal(maps.Collect(again.records.All()), maps.Collect(b.records.All())), true)
		equal(t, b.records.Get("src").Guest, tree.Entry{Kind: tree.Dir, Mode: 0o755})
	}
	_, err := readBase("base", strings.NewReader("devbox-sync 4 X\n"), 1)
	equal(t, errors.Is(err, state.ErrNewer), true)
}

func TestPairingFormat1(t *testing.T) {
	store := Store(t.TempDir())
	must(t, os.WriteFile(store.pairingPath("/project"), []byte(testdata(t, "folder-1.json")), 0o600))
	pairings, err := store.Pairings()
	must(t, err)
	must(t, errors.Join(store.remove("/project"), store.save(pairings[0])))
	wantFile(t, store.pairingPath("/project"), strings.TrimSpace(testdata(t, "folder-1.json")))
}

func TestADamagedStoreLosesNothing(t *testing.T) {
	for _, file := range []string{"base-*", "folder-*"} {
		r := newRig(t, "dash")
		r.share(smallTree)
		r.inGuest(`echo own >f; rm keep`)
		r.run(string(r.store), `for f in `+file+`; do echo junk >$f; done`)
		equal(t, r.sync(Request{}).InStep(), true)
		if all := r.onHost("cat *  2>/dev/null || :") + r.trash(true) + r.trash(false); !strings.Contains(all, "own") {
			t.Errorf("with a damaged %s: %s", file, all)
		}
	}
}

func TestOrigins(t *testing.T) {
	r := newRig(t, "dash")
	r.share(smallTree)
	fromGuest := func() string {
		written, err := r.host.Origins.FromGuest([]string{r.Host + "/f", r.Host + "/keep", r.Host + "/d/f", r.Host + "/none"})
		must(t, err)
		return strings.ReplaceAll(strings.Join(written, " "), r.Host+"/", "")
	}
	r.inGuest(`echo own >f; cp keep d/copy; ln -sf ../keep d/f`)
	r.want("fetched 3")
	equal(t, fromGuest(), "f d/f")
	must(t, os.Rename(r.Host, r.base+"/moved"))
	r.Host = r.base + "/moved"
	must(t, r.host.Origins.Accept([]string{r.Host + "/d/f"}))
	equal(t, fromGuest(), "f")
	r.onHost(`echo mine >f`)
	equal(t, fromGuest(), "")
}

func TestOnlyTheHostsOldVersionsExpire(t *testing.T) {
	r := newRig(t, "dash")
	at := func(age time.Duration) string { return time.Now().Add(-age).Format(timeLayout) + "-1" }
	const day = 24 * time.Hour
	for name, size := range map[string]int64{
		at(99 * day): 1, "replaced/" + at(15*day): 1, "replaced/" + at(3*day): 1, "replaced/" + at(2*day): ReplacedLimit,
		"replaced/" + at(day): 2, "replaced/" + at(time.Minute): 3, "replaced/mine": 4,
	} {
		path := r.host.Trash.Dir + "/shop/web/" + name + "/f"
		must(t, errors.Join(state.WriteFile(path, nil, 0o600), os.Truncate(path, size)))
	}
	r.host.Trash.Expire()
	equal(t, r.run(r.host.Trash.Dir, `find . -name f -printf '%s\n' | sort | xargs`), "1 2 3 4")
}
