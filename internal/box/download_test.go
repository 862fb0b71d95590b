package box

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

func TestDownloadRecovers(t *testing.T) {
	image, other := disk("a"), patched(disk("b"), 900, "b")
	whole := func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(image) }
	ignoresIfRange := func(w http.ResponseWriter, r *http.Request) {
		r.Header.Del("If-Range")
		serve(image)(w, r)
	}
	const resumed, restarted = `["" "bytes=1000-"]`, `["" "bytes=1000-" ""]`
	for name, c := range map[string]struct {
		answers  []http.HandlerFunc
		checksum bool
		requests string
	}{
		"ranges":              {[]http.HandlerFunc{cut(image, true), serve(image)}, false, resumed},
		"no ranges":           {[]http.HandlerFunc{cut(image, true), whole}, false, resumed},
		"range refused":       {[]http.HandlerFunc{cut(image, true), status(416), whole}, false, restarted},
		"file changed":        {[]http.HandlerFunc{cut(other, true), serve(image)}, false, resumed},
		"If-Range ignored":    {[]http.HandlerFunc{cut(other, true), ignoresIfRange}, false, restarted},
		"nothing to judge by": {[]http.HandlerFunc{cut(other, false), serve(image)}, false, `["" ""]`},
		"only a digest":       {[]http.HandlerFunc{cut(image, false), serve(image)}, true, resumed},
		"wrong first half":    {[]http.HandlerFunc{cut(other, false), serve(image)}, true, restarted},
		"busy":                {[]http.HandlerFunc{status(503), status(429), whole}, false, `["" "" ""]`},
	} {
		t.Run(name, func(t *testing.T) {
			u, server := newUser(t), newUpstream(t)
			ref := Ref{Source: server.handle("/a", c.answers...)}
			if c.checksum {
				ref.Checksum = "SHA256:" + strings.ToUpper(hex256(image))
			}
			u.gets(ref, image)
			equal(t, server.requests("/a"), c.requests)
			equal(t, len(folderFiles(u.downloadDir())), 0)
		})
	}
}

func TestDownloadRefusals(t *testing.T) {
	u, server := newUser(t), newUpstream(t)
	image := server.put("/a.qcow2", disk("a"))
	wrong := "sha256:" + hex256(nil)
	page := server.put("/page", []byte("<!DOCTYPE html><title>Sign in</title>"))

	u.refuses(Ref{Source: image, Checksum: wrong}, "checksum mismatch", wrong, hex256(disk("a")))
	u.refuses(Ref{Source: image, Checksum: server.put("/SUMS", []byte(hex512(nil)+"  a.qcow2"))}, "checksum mismatch", hex512(disk("a")))
	u.refuses(Ref{Source: image, Checksum: server.put("/SUMS", []byte(hex512(nil)+"  b.qcow2"))}, "does not list a.qcow2")
	u.refuses(Ref{Source: image, Checksum: page}, "holds no SHA-256")
	u.refuses(Ref{Source: page}, "HTML")
	u.refuses(Ref{Source: page, Checksum: wrong}, "HTML")
	u.refuses(Ref{Source: server.put("/a.json", disk("a")), Checksum: wrong}, "checksum mismatch")
	u.refuses(Ref{Source: server.URL + "/none"}, "404")
	u.refuses(Ref{Source: server.handle("/private", status(403))}, "403")
	u.refuses(Ref{Source: server.handle("/down", status(500))}, "500", "tried 4 times")
	u.refuses(Ref{Source: server.handle("/loop", http.RedirectHandler("/loop", http.StatusFound).ServeHTTP)}, "loop")
	u.refuses(Ref{Source: server.put("/short", disk("a")[:2000])}, "truncated")
	closed := newUpstream(t)
	closed.Close()
	u.refuses(Ref{Source: closed.URL + "/a"}, "/a: connection refused (tried 4 times)")
	equal(t, server.requests("/none"), `[""]`)

	u.limit = func() (int64, error) { return 1000, nil }
	u.refuses(Ref{Source: image}, "limit of 1000B", limitVariable)
}

func TestStalledServer(t *testing.T) {
	u, server := newUser(t), newUpstream(t)
	u.web.stall = 50 * time.Millisecond
	u.refuses(Ref{Source: server.handle("/mute", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })}, "sent nothing")
	_, err := u.try(Ref{Source: server.handle("/a", hang(disk("a")))})
	wantError(t, err, "sent nothing")
}

func TestFullDisk(t *testing.T) {
	u, server := newUser(t), newUpstream(t)
	address := server.put("/a", disk("a"))
	check(os.MkdirAll(u.downloadDir(), 0o700))
	check(os.Symlink("/dev/full", filepath.Join(u.downloadDir(), fileKey(address+" "+address)+".part")))
	_, err := u.try(Ref{Source: address})
	wantError(t, err, "is full", "box prune")
	equal(t, u.stored(), "")
	u.gets(Ref{Source: address}, disk("a"))
}

func TestLatestMovesDuringDownload(t *testing.T) {
	u, server := newUser(t), newUpstream(t)
	sums := server.handle("/sum", serve([]byte(hex256(disk("old")))), serve([]byte(hex256(disk("new")))))
	u.gets(Ref{Source: server.put("/a", disk("new")), Checksum: sums}, disk("new"))
}

func TestRedirectFromHTTPSNeedsADigest(t *testing.T) {
	u, mirror := newUser(t), newUpstream(t)
	secure := httptest.NewTLSServer(http.RedirectHandler(mirror.put("/a", disk("a")), http.StatusFound))
	defer secure.Close()
	u.refuses(Ref{Source: secure.URL}, "SSL_CERT_FILE")
	u.web.transport = secure.Client().Transport.(*http.Transport)
	u.refuses(Ref{Source: secure.URL}, "from HTTPS to HTTP")
	u.gets(Ref{Source: secure.URL, Checksum: "sha512:" + hex512(disk("a"))}, disk("a"))
}

func TestProxyVariable(t *testing.T) {
	u, proxy := newUser(t), newUpstream(t)
	proxy.put("/a", disk("a"))
	cmd := u.child("http://images.invalid/a")
	cmd.Env = append(cmd.Env, "HTTP_PROXY="+proxy.URL)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	equal(t, proxy.requests("/a"), `[""]`)
}

func TestPasswordIsSentButNotKept(t *testing.T) {
	u, server := newUser(t), newUpstream(t)
	ref := Ref{Source: strings.Replace(server.handle("/a", func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "s3cret" {
			w.WriteHeader(http.StatusUnauthorized)
		}
		_, _ = w.Write(disk("a"))
	}), "://", "://me:s3cret@", 1)}
	u.gets(ref, disk("a"))
	equal(t, strings.Contains(u.lockText()+u.said.String()+string(must(os.ReadFile(u.indexPath()))), "s3cret"), false)
	colleague := newUser(t)
	colleague.enter(u.dir)
	colleague.gets(ref, disk("a"))
}

func TestAQueryIsSentButNotKept(t *testing.T) {
	u, server := newUser(t), newUpstream(t)
	address := server.handle("/get", func(w http.ResponseWriter, r *http.Request) {
		switch query := r.URL.Query(); {
		case query.Get("token") != "s3cret":
			w.WriteHeader(http.StatusForbidden)
		case query.Get("id") == "sums":
			_, _ = fmt.Fprintln(w, hex256(disk("a")))
		case query.Get("id") == "listing":
			_, _ = fmt.Fprint(w, `{"versions": [{"version": "1", "providers": [{"name": "libvirt", "url": "/get?id=c&token=s3cret"}]}]}`)
		default:
			_, _ = w.Write(disk(query.Get("id")))
		}
	}) + "?token=s3cret&id="
	getAll := func(u *user) {
		u.gets(Ref{Source: address + "a", Checksum: address + "sums"}, disk("a"))
		u.gets(Ref{Source: address + "b"}, disk("b"))
		u.gets(Ref{Source: address + "listing"}, disk("c"))
		equal(t, strings.Contains(u.lockText()+u.said.String()+string(must(os.ReadFile(u.indexPath()))), "s3cret"), false)
	}
	getAll(u)
	pinned, colleague := u.lockText(), newUser(t)
	colleague.enter(u.dir)
	getAll(colleague)
	equal(t, u.lockText(), pinned)

	// An earlier release has written the query. Its pin still holds.
	whole := strings.ReplaceAll(pinned, Public(address+"b"), address+"b")
	equal(t, os.WriteFile(filepath.Join(u.dir, LockFileName), []byte(whole), 0o644), nil)
	colleague = newUser(t)
	colleague.enter(u.dir)
	colleague.gets(Ref{Source: address + "b"}, disk("b"))
	equal(t, u.lockText(), whole)
}

func TestWhichQueriesNameOneBox(t *testing.T) {
	for pair, want := range map[[2]string]bool{
		{"/a.qcow2?private_token=1", "/a.qcow2?private_token=2"}:               true,
		{"/a.box?X-Amz-Date=1&versionId=7", "/a.box?X-Amz-Date=2&versionId=7"}: true,
		{"/a.box?X-Amz-Date=1&versionId=7", "/a.box?X-Amz-Date=1&versionId=8"}: false,
		{"/download?token=1", "/download?token=2"}:                             false,
	} {
		first := Public("https://images.test" + pair[0])
		equal(t, Public(first), first)
		equal(t, first == Public("https://images.test"+pair[1]), want)
	}
}

func TestParallelGetsShareADownload(t *testing.T) {
	u, server := newUser(t), newUpstream(t)
	var group sync.WaitGroup
	for i := range 4 {
		address := server.put(fmt.Sprint("/", i), disk(fmt.Sprint(i)))
		for range 3 {
			group.Go(func() {
				img, err := u.try(Ref{Source: address})
				equal(t, err, nil)
				equal(t, img.Digest, "sha256:"+hex256(disk(fmt.Sprint(i))))
			})
		}
		group.Go(func() { equal(t, u.child(address).Run(), nil) })
	}
	group.Wait()
	for i := range 4 {
		equal(t, server.requests(fmt.Sprint("/", i)), `[""]`)
	}
	equal(t, strings.Count(u.lockText(), "digest"), 4)
	equal(t, len(must(u.List())), 4)
}

// awaitPart returns once a download has stored what hang sends.
func (u *user) awaitPart() {
	for u.t.Context().Err() == nil && !strings.Contains(u.stored(), ".part 1000\n") {
		time.Sleep(time.Millisecond)
	}
}

func TestKilledDownloadResumes(t *testing.T) {
	u, server := newUser(t), newUpstream(t)
	address := server.handle("/a", hang(disk("a")), serve(disk("a")))
	cmd := u.child(address)
	check(cmd.Start())
	u.awaitPart()
	check(cmd.Process.Kill())
	_ = cmd.Wait()
	u.gets(Ref{Source: address}, disk("a"))
	equal(t, server.requests("/a"), `["" "bytes=1000-"]`)
}

func TestPruneRemovesAnInterruptedDownload(t *testing.T) {
	u, server := newUser(t), newUpstream(t)
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		u.awaitPart()
		cancel()
	}()
	_, err := u.Get(ctx, u.task, Ref{Source: server.handle("/a", hang(disk("a")))}, u.lock)
	equal(t, errors.Is(err, context.Canceled), true)
	equal(t, u.stored() == "", false)
	write(filepath.Join(u.stagingDir(), "x", "1"), disk("b"))
	write(filepath.Join(u.imageDir(), hex256(disk("c"))+".qcow2"), disk("c"))
	check(u.Prune(t.Context(), u.task, nil))
	equal(t, u.stored(), "")
}
