package registry

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"

	"devbox/internal/registry/registrytest"
	"devbox/internal/state"
	"devbox/internal/ui"
)

var secure, plain *registrytest.Registry

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func TestMain(m *testing.M) {
	dir := must(os.MkdirTemp("", "devbox-registry-"))
	defer func() { _ = os.RemoveAll(dir) }()
	secure, plain = must(registrytest.Start(must(os.MkdirTemp(dir, "")), true)), must(registrytest.Start(must(os.MkdirTemp(dir, "")), false))
	defer secure.Stop()
	defer plain.Stop()
	for _, setting := range append(secure.Env(), "HOME="+dir, "XDG_RUNTIME_DIR="+dir, "XDG_CONFIG_HOME=", "REGISTRY_AUTH_FILE=") {
		name, value, _ := strings.Cut(setting, "=")
		check(os.Setenv(name, value))
	}
	m.Run()
}

func open(t *testing.T, host string) *Repository {
	r := Open(state.HomeAt(t.TempDir()), must(ParseAddress(Scheme+host+"/test")))
	r.Backoff = time.Millisecond
	return r
}

// noise cannot be packed.
func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	must(rand.NewChaCha8([32]byte{seed}).Read(data))
	return data
}

func upload(t *testing.T, r *Repository, data []byte) (File, error) {
	return r.Upload(t.Context(), io.Discard, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

func download(ctx context.Context, r *Repository, file File) (data []byte, err error) {
	if err := file.Check(1 << 30); err != nil {
		return nil, err
	}
	err = r.Download(ctx, r.Retries, io.Discard, file, func(content io.Reader) (err error) {
		data, err = io.ReadAll(content)
		return err
	})
	return data, err
}

func wantError(t *testing.T, err error, words ...string) {
	t.Helper()
	text := fmt.Sprint(err, " ", ui.HintOf(err))
	for _, word := range words {
		if err == nil || !strings.Contains(text, word) || strings.Contains(text, "hunter22") {
			t.Errorf("got %q, want %q and no password", text, word)
		}
	}
}

func TestFilesComeBackAndTravelOnce(t *testing.T) {
	for _, r := range []*Repository{open(t, secure.Host), open(t, plain.Host), must(OpenFolder(state.HomeAt(t.TempDir()), t.TempDir()))} {
		data := slices.Concat(make([]byte, 2*chunkSize), noise(1, 1000))
		for _, size := range []int{1, chunkSize, len(data)} {
			file := must(upload(t, r, data[:size]))
			if !bytes.Equal(must(download(t.Context(), r, file)), data[:size]) || !must(r.Has(t.Context(), file)) {
				t.Errorf("%q: %d bytes have not come back", r.host, size)
			}
		}
		before := r.Sent()
		if must(upload(t, r, data)); r.Sent() != before {
			t.Errorf("%q: %d bytes were sent again", r.host, r.Sent()-before)
		}
		if left := must(os.ReadDir(r.spoolDir())); len(left) > 0 {
			t.Errorf("left behind: %v", left)
		}
	}
}

func TestLoginsComeFromDockerPodmanAndHelpers(t *testing.T) {
	right := registrytest.Logins(secure.Host, registrytest.Password)
	for _, c := range []struct{ file, text, says string }{
		{".docker/config.json", right, ""},
		{"run/containers/auth.json", right, ""},
		{".config/containers/auth.json", right, ""},
		{"named.json", right, ""},
		{".docker/config.json", `{"credsStore": "test"}`, ""},
		{".docker/config.json", fmt.Sprintf(`{"credHelpers": {%q: "test"}}`, secure.Host), ""},
		{".docker/config.json", `{}`, "wants a login"},
		{".docker/config.json", registrytest.Logins(secure.Host, "hunter22"), "refuses the login"},
		{".docker/config.json", fmt.Sprintf(`{"auths": {%q: {"auth": "aHVudGVyMjI="}}}`, secure.Host), "cannot be read from"},
		{".docker/config.json", `{"credsStore": "missing"}`, "helper"},
	} {
		home := t.TempDir()
		for name, value := range map[string]string{
			"HOME": home, "DOCKER_CONFIG": "", "XDG_RUNTIME_DIR": home + "/run", "REGISTRY_AUTH_FILE": home + "/named.json", "PATH": home,
		} {
			t.Setenv(name, value)
		}
		helper := fmt.Sprintf("#!/bin/sh\necho '{\"Username\": %q, \"Secret\": %q}'", registrytest.User, registrytest.Password)
		check(state.WriteFile(home+"/docker-credential-test", []byte(helper), 0o700))
		check(state.WriteFile(filepath.Join(home, c.file), []byte(c.text), 0o600))
		if _, err := upload(t, open(t, secure.Host), []byte("x")); c.says != "" {
			wantError(t, err, c.says)
		} else if err != nil {
			t.Errorf("%s %s: %v", c.file, c.text, err)
		}
	}
}

func TestTLSIsVerifiedAndPlainHTTPIsOnlyForLoopback(t *testing.T) {
	untrusted := httptest.NewTLSServer(http.NotFoundHandler())
	defer untrusted.Close()
	_, err := open(t, untrusted.Listener.Addr().String()).Resolve(t.Context(), "1")
	wantError(t, err, "certificate", "SSL_CERT_FILE")

	elsewhere := &transport{}
	for _, address := range []string{"http://" + plain.Host, "https://" + plain.Host} {
		request := must(http.NewRequestWithContext(t.Context(), http.MethodGet, address, nil))
		if response, err := elsewhere.RoundTrip(request); !errors.Is(err, errPlainHTTP) {
			t.Errorf("%s, for a registry on another computer: got %v", address, errors.Join(err, response.Body.Close()))
		}
	}
}

// meddle is a way to the plain registry that may answer for it. It notes the Range of each request for a blob.
func meddle(t *testing.T, answer func(w http.ResponseWriter, request *http.Request, blobRequests int) bool) (host string, ranges *[]string) {
	var mu sync.Mutex
	ranges = new([]string)
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: plain.Host})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		mu.Lock()
		*ranges = append(*ranges, request.Header.Get("Range"))
		count := len(*ranges)
		mu.Unlock()
		if !answer(w, request, count) {
			proxy.ServeHTTP(w, request)
		}
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String(), ranges
}

func TestADownloadIsRetriedAndResumed(t *testing.T) {
	data := noise(2, 1<<20)
	file := must(upload(t, open(t, plain.Host), data))
	packed := must(open(t, plain.Host).read(t.Context(), file.Chunks[0].blob(), mostPacked))
	const cutAt = 300000
	host, ranges := meddle(t, func(w http.ResponseWriter, _ *http.Request, count int) bool {
		if count == 1 {
			w.Header().Set("Content-Length", fmt.Sprint(len(packed)))
			must(w.Write(packed[:cutAt]))
		} else if count <= 5 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		return count <= 5
	})
	r := open(t, host)
	_, err := download(t.Context(), r, file)
	wantError(t, err, "503", "tried 4 times")
	if !bytes.Equal(must(download(t.Context(), r, file)), data) || !strings.HasPrefix((*ranges)[len(*ranges)-1], fmt.Sprint("bytes=", cutAt, "-")) {
		t.Errorf("the ranges were %q", *ranges)
	}
}

func TestWhatIsPulledIsChecked(t *testing.T) {
	r := open(t, plain.Host)
	blobOf := func(packed []byte) Chunk {
		blob := must(r.write(t.Context(), chunkType, packed))
		return Chunk{blob.Digest, blob.Size}
	}
	pack := func(data []byte, options ...zstd.EOption) Chunk {
		var packed bytes.Buffer
		packer := must(zstd.NewWriter(&packed, options...))
		must(packer.Write(data))
		check(packer.Close())
		return blobOf(packed.Bytes())
	}
	small := pack(make([]byte, 100))
	for says, file := range map[string]File{
		"unpacks past its stated size":       {100, []Chunk{pack(make([]byte, 64<<20), zstd.WithWindowSize(window))}},
		"does not unpack to its stated size": {101, []Chunk{small}},
		"does not unpack":                    {100, []Chunk{pack(make([]byte, 1<<20), zstd.WithWindowSize(512<<20))}},
		"not unpack":                         {100, []Chunk{blobOf([]byte("plain"))}},
		"no proper digest":                   {100, []Chunk{{"sha256:../../x", 1}}},
		"larger than the limit":              {100, []Chunk{{small.Digest, 1 << 40}}},
		"does not fit its parts":             {100, []Chunk{small, small}},
		"the limit is 1GiB":                  {1 << 50, nil},
	} {
		_, err := download(t.Context(), r, file)
		wantError(t, err, says)
	}

	host, _ := meddle(t, func(w http.ResponseWriter, _ *http.Request, _ int) bool {
		w.Header().Set("Content-Type", "application/vnd.oci.image.manifest.v1+json")
		must(w.Write(make([]byte, small.Size)))
		return true
	})
	_, err := download(t.Context(), open(t, host), File{100, []Chunk{small}})
	wantError(t, err, "does not match its digest")
	_, err = open(t, host).Resolve(t.Context(), small.Digest.String())
	wantError(t, err, "digest")
}
