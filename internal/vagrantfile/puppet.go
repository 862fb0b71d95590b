package vagrantfile

import (
	"cmp"
	"path"
	"strings"

	"devbox/internal/guest"
)

// installer is shell text that runs one of two commands if a program is missing: on Debian and Ubuntu, or elsewhere.
func installer(program, withApt, otherwise string) string {
	return "if ! command -v " + program + " >/dev/null && command -v apt-get >/dev/null; then\n" +
		"  export DEBIAN_FRONTEND=noninteractive\n  apt-get update -q\n  " + withApt + "\n" +
		"elif ! command -v " + program + " >/dev/null; then\n  " + otherwise + "\nfi\n"
}

// installPuppet also takes the modules for host, cron, mount and so on, which Debian keeps apart from Puppet 6 on.
var installPuppet = installer("puppet",
	"apt-get install -qy puppet-agent || apt-get install -qy puppet\n  apt-get install -qy '^puppet-module-puppetlabs-.*-core$' || true",
	"dnf install -y puppet || { dnf install -y epel-release && dnf install -y puppet; }")

// puppetFolder holds the copies of what Puppet reads.
const puppetFolder = "/srv/vagrant-puppet"

// puppetStep is a Puppet provisioner on its way to a shell step.
type puppetStep struct {
	*converter
	machine *machine
	block   *block
	inputs  []string
}

// inGuest returns the guest's path for one of Vagrant's, which may be [:vm, PATH]. A folder of the host is copied there.
func (p *puppetStep) inGuest(given setting, fallback string) string {
	host := cmp.Or(given.word(), fallback)
	if parts := given.list(); len(parts) == 2 && parts[0].word() == "host" {
		host = parts[1].word()
	} else if len(parts) == 2 {
		return parts[1].word()
	}
	written := p.portable(host)
	label := path.Join(puppetFolder, uniqueName(written, "project", func(string) bool { return false }))
	if !p.isFolder(host) {
		p.block.disable(notef(cmp.Or(given.at, p.Start), "switched off, since there is no folder %s; import again once there is", written))
	} else if p.machine.child("folder", label) == nil {
		p.machine.add("folder", label).set("host", quoteLiteral(written))
	}
	p.inputs = append(p.inputs, written)
	return label
}

// convertPuppet makes a shell step that installs Puppet if the box lacks it, and runs `puppet apply`.
func (c *converter) convertPuppet(m *machine, b *block, s *step) {
	b.label = "shell"
	p := &puppetStep{converter: c, machine: m, block: b}
	words := []string{"puppet apply --detailed-exitcodes"}
	var modules []string
	given := s.take("module_path")
	for _, one := range given.list() {
		modules = append(modules, p.inGuest(setting{value: one, at: given.at}, ""))
	}
	if len(modules) > 0 {
		words = append(words, guest.Quote("--modulepath="+strings.Join(modules, ":")+":/etc/puppet/modules:/usr/share/puppet/modules"))
	}
	if hiera := s.take("hiera_config_path"); c.exists(hiera.Text) {
		dir := setting{value: value{Kind: kindString, Text: path.Dir(hiera.word())}, at: hiera.at}
		words = append(words, guest.Quote("--hiera_config="+path.Join(p.inGuest(dir, ""), path.Base(hiera.word()))))
	} else {
		s.set(hiera)
	}
	words = append(words, s.take("options").texts()...) // they went through the guest's shell

	manifests, file := s.take("manifests_path"), s.take("manifest_file")
	var manifest string
	if environments := s.take("environment_path"); environments.isTrue() {
		dir, name := p.inGuest(environments, ""), cmp.Or(s.take("environment").word(), "production")
		words = append(words, guest.Words("--environmentpath="+dir, "--environment="+name))
		manifest = path.Join(dir, name, "manifests")
	}
	if manifest == "" || manifests.isTrue() {
		manifest = p.inGuest(manifests, "manifests")
		if file.isNil() {
			file.Text = "default.pp"
		}
	}
	words = append(words, guest.Quote(path.Join(manifest, file.word())))

	script := "PATH=$PATH:" + guest.Quote(cmp.Or(s.take("binary_path").word(), "/opt/puppetlabs/bin")) + "\n" +
		installPuppet
	if dir := s.take("working_directory"); dir.isTrue() {
		script += "cd " + guest.Quote(dir.word()) + "\n"
	}
	b.set("inline", c.script(script+strings.Join(words, " ")+" || [ $? = 2 ] # 2 says that it has changed something\n"))
	env := s.take("environment_variables")
	for _, fact := range s.take("facter").Items {
		fact.Key = "FACTER_" + fact.Key
		env.Items = append(env.Items, fact)
	}
	c.convertEnv(b, env)
	b.set("inputs", c.quoteAll(p.inputs))
	s.takeUsual("synced_folder_type", "synced_folder_args", "temp_dir", "nfs")
}
