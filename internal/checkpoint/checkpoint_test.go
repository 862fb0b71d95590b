package checkpoint

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"devbox/internal/build"
	"devbox/internal/devfile"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/trace"
	"devbox/internal/ui"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// sweeper notes which images it was last told to keep.
type sweeper struct {
	provider.ImageSaver
	kept []string
}

func (*sweeper) Storage() string { return "devbox" }

func (*sweeper) HasImage(context.Context, provider.Image) (bool, error) { return true, nil }

func (s *sweeper) SweepImages(_ context.Context, keep []provider.Image) error {
	s.kept = nil
	for _, image := range keep {
		s.kept = append(s.kept, image.Memory)
	}
	return nil
}

func newStore(t *testing.T) (Store, *sweeper) {
	saver := &sweeper{}
	return NewStore(state.HomeAt(t.TempDir()), "libvirt", "qemu:///system", saver, ui.Discard().Task("test")), saver
}

func chainOf(box string) build.Chain {
	return build.Chain{{Kind: build.FirstBoot, Inputs: state.StepInputs{"box": box}}}
}

// The sample is frozen: users have such records.
func TestFormat1(t *testing.T) {
	s, saver := newStore(t)
	path := filepath.Join(s.home.Cache, s.scope, "image-"+chainOf("0").Key()+"-0123456789")
	store := func(ending string, edit func(string) string) {
		text, err := os.ReadFile("testdata/image-1" + ending)
		must(t, errors.Join(err, state.WriteFile(path+ending, []byte(edit(string(text))), 0o600)))
	}
	store(".json", strings.Clone)
	store(".reads", strings.Clone)
	saved, err := s.Related(chainOf("0"))
	must(t, err)
	if len(saved) != 1 || saved[0].Size() != 700 || saved[0].Chain.Uses()["/project"]["a b/\xff"] != trace.Opened || saved[0].Users[0].Machine != "web" {
		t.Fatalf("got %+v", saved)
	}
	store(".reads", func(text string) string { return text[:len(text)/2] })
	if saved, err := s.Related(chainOf("0")); len(saved) > 0 || err != nil {
		t.Errorf("with damaged reads: %v, %v", saved, err)
	}
	store(".json", func(text string) string { return text[:len(text)/2] })
	if err := s.Sweep(t.Context()); err != nil || saver.kept != nil {
		t.Errorf("a damaged record: kept %q, %v", saver.kept, err)
	}
	store(".json", strings.NewReplacer(`"format": 1`, `"format": 99`).Replace)
	if err := s.Sweep(t.Context()); !errors.Is(err, state.ErrNewer) {
		t.Errorf("a newer record: got %v", err)
	}
}

func TestASweepRemovesTheRecordsThatHoldPrivateKeys(t *testing.T) {
	s, _ := newStore(t)
	path := filepath.Join(s.home.Cache, s.scope, "checkpoint-455a79cd472f3006-c37b1ba678764ff7c58c5d55f0fc118d.json")
	must(t, errors.Join(state.WriteFile(path, []byte(`{"format": 1}`), 0o600), s.Sweep(t.Context())))
	if _, err := os.Stat(path); err == nil {
		t.Error("it stays")
	}
}

func TestTrimEvictsTheLeastRecentlyUsedUnlessItIsLocked(t *testing.T) {
	t.Setenv(LimitVariable, "3GiB")
	s, saver := newStore(t)
	var c *Checkpoint
	for age, name := range []string{"new", "middle", "locked", "opened"} {
		image := provider.Image{Memory: name, MemoryBytes: devfile.GiB, Layers: map[string]int64{"shared": devfile.GiB}}
		c = &Checkpoint{Chain: chainOf(name), Image: image}
		must(t, errors.Join(s.Keep(c), os.Chtimes(c.path, time.Time{}, time.Now().Add(-time.Duration(age+1)*time.Hour))))
	}
	_, _, err := s.Open(t.Context(), c, "")
	must(t, err)
	release, err := s.Lock(chainOf("locked")).Try()
	must(t, err)
	defer release()
	must(t, s.Trim(t.Context()))
	if want := []string{"opened", "new", "locked"}; !slices.Equal(saver.kept, want) {
		t.Errorf("kept %q, want %q", saver.kept, want)
	}
}
