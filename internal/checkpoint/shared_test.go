package checkpoint

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"

	"devbox/internal/provider"
	"devbox/internal/registry"
	"devbox/internal/state"
	"devbox/internal/ui"
)

func openShared(t *testing.T, url string) (*Shared, *strings.Builder) {
	t.Helper()
	said := new(strings.Builder)
	s, err := OpenShared(state.HomeAt(t.TempDir()), ui.New(strings.NewReader(""), said, said), url)
	must(t, err)
	return s, said
}

// readSample reads the frozen entry, after an edit. Teams have such entries.
func readSample(t *testing.T, edit *strings.Replacer) (entry, error) {
	t.Helper()
	s, _ := openShared(t, t.TempDir())
	text, err := os.ReadFile("testdata/entry-1.json")
	must(t, err)
	listed, err := s.repo.PushArtifact(t.Context(), entryKind, []byte(edit.Replace(string(text))), nil)
	must(t, err)
	return s.readEntry(t.Context(), listed)
}

func TestEntryFormat1(t *testing.T) {
	e, err := readSample(t, strings.NewReplacer())
	must(t, err)
	if image := e.Images[0]; image.Reads[1][0].Name != "deps.txt" || !image.Disks[0].OnBox || image.Memory.Packed() != 20 {
		t.Errorf("got %+v", e)
	}
	if _, err := readSample(t, strings.NewReplacer(`"format": 1`, `"format": 2`)); !errors.Is(err, state.ErrNewer) {
		t.Errorf("a newer entry: got %v", err)
	}
}

func TestAnEntryThatNoPushWritesIsRefused(t *testing.T) {
	for _, edit := range [][]string{
		{"deps.txt", "../deps.txt"}, {`AAAA",`, `AAAA'; reboot",`}, {"sha256:0000", "sha256:../."}, {`"size": 500`, `"size": 999999999999999`},
		{`"size": 50}`, `"size": 999999999}`}, {`"size": 200`, `"size": -1`}, {`"layers"`, `"other"`}, {`"disks"`, `"other"`},
	} {
		if _, err := readSample(t, strings.NewReplacer(edit...)); err == nil {
			t.Errorf("it is taken with %s", edit[1])
		}
	}
}

// The sample is frozen: users have such records.
func TestVolumeFormat1(t *testing.T) {
	s, _ := newStore(t)
	text, err := os.ReadFile("testdata/volume-1.json")
	must(t, errors.Join(err, state.WriteFile(s.volumePath("v"), text, 0o600)))
	if got, _ := s.findVolume(t.Context(), "layer"); got != (provider.Volume{Name: "v", Bytes: 500}) {
		t.Errorf("got %+v", got)
	}
}

func serve(t *testing.T, handle http.HandlerFunc) (url string, stop func()) {
	t.Helper()
	server := httptest.NewServer(handle)
	t.Cleanup(server.Close)
	return "oci://" + server.Listener.Addr().String() + "/team", server.Close
}

func TestACacheThatIsDownOrSilentIsSaidOnce(t *testing.T) {
	down, stop := serve(t, nil)
	stop()
	silent, _ := serve(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	for url, says := range map[string]string{down: "refused", silent: "has not answered"} {
		s, said := openShared(t, url)
		s.lookLimit, s.repo.Backoff = time.Second, time.Millisecond
		s.Subnets(t.Context(), "a")
		s.Subnets(t.Context(), "b")
		if s.IsUsable() || strings.Count(said.String(), "going on without") != 1 || !strings.Contains(said.String(), says) {
			t.Errorf("want %q once, got:\n%s", says, said)
		}
	}
}

func TestADownloadThatCrawlsIsEnded(t *testing.T) {
	url, _ := serve(t, func(w http.ResponseWriter, r *http.Request) {
		for r.Context().Err() == nil {
			_, _ = w.Write([]byte("x"))
			_ = http.NewResponseController(w).Flush()
			time.Sleep(10 * time.Millisecond)
		}
	})
	s, _ := openShared(t, url)
	s.progressPeriod = time.Millisecond
	ctx, stop := s.unlessSlow(t.Context())
	defer stop()
	file := registry.File{Size: 1 << 20, Chunks: []registry.Chunk{{Digest: digest.FromString("x"), Size: 1 << 20}}}
	err := s.repo.Download(ctx, s.ui.Task("web"), io.Discard, file, func(io.Reader) error { return nil })
	if cause := context.Cause(ctx); err == nil || cause == nil || !strings.Contains(cause.Error(), "sends less than") {
		t.Errorf("got %v, because %v", err, cause)
	}
}
