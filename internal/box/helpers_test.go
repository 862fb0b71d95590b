package box

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/sha512"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"devbox/internal/state"
	"devbox/internal/ui"
)

const childVariable = "BOX_TEST_GET"

// TestMain doubles as a program that gets one box, for what needs a process of its own.
func TestMain(m *testing.M) {
	source := os.Getenv(childVariable)
	if source == "" {
		m.Run()
		return
	}
	home, _ := state.FindHome()
	if _, err := NewStore(home).Get(context.Background(), ui.Discard().Task(""), Ref{Source: source}, nil); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
	status, _ := os.ReadFile("/proc/self/status")
	fmt.Printf("%s", status)
}

// user is one person's store and project.
type user struct {
	*Store
	t    testing.TB
	dir  string
	lock *LockFile
	said *bytes.Buffer
	task *ui.Task
}

func newUser(t testing.TB) *user {
	t.Setenv("VAGRANT_HOME", t.TempDir())
	u := &user{Store: NewStore(state.HomeAt(t.TempDir())), t: t, said: &bytes.Buffer{}}
	u.web.backoff = time.Millisecond
	u.web.transport.Proxy = nil
	u.task = ui.New(strings.NewReader(""), io.Discard, u.said).Task("box")
	u.enter(t.TempDir())
	return u
}

func (u *user) enter(project string) {
	u.dir, u.lock = project, must(OpenLockFile(u.home, project))
}

func (u *user) child(source string) *exec.Cmd {
	cmd := exec.CommandContext(u.t.Context(), must(os.Executable()))
	cmd.Env = []string{childVariable + "=" + source, "DEVBOX_HOME=" + u.home.Data}
	return cmd
}

func (u *user) try(ref Ref) (Image, error) {
	ref.Dir = u.dir
	return u.Get(u.t.Context(), u.task, ref, u.lock)
}

// gets fails the test unless ref gives an image that holds want.
func (u *user) gets(ref Ref, want []byte) Image {
	u.t.Helper()
	img, err := u.try(ref)
	if err != nil {
		u.t.Fatal(err)
	}
	if !bytes.Equal(must(os.ReadFile(img.Path)), want) || img.Digest != "sha256:"+hex256(want) || img.Size != int64(len(want)) {
		u.t.Fatalf("%s gave the wrong image: %+v", ref.Source, img)
	}
	return img
}

// refuses fails the test unless ref gives an error with these words, and changes nothing.
func (u *user) refuses(ref Ref, words ...string) {
	u.t.Helper()
	before := u.stored() + u.lockText()
	_, err := u.try(ref)
	wantError(u.t, err, words...)
	if after := u.stored() + u.lockText(); after != before {
		u.t.Errorf("the store went from\n%s\nto\n%s", before, after)
	}
}

// stored lists the files of the store, and their sizes.
func (u *user) stored() string {
	var list strings.Builder
	for _, dir := range []string{filepath.Join(u.home.Data, "boxes"), u.home.Cache} {
		_ = filepath.Walk(dir, func(path string, info fs.FileInfo, _ error) error {
			if info != nil && !info.IsDir() {
				fmt.Fprintln(&list, path, info.Size())
			}
			return nil
		})
	}
	return list.String()
}

func (u *user) lockText() string {
	text, _ := os.ReadFile(filepath.Join(u.dir, LockFileName))
	return string(text)
}

func (u *user) file(name string, data []byte) Ref {
	write(filepath.Join(u.dir, name), data)
	return Ref{Source: "./" + name, Dir: u.dir}
}

func (u *user) setCatalog(text string) {
	write(filepath.Join(u.home.Config, "catalog.hcl"), []byte(text))
}

func wantError(t testing.TB, err error, words ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error; want one with %q", words)
	}
	var report bytes.Buffer
	ui.New(strings.NewReader(""), io.Discard, &report).Report(err)
	for _, word := range append(words, "Hint:") {
		if !strings.Contains(report.String(), word) {
			t.Errorf("%q is missing from:\n%s", word, &report)
		}
	}
}

func equal[T comparable](t testing.TB, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func write(path string, data []byte) {
	check(os.MkdirAll(filepath.Dir(path), 0o755))
	check(os.WriteFile(path, data, 0o644))
}

func fixture(name string) []byte { return must(os.ReadFile(filepath.Join("testdata", name))) }
func hex256(data []byte) string  { return fmt.Sprintf("%x", sha256.Sum256(data)) }
func hex512(data []byte) string  { return fmt.Sprintf("%x", sha512.Sum512(data)) }

// disk returns a qcow2 image of 1MiB that differs for each mark.
func disk(mark string) []byte {
	return bytes.Replace(fixture("disk.qcow2"), []byte("devbox"), []byte(hex256([]byte(mark))[:6]), 1)
}

func rawDisk(size int) []byte {
	data := make([]byte, size)
	copy(data[510:], "\x55\xaa")
	return data
}

func patched(data []byte, offset int, with string) []byte {
	data = bytes.Clone(data)
	copy(data[offset:], with)
	return data
}

func compressor(kind string, out io.Writer) io.WriteCloser {
	switch kind {
	case "xz":
		return must(xz.NewWriter(out))
	case "zstd":
		return must(zstd.NewWriter(out))
	}
	return gzip.NewWriter(out)
}

func compress(kind string, data []byte) []byte {
	var out bytes.Buffer
	w := compressor(kind, &out)
	must(w.Write(data))
	check(w.Close())
	return out.Bytes()
}

// tarOf takes names and contents in turn. A content of "-> X" makes a symbolic link.
func tarOf(pairs ...string) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for i := 0; i < len(pairs); i += 2 {
		if target, link := strings.CutPrefix(pairs[i+1], "-> "); link {
			check(w.WriteHeader(&tar.Header{Name: pairs[i], Typeflag: tar.TypeSymlink, Linkname: target}))
			continue
		}
		check(w.WriteHeader(&tar.Header{Name: pairs[i], Size: int64(len(pairs[i+1]))}))
		must(io.WriteString(w, pairs[i+1]))
	}
	check(w.Close())
	return out.Bytes()
}

func vagrantBox(image []byte) []byte {
	return compress("gzip", tarOf("metadata.json", `{"provider": "libvirt"}`, "box.img", string(image)))
}

// upstream is a file server on loopback, with ranges and entity tags.
type upstream struct {
	*httptest.Server
	mu       sync.Mutex
	handlers map[string]http.HandlerFunc
	ranges   map[string][]string // each request's Range header, by path
}

func newUpstream(t testing.TB) *upstream {
	s := &upstream{handlers: map[string]http.HandlerFunc{}, ranges: map[string][]string{}}
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		handler := s.handlers[r.URL.Path]
		s.ranges[r.URL.Path] = append(s.ranges[r.URL.Path], r.Header.Get("Range"))
		s.mu.Unlock()
		if handler == nil {
			handler = http.NotFound
		}
		handler(w, r)
	}))
	t.Cleanup(s.Close)
	return s
}

// handle answers with each handler in turn, and from then on with the last.
func (s *upstream) handle(path string, handlers ...http.HandlerFunc) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.handlers[path] = func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		handler := handlers[0]
		handlers = handlers[min(1, len(handlers)-1):]
		s.mu.Unlock()
		handler(w, r)
	}
	return s.URL + path
}

func (s *upstream) put(path string, data []byte) string { return s.handle(path, serve(data)) }

func (s *upstream) requests(path string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return fmt.Sprintf("%q", s.ranges[path])
}

func serve(data []byte) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("ETag", `"`+hex256(data)+`"`)
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
	}
}

func status(code int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }
}

// cut promises all of data, and sends 1000 bytes.
func cut(data []byte, tagged bool) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if tagged {
			w.Header().Set("ETag", `"`+hex256(data)+`"`)
		}
		w.Header().Set("Content-Length", fmt.Sprint(len(data)))
		_, _ = w.Write(data[:1000])
		_ = http.NewResponseController(w).Flush()
	}
}

// hang is cut with the connection left open.
func hang(data []byte) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		cut(data, true)(w, r)
		<-r.Context().Done()
	}
}
