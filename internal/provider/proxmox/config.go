// Package proxmox runs machines on Proxmox VE, as clones of a template, through its API alone.
//
// The cluster is shared, VM ids are reused, and any reply can be lost. So a VM
// is ours only while its description bears our mark, and every change is a step
// that looks at the VM first and can be repeated.
package proxmox

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"net/url"
	"os"
	"regexp"
	"strings"

	"devbox/internal/devfile"
	"devbox/internal/provider"
	"devbox/internal/ui"
)

// Kind is Proxmox VE's entry in the table of providers.
var Kind = provider.Kind{Name: "proxmox", Can: provider.Abilities{TagVLANs: true}, Configure: func(b *devfile.Block) provider.Config { return configure(b) }}

const (
	urlVariable   = "PROXMOX_VE_ENDPOINT"
	tokenVariable = "PROXMOX_VE_API_TOKEN"
)

// The ids that Proxmox takes.
const lowestID, highestID = 100, 999_999_999

// config is the provider block.
type config struct {
	url, token string
	caFile     string
	insecure   bool
	limits     limits
	// machines is what the Devfile declares, for Diagnose.
	machines []declared
}

func configure(b *devfile.Block) *config {
	c := &config{
		url:      b.String("url", ""),
		token:    b.String("token", ""),
		caFile:   b.File("ca_file"),
		insecure: b.Bool("insecure", false),
		limits:   defaultLimits,
	}
	c.limits.firstID = b.Int("random_vm_id_start", c.limits.firstID, lowestID, highestID)
	c.limits.lastID = b.Int("random_vm_id_end", c.limits.lastID, lowestID, highestID)
	if c.limits.firstID > c.limits.lastID {
		b.Faultf("", "the range of VM ids from %d to %d is empty", c.limits.firstID, c.limits.lastID).
			WithHint("set both random_vm_id_start and random_vm_id_end, the lower one first.")
	}
	// A fault quotes its source line, so a url or token that may hold a secret is judged only on connecting.
	if c.insecure && c.caFile != "" {
		b.Faultf("insecure", "insecure = true would ignore ca_file").WithHint("remove one of them.")
	}
	c.url = strings.TrimSpace(cmp.Or(c.url, os.Getenv(urlVariable)))
	c.token = strings.TrimSpace(cmp.Or(c.token, os.Getenv(tokenVariable)))
	return c
}

// Endpoint is the server's URL without the API's path.
func (c *config) Endpoint() (string, error) {
	if c.url == "" {
		return "", ui.Errorf("the Proxmox server's URL is not set").WithHint(`set url in provider "proxmox", or %s.`, urlVariable)
	}
	u, err := url.Parse(c.url)
	if err != nil || u.Scheme != "https" || u.Hostname() == "" || u.User != nil || u.RawQuery != "" {
		return "", ui.Errorf("the Proxmox url must start with https:// and hold no credentials or query").
			WithHint(`write it as "https://pve.example.com:8006", and give the token in %s.`, tokenVariable)
	}
	return "https://" + u.Host + strings.TrimSuffix(strings.TrimRight(u.EscapedPath(), "/"), apiRoot), nil
}

// token is an API token. Its id is no secret: Proxmox writes it into every task's name.
type token struct{ id, secret string }

func parseToken(text string) (token, error) {
	if text == "" {
		return token{}, ui.Errorf("no Proxmox API token is set").WithHint(`set %s, or token in provider "proxmox".`, tokenVariable)
	}
	parts := regexp.MustCompile(`^(?:PVEAPIToken=)?([^\s\x00-\x1f:]+@[\w.-]+![\w.-]+)=([!-~]+)$`).FindStringSubmatch(text)
	if parts == nil {
		return token{}, ui.Errorf("the Proxmox API token is malformed").WithHint("write it as USER@REALM!TOKENID=SECRET.")
	}
	return token{id: parts[1], secret: parts[2]}, nil
}

func (c *config) tls() (*tls.Config, error) {
	settings := &tls.Config{MinVersion: tls.VersionTLS12, InsecureSkipVerify: c.insecure}
	if c.caFile == "" {
		return settings, nil
	}
	text, err := os.ReadFile(c.caFile)
	if err != nil {
		return nil, ui.Errorf("ca_file: %w", err)
	}
	if settings.RootCAs = x509.NewCertPool(); !settings.RootCAs.AppendCertsFromPEM(text) {
		return nil, ui.Errorf("ca_file %s holds no PEM certificate", c.caFile).WithHint("copy /etc/pve/pve-root-ca.pem from any node.")
	}
	return settings, nil
}

// Connect checks that the server answers and takes the token.
func (c *config) Connect(ctx context.Context, env provider.Env, endpoint string) (provider.Provider, error) {
	connected, err := c.connect(ctx, env, endpoint)
	if err != nil {
		return nil, err
	}
	return connected, nil
}

var (
	_ provider.Doctor      = (*config)(nil)
	_ provider.Suspender   = (*cluster)(nil)
	_ provider.Snapshotter = (*cluster)(nil)
	_ provider.Updater     = (*cluster)(nil)
	_ provider.Terminal    = (*cluster)(nil)
	_ provider.Pruner      = (*cluster)(nil)
)
