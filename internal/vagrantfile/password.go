package vagrantfile

import (
	"slices"

	"devbox/internal/lazy"
)

var (
	appendsToConfig = lazy.Regexp(`(>>|tee +(-a|--append)) *["']?/etc/ssh/sshd_config(["'\s]|$)`)
	namesDropIn     = lazy.Regexp(`sshd_config\.d/(50-cloud-init|60-cloudimg-settings)\.conf`)
)

// preparePasswordLogins adds a step that leaves them off, but makes the project's way of switching them on work.
func (c *converter) preparePasswordLogins(m *machine) {
	text := c.habits.passwordLogins
	if text == "" {
		return
	}
	var script string
	if c.reveal(m.user) == "vagrant" {
		script = "echo vagrant:vagrant | chpasswd\n"
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(namesDropIn().FindAllString(text, -1)))) {
		script += "echo 'PasswordAuthentication no' >>/etc/ssh/" + name + "\n"
	}
	if namesDropIn().MatchString(text) {
		script += "sed -i '/^PasswordAuthentication no/d' /etc/ssh/sshd_config\n"
	}
	if appendsToConfig().MatchString(text) {
		script += "echo 'Match all' >>/etc/ssh/sshd_config # so that lines added below beat those above\n"
	}
	if script != "" {
		b := m.add("provision", "shell")
		b.notef(c.Start, "the project switches password logins on, so this step sets what its box had for them")
		b.set("name", `"box-password"`)
		b.set("inline", c.script(script))
	}
}
