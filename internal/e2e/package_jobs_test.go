//go:build guests

package e2e

import (
	"strings"
	"testing"
)

func TestLongPackageJobsKeepOutOfTheWay(t *testing.T) {
	t.Parallel()
	p := newProject(t, tester, "stale.qcow2", `
machine "web" {
  provision "shell" {
    run    = "always"
    inline = "sleep 5; test $(systemctl is-active apt-daily.service) = inactive; apt-get clean"
  }
}
`)
	const stamp = "/var/lib/systemd/timers/stamp-apt-daily.timer"
	asked := func() string { return p.in("web", "systemctl show --value -p NAccepted mirror.socket") }
	firedAndSkipped := func() {
		t.Helper()
		eventually(t, "the timer to fire", func() bool { return p.in("web", "find "+stamp+" -mmin -60") == stamp })
		p.must("provision")
		equal(t, asked(), "0")
		equal(t, p.in("web", "systemctl is-active apt-daily.timer; systemctl --failed --no-legend"), "active")
	}
	has(t, p.must("up"), "restored from warm image")
	firedAndSkipped()

	// As if the machine were suspended for two days, long after the pause has ended.
	p.in("web", `sudo sh -ec 'systemctl stop apt-daily.timer; date -s "2 days ago"; touch `+stamp+`
		systemctl start apt-daily.timer; echo 0 >/run/devbox-pause'`)
	p.must("suspend")
	p.must("resume")
	firedAndSkipped()

	// Once the pause has ended, the job runs.
	p.in("web", "sudo sh -c 'echo 0 >/run/devbox-pause; systemctl start apt-daily.service'")
	lacks(t, asked(), "^0$")

	// A boot starts the job that it missed before devbox can log in, so provisioning waits for that.
	p.in("web", "sudo touch -d '9 days ago' "+stamp+"; "+quickBoots)
	p.must("halt")
	p.must("up", "--no-provision")
	eventually(t, "the job", func() bool { return !strings.HasPrefix(asked(), "0") })
	p.must("provision")
	p.destroyAll()
}
