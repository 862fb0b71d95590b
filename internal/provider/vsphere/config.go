// Package vsphere runs machines on a vCenter, as clones of a template.
//
// A machine's instance UUID is derived from its stamp and set by the request
// that clones it, so no VM of ours ever exists unmarked. Every read names its
// properties: govmomi's decoder panics on some that vCenter sends.
package vsphere

import (
	"net/url"
	"os"
	"strings"
	"time"

	"devbox/internal/devfile"
	"devbox/internal/provider"
	"devbox/internal/ui"
)

const kindName = "vsphere"

// Kind is this provider's entry in the table.
var Kind = provider.Kind{Name: kindName, Configure: configure}

type config struct {
	url            string
	user, password string
	datacenter     string
	caFile         string
	insecure       bool
	// routeGrace is how long a guest with an address may take to get a default route. Some networks have none.
	routeGrace time.Duration
	// machines is what the Devfile declares, for Diagnose.
	machines []declared
}

func configure(b *devfile.Block) provider.Config {
	c := &config{
		url:        b.String("url", os.Getenv("VSPHERE_SERVER")),
		user:       b.String("user", os.Getenv("VSPHERE_USER")),
		password:   b.String("password", os.Getenv("VSPHERE_PASSWORD")),
		datacenter: b.String("datacenter", ""),
		caFile:     b.File("ca_file"),
		insecure:   b.Bool("insecure", false),
		routeGrace: 30 * time.Second,
	}
	if c.insecure && c.caFile != "" {
		b.Faultf("insecure", "insecure = true would ignore ca_file").WithHint("remove one of them.")
	}
	return c
}

func (c *config) Endpoint() (string, error) {
	u, err := parseURL(c.url)
	if err != nil {
		return "", err
	}
	return u.String(), nil
}

// parseURL never quotes the text, which may hold a password. For the same
// reason a bad url is no Devfile fault: that would show its line.
func parseURL(text string) (*url.URL, error) {
	const hint = `set url = "https://vc.example.com" in the provider "vsphere" block, or VSPHERE_SERVER.`
	if text = strings.TrimSpace(text); text == "" {
		return nil, ui.Errorf("no vCenter is named").WithHint(hint)
	}
	if strings.Contains(text, "@") {
		return nil, ui.Errorf("the vCenter's url holds a user or password").WithHint("move them to VSPHERE_USER and VSPHERE_PASSWORD.")
	}
	if !strings.Contains(text, "://") {
		text = "https://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" {
		return nil, ui.Errorf("the vCenter's url is not a URL").WithHint(hint)
	}
	if u.Scheme != "https" {
		return nil, ui.Errorf("the vCenter's url must start with https://").WithHint(hint)
	}
	// A URL copied from the web client has a path of its own, but the API is always at /sdk.
	return &url.URL{Scheme: u.Scheme, Host: strings.ToLower(u.Host), Path: "/sdk"}, nil
}
