package devfile

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/zclconf/go-cty/cty"
)

// RunWhen says when a provisioner runs.
type RunWhen string

// The values of a provisioner's run attribute.
const (
	Once   RunWhen = "once"
	Always RunWhen = "always"
	Manual RunWhen = "manual"

	BeforeHalt    RunWhen = "before-halt"
	BeforeDestroy RunWhen = "before-destroy"
)

// AtUp reports whether the provisioner is one of those that set a machine up.
func (w RunWhen) AtUp() bool { return w == Once || w == Always }

// MayRunBefore reports whether a Devfile, also one with faults, may have a provisioner that runs then.
func (f *File) MayRunBefore(when RunWhen) bool {
	for _, lines := range f.root.report.sources {
		if slices.ContainsFunc(lines, func(line string) bool {
			code, _, _ := strings.Cut(line, "#")
			return strings.Contains(code, `"`+string(when)+`"`)
		}) {
			return true
		}
	}
	return false
}

// Provisioner is a provision block. Its other values depend on the machines, and are read later.
type Provisioner struct {
	Kind string
	Name string
	Run  RunWhen
	// Cache is false for a step that no checkpoint may stand in for.
	Cache bool
	// CacheSet means that the step says so itself.
	CacheSet bool
	Late
}

func provisioners(parent *Block) []*Provisioner {
	var list []*Provisioner
	for _, written := range parent.childrenOf("provision", 1) {
		b := *written
		b.report, b.dir, b.subject = parent.report, parent.dir, parent.subject
		p := &Provisioner{
			Kind:  b.Label,
			Name:  b.String("name", ""),
			Run:   RunWhen(b.Choice("run", string(Once), string(Once), string(Always), string(Manual), string(BeforeHalt), string(BeforeDestroy))),
			Cache: b.Bool("cache", true),
			Late:  Late{&b},
		}
		p.CacheSet = b.Has("cache")
		if b.Bool("enabled", true) {
			list = append(list, p)
		}
	}
	return list
}

// Export is an export block.
type Export struct {
	Path string
	Late
}

func exports(top *Block) []*Export {
	var list []*Export
	for _, written := range top.childrenOf("export", 1) {
		b := *written
		b.report, b.dir, b.subject = top.report, top.dir, b.title()
		path := resolve(b.dir, b.Label)
		if name := filepath.Base(path); isFolder(path) || slices.Contains([]string{Name, LocalName, "Devfile.lock.hcl"}, name) {
			b.Faultf("", "an export's label is the path of a file that devbox may overwrite")
		}
		list = append(list, &Export{Path: path, Late: Late{&b}})
	}
	return list
}

// Content decodes an export's text.
func (*Export) Content(b *Block) string {
	defer b.Require("content")
	return b.String("content", "")
}

// Late is a block whose values may use `machines` and `self`.
type Late struct{ block *Block }

// Check decodes the block before anything exists. Faults join the File's.
func (l Late) Check(s Scope, decode func(*Block)) { decode(l.open(l.block.report, s)) }

// Read decodes the block with the machines as they are now.
func (l Late) Read(s Scope, decode func(*Block)) error {
	r := newReport(l.block.dir, l.block.report.secrets, l.block.report.files)
	r.sources = l.block.report.sources
	decode(l.open(r, s))
	return r.err()
}

func (l Late) open(r *report, s Scope) *Block {
	b := (&Block{report: r, dir: l.block.dir, subject: l.block.subject, late: s.values}).open(l.block)
	b.asked = slices.Clone(l.block.asked)
	return b
}

// Scope is the values of `machines` and `self`.
type Scope struct {
	values   map[string]cty.Value
	machines map[string]cty.Value
}

// Facts is what is known of a machine beyond its declaration.
type Facts struct {
	Addresses map[string]string // by network
	Created   bool
	ID        string
	SSH       *SSHFacts
}

// SSHFacts is how to log in to a machine.
type SSHFacts struct {
	Host       string `json:"host"`
	Port       int    `json:"port"`
	User       string `json:"user"`
	PrivateKey string `json:"private_key"`
	KnownHosts string `json:"known_hosts"`
}

func (s *SSHFacts) value() cty.Value {
	return cty.ObjectVal(map[string]cty.Value{
		"host": cty.StringVal(s.Host), "port": cty.NumberIntVal(int64(s.Port)), "user": cty.StringVal(s.User),
		"private_key": cty.StringVal(s.PrivateKey), "known_hosts": cty.StringVal(s.KnownHosts),
	})
}

var sshType = new(SSHFacts).value().Type()

// Scope describes every declared machine.
func (f *File) Scope(factsOf func(*Machine) Facts) Scope {
	return f.scope(func(m *Machine) map[string]cty.Value {
		facts := factsOf(m)
		fields := map[string]cty.Value{
			"created": cty.BoolVal(facts.Created), "ip": cty.NullVal(cty.String), "id": cty.NullVal(cty.String), "ssh": cty.NullVal(sshType),
		}
		addresses := map[string]cty.Value{}
		for _, nic := range slices.Backward(m.NICs) {
			addresses[nic.Network.Name] = cty.NullVal(cty.String)
			if ip := facts.Addresses[nic.Network.Name]; ip != "" {
				fields["ip"], addresses[nic.Network.Name] = cty.StringVal(ip), cty.StringVal(ip)
			}
		}
		fields["addresses"] = cty.ObjectVal(addresses)
		if facts.Created {
			fields["id"] = cty.StringVal(facts.ID)
		}
		if facts.SSH != nil {
			fields["ssh"] = facts.SSH.value()
		}
		return fields
	})
}

// Preview is the Scope for Check: whatever only a hypervisor can tell is unknown.
// Every machine counts as created, since HCL does not look into a loop whose condition is unknown.
func (f *File) Preview() Scope {
	unknown := cty.UnknownVal(cty.String)
	s := f.scope(func(m *Machine) map[string]cty.Value {
		addresses := map[string]cty.Value{}
		for _, nic := range m.NICs {
			addresses[nic.Network.Name] = unknown
		}
		return map[string]cty.Value{
			"created": cty.True, "ip": unknown, "id": unknown,
			"ssh": cty.UnknownVal(sshType), "addresses": cty.ObjectVal(addresses),
		}
	})
	if len(f.uncertain) > 0 {
		s.values["machines"] = cty.DynamicVal
	}
	return s
}

func (f *File) scope(fieldsOf func(*Machine) map[string]cty.Value) Scope {
	machines := map[string]cty.Value{}
	ofMachine, ofGroup := map[string][]string{}, map[string][]string{}
	for _, g := range f.Groups {
		for _, name := range g.Machines {
			ofMachine[name] = append(ofMachine[name], g.Name)
		}
		for _, name := range g.Children {
			ofGroup[name] = append(ofGroup[name], g.Name)
		}
	}
	for _, m := range f.Machines {
		groups := cty.ListValEmpty(cty.String)
		if names := withParents(slices.Concat(m.Groups, ofMachine[m.Name]), ofGroup); len(names) > 0 {
			groups = cty.ListVal(names)
		}
		fields := fieldsOf(m)
		fields["name"], fields["hostname"], fields["groups"] = cty.StringVal(m.Name), cty.StringVal(m.Hostname), groups
		machines[m.Name] = cty.ObjectVal(fields)
	}
	return Scope{map[string]cty.Value{"machines": cty.ObjectVal(machines), memoName: newMemo()}, machines}
}

// withParents lists the groups, then those that hold them through children, each once.
func withParents(groups []string, parents map[string][]string) []cty.Value {
	var values []cty.Value
	listed := map[string]bool{}
	for i := 0; i < len(groups); i++ {
		if name := groups[i]; !listed[name] {
			listed[name] = true
			values, groups = append(values, cty.StringVal(name)), append(groups, parents[name]...)
		}
	}
	return values
}

// For adds `self`.
func (s Scope) For(m *Machine) Scope {
	values := maps.Clone(s.values)
	values["self"] = s.machines[m.Name]
	return Scope{values, s.machines}
}
