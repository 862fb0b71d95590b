package vagrantfile

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"devbox/internal/devfile"
	"devbox/internal/lazy"
	"devbox/internal/state"
)

// convertGroups adds to the Devfile's groups. Each step had an inventory of its own, and now all share one.
func (c *converter) convertGroups(step *block, groups setting) {
	for _, entry := range groups.Items {
		name, part, _ := strings.Cut(c.reveal(entry.Key), ":")
		g := c.group(name, groups.at)
		if part == "vars" {
			c.setVariables(step, g, entry, groups.at)
			continue
		}
		for _, member := range expandRanges(strings.Fields(c.reveal(strings.Join(entry.texts(), " ")))) {
			if part == "children" {
				c.addChild(g, c.group(member, groups.at).label)
			} else if m := c.machine(member); m != nil && g.label != devfile.AllGroup {
				m.groups = append(slices.DeleteFunc(m.groups, func(other string) bool { return other == g.label }), g.label)
				m.set("groups", c.quoteAll(m.groups))
			} else if m == nil {
				g.notef(groups.at, "left out: the member %s, which is no machine", member)
			}
		}
	}
}

func (c *converter) group(name string, at Place) *block {
	label := strings.ReplaceAll(uniqueName(name, "group", func(string) bool { return false }), "-", "_")
	g := c.groups.child("group", label)
	if g == nil {
		g = c.groups.add("group", label)
	}
	if label != name && !slices.Contains(c.aliases, alias{name, label, at}) {
		c.aliases = append(c.aliases, alias{name, label, at})
	}
	return g
}

// alias is a group whose name a Devfile cannot have.
type alias struct {
	name, label string
	at          Place
}

const aliasFile = state.LocalDir + "/vagrant-groups.ini"

// keepGroupNames gives Ansible a second inventory, in which each old name holds the new one.
// Otherwise a play for db-servers would match no host, and be skipped.
func (c *converter) keepGroupNames() {
	if len(c.aliases) == 0 {
		return
	}
	export, content := c.groups.add("export", aliasFile), ""
	for _, a := range c.aliases {
		export.notef(a.at, "the group %s is now %s; the export keeps the old name for Ansible", a.name, a.label)
		if section := "[" + a.name + ":children]\n"; !strings.Contains(content, section) {
			content += "[" + a.label + "]\n" + section + a.label + "\n"
		}
	}
	export.set("content", c.textAt(1, content))
	for _, m := range c.machines {
		for _, b := range m.children("provision") {
			if b.label == "ansible" && b.get("inventory") == "" {
				b.set("inventory", c.quoteAll([]string{aliasFile}))
			}
		}
	}
}

func (c *converter) addChild(g *block, child string) {
	if c.subgroups == nil {
		c.subgroups = map[*block][]string{}
	}
	if !slices.Contains(c.subgroups[g], child) && child != g.label && child != devfile.AllGroup {
		c.subgroups[g] = append(c.subgroups[g], child)
		g.set("children", c.quoteAll(c.subgroups[g]))
	}
}

// dropPlainGroups removes the blocks that say no more than the machines' own groups do.
func (c *converter) dropPlainGroups() {
	c.groups.blocks = slices.DeleteFunc(c.groups.blocks, func(g *block) bool {
		listed := slices.ContainsFunc(c.machines, func(m *machine) bool { return slices.Contains(m.groups, g.label) })
		return len(g.attributes)+len(g.notes) == 0 && (listed || g.label == devfile.AllGroup)
	})
}

var hostRange = lazy.Regexp(`^(.*?)\[(?:(\d{1,4}):(\d{1,4})|([a-z]):([a-z]))\](.*)$`)

// expandRanges spells out web[1:3] and db-[a:c].
func expandRanges(names []string) []string {
	var all []string
	for _, name := range names {
		found := hostRange().FindStringSubmatch(name)
		switch {
		case found == nil:
			all = append(all, name)
		case found[2] != "":
			first, _ := strconv.Atoi(found[2])
			last, _ := strconv.Atoi(found[3])
			for n := first; n <= last; n++ {
				all = append(all, fmt.Sprintf("%s%0*d%s", found[1], len(found[2]), n, found[6]))
			}
		default:
			for letter := found[4][0]; letter <= found[5][0]; letter++ {
				all = append(all, found[1]+string(letter)+found[6])
			}
		}
	}
	return all
}

func (c *converter) convertHostVars(step *block, hosts setting) {
	for _, entry := range hosts.Items {
		if m := c.machine(entry.Key); m != nil {
			c.setVariables(step, m.block, entry, hosts.at)
		} else {
			step.notef(hosts.at, "left out: the variables of %s, which is no machine", entry.Key)
		}
	}
}

// setVariables sets the vars of a group or a machine. Vagrant takes them as a hash, or as NAME=VALUE words.
func (c *converter) setVariables(step, owner *block, given value, at Place) {
	var items []value
	for _, item := range given.Items {
		if given.Kind == kindMap {
			items = append(items, fromINI(item))
		}
	}
	if given.Kind != kindMap {
		for _, word := range splitWords(strings.Join(given.texts(), " ")) {
			name, text, _ := strings.Cut(word, "=")
			items = append(items, fromINI(value{Kind: kindString, Key: name, Text: text}))
		}
	}
	written := c.variablesOf(owner, items, at)
	if earlier := owner.get("vars"); earlier != "" && earlier != written {
		step.notef(at, "left out: this step's variables for %s, since all steps share one inventory", owner.label)
		return
	}
	owner.set("vars", written)
}

var (
	wholeNumber = lazy.Regexp(`^(0|-?[1-9]\d{0,14})$`)
	inQuotes    = lazy.Regexp(`^(?:'([^']*)'|"([^"]*)")$`)
)

// fromINI gives a text the type that Ansible found in it, in the INI inventory that Vagrant writes.
func fromINI(v value) value {
	switch found := inQuotes().FindStringSubmatch(v.Text); {
	case v.Kind != kindString:
	case found != nil:
		v.Text = found[1] + found[2]
	case wholeNumber().MatchString(v.word()):
		v.Kind = kindNumber
	case v.Text == "True" || v.Text == "False":
		v.Kind, v.Text = kindBool, strings.ToLower(v.Text)
	}
	return v
}
