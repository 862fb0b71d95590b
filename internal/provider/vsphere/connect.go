package vsphere

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/url"
	"os"
	"time"

	"github.com/vmware/govmomi/fault"
	"github.com/vmware/govmomi/property"
	"github.com/vmware/govmomi/vim25"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"

	"devbox/internal/provider"
	"devbox/internal/ui"
)

const (
	connectLimit = 30 * time.Second
	// tidyLimit bounds a request that is sent even after an interruption.
	tidyLimit = 2 * time.Second
)

// vcenter is a session with one vCenter.
type vcenter struct {
	config    *config
	env       provider.Env
	client    *vim25.Client
	session   *session
	collector *property.Collector
}

var _ interface {
	provider.Provider
	provider.Suspender
	provider.Snapshotter
	provider.Updater
} = (*vcenter)(nil)

func (c *config) Connect(ctx context.Context, env provider.Env, endpoint string) (provider.Provider, error) {
	v, err := c.connect(ctx, env, endpoint)
	if err != nil {
		return nil, err
	}
	return v, nil
}

func (c *config) connect(ctx context.Context, env provider.Env, endpoint string) (_ *vcenter, err error) {
	defer explain(&err)
	u, err := parseURL(endpoint)
	if err != nil {
		return nil, err
	}
	if c.user == "" || c.password == "" {
		return nil, ui.Errorf("no login for vCenter %s", u.Host).
			WithHint(`set VSPHERE_USER and VSPHERE_PASSWORD, or user and password in the provider "vsphere" block.`)
	}
	wire, err := c.soapClient(u)
	if err != nil {
		return nil, err
	}
	defer env.Task.Wait("connecting to " + u.Host).End()
	ctx, cancel := context.WithTimeout(ctx, connectLimit)
	defer cancel()

	client, err := vim25.NewClient(ctx, wire)
	if err != nil {
		return nil, unreachable(u.Host, err)
	}
	if !client.IsVC() {
		return nil, ui.Errorf("%s is an ESXi host, which cannot clone", u.Host).WithHint("set url to the vCenter that manages it.")
	}
	s := &session{wire: wire, log: env.Task, credentials: types.Login{This: *client.ServiceContent.SessionManager, UserName: c.user, Password: c.password, Locale: "en_US"}}
	s.conceal(c.password)
	if err := s.login(ctx, 0); fault.Is(err, &types.InvalidLogin{}) {
		return nil, ui.Errorf("vCenter %s refused the user or password", u.Host).
			WithHint("check VSPHERE_USER and VSPHERE_PASSWORD; a user has a domain, as in me@vsphere.local.")
	} else if err != nil {
		return nil, unreachable(u.Host, err)
	}
	client.RoundTripper = s
	env.Task.Debugf("vsphere: %s", ui.Printable(client.ServiceContent.About.FullName))
	return &vcenter{config: c, env: env, client: client, session: s, collector: property.DefaultCollector(client)}, nil
}

func (c *config) soapClient(u *url.URL) (*soap.Client, error) {
	wire := soap.NewClient(u, c.insecure)
	wire.UserAgent = "devbox"
	if c.caFile == "" {
		return wire, nil
	}
	// SetRootCAs would split the path at each colon.
	text, err := os.ReadFile(c.caFile)
	if err != nil {
		return nil, ui.Errorf("ca_file: %w", err).WithHint("make it readable, or name another file.")
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(text) {
		return nil, ui.Errorf("ca_file %s holds no PEM certificate", c.caFile).WithHint("a vCenter offers its own at https://%s/certs/download.zip.", u.Host)
	}
	wire.DefaultTransport().TLSClientConfig.RootCAs = roots
	return wire, nil
}

func unreachable(host string, err error) error {
	if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return ui.Errorf("the certificate of vCenter %s is not trusted: %w", host, untrusted.Err).
			WithHint(`set ca_file in the provider "vsphere" block to its CA's certificate, and use the name that it was issued for.`)
	}
	return ui.Errorf("vCenter %s does not answer: %w", host, ui.NetworkCause(err)).WithHint("check url or VSPHERE_SERVER, and the network or VPN.")
}

// Close logs out, since a vCenter allows only so many sessions. One that cannot be ended expires.
func (v *vcenter) Close() (err error) {
	defer explain(&err)
	ctx, cancel := context.WithTimeout(context.Background(), tidyLimit)
	defer cancel()
	_, _ = methods.Logout(ctx, v.session.wire, &types.Logout{This: v.session.credentials.This})
	v.session.wire.CloseIdleConnections()
	return nil
}

// explain is deferred by every way into this package. It turns a panic into an error, and explains a missing privilege.
func explain(err *error) {
	if cause := recover(); cause != nil {
		*err = ui.Errorf("the vSphere library could not handle vCenter's answer: %v", cause).
			WithHint("run the command again; if this repeats, report it with the vCenter's version.")
		return
	}
	var denied *types.NoPermission
	if *err == nil || ui.HintOf(*err) != "" {
		return
	}
	if _, ok := fault.As(*err, &denied); ok {
		*err = ui.Errorf("%w", *err).WithHint("the user needs %s; docs/vsphere.md lists all privileges.", cmp.Or(denied.PrivilegeId, "a further privilege"))
	}
}
