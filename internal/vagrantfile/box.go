package vagrantfile

import (
	"cmp"
	"slices"
	"strings"

	"devbox/internal/box"
	"devbox/internal/lazy"
)

var (
	webAddress = lazy.Regexp(`^https?://`)
	// forLibvirt is the address of a box that devbox is likely to read. Most others are for VirtualBox.
	forLibvirt = lazy.Regexp(`(?i)libvirt|qemu|kvm|\.qcow2|\.json$`)
	strongSum  = lazy.Regexp(`^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$`)
)

// convertBox takes the first of: the same release in the catalog, the very box, and the nearest in the catalog.
func (c *converter) convertBox(m *machine) {
	named := m.settings.take("vm.box")
	name := strings.TrimSpace(c.reveal(named.Text))
	found := box.FromVagrant(name)
	urls := m.settings.take("vm.box_url")
	if webAddress().MatchString(name) {
		urls = named
	}
	usable := slices.IndexFunc(urls.texts(), func(url string) bool {
		url = c.reveal(url)
		return (!webAddress().MatchString(url) || m.onLibvirt || forLibvirt().MatchString(url)) && c.hasBox(url)
	})
	usesAnsible := c.habits.ownAnsible != "" ||
		slices.ContainsFunc(stepsOf(m), func(s *step) bool { return strings.HasPrefix(s.kind, "ansible") })
	newer := found.ForAnsible != "" && usesAnsible
	switch {
	case found.Match == box.SameRelease && !newer:
		m.set("box", quoteLiteral(found.Name))
	case usable >= 0:
		m.set("box", c.quote(urls.texts()[usable]))
		sum := m.settings.take("vm.box_download_checksum")
		text := strings.ToLower(m.settings.take("vm.box_download_checksum_type").Text + ":" + c.reveal(sum.Text))
		if strongSum().MatchString(text) {
			m.set("box_checksum", quoteLiteral(text))
		} else {
			m.settings.set(sum)
		}
		m.ownBox = true
		return
	case name != "" && !webAddress().MatchString(name) && c.hasBox(name):
		m.set("box", c.quote(named.Text), notef(named.at, "%s is a box on this computer, which others may not have", named.Text))
		m.ownBox = true
	case newer:
		m.set("box", quoteLiteral(found.ForAnsible), notef(named.at, "%s became %s, the nearest release whose Python is new enough "+
			"for current Ansible, so check your steps against it", named.Text, found.ForAnsible))
	default:
		m.set("box", quoteLiteral(found.Name), Note{cmp.Or(named.at, m.at), substitution(named.Text, found)})
	}
	if !webAddress().MatchString(name) {
		m.settings.set(urls)
	}
	if version := m.settings.take("vm.box_version"); version.isTrue() {
		m.notef(version.at, "left out: config.%s; Devfile.lock.hcl pins the image", version)
	}
}

func substitution(name string, found box.Equivalent) string {
	switch {
	case name == "":
		return "the Vagrantfile names no box, so " + found.Name + " stands in"
	case found.Match == box.SameSystem:
		return name + " became the plain " + found.Name + ", without whatever that box added"
	case found.Match == box.OtherRelease:
		return name + " is not in the catalog; " + found.Name + " is the nearest release, so check your steps against it"
	}
	return name + " has no equivalent, and " + found.Name + " only stands in; choose a box with `devbox box search`"
}
