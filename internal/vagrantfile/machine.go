package vagrantfile

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"devbox/internal/devfile"
	"devbox/internal/lazy"
	"devbox/internal/ui"
)

// machine is one of Vagrant's machines, and the block that it becomes. The block's label is its name in devbox.
type machine struct {
	*block
	name    string // in Vagrant
	at      Place
	options *settings // of its define

	// layers holds its calls in the order that Vagrant merges them: the outer config, its own, its provider's overrides.
	layers [][]call
	// settings holds all assignments, and the calls that have no converter.
	settings            *settings
	libvirt, virtualbox *settings
	onLibvirt           bool   // it has a libvirt block, so it is read as Vagrant would read it for libvirt
	ownBox              bool   // it keeps the box that it had, and so that box's login
	user                string // that devbox logs in as
	shares              []share
	groups              []string
}

const (
	maxMachines = 1000
	libvirt     = "libvirt"
	virtualbox  = "virtualbox"
)

// converted lists the calls that have a converter of their own.
var converted = []string{
	"vm.define", "vm.provider", "vm.network", "vm.forward_port", "vm.synced_folder", "vm.share_folder", "vm.provision",
	"vm.disk", "vm.cloud_init", "trigger.before", "trigger.after",
}

// calls returns the machine's calls of these names, over all layers.
func (m *machine) calls(names ...string) []call {
	return slices.DeleteFunc(slices.Concat(m.layers...), func(c call) bool { return !slices.Contains(names, c.Name) })
}

// machine finds a machine by its name in Vagrant.
func (c *converter) machine(name string) *machine {
	name = c.reveal(name)
	if i := slices.IndexFunc(c.machines, func(m *machine) bool { return m.name == name }); i >= 0 {
		return c.machines[i]
	}
	return nil
}

func (c *converter) declareMachines() error {
	defines := slices.DeleteFunc(slices.Clone(c.Calls), func(one call) bool { return one.Name != "vm.define" })
	if len(defines) == 0 {
		defines = []call{{Args: []value{{Kind: kindString, Text: "default"}}, At: c.Start}}
	}
	for _, define := range defines {
		m := c.machine(define.arg(0).Text)
		if m == nil {
			if len(c.machines) == maxMachines {
				return ui.Errorf("%s: there are more than the limit of %d machines", define.At.from(c.dir), maxMachines)
			}
			m = &machine{
				block: &block{kind: "machine"}, name: c.reveal(define.arg(0).Text), at: define.At,
				options: &settings{}, layers: [][]call{c.Calls, nil},
			}
			c.machines = append(c.machines, m)
		}
		m.options.set(settingsOf(define.arg(1), define.At).left...)
		m.layers[1] = append(m.layers[1], define.Inner...)
	}
	for _, m := range c.machines {
		m.label = uniqueName(m.name, "machine", func(name string) bool {
			return name == devfile.AllGroup ||
				slices.ContainsFunc(c.machines, func(other *machine) bool { return other != m && (other.label == name || other.name == name) })
		})
		if m.label != m.name {
			m.notef(m.at, "%q is not a valid name for a machine, so it is now %q", m.name, m.label)
		}
		m.merge()
	}
	return nil
}

var notInName = lazy.Regexp(`[^A-Za-z0-9_-]+`)

// uniqueName makes a valid name that is not taken.
func uniqueName(wanted, fallback string, taken func(string) bool) string {
	if devfile.ValidName(wanted) && !taken(wanted) {
		return wanted
	}
	stem := cmp.Or(strings.Trim(notInName().ReplaceAllString(wanted, "-"), "-_"), fallback)
	stem = stem[:min(len(stem), 58)]
	name := stem
	for n := 2; taken(name); n++ {
		name = stem + "-" + strconv.Itoa(n)
	}
	return name
}

// merge chooses the provider that the machine is read for, and gathers its settings.
func (m *machine) merge() {
	providers := m.calls("vm.provider")
	m.onLibvirt = slices.ContainsFunc(providers, func(p call) bool { return p.arg(0).word() == libvirt })
	m.settings, m.libvirt, m.virtualbox = &settings{}, &settings{}, &settings{}
	var overrides []call
	for _, p := range providers {
		switch name := p.arg(0).word(); {
		case name == libvirt:
			m.libvirt.set(p.settings().left...)
			overrides = append(overrides, p.Override...)
		case name != virtualbox:
			m.notef(p.At, "left out: the settings for the provider %s", name)
		case m.onLibvirt:
			m.virtualbox.set(p.settings().left...)
			for _, override := range p.Override {
				if override.Name == "vm.box=" {
					m.settings.add(override) // it counts only if nothing else names a box
				} else {
					m.notef(override.At, "left out: VirtualBox's override of %s, since libvirt's settings are used", strings.TrimSuffix(override.Name, "="))
				}
			}
		default:
			m.virtualbox.set(p.settings().left...)
			overrides = append(overrides, p.Override...)
		}
	}
	m.layers = append(m.layers, overrides)
	for _, one := range slices.Concat(m.layers...) {
		if !slices.Contains(converted, one.Name) {
			m.settings.add(one)
		}
	}
}

func (c *converter) convertSettings(m *machine) {
	hostname := m.settings.take("vm.hostname", "vm.host_name")
	if hostname.Text == "" && devfile.ValidHostname(m.name) && len(m.name) < 64 {
		hostname.Text = m.name // if it had to be renamed, an inventory can still find it
	}
	if real := c.reveal(hostname.Text); real != "" && (!devfile.ValidHostname(real) || len(real) > 63) {
		m.notef(hostname.at, "left out: config.%s, which is not a valid host name", hostname)
	} else if real != "" && real != m.label {
		m.set("hostname", c.quote(hostname.Text))
	}

	primary := m.options.take("primary")
	if primary.isTrue() && !slices.ContainsFunc(c.machines, func(other *machine) bool { return other.get("primary") != "" }) {
		m.set("primary", "true")
	}
	if autostart := m.options.take("autostart"); autostart.name != "" && !autostart.isTrue() {
		m.set("autostart", "false")
	}
	m.note(m.options.rest("the option ")...)

	if timeout := m.settings.take("vm.boot_timeout"); time.Duration(c.integer(timeout.value))*time.Second >= devfile.DefaultBootTimeout {
		m.set("boot_timeout", quoteLiteral(strconv.Itoa(c.integer(timeout.value))+"s"))
	} else if timeout.isTrue() {
		m.notef(timeout.at, "left out: config.%s, since devbox waits longer by default", timeout)
	}
	c.convertAliases(m)
	c.convertSSH(m)
	c.convertCloudInit(m)

	m.settings.takeUsual("vm.box_check_update=false", "vm.guest=linux", "vm.communicator=ssh", "vbguest.auto_update=false")
}

// convertAliases takes the settings of vagrant-hostmanager and vagrant-hostsupdater.
func (c *converter) convertAliases(m *machine) {
	var aliases []string
	for _, name := range []string{"hostmanager.aliases", "hostsupdater.aliases"} {
		given := m.settings.take(name)
		for alias := range strings.FieldsSeq(strings.Join(given.texts(), " ")) {
			if !devfile.ValidHostname(c.reveal(alias)) {
				m.notef(given.at, "left out: the alias %q, which is not a valid host name", alias)
			} else if !slices.Contains(aliases, alias) {
				aliases = append(aliases, alias)
			}
		}
	}
	m.set("aliases", c.quoteAll(aliases))
	if hosts := m.settings.take("hostmanager.manage_host"); hosts.isTrue() {
		m.notef(hosts.at, "left out: config.%s. Guests know each other's names, but your own /etc/hosts is not changed", hosts)
	}
	m.settings.takeUsual("hostmanager.enabled", "hostmanager.manage_guest=true", "hostmanager.ignore_private_ip=false", "hostmanager.include_offline=true")
}

var validUser = lazy.Regexp(`^[A-Za-z_][A-Za-z0-9_.-]{0,31}$`)

func (c *converter) convertSSH(m *machine) {
	ssh := m.add("ssh", "")
	m.user = "vagrant"
	if user := m.settings.take("ssh.username"); validUser().MatchString(c.reveal(user.Text)) {
		m.user = user.Text
	} else if user.isTrue() {
		ssh.notef(user.at, "left out: config.%s, which is not a valid user name", user)
	}
	ssh.set("user", c.quote(m.user))
	shell := m.settings.take("ssh.shell")
	if words := strings.Fields(shell.word()); len(words) > 0 && devfile.ValidShell(words[0]) {
		ssh.set("shell", quoteLiteral(words[0]))
	} else if !strings.HasPrefix(m.get("box"), `"alpine/`) { // its cloud image has no bash
		ssh.set("shell", `"bash"`)
	}
	if m.settings.take("ssh.forward_agent").isTrue() {
		ssh.set("forward_agent", "true")
	}
	if insert := m.settings.take("ssh.insert_key"); insert.isFalse() && m.ownBox {
		ssh.set("insert_key", "false")
	} else if insert.isFalse() {
		ssh.notef(insert.at, "left out: config.%s. Vagrant's public key opens no machine here; `devbox exec` gives ssh and Ansible the right one", insert)
	}
	if !m.ownBox {
		return // a password or a key was that of the old box
	}
	if password := m.settings.take("ssh.password"); password.isTrue() {
		ssh.set("password", c.quote(password.Text))
	}
	keys := m.settings.take("ssh.private_key_path")
	if i := slices.IndexFunc(keys.texts(), c.exists); i >= 0 {
		ssh.set("private_key", c.quote(c.portable(keys.texts()[i])))
	} else if keys.isTrue() {
		ssh.notef(keys.at, "left out: config.%s, which does not exist", keys)
	}
}

func (c *converter) convertCloudInit(m *machine) {
	for _, one := range m.calls("vm.cloud_init") {
		s := one.settings()
		described := s.summary()
		path, inline := s.take("path"), s.take("inline")
		switch {
		case m.get("cloud_init") != "" || s.take("content_type").word() != "text/cloud-config":
			m.notef(one.At, "left out: config.vm.cloud_init (%s); add it to cloud_init yourself", described)
		case c.exists(path.Text):
			m.set("cloud_init", "file("+c.quote(c.portable(path.Text))+")")
		case inline.isTrue():
			text := strings.TrimPrefix(dedent(inline.Text), "#cloud-config\n")
			m.set("cloud_init", c.script("#cloud-config\n"+text))
		default:
			m.notef(one.At, "left out: config.vm.cloud_init, since %s does not exist", path.Text)
		}
	}
}

// keepStartOrder has each machine wait for the one before, as in Vagrant. With no steps, the order cannot matter.
func (c *converter) keepStartOrder() {
	started := c.started()
	if !slices.ContainsFunc(started, func(m *machine) bool { return slices.ContainsFunc(m.children("provision"), runsAtUp) }) {
		return
	}
	for i := 1; i < len(started); i++ {
		started[i].set("depends_on", c.quoteAll([]string{started[i-1].label}))
	}
}

func runsAtUp(step *block) bool { return !strings.HasPrefix(step.get("run"), `"before-`) }

// started returns the machines that a plain up starts.
func (c *converter) started() []*machine {
	return slices.DeleteFunc(slices.Clone(c.machines), func(m *machine) bool { return m.get("autostart") != "" })
}
