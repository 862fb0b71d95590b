package proxmox_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// The programs here are stand-ins that note their arguments. A package manager succeeds at its second try.
func TestAgentScript(t *testing.T) {
	const (
		note    = "#!/bin/sh\necho \"${0##*/} $*\" >>\"$PATH/log\"\n"
		manager = note + `case $* in *qemu-guest-agent) [ -e "$PATH/tried" ] && /bin/cp "$PATH/sleep" "$PATH/qemu-ga"; : >"$PATH/tried" ;; esac`
		start   = "systemctl --no-block start qemu-guest-agent\n"
		apt     = "apt-get -q update\napt-get -qy -o DPkg::Lock::Timeout=120 install --no-install-recommends qemu-guest-agent\n"
		dnf     = "dnf -y install qemu-guest-agent\n"
	)
	for want, programs := range map[string][]string{
		start: {"apt-get", "qemu-ga"},
		"sleep 0\n" + apt + "sleep 5\n" + apt + start: {"apt-get"},
		"sleep 0\n" + dnf + "sleep 5\n" + dnf + start: {"dnf", "yum"},
	} {
		dir := t.TempDir()
		for _, name := range programs {
			must(t, os.WriteFile(filepath.Join(dir, name), []byte(manager), 0o700))
		}
		for _, name := range []string{"sleep", "systemctl"} {
			must(t, os.WriteFile(filepath.Join(dir, name), []byte(note), 0o700))
		}
		script := exec.Command("/bin/sh", "agent.sh")
		script.Env = []string{"PATH=" + dir}
		must(t, script.Run())
		if got, err := os.ReadFile(filepath.Join(dir, "log")); string(got) != want {
			t.Errorf("with %q, it ran:\n%s%v\nwant:\n%s", programs, got, err, want)
		}
	}
}
