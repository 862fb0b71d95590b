package box

import (
	"regexp"
	"slices"
	"strings"
	"sync"

	"devbox/boxes"
)

// Equivalent is the catalog's box for a name from Vagrant's registry.
type Equivalent struct {
	Name  string
	Match Match
	// ForAnsible is the next release, if current Ansible cannot provision this one.
	ForAnsible string
}

// Match says how near an Equivalent is.
type Match int

// The matches, from the farthest.
const (
	NoMatch      Match = iota // it only stands in
	OtherRelease              // the nearest release of that family
	SameSystem                // that release, without what the box's maker added
	SameRelease
)

type vagrantTable struct {
	Format      int               `hcl:"format"`
	PlainOwners []string          `hcl:"plain_owners"`
	Fallback    string            `hcl:"fallback"`
	ForAnsible  map[string]string `hcl:"for_ansible"`
	Rules       []struct {
		Name string `hcl:"name,label"`
		Same string `hcl:"same,optional"`
		Near string `hcl:"near,optional"`
	} `hcl:"box,block"`
}

var loadVagrantTable = sync.OnceValue(func() (table vagrantTable) {
	_, _ = decodeHCL("vagrant.hcl", []byte(boxes.Vagrant), 1, &table, "") // a test checks it
	return table
})

// FromVagrant looks a name up in the table of Vagrant's boxes.
func FromVagrant(name string) Equivalent {
	table := loadVagrantTable()
	nearest, match := table.nearest(strings.ToLower(name))
	return Equivalent{nearest, match, table.ForAnsible[nearest]}
}

func (table vagrantTable) nearest(name string) (string, Match) {
	matches := func(pattern string) bool { return pattern != "" && regexp.MustCompile(pattern).MatchString(name) }
	owner, _, _ := strings.Cut(name, "/")
	for _, rule := range table.Rules {
		if name == rule.Name {
			return name, SameRelease
		}
	}
	for _, rule := range table.Rules {
		switch {
		case matches(rule.Same) && slices.Contains(table.PlainOwners, owner):
			return rule.Name, SameRelease
		case matches(rule.Same):
			return rule.Name, SameSystem
		case matches(rule.Near):
			return rule.Name, OtherRelease
		}
	}
	return table.Fallback, NoMatch
}
