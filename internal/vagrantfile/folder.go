package vagrantfile

import (
	"path"
	"slices"
	"strings"
	"unicode"

	"devbox/internal/folder"
)

// share is one synced_folder.
type share struct {
	host, guest string
	at          Place
	options     *settings
}

// isReadOnly leaves the option in place, to be reported with the others.
func (s share) isReadOnly() bool {
	return slices.ContainsFunc(s.options.left, func(option setting) bool {
		return option.name == "mount_options" && slices.Contains(strings.Split(strings.Join(option.texts(), ","), ","), "ro")
	})
}

const projectShare = "/vagrant"

// sharesOf merges the machine's synced folders by their paths in the guest, and adds the implicit one.
func (c *converter) sharesOf(m *machine) []share {
	var shares []share
	for _, one := range m.calls("vm.synced_folder", "vm.share_folder") {
		next := share{one.arg(0).Text, one.arg(1).Text, one.At, one.settings()}
		if one.Name == "vm.share_folder" {
			next.host = one.arg(2).Text
		}
		next.guest = path.Clean(c.reveal(next.guest))
		if i := slices.IndexFunc(shares, func(s share) bool { return s.guest == next.guest }); i >= 0 {
			shares[i].options.take("disabled")
			shares[i].options.set(next.options.left...)
			shares[i].host, shares[i].at = next.host, next.at
		} else {
			shares = append(shares, next)
		}
	}
	// Vagrant looks for the very text ".", so "./" leaves the implicit share in place.
	if !slices.ContainsFunc(shares, func(s share) bool { return s.host == "." || s.guest == projectShare }) {
		shares = slices.Insert(shares, 0, share{".", projectShare, c.Start, &settings{}})
	}
	return slices.DeleteFunc(shares, func(s share) bool { return s.options.take("disabled").isTrue() })
}

func (c *converter) convertFolders(m *machine) {
	m.shares = c.sharesOf(m)
	for _, s := range m.shares {
		if !path.IsAbs(s.guest) || s.guest == "/" || strings.ContainsFunc(s.guest, unicode.IsControl) {
			m.notef(s.at, "left out: the folder %s, which has no absolute path in the guest", s.host)
			continue
		}
		b := m.add("folder", s.guest)
		c.setPath(b, "host", setting{value: value{Text: s.host}, at: s.at})
		if c.exists(s.host) && !c.isFolder(s.host) {
			b.disable(notef(s.at, "switched off, since %s is not a folder", s.host))
		}
		var excludes []string
		if c.absolute(s.host) == c.dir {
			excludes = []string{".vagrant"}
		}
		switch {
		case s.options.take("type").Text == "rsync":
			excludes = c.addExcludes(b, excludes, s.options.take("rsync__exclude"))
		case s.isReadOnly():
			b.notef(s.at, "%s is now a copy, which `devbox watch` keeps up; what the guest writes there stays in the guest", s.guest)
		default:
			b.set("type", c.quote("two-way"))
		}
		b.set("exclude", c.quoteAll(excludes))
		s.options.takeUsual("id", "create", "nfs", "nfs_version", "nfs_udp", "owner=vagrant", "group=vagrant", "rsync__auto", "automount=true")
		b.note(s.options.rest("the folder's ")...)
	}
}

// addExcludes rewrites rsync's patterns, which match at any depth unless they start with a slash.
func (c *converter) addExcludes(b *block, excludes []string, patterns setting) []string {
	for _, pattern := range patterns.texts() {
		written := strings.Trim(strings.TrimPrefix(pattern, "./"), "/")
		if !strings.HasPrefix(pattern, "/") && !strings.HasPrefix(pattern, "./") && !strings.HasPrefix(pattern, "**") {
			written = "**/" + written
		}
		if written == "" || folder.CheckExcludes([]string{c.reveal(written)}) != nil {
			b.notef(patterns.at, "left out: the exclude pattern %q", pattern)
		} else if !slices.Contains(excludes, written) {
			excludes = append(excludes, written)
		}
	}
	return excludes
}

// onHost returns the path on this computer of a path in one of the machine's shared folders, or "".
func (c *converter) onHost(m *machine, guest string) string {
	found, longest := "", 0
	for _, s := range m.shares {
		if rest, inside := within(s.guest, c.reveal(guest)); inside && len(s.guest) > longest {
			found, longest = path.Join(s.host, rest), len(s.guest)
		}
	}
	return found
}
