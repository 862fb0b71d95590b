package libvirt

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	lv "github.com/digitalocean/go-libvirt"

	"devbox/internal/provider"
	"devbox/internal/ui"
)

// errKVM marks a failure that emulation would not have had.
var errKVM = errors.New("KVM does not work")

var (
	// Enterprise Linux's QEMU begins every message with "qemu-kvm:".
	kvmComplaint = regexp.MustCompile(`initialize kvm|kvm kernel module|/dev/kvm|\skvm[_:]|'kvm'|\skvm (is )?not|requires kvm`)
	// Mostly it is QEMU that notices, when it cannot talk to virtiofsd.
	virtiofsdDeath = regexp.MustCompile(`virtiofsd died|-fs\.sock|vhost-user-fs`)
	missing9p      = regexp.MustCompile(`'virtio-9p-pci' is not a valid|fsdev support is disabled|option group 'fsdev'`)
	hiddenFolder   = regexp.MustCompile(`(/home/[^/]+|/root)/\.[^/]+/.*permission denied`)
	diskFull       = regexp.MustCompile(`(?i)no space left on device|disk quota exceeded`)
)

const freeSpaceHint = "free some space; `devbox list` shows the machines, and `devbox box prune` removes unused boxes."

// explainStart adds what to do to libvirt's refusal to define or start a domain. Its codes are too coarse to go by.
func (u uri) explainStart(err error, domain, domainType string) error {
	if err == nil || errors.Is(err, lv.ErrInterrupted) {
		return err
	}
	// The domain's name is the user's, and could hold any of the words looked for.
	text := strings.ToLower(strings.ReplaceAll(err.Error(), domain, ""))
	said := ui.LastLines(err.Error(), 1)
	switch {
	case domainType == kvm && kvmComplaint.MatchString(text):
		return ui.Errorf("%w: %s", errKVM, said).WithHint(kvmHint)
	case diskFull.MatchString(text):
		return ui.Errorf("%w: %s", provider.ErrNoSpace, said).WithHint(freeSpaceHint)
	case !u.session && hiddenFolder.MatchString(text):
		return ui.Errorf("QEMU may not read a pool below a hidden folder of a home, which AppArmor closes to libvirt: %s", said).
			WithHint("leave pool out, or name one that is elsewhere.")
	case u.session && strings.Contains(text, "cannot limit core file size"):
		return ui.Errorf("the session daemon was started with a limit on core files, as under sudo: %s", said).
			WithHint("put max_core = 0 in ~/.config/libvirt/qemu.conf, and end that daemon.")
	case virtiofsdDeath.MatchString(text):
		return u.explainVirtiofsd(domain, said)
	case strings.Contains(text, "virtiofsd"):
		return ui.Errorf("a mount cannot be shared: %s", said).WithHint(`install virtiofsd, or use type = "two-way".`)
	case missing9p.MatchString(text):
		return ui.Errorf("a mount cannot be shared, because this QEMU is built without 9p: %s", said).
			WithHint(`install virtiofsd, which a session can use from libvirt 10; or use type = "two-way".`)
	case strings.Contains(text, "graphics are not supported"):
		return ui.Errorf("this QEMU lacks the display: %s", said).
			WithHint(`use graphics = "vnc". Enterprise Linux 9 and later have no SPICE; elsewhere it is a package of its own.`)
	case strings.Contains(text, "passt") || strings.Contains(text, "network backend 'user' is not compiled"):
		return noUserNetwork(said)
	case strings.Contains(text, "cpu model"):
		return ui.Errorf("QEMU cannot run the cpu_model: %s", said).
			WithHint("leave it out, or choose one that `virsh cpu-models x86_64` lists.")
	case strings.Contains(text, "firmware"):
		return ui.Errorf("no UEFI firmware is installed for this machine: %s", said).WithHint(doctorHint)
	case strings.Contains(text, "cannot allocate memory"):
		return ui.Errorf("the host lacks the memory: %s", said).WithHint("halt other machines, or lower memory.")
	case strings.Contains(text, "bridge") || strings.Contains(text, "cannot get interface"):
		return ui.Errorf("a bridge cannot be joined: %s", said).
			WithHint("the bridge must exist on the hypervisor, and for a session daemon be allowed in /etc/qemu/bridge.conf.")
	}
	return ui.Errorf("%w", err).WithHint(doctorHint)
}

// explainRevert knows the releases that cannot go back to a snapshot, unless a distribution has mended them.
func explainRevert(err error, version uint64) error {
	if !refused(err) || version < 11_002_000 || version >= 11_004_000 {
		return err
	}
	return ui.Errorf("%w", err).WithHint("libvirt 11.2 and 11.3 have a fault in restoring snapshots; upgrade to 11.4 or later. The snapshot stays.")
}

// explainFullPool names the cause of a refusal that comes from lack of room. libvirt's own words often do not.
func (j *job) explainFullPool(err error) error {
	if !refused(err) || errors.Is(err, provider.ErrNoSpace) || !diskFull.MatchString(err.Error()) && !j.isPoolFull(j.notes.Pool) {
		return err
	}
	return ui.Errorf("%w: %w", provider.ErrNoSpace, err).WithHint(freeSpaceHint)
}

func (s *session) isPoolFull(name string) bool {
	p, _ := s.findPool(name)
	return p != nil && p.freeSpace() < noSpace
}

func noUserNetwork(said string) error {
	return ui.Errorf("this QEMU has no user-mode network (slirp), through which devbox reaches a guest: %s", said).
		WithHint("install a QEMU that is built with slirp: %s", provider.InstallCommand(qemuPackages))
}

// explainVirtiofsd gives virtiofsd's own reason, which is only in a log that libvirt's API does not offer.
func (u uri) explainVirtiofsd(domain, said string) error {
	dir := "/var/log/libvirt/qemu"
	if u.session {
		cache, _ := os.UserCacheDir()
		dir = filepath.Join(cache, "libvirt/qemu/log")
	}
	pattern := filepath.Join(dir, domain+"-fs*-virtiofsd.log")
	logs, _ := filepath.Glob(pattern)
	var reasons []string
	for _, log := range logs {
		if text, _ := os.ReadFile(log); len(text) > 0 {
			reasons = append(reasons, ui.LastLines(string(text), 2))
		}
	}
	if reasons != nil {
		said = strings.Join(reasons, "\n")
	}
	return ui.Errorf("a mount cannot be shared, because virtiofsd stopped: %s", said).
		WithHint(`its log is %s; type = "two-way" needs no virtiofsd.`, pattern)
}

var missingHelper = regexp.MustCompile(`(virt(storage|network|log)d)-sock`)

// explainDaemon names the cause where libvirt refuses this user, or lacks one of its modular daemons.
func (u uri) explainDaemon(err error) error {
	if hasCode(err, lv.ErrAuthFailed, lv.ErrAuthCancelled, lv.ErrAuthUnavailable, lv.ErrAccessDenied) {
		return ui.Errorf("%w", err).WithHint("%s", u.accessHint())
	}
	if refused(err) && !u.session {
		if helper := missingHelper.FindStringSubmatch(err.Error()); helper != nil {
			return ui.Errorf("libvirt's %s is not running: %w", helper[1], err).
				WithHint("sudo systemctl enable --now %s.socket", helper[1])
		}
	}
	return err
}
