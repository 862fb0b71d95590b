package libvirt

import (
	"bytes"
	"fmt"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"

	lv "github.com/digitalocean/go-libvirt"
	"golang.org/x/sys/unix"

	"devbox/internal/guest"
)

// The system daemon probes QEMU with CAP_DAC_OVERRIDE, so the probe can open a /dev/kvm that QEMU's user cannot.
// libvirt then takes its own result for outdated, and probes again at each use: once for every device of a domain.
// So on such a host domains name a launcher as their emulator, a script that runs QEMU without that capability.
// Its probe finds no KVM, which is true, and libvirt keeps the result.

const (
	kvmDevice   = "/dev/kvm"
	slowLibvirt = "so libvirt probes QEMU again at each call, which can add a minute to a start"
)

// userWithoutKVM returns the name of QEMU's user, if libvirt found KVM and that user may not open it.
func (h *host) userWithoutKVM(arch string) string {
	var device unix.Stat_t
	if !h.offers(arch, kvm) || unix.Stat(kvmDevice, &device) != nil {
		return ""
	}
	if size, _ := unix.Getxattr(kvmDevice, "system.posix_acl_access", nil); size > 0 {
		return "" // the mode does not tell
	}
	uid, gid := h.qemuIDs()
	account, err := user.LookupId(uid)
	if err != nil {
		return ""
	}
	groups, err := account.GroupIds()
	if err != nil || mayOpen(device, uid, append(groups, gid)) {
		return ""
	}
	return account.Username
}

func (h *host) qemuIDs() (uid, gid string) {
	for _, model := range h.caps.Host.SecModel {
		if model.Name == "dac" && len(model.Labels) > 0 {
			uid, gid, _ = strings.Cut(strings.ReplaceAll(model.Labels[0].Value, "+", ""), ":")
		}
	}
	return uid, gid
}

func mayOpen(file unix.Stat_t, uid string, groups []string) bool {
	const readWrite = 0o6
	switch {
	case uid == "0":
		return true
	case uid == strconv.Itoa(int(file.Uid)):
		return file.Mode>>6&readWrite == readWrite
	case slices.Contains(groups, strconv.Itoa(int(file.Gid))):
		return file.Mode>>3&readWrite == readWrite
	}
	return file.Mode&readWrite == readWrite
}

// kvmAccessFix is the command that gives /dev/kvm to its group. Where udev runs, a plain chmod would not last.
func kvmAccessFix() string {
	if _, err := os.Stat("/run/udev/control"); err != nil {
		return "run `sudo chgrp kvm /dev/kvm && sudo chmod 660 /dev/kvm`, " +
			"and add that to what starts this host or container, since /dev is made anew each time"
	}
	return `echo 'KERNEL=="kvm", GROUP="kvm", MODE="0660"' | sudo tee /etc/udev/rules.d/99-kvm.rules` +
		" && sudo udevadm control --reload && sudo udevadm trigger /dev/kvm"
}

func (h *host) kvmDenial() string {
	return fmt.Sprintf("QEMU's user %s may not open %s", h.kvmDeniedTo, kvmDevice)
}

// ensureLauncher returns the launcher's path, or why there can be none.
func (s *session) ensureLauncher(h *host, arch string) (string, error) {
	for _, model := range h.caps.Host.SecModel {
		if model.Name == "apparmor" || model.Name == "selinux" {
			return "", fmt.Errorf("%s lets libvirt run only the installed QEMU", model.Name)
		}
	}
	logs, err := s.ensurePool(logPool)
	if err != nil {
		return "", err
	}
	// libvirt probes again when the file changes, so it names QEMU's version.
	script := fmt.Sprintf("#!/bin/sh\n# devbox's machines start QEMU (%d) with this.\nexec setpriv --inh-caps=-all %s \"$@\"\n",
		h.qemuVersion, guest.Words(h.guest(arch).Emulator))
	name := s.ownPrefix() + "qemu"
	if err := logs.ensureScript(name, []byte(script)); err != nil {
		return "", err
	}
	if _, err := s.lv.ConnectGetDomainCapabilities(lv.OptString{logs.path(name)}, nil, nil, nil, 0); err != nil {
		return "", err
	}
	return logs.path(name), nil
}

// ensureScript leaves a volume alone that has the right text already.
func (p *pool) ensureScript(name string, script []byte) error {
	release, err := p.lock("launcher").Acquire(p.ctx, p.task)
	if err != nil {
		return err
	}
	defer release()
	var present bytes.Buffer
	if p.read(name, &present, 0, 0) == nil && bytes.Equal(present.Bytes(), script) {
		return nil
	}
	if err := p.remove(name); err != nil {
		return err
	}
	def := volumeDef(name, "raw", 0, nil)
	def.Target.Permissions.Mode = "0755"
	if err := p.createFrom(def); err != nil {
		return err
	}
	return p.write(name, bytes.NewReader(script), int64(len(script)))
}
