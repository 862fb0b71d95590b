package pvesim

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

// object is a JSON object in a reply.
type object map[string]any

// request is a call that has passed authentication and the check of its parameters' names.
type request struct {
	*http.Request
	op     Op
	user   string
	node   string
	params Config
	body   []byte
	vm     *machine // if the path names one
	fault  *Fault
}

// refusal is an error reply other than a plain 500.
type refusal struct {
	status int
	text   string
	fields map[string]string
}

func (r *refusal) Error() string { return r.text }

func badParameter(name, text string) error {
	return &refusal{http.StatusBadRequest, "Parameter verification failed.", map[string]string{name: text}}
}

func (s *Server) routes() http.Handler {
	const node, vm = "/nodes/{node}", "/nodes/{node}/qemu/{vmid}"
	stopParams := "timeout"
	if s.atLeast("8.2") {
		stopParams += "|overrule-shutdown"
	}
	mux := http.NewServeMux()
	for _, route := range []struct {
		op                   Op
		method, path, params string
		handle               func(*request) (any, error)
	}{
		{Version, "GET", "/version", "", s.version},
		{Permissions, "GET", "/access/permissions", "path", s.permissions},
		{Pools, "GET", "/pools", "", s.listPools},
		{Nodes, "GET", "/nodes", "", s.listNodes},
		{Resources, "GET", "/cluster/resources", "type", s.resources},
		{NextID, "GET", "/cluster/nextid", "vmid", s.nextID},
		{Storages, "GET", node + "/storage", "", s.listStorages},
		{Networks, "GET", node + "/network", "type", s.networks},
		{Content, "GET", node + "/storage/{storage}/content", "content", s.content},
		{Upload, "POST", node + "/storage/{storage}/upload", "", s.upload},
		{DeleteFile, "DELETE", node + "/storage/{storage}/content/{volume}", "", s.deleteFile},
		{Tasks, "GET", node + "/tasks", "source|limit", s.listTasks},
		{TaskStatus, "GET", node + "/tasks/{upid}/status", "", s.taskStatus},
		{Create, "POST", node + "/qemu", "vmid|pool|" + configKeys, s.create},
		{Clone, "POST", vm + "/clone", "newid|name|description|full|storage|format|pool|target", s.clone},
		{MakeTemplate, "POST", vm + "/template", "disk", s.makeTemplate},
		{ReadConfig, "GET", vm + "/config", "", s.readConfig},
		{Configure, "POST", vm + "/config", "delete|digest|" + configKeys, s.configure},
		{Resize, "PUT", vm + "/resize", "disk|size", s.resize},
		{Destroy, "DELETE", vm, "purge", s.destroy},
		{Status, "GET", vm + "/status/current", "", s.status},
		{Start, "POST", vm + "/status/start", "", s.start},
		{Stop, "POST", vm + "/status/stop", stopParams, s.stop},
		{Shutdown, "POST", vm + "/status/shutdown", "timeout", s.shutdown},
		{Suspend, "POST", vm + "/status/suspend", "todisk", s.suspend},
		{Snapshots, "GET", vm + "/snapshot", "", s.listSnapshots},
		{SaveSnapshot, "POST", vm + "/snapshot", "snapname|description|vmstate", s.saveSnapshot},
		{Rollback, "POST", vm + "/snapshot/{name}/rollback", "", s.rollback},
		{DeleteSnapshot, "DELETE", vm + "/snapshot/{name}", "", s.deleteSnapshot},
		{Agent, "GET", vm + "/agent/network-get-interfaces", "", s.agent},
		{Terminal, "POST", vm + "/termproxy", "serial", s.openTerminal},
	} {
		known := regexp.MustCompile("^(" + route.params + ")$")
		mux.HandleFunc(route.method+" /api2/json"+route.path, func(w http.ResponseWriter, raw *http.Request) {
			var data any
			r, err := parse(raw, known)
			if err == nil {
				r.op = route.op
				data, err = s.serve(r, route.handle)
			}
			s.reply(w, data, err)
		})
	}
	mux.HandleFunc("GET /api2/json"+vm+"/vncwebsocket", s.serveTerminal)
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		s.reply(w, nil, &refusal{status: http.StatusNotImplemented, text: fmt.Sprintf("Method '%s %s' not implemented", r.Method, r.URL.Path)})
	})
	return mux
}

const maxBody = 512 << 10

func parse(raw *http.Request, known *regexp.Regexp) (*request, error) {
	body, err := io.ReadAll(raw.Body)
	kind := raw.Header.Get("Content-Type")
	token := strings.TrimPrefix(raw.Header.Get("Authorization"), "PVEAPIToken=")
	upload := strings.HasPrefix(kind, "multipart/")
	switch {
	case err != nil:
		return nil, err
	case len(raw.TransferEncoding) > 0:
		return nil, &refusal{status: http.StatusNotImplemented, text: "chunked transfer encoding not supported"}
	case len(body) > 0 && (raw.Method == http.MethodGet || raw.Method == http.MethodDelete):
		return nil, &refusal{status: http.StatusNotImplemented, text: "Unexpected content for method '" + raw.Method + "'"}
	case len(body) > maxBody && !upload:
		return nil, &refusal{status: http.StatusNotImplemented, text: "for data too large"}
	case token != Token && token != OtherToken:
		return nil, &refusal{status: http.StatusUnauthorized, text: "invalid token value!"}
	}
	r := &request{Request: raw, node: raw.PathValue("node"), params: Config{}, body: body}
	r.user, _, _ = strings.Cut(token, "=")
	form := raw.URL.Query()
	if kind == "application/json" {
		err = json.Unmarshal(body, &r.params)
	} else if len(body) > 0 && !upload {
		form, err = url.ParseQuery(string(body))
	}
	for name := range form {
		r.params[name] = form.Get(name)
	}
	for name := range r.params {
		if !known.MatchString(name) {
			return nil, badParameter(name, "property is not defined in schema and the schema does not allow additional properties")
		}
	}
	return r, err
}

var errDropped = errors.New("the connection is dropped")

func (s *Server) serve(r *request, handle func(*request) (any, error)) (any, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls[r.op]++
	if r.fault = s.nextFault(r.op); r.fault == nil || r.fault.inTask() {
		return s.dispatch(r, handle)
	}
	if r.fault.Done {
		_, _ = s.dispatch(r, handle)
	}
	if r.fault.Status == 0 {
		return nil, errDropped
	}
	return nil, &refusal{status: r.fault.Status, text: r.faultText()}
}

func (r *request) faultText() string {
	return strings.ReplaceAll(r.fault.Text, "{id}", cmp.Or(r.params["newid"], r.params["vmid"], r.PathValue("vmid")))
}

func (s *Server) dispatch(r *request, handle func(*request) (any, error)) (any, error) {
	if n := s.node(r.node); r.node != "" && (n == nil || n.offline) {
		return nil, &refusal{status: 595, text: "No route to host"}
	}
	if text := r.PathValue("vmid"); text != "" {
		id, _ := strconv.Atoi(text)
		if r.vm = s.vms[id]; r.vm == nil || r.vm.node != r.node {
			return nil, noConfig(r.node, id)
		}
		if r.vm.hidden {
			return nil, &refusal{status: http.StatusForbidden, text: "Permission check failed (/vms/" + text + ", VM.Audit)"}
		}
	}
	return handle(r)
}

func noConfig(node string, id int) error {
	return fmt.Errorf("Configuration file 'nodes/%s/qemu-server/%d.conf' does not exist", node, id) //nolint:staticcheck // Proxmox's words.
}

// reply puts an error's text in the status line, which net/http cannot do, so it writes to the connection itself.
func (s *Server) reply(w http.ResponseWriter, data any, err error) {
	if err == nil {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(object{"data": data})
		return
	}
	conn, _, hijackErr := http.NewResponseController(w).Hijack()
	if hijackErr != nil {
		return
	}
	defer conn.Close()
	if errors.Is(err, errDropped) {
		return
	}
	refused, ok := errors.AsType[*refusal](err)
	if !ok {
		refused = &refusal{status: http.StatusInternalServerError, text: err.Error()}
	}
	content := object{"data": nil}
	if refused.fields != nil {
		content["errors"] = refused.fields
	}
	// Real releases since 2025 repeat the text in the body. Here only the 400s of those do, so that both ways are met.
	if refused.status == http.StatusBadRequest && s.atLeast("8.4") {
		content["message"] = refused.text + "\n"
	}
	body, _ := json.Marshal(content)
	_ = (&http.Response{
		StatusCode: refused.status, Status: refused.text, ProtoMajor: 1, ProtoMinor: 1, Close: true,
		Header: http.Header{"Content-Type": {"application/json"}}, ContentLength: int64(len(body)), Body: io.NopCloser(bytes.NewReader(body)),
	}).Write(conn)
}
