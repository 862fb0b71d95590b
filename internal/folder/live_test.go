package folder

import (
	"context"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// goLive keeps the rig's folder in step until the test ends.
func (r *rig) goLive(holdFetches func() bool) *Set {
	set, stop := r.connect(true)
	set.HoldFetches = holdFetches
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_ = set.Live(ctx, r.request(Request{}), false, func(Result) {})
	}()
	r.t.Cleanup(func() {
		cancel()
		<-ended
		stop()
	})
	return set
}

func (r *rig) await(what string, done func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func (r *rig) awaitMirror(after string) {
	r.t.Helper()
	r.await("the same files after "+after, func() bool { return describe(r.Host, false) == describe(r.Guest, false) })
}

func TestLiveFollowsBothSides(t *testing.T) {
	t.Parallel()
	r := newRig(t, "dash")
	r.share(smallTree + "; touch $(seq 30)")
	r.goLive(nil)
	for _, side := range []func(string) string{r.onHost, r.inGuest} {
		for _, script := range []string{
			`echo $$ >f`, `echo $$ >f.tmp; mv f.tmp f`, `mkdir -p n/deep; echo n >n/deep/f`, `mv n moved`, `echo $$ >moved/deep/f`,
			`chmod 600 moved/deep/f`, `mv moved ../away; mv ../away back`, `echo $$ >back/deep/g`, `rm -r back`,
		} {
			side(script)
			r.awaitMirror(script)
		}
	}
}

func TestLiveSurvivesAFloodOfEvents(t *testing.T) {
	t.Parallel()
	r := newRig(t, "dash")
	r.share(smallTree)
	set := r.goLive(nil)
	r.inGuest(`mkdir many; cd many; seq 9000 | xargs touch`)
	_, err := set.Sync(t.Context(), Request{})
	must(t, err)
	equal(t, r.onHost(`ls many | wc -l`), "9000")
}

func TestACommandFindsALiveFolderInStep(t *testing.T) {
	t.Parallel()
	r := newRig(t, "dash")
	r.share(repositoryScript)
	set := r.goLive(nil)
	for i := range 20 {
		side := []func(string) string{r.onHost, r.inGuest}[i%2]
		side(`echo $$ >f; until git commit -qam next; do :; done`)
		results, err := set.Sync(t.Context(), Request{})
		must(t, err)
		equal(t, results[0].InStep() && len(results[0].KeptRefs) == 0, true)
		equal(t, r.onHost(`cat f; git rev-parse HEAD`), r.inGuest(`cat f; git rev-parse HEAD`))
	}
}

func TestLiveStopsAtASlowMassDeletion(t *testing.T) {
	t.Parallel()
	r := newRig(t, "dash")
	r.share(`touch $(seq 24) .stays`)
	set := r.goLive(nil)
	r.inGuest(`for i in $(seq 20); do rm $i; sleep 0.05; done`)
	results, err := set.Sync(t.Context(), Request{})
	must(t, err)
	equal(t, results[0].Mass != nil, true)
}

func TestLiveIsIdleWhileNothingChanges(t *testing.T) {
	t.Parallel()
	r := newRig(t, "dash")
	r.Exclude = []string{"build"}
	r.share(smallTree + "; mkdir build")
	var requests atomic.Int32
	r.before = func([]byte) error { requests.Add(1); return nil }
	r.goLive(nil)
	r.inGuest(`echo own >f; mkdir build`)
	r.await("the edit", func() bool { return r.onHost("cat f") == "own" })
	r.await("a quiet second", func() bool {
		before := requests.Load()
		r.onHost(`cat f; date >build/x`)
		r.inGuest(`cat f; date >build/x; sleep 1`)
		return requests.Load() == before
	})
}

func TestLiveHoldsFetchesWhileAStepRunsOnTheHost(t *testing.T) {
	t.Parallel()
	r := newRig(t, "dash")
	r.share(smallTree)
	var released atomic.Bool
	r.goLive(func() bool { return !released.Load() })
	r.inGuest(`echo own >f`)
	r.onHost(`echo two >keep`)
	r.await("the host's edit", func() bool { return r.inGuest("cat keep") == "two" })
	wantFile(t, r.Host+"/f", "one")
	released.Store(true)
	r.awaitMirror("the step")
}

func TestLiveTellsTheNextCommandWhatItHasDone(t *testing.T) {
	t.Parallel()
	r := newRig(t, "dash")
	r.share(smallTree)
	set := r.goLive(nil)
	r.inGuest(`rm f; ln -s /etc refused`)
	r.await("the deletion", func() bool { _, err := os.Stat(r.Host + "/f"); return err != nil })
	for _, want := range []string{"removed 1, left refused", "left refused"} {
		results, err := set.Sync(t.Context(), Request{})
		must(t, err)
		equal(t, summary(results[0]), want)
		equal(t, results[0].Left[0].Said, !strings.HasPrefix(want, "removed"))
	}
}
