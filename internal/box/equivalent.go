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
	Format      int      `hcl:"format"`
	PlainOwners []string `hcl:"plain_owners"`
	Fallback    string   `hcl:"fallback"`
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
	name = strings.ToLower(name)
	matches := func(pattern string) bool { return pattern != "" && regexp.MustCompile(pattern).MatchString(name) }
	owner, _, _ := strings.Cut(name, "/")
	for _, rule := range table.Rules {
		if name == rule.Name {
			return Equivalent{name, SameRelease}
		}
	}
	for _, rule := range table.Rules {
		switch {
		case matches(rule.Same) && slices.Contains(table.PlainOwners, owner):
			return Equivalent{rule.Name, SameRelease}
		case matches(rule.Same):
			return Equivalent{rule.Name, SameSystem}
		case matches(rule.Near):
			return Equivalent{rule.Name, OtherRelease}
		}
	}
	return Equivalent{table.Fallback, NoMatch}
}
