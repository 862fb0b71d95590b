package libvirt

import (
	"errors"
	"io/fs"
	"regexp"

	"devbox/internal/provider"
)

// nftablesVersion is the first libvirt that may write its rules with nftables.
const nftablesVersion = 10_004_000

var iptablesBackend = regexp.MustCompile(`(?m)^\s*firewall_backend\s*=\s*"iptables"`)

// firewalls warns of those on this computer that get in the way of private networks. Only root could read their rules.
func (e *examination) firewalls(root fs.FS, version uint64) {
	exists := func(name string) bool {
		_, err := fs.Stat(root, name)
		return err == nil
	}
	settings, _ := fs.ReadFile(root, "etc/libvirt/network.conf") // most hosts set nothing there
	if exists("sys/class/net/docker0") && version >= nftablesVersion && !iptablesBackend.Match(settings) {
		e.fault("Docker", provider.Warning,
			errors.New("if libvirt uses nftables, Docker's firewall drops the traffic of private networks"),
			`if machines do not reach each other, set firewall_backend = "iptables" in /etc/libvirt/network.conf, and restart libvirt`)
	}
	if exists("run/firewalld") {
		e.fault("firewalld", provider.Warning,
			errors.New("its libvirt zone keeps guests from this computer's servers on a private network"),
			"use 10.0.2.2 in the guest, or run `sudo firewall-cmd --zone=libvirt --add-port=PORT/tcp`")
	}
}
