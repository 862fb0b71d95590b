// Package vsphere runs machines on a vCenter, as clones of a template.
//
// A machine's instance UUID is derived from its stamp and set by the request
// that clones it, so no VM of ours ever exists unmarked. Every read names its
// properties: govmomi's decoder panics on some that vCenter sends.
package vsphere

import (
	"cmp"
	"context"
	"net/url"
	"os"
	"strings"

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
}

func configure(b *devfile.Block) provider.Config {
	c := &config{
		url:        b.String("url", os.Getenv("VSPHERE_SERVER")),
		user:       b.String("user", os.Getenv("VSPHERE_USER")),
		password:   b.String("password", os.Getenv("VSPHERE_PASSWORD")),
		datacenter: b.String("datacenter", ""),
		caFile:     b.File("ca_file"),
		insecure:   b.Bool("insecure", false),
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

// Diagnose logs in and looks for the datacenter.
func (c *config) Diagnose(ctx context.Context, env provider.Env) []provider.Finding {
	const connection, datacenter = "vSphere connection", "vSphere datacenter"
	v, err := c.connect(ctx, env, c.url)
	if err != nil {
		return []provider.Finding{failure(connection, err)}
	}
	defer func() { _ = v.Close() }()
	findings := []provider.Finding{{Check: connection, Severity: provider.OK, Detail: v.client.ServiceContent.About.FullName + " at " + v.client.URL().Host}}
	if c.insecure {
		findings = append(findings, provider.Finding{
			Check: "vSphere certificate", Severity: provider.Warning, Detail: "it is not verified",
			Fix: "replace insecure = true with ca_file.",
		})
	}
	found, err := func() (found entity, err error) {
		defer explain(&err)
		return v.datacenter(ctx)
	}()
	if err != nil {
		return append(findings, failure(datacenter, err))
	}
	return append(findings, provider.Finding{Check: datacenter, Severity: provider.OK, Detail: found.name})
}

func failure(check string, err error) provider.Finding {
	return provider.Finding{Check: check, Severity: provider.Failure, Detail: err.Error(), Fix: cmp.Or(ui.HintOf(err), `check the provider "vsphere" block.`)}
}
