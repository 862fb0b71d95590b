package devfile

import (
	"maps"
	"slices"
	"strings"

	"devbox/internal/ui"
)

// Group is an Ansible group. One exists for each group block, each name in a
// machine's groups, and each machine block with count or for_each.
type Group struct {
	Name     string
	Children []string // groups
	Machines []string // its direct members
	Vars     Vars

	block *Block
}

// AllGroup holds every machine, as it does in Ansible.
const AllGroup = "all"

func groupNames(b *Block, attribute string) []string {
	var names []string
	for _, name := range b.Strings(attribute) {
		if checkName(b, attribute, "group", name) && !slices.Contains(names, groupName(name)) {
			names = append(names, groupName(name))
		}
	}
	return names
}

func (f *File) group(name string) *Group { return f.groups[name] }

func (f *File) declareGroup(name string) *Group {
	g := f.group(name)
	if g == nil {
		g = &Group{Name: name}
		f.Groups, f.groups[name] = append(f.Groups, g), g
	}
	return g
}

// GroupNames lists every group.
func (f *File) GroupNames() []string {
	names := make([]string, len(f.Groups))
	for i, g := range f.Groups {
		names[i] = g.Name
	}
	return names
}

func (l *loader) groups(top *Block) {
	f := l.file
	for _, m := range f.Machines {
		if m.Name == AllGroup {
			m.Block.Faultf("name", "%q is the group of every machine", m.Name).WithHint("choose another name.")
		}
		for _, name := range m.Groups {
			g := f.declareGroup(name)
			g.Machines = append(g.Machines, m.Name)
		}
	}
	blocks := top.Children("group")
	for _, b := range blocks {
		b.subject = b.title()
		checkName(b, "", "group", b.Label)
		g := f.declareGroup(groupName(b.Label))
		g.Vars, g.block = b.Vars("vars"), b
	}
	for _, b := range blocks {
		g := f.group(groupName(b.Label))
		for _, child := range b.Strings("children") {
			switch {
			case f.group(groupName(child)) != nil && child != AllGroup:
				g.Children = append(g.Children, groupName(child))
			case f.byName[child] != nil:
				if !slices.Contains(g.Machines, child) {
					g.Machines = append(g.Machines, child)
				}
			case !l.excused(child):
				b.Faultf("children", "there is no group %q%s", child, ui.DidYouMean(child, f.GroupNames()))
			}
		}
	}
	if cycle := findCycle(f.GroupNames(), func(name string) []string { return f.group(name).Children }); cycle != nil {
		f.group(cycle[0]).block.Faultf("children", "groups form a cycle: %s", strings.Join(cycle, " -> "))
	}
}

// Members returns the machines in a group and in its children, and whether there is such a group.
func (f *File) Members(group string) ([]string, bool) {
	inside, visited := map[string]bool{}, map[string]bool{}
	var visit func(*Group)
	visit = func(g *Group) {
		if g == nil || visited[g.Name] {
			return
		}
		visited[g.Name] = true
		for _, name := range g.Machines {
			inside[name] = true
		}
		for _, child := range g.Children {
			visit(f.group(child))
		}
	}
	visit(f.group(groupName(group)))
	if group == AllGroup {
		for name := range f.byName {
			inside[name] = true
		}
	}
	members := slices.SortedFunc(maps.Keys(inside), func(a, b string) int { return f.byName[a].position - f.byName[b].position })
	return members, len(visited) > 0 || group == AllGroup
}

// findCycle returns a chain that ends where it starts, or nil.
func findCycle(names []string, next func(string) []string) []string {
	cleared, onPath := map[string]bool{}, map[string]bool{}
	var visit func(name string, chain []string) []string
	visit = func(name string, chain []string) []string {
		if onPath[name] {
			return append(chain[slices.Index(chain, name):], name)
		}
		if cleared[name] {
			return nil
		}
		onPath[name] = true
		for _, other := range next(name) {
			if cycle := visit(other, append(chain, name)); cycle != nil {
				return cycle
			}
		}
		onPath[name], cleared[name] = false, true
		return nil
	}
	for _, name := range names {
		if cycle := visit(name, nil); cycle != nil {
			return cycle
		}
	}
	return nil
}
