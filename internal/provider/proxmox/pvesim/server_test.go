package pvesim_test

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	pve "github.com/luthermonson/go-proxmox"

	"devbox/internal/provider/proxmox/pvesim"
)

const template = "/nodes/pve1/qemu/9000"

func connect(t *testing.T, sim *pvesim.Server) *pve.Client {
	t.Helper()
	id, secret, _ := strings.Cut(pvesim.Token, "=")
	return pve.NewClient(sim.URL+"/api2/json", pve.WithHTTPClient(&http.Client{Transport: &http.Transport{}}), pve.WithAPIToken(id, secret), pve.WithRootCAFile(sim.CAFile))
}

func TestRefusesWhatProxmoxRefuses(t *testing.T) {
	client := connect(t, pvesim.New(t, pvesim.Options{}))
	const key = "ssh-ed25519 AAAA+b/c= me@host"
	post := func(path string, params pvesim.Config) error { return client.Post(t.Context(), path, params, nil) }
	upload := func(fields pvesim.Config, name string) error {
		return client.UploadReader("/nodes/pve1/storage/local/upload", fields, name, strings.NewReader("x"), 1, nil)
	}
	for want, err := range map[string]error{
		"500 Configuration file 'nodes/pve1/qemu-server/1.conf'": client.Get(t.Context(), "/nodes/pve1/qemu/1/config", nil),
		"501 Unexpected content":                                 client.Req(t.Context(), http.MethodDelete, template, []byte("{}"), nil),
		"invalid urlencoded string":                              post(template+"/config", pvesim.Config{"sshkeys": url.QueryEscape(key)}),
		"not defined in schema":                                  post(template+"/clone", pvesim.Config{"newid": "200", "tags": "a"}),
		"not allowed for linked clones":                          post(template+"/clone", pvesim.Config{"newid": "200", "storage": "shared"}),
		"config file already exists":                             post(template+"/clone", pvesim.Config{"newid": "9000"}),
		"wrong file extension":                                   upload(pvesim.Config{"content": "import"}, "noble.img"),
		"expected 'content'":                                     upload(pvesim.Config{"checksum": "00"}, "seed.iso"),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v; want %q", err, want)
		}
	}
	if err := post(template+"/config", pvesim.Config{"sshkeys": pve.EncodeSSHKeys(key)}); err != nil {
		t.Errorf("well-encoded keys: %v", err)
	}
}
