package proxmox

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"mime/multipart"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"devbox/internal/provider"
	"devbox/internal/ui"
)

const apiRoot = "/api2/json"

// cluster is a connection.
type cluster struct {
	env       provider.Env
	endpoint  string
	token     token
	transport *http.Transport
	limits    limits
	version   version
	// cloning bounds parallel clones, which queue for one lock per storage and time out there.
	cloning chan struct{}
	// triedIDs is the set of VM ids that this connection has asked for, so that its machines do not race each other.
	triedIDs sync.Map
}

const parallelClones = 4

// version is a Proxmox VE release.
type version struct{ major, minor int }

func (v version) atLeast(major, minor int) bool {
	return v.major > major || v.major == major && v.minor >= minor
}

func (v version) String() string { return fmt.Sprintf("%d.%d", v.major, v.minor) }

func (c *config) connect(ctx context.Context, env provider.Env, endpoint string) (*cluster, error) {
	credential, err := parseToken(c.token)
	if err != nil {
		return nil, err
	}
	settings, err := c.tls()
	if err != nil {
		return nil, err
	}
	connected := &cluster{
		env: env, endpoint: endpoint, token: credential, limits: c.limits,
		cloning: make(chan struct{}, parallelClones),
		// HTTP/2 stays off: it has no reason phrase, which is where Proxmox puts its errors.
		transport: &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			DialContext:         (&net.Dialer{Timeout: 5 * time.Second}).DialContext,
			TLSClientConfig:     settings,
			TLSHandshakeTimeout: 10 * time.Second,
			MaxIdleConnsPerHost: 16,
			IdleConnTimeout:     3 * time.Second, // before the server closes it under a POST
		},
	}
	s := connected.session(env.Task)
	s.attempts = 3 // `status` should soon say that the server is down
	wait := s.task.Wait("connecting to " + endpoint)
	defer wait.End()
	reply, err := get[struct{ Version string }](ctx, s, "/version", nil)
	if err == nil {
		if _, err = fmt.Sscanf(reply.Version, "%d.%d", &connected.version.major, &connected.version.minor); err != nil {
			err = ui.Errorf("%s does not answer as Proxmox VE does", endpoint).WithHint("check the url; the API's port is 8006.")
		}
	}
	if err != nil {
		connected.transport.CloseIdleConnections()
		return nil, err
	}
	s.task.Debugf("proxmox: version %s", ui.Printable(reply.Version))
	return connected, nil
}

// Close drops the idle connections.
func (c *cluster) Close() error {
	c.transport.CloseIdleConnections()
	return nil
}

// session is the connection as one operation uses it.
type session struct {
	*cluster
	task     *ui.Task
	attempts int
	// fresh is set while creating, when a node may not yet see a new volume on shared storage.
	fresh bool
}

func (c *cluster) session(task *ui.Task) *session {
	if task == nil {
		task = ui.Discard().Task("")
	}
	return &session{cluster: c, task: task, attempts: c.limits.attempts}
}

// request is one call of the API.
type request struct {
	method, path, contentType string
	body                      io.Reader
	size                      int64
}

// send fills in the data of a reply. A refusal gives a *failure.
func send[T any](ctx context.Context, s *session, r request, data *T) error {
	message, err := http.NewRequestWithContext(ctx, r.method, s.endpoint+apiRoot+r.path, r.body)
	if err != nil {
		return err
	}
	message.ContentLength = r.size
	message.Header = http.Header{"User-Agent": {"devbox"}, "Accept": {"application/json"}, "Authorization": {"PVEAPIToken=" + s.token.id + "=" + s.token.secret}}
	if r.body != nil {
		message.Header.Set("Content-Type", r.contentType)
	}
	response, err := (&http.Client{Transport: s.transport, CheckRedirect: stayHere}).Do(message)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode/100 != 2 {
		return s.refusal(response)
	}
	return json.NewDecoder(response.Body).Decode(&struct{ Data *T }{data})
}

func stayHere(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }

// exchange makes one request within a time limit, and explains its failure.
func exchange[T any](ctx context.Context, s *session, limit time.Duration, what string, r request, data *T) error {
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	began := time.Now()
	err := send(limited, s, r, data)
	took := time.Since(began).Round(time.Millisecond)
	switch {
	case err == nil:
		s.task.Debugf("proxmox: %s: ok, %s", what, took)
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	}
	err = s.explain(err)
	s.task.Debugf("proxmox: %s: %v, %s", what, err, took)
	return err
}

// params are a request's parameters. Proxmox takes every value as text, and many names are numbered.
type params map[string]string

// String is for the debug log. It leaves out the one free text, which is the user's.
func (p params) String() string {
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(p)) {
		if name == "description" {
			fmt.Fprintf(&text, " %s=(%d bytes)", name, len(p[name]))
		} else {
			fmt.Fprintf(&text, " %s=%s", name, p[name])
		}
	}
	return text.String()
}

// setIfAny leaves an empty value out, which Proxmox would refuse.
func (p params) setIfAny(name, text string) {
	if text != "" {
		p[name] = text
	}
}

// call makes one request, and never repeats it.
func call[T any](ctx context.Context, s *session, method, path string, p params) (reply T, err error) {
	r, form := request{method: method, path: path}, url.Values{}
	for name, value := range p {
		form.Set(name, value)
	}
	if method == http.MethodPost || method == http.MethodPut {
		text, _ := json.Marshal(maps.Collect(maps.All(p))) // plain text
		r.contentType, r.body, r.size = "application/json", bytes.NewReader(text), int64(len(text))
	} else if len(p) > 0 {
		r.path += "?" + form.Encode()
	}
	err = exchange(ctx, s, s.limits.request, method+" "+path+p.String(), r, &reply)
	return reply, err
}

// get reads, and repeats the request while that may help.
func get[T any](ctx context.Context, s *session, path string, p params) (reply T, err error) {
	err = s.repeat(ctx, nil, func() error {
		reply, err = call[T](ctx, s, http.MethodGet, path, p)
		return err
	})
	return reply, err
}

// file is something to put on a storage.
type file struct {
	content string // the storage's content type
	name    string
	sha256  string
	data    *io.SectionReader
}

// upload stores a file, replacing any of that name, and returns its volume.
func (s *session) upload(ctx context.Context, node, storage string, f file) (volume, error) {
	wait := s.task.Wait("uploading " + f.name)
	defer wait.End()
	path := nodePath(node) + "/storage/" + url.PathEscape(storage) + "/upload"
	fields := params{"content": f.content, "checksum-algorithm": "sha256", "checksum": f.sha256}
	err := s.repeat(ctx, nil, func() error {
		var task upid
		size := f.data.Size()
		wait.Bytes(0, size)
		r := uploadOf(path, fields, f.name, io.TeeReader(io.NewSectionReader(f.data, 0, size), wait), size)
		err := exchange(ctx, s, s.limits.task, "POST "+path+fields.String()+" filename="+f.name, r, &task)
		if err == nil {
			return s.await(ctx, task)
		}
		if classify(err) == uncertain { // a copy that ends late could bring the file back after its deletion
			return cmp.Or(s.awaitTasks(ctx, upid.uploads), err)
		}
		return err
	})
	return volume(storage + ":" + f.content + "/" + f.name), err
}

// uploadOf streams a file as a form. Proxmox takes the fields only in this order, and wants the length beforehand.
func uploadOf(path string, fields params, name string, content io.Reader, size int64) request {
	var frame bytes.Buffer
	form := multipart.NewWriter(&frame)
	for _, field := range []string{"content", "checksum-algorithm", "checksum"} {
		_ = form.WriteField(field, fields[field]) // a buffer never fails
	}
	_, _ = form.CreateFormFile("filename", name)
	before := strings.NewReader(frame.String())
	frame.Reset()
	_ = form.Close()
	return request{http.MethodPost, path, form.FormDataContentType(), io.MultiReader(before, content, &frame), before.Size() + size + int64(frame.Len())}
}

func nodePath(node string) string { return "/nodes/" + url.PathEscape(node) }
