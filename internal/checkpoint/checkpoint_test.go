package checkpoint

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"devbox/internal/devfile"
	"devbox/internal/provider"
	"devbox/internal/state"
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

// The sample is frozen: users have such records. Their images count against the limit until they are evicted.
func TestFormat1(t *testing.T) {
	s, saver := newStore(t)
	record, err := os.ReadFile("testdata/format1/warm.json")
	must(t, err)
	store := func(text string) { must(t, state.WriteFile(s.path("0123456789abcdef01234567"), []byte(text), 0o600)) }

	store(string(record))
	must(t, s.Trim(t.Context()))
	if !slices.Equal(saver.kept, []string{"devbox-aaaaaaaaaa-warm-dddddddddd.memory"}) {
		t.Errorf("kept %q", saver.kept)
	}
	store(string(record[:len(record)/2]))
	if err := s.Sweep(t.Context()); err != nil || saver.kept != nil {
		t.Errorf("a damaged record: kept %q, %v", saver.kept, err)
	}
	store(strings.Replace(string(record), `"format": 1`, `"format": 99`, 1))
	if err := s.Sweep(t.Context()); !errors.Is(err, state.ErrNewer) {
		t.Errorf("a newer record: got %v", err)
	}
}

func TestTrimEvictsTheLeastRecentlyUsedUnlessItIsLocked(t *testing.T) {
	t.Setenv(LimitVariable, "2GiB")
	s, saver := newStore(t)
	for age, key := range []string{"new", "middle", "locked", "found"} {
		must(t, state.Write(s.path(key), &Checkpoint{Key: key, Image: provider.Image{Memory: key, MemoryBytes: devfile.GiB}}))
		must(t, os.Chtimes(s.path(key), time.Time{}, time.Now().Add(-time.Duration(age+1)*time.Hour)))
	}
	_, err := s.Find(t.Context(), "found", "")
	must(t, err)
	release, err := s.Lock("locked").Try()
	must(t, err)
	defer release()
	must(t, s.Trim(t.Context()))
	if want := []string{"found", "new", "locked"}; !slices.Equal(saver.kept, want) {
		t.Errorf("kept %q, want %q", saver.kept, want)
	}
}

func TestAnotherFingerprintIsAMiss(t *testing.T) {
	s, _ := newStore(t)
	must(t, state.Write(s.path("key"), &Checkpoint{Key: "key", Fingerprint: "old QEMU"}))
	if found, err := s.Find(t.Context(), "key", "new QEMU"); found != nil || err != nil {
		t.Errorf("got %v, %v", found, err)
	}
}
