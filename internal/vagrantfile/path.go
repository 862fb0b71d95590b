package vagrantfile

import (
	"os"
	"path/filepath"
	"strings"
)

// absolute returns the real path of one that the Vagrantfile names.
func (c *converter) absolute(path string) string {
	path = c.reveal(path)
	if home, err := os.UserHomeDir(); err == nil && (path == "~" || strings.HasPrefix(path, "~/")) {
		return filepath.Join(home, path[1:])
	}
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(c.dir, path)
}

func within(dir, path string) (string, bool) {
	rest, err := filepath.Rel(dir, path)
	return rest, err == nil && filepath.IsLocal(rest)
}

// inRepository reports whether a file is the project's, or in the git repository around it.
// The home folder does not count as one, and a project in that folder itself does not own its dot files.
func (c *converter) inRepository(path string) bool {
	home, _ := os.UserHomeDir()
	top := c.dir
	for dir := c.dir; dir != home && dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Lstat(filepath.Join(dir, ".git")); err == nil {
			top = dir
			break
		}
	}
	rest, inside := within(top, path)
	return inside && (top != home || !strings.HasPrefix(rest, "."))
}

// portable writes a path so that it also holds in a teammate's checkout.
func (c *converter) portable(path string) string {
	real, given := c.absolute(path), filepath.IsAbs(c.reveal(path))
	if rest, inside := within(c.dir, real); inside && (given || c.exists(path) && !strings.HasPrefix(path, "~")) {
		return rest // the name of a file in the project is no secret
	}
	if !given {
		return filepath.Clean(path)
	}
	if home, err := os.UserHomeDir(); err == nil && home != "/" {
		if rest, inside := within(home, real); inside {
			return filepath.Join("~", rest)
		}
	}
	return path
}

func (c *converter) exists(path string) bool {
	_, err := os.Stat(c.absolute(path))
	return err == nil && path != ""
}

// setPath sets an attribute to a path that must exist. If it does not, the block is switched off.
func (c *converter) setPath(b *block, attribute string, path setting) {
	written := c.portable(path.Text)
	if b.set(attribute, c.quote(written)); !c.exists(path.Text) {
		b.disable(notef(path.at, "switched off, since %s does not exist; once it does, remove `enabled`", written))
	}
}

func (c *converter) isFolder(path string) bool {
	info, err := os.Stat(c.absolute(path))
	return err == nil && info.IsDir()
}
