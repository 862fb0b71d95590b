package vagrantfile

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/moby/patternmatcher"

	"devbox/internal/folder"
	"devbox/internal/lazy"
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
	if !slices.ContainsFunc(shares, func(s share) bool { return c.reveal(s.host) == "." || s.guest == projectShare }) {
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
		if s.options.take("create").isTrue() {
			b.set("host", c.quote(c.portable(s.host)))
			b.set("create", "true")
		} else {
			c.setPath(b, "host", setting{value: value{Text: s.host}, at: s.at})
		}
		if c.exists(s.host) && !c.isFolder(s.host) {
			b.disable(notef(s.at, "switched off, since %s is not a folder", s.host))
		}
		var excludes []string
		if c.absolute(s.host) == c.dir {
			excludes = []string{".vagrant"}
		}
		switch {
		case s.options.take("type").word() == "rsync":
			excludes = c.copyLinkTargets(m, s, c.addExcludes(b, excludes, s.options.take("rsync__exclude")))
		case s.isReadOnly():
			b.notef(s.at, "%s is now a copy, which `devbox watch` keeps up; what the guest writes there stays in the guest", s.guest)
		default:
			b.set("type", c.quote("two-way"))
		}
		b.set("exclude", c.quoteAll(excludes))
		c.convertOwner(m, b, s)
		s.options.takeUsual("id", "nfs", "nfs_version", "nfs_udp", "rsync__auto", "automount=true")
		b.note(s.options.rest("the folder's ")...)
	}
}

func (c *converter) convertOwner(m *machine, b *block, s share) {
	for _, name := range []string{"owner", "group"} {
		given := s.options.take(name)
		isUsual := given.Text == m.user && b.get("owner") == ""
		if validUser().MatchString(given.word()) || number().MatchString(given.word()) {
			if !isUsual {
				b.set(name, c.quote(given.Text))
			}
		} else {
			s.options.set(given)
		}
	}
}

// copyLinkTargets does what rsync's --copy-links did for the links that would lead nowhere in the guest.
// A folder or a step copies each one's target, so the link itself joins the excludes.
func (c *converter) copyLinkTargets(m *machine, s share, excludes []string) []string {
	own := slices.IndexFunc(s.options.left, func(option setting) bool { return option.name == "rsync__args" })
	if own >= 0 && !slices.Contains(s.options.left[own].texts(), "--copy-links") {
		return excludes
	}
	host := c.absolute(s.host)
	matcher, _ := patternmatcher.New(excludes) // addExcludes has checked them
	for name, entry := range projectFiles(host) {
		if entry.Type()&fs.ModeSymlink == 0 {
			continue
		}
		link := filepath.Join(host, name)
		target, _ := os.Readlink(link)
		excluded, _ := matcher.MatchesOrParentMatches(name)
		if !filepath.IsAbs(target) && filepath.IsLocal(filepath.Join(filepath.Dir(name), target)) || excluded || !c.exists(link) {
			continue
		}
		excludes = append(excludes, globSigns().ReplaceAllString(name, `\$0`))
		if guest := path.Join(s.guest, name); c.isFolder(link) {
			m.add("folder", guest).set("host", c.quote(c.portable(link)))
		} else {
			b := m.add("provision", "file")
			b.set("source", c.quote(c.portable(link)))
			b.set("destination", quoteLiteral(guest))
			b.set("owner", c.quote(m.user))
		}
	}
	return excludes
}

var globSigns = lazy.Regexp(`[*?\[\\]|^!`)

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
