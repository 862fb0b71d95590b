package pvesim_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"io"
	"mime/multipart"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"

	"devbox/internal/provider/proxmox/pvesim"
)

const template = "/nodes/pve1/qemu/9000"

// connect returns a function that sends a request, and gives a refusal as an error.
func connect(t *testing.T, sim *pvesim.Server) func(method, path, contentType, body string) error {
	authority, err := os.ReadFile(sim.CAFile)
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(authority) {
		t.Fatal(err)
	}
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
	return func(method, path, contentType, body string) error {
		request, _ := http.NewRequestWithContext(t.Context(), method, sim.URL+"/api2/json"+path, strings.NewReader(body))
		request.Header = http.Header{"Authorization": {"PVEAPIToken=" + pvesim.Token}, "Content-Type": {contentType}}
		response, err := client.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if text, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusOK {
			return errors.New(response.Status + " " + string(text))
		}
		return nil
	}
}

func TestRefusesWhatProxmoxRefuses(t *testing.T) {
	send := connect(t, pvesim.New(t, pvesim.Options{}))
	const key = "ssh-ed25519 AAAA+b/c= me@host"
	post := func(path string, params pvesim.Config) error {
		text, _ := json.Marshal(params)
		return send(http.MethodPost, path, "application/json", string(text))
	}
	upload := func(field, value, name string) error {
		var body strings.Builder
		form := multipart.NewWriter(&body)
		_ = form.WriteField(field, value)
		file, _ := form.CreateFormFile("filename", name)
		_, _ = io.WriteString(file, "x")
		_ = form.Close()
		return send(http.MethodPost, "/nodes/pve1/storage/local/upload", form.FormDataContentType(), body.String())
	}
	for want, err := range map[string]error{
		"500 Configuration file 'nodes/pve1/qemu-server/1.conf'": send(http.MethodGet, "/nodes/pve1/qemu/1/config", "", ""),
		"501 Unexpected content":                                 send(http.MethodDelete, template, "application/json", "{}"),
		"invalid urlencoded string":                              post(template+"/config", pvesim.Config{"sshkeys": url.QueryEscape(key)}),
		"not defined in schema":                                  post(template+"/clone", pvesim.Config{"newid": "200", "tags": "a"}),
		"not allowed for linked clones":                          post(template+"/clone", pvesim.Config{"newid": "200", "storage": "shared"}),
		"config file already exists":                             post(template+"/clone", pvesim.Config{"newid": "9000"}),
		"wrong file extension":                                   upload("content", "import", "noble.img"),
		"expected 'content'":                                     upload("checksum", "00", "seed.iso"),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v; want %q", err, want)
		}
	}
	if err := post(template+"/config", pvesim.Config{"sshkeys": strings.ReplaceAll(url.QueryEscape(key), "+", "%20")}); err != nil {
		t.Errorf("well-encoded keys: %v", err)
	}
}
