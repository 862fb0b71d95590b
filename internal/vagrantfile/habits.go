package vagrantfile

import (
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"devbox/internal/lazy"
)

// Limits on a look through a project.
const (
	maxEntries    = 20_000
	maxScriptSize = 256 << 10
)

// projectFiles yields all but the folders below dir, the nearest first, by their names there.
func projectFiles(dir string) iter.Seq2[string, fs.DirEntry] {
	return func(yield func(string, fs.DirEntry) bool) {
		seen := 0
		for folders := []string{"."}; len(folders) > 0 && seen < maxEntries; folders = folders[1:] {
			entries, _ := os.ReadDir(filepath.Join(dir, folders[0])) // what cannot be read is of no use to a step either
			seen += len(entries)
			for _, entry := range entries {
				switch name := filepath.Join(folders[0], entry.Name()); {
				case slices.Contains([]string{".git", ".vagrant", ".devbox", "node_modules", ".venv", "venv"}, entry.Name()):
				case entry.IsDir():
					folders = append(folders, name)
				case !yield(name, entry):
					return
				}
			}
		}
	}
}

// habits is what a project's own files show of the way in which it uses its machines.
type habits struct {
	// ownAnsible names its first ansible.cfg or inventory.
	ownAnsible string
	// passwordLogins has the text of the files that switch those on.
	passwordLogins string
	// devices holds the names of interfaces and disks that its scripts have.
	devices map[string]bool
	// installs and updatesLists say what its scripts do with packages.
	installs, updatesLists bool
}

var (
	ansibleFile = lazy.Regexp(`(^|/)(ansible\.cfg|(hosts|inventory)[\w-]*(\.(ini|ya?ml))?|inventor(y|ies)/[^/]+)$`)
	// ansibleText tells those from a file for /etc/hosts.
	ansibleText      = lazy.Regexp(`(?m)^\[[\w:-]+\]|ansible_|^\s*(hosts|children):`)
	scriptFile       = lazy.Regexp(`(^|/)[^./]+$|\.(sh|bash|ya?ml|j2|pp|conf)$`)
	comment          = lazy.Regexp(`(?m)(^|\s)#($|[^{].*)`)
	deviceName       = lazy.Regexp(`\b(enp0s\d+|eth\d)\b|/dev/[sv]d[{[]?[b-z]`)
	installsPackages = lazy.Regexp(`(?m)\bapt(-get)? +(-\S+ +)*install\b|^[\s-]*(ansible\.builtin\.)?(apt|package):|\bpackage *\{`)
	updatesLists     = lazy.Regexp(`\bapt(-get)? +(-\S+ +)*update\b|update[_-]cache|cache_valid_time`)
	// ownTests are not run in the machines.
	ownTests    = lazy.Regexp(`(^|/)(molecule|\.github|\.travis\.yml|Dockerfile)($|/)`)
	switchesOff = lazy.Regexp(`(?i)PasswordAuthentication\W+yes\W+PasswordAuthentication\W+no`)
	switchesOn  = lazy.Regexp(`(?i)PasswordAuthentication\W+(no\W+(s\W+no\W+)?)?yes|PasswordAuthentication\W+s\W+no\W+yes`)
)

// habitsOf takes the project's folder, and the text that its Vagrantfile has read.
func habitsOf(dir, text string) habits {
	h := habits{devices: map[string]bool{}}
	look := func(text string) {
		code := comment().ReplaceAllString(text, "")
		h.installs = h.installs || installsPackages().MatchString(code)
		h.updatesLists = h.updatesLists || updatesLists().MatchString(code)
		for _, name := range deviceName().FindAllString(code, -1) {
			h.devices[strings.NewReplacer("{", "", "[", "").Replace(name)] = true
		}
		if switchesOn().MatchString(switchesOff().ReplaceAllString(text, "")) {
			h.passwordLogins += text
		}
	}
	look(text)
	// Its README has commands too, which the user types.
	h.devices["eth0"] = h.devices["eth0"] || strings.Contains(readText(filepath.Join(dir, "README.md")), "eth0")
	for name, entry := range projectFiles(dir) {
		isAnsible := h.ownAnsible == "" && ansibleFile().MatchString(name) && !strings.Contains(name, "roles/")
		if !isAnsible && !scriptFile().MatchString(name) || ownTests().MatchString(name) {
			continue
		}
		if info, err := entry.Info(); err != nil || info.Size() > maxScriptSize {
			continue
		}
		text := readText(filepath.Join(dir, name))
		if look(text); isAnsible && ansibleText().MatchString(text) {
			h.ownAnsible = name
		}
	}
	return h
}

func (c *converter) noteOwnAnsible() {
	if name := c.habits.ownAnsible; name != "" {
		c.notes = append(c.notes, notef(c.Start, "the project has its own %s; to use that by hand, put `devbox exec --` before "+
			"ansible, ansible-playbook or ssh", name))
	}
}

// updatePackageLists adds a step for a project that counts on its box's lists. A cloud image has none.
func (c *converter) updatePackageLists(m *machine) {
	if !c.habits.installs || c.habits.updatesLists || m.ownBox {
		return
	}
	b := m.add("provision", "shell")
	b.notef(c.Start, "the project installs packages and never updates apt's lists, so this step does")
	b.set("name", `"package-lists"`)
	b.set("inline", `"if command -v apt-get >/dev/null; then apt-get update -q; fi"`)
}
