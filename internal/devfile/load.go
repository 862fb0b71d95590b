// Package devfile reads Devfile.hcl into typed values that remember their source lines.
package devfile

import (
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"

	"devbox/internal/ui"
)

// File is a project's Devfile, with its local override merged in.
type File struct {
	Dir          string
	Project      string
	Networks     []*Network
	Machines     []*Machine
	Groups       []*Group
	Provisioners []*Provisioner
	Exports      []*Export
	SharedCache  SharedCache

	root      *Block
	providers map[string]*Block
	byName    map[string]*Machine
	groups    map[string]*Group
	// uncertain holds the start of the names of machines that a fault has kept out of Machines.
	uncertain []string
}

// Options are what a Devfile is read with.
type Options struct {
	// Vars holds each --var, by name.
	Vars map[string]string
	// Providers names the known providers. The first is the default.
	Providers []string
	// Text, if set, is read in place of the folder's Devfiles.
	Text []byte
	// Mirror, if set, is a folder above the Devfile's that has only the files which git tracks, each under its whole path.
	Mirror string
}

type loader struct {
	*report
	Options
	file   *File
	root   *Block
	scope  *hcl.EvalContext
	blocks int
	copies int // machines, with those that are switched off
	// switchedOff holds the names and groups of machines with enabled = false, which others may still mention.
	switchedOff map[string]bool
}

// Load reads the Devfile in dir as far as it can. The packages that own some
// of its blocks then decode those, and Err gives every fault at once.
func Load(dir string, options Options) *File {
	r := newReport(dir, &secrets{values: map[string]bool{}, settings: map[setting]bool{}}, &filesRead{mirror: mirror(options.Mirror)})
	root := &Block{report: r, dir: dir}
	f := &File{Dir: dir, Project: slug(filepath.Base(dir)), root: root, providers: map[string]*Block{}, byName: map[string]*Machine{}, groups: map[string]*Group{}}
	l := &loader{report: r, Options: options, file: f, root: root, switchedOff: map[string]bool{}}

	bodies := l.parseAll()
	if slices.Contains(bodies, nil) {
		return f
	}

	l.scope = &hcl.EvalContext{
		Variables: map[string]cty.Value{"path": cty.ObjectVal(map[string]cty.Value{"root": cty.StringVal(dir)})},
	}
	l.variables(bodies)
	l.locals(bodies)
	top, machines := l.topLevel(bodies)
	l.project(top)
	l.sharedCache(top)
	l.providerBlocks(top)
	l.networks(top)
	l.machines(machines)
	l.groups(top)
	l.crossCheck()
	f.Provisioners = provisioners(top)
	f.Exports = exports(top)
	return f
}

func (l *loader) parseAll() []*hclsyntax.Body {
	if l.Text != nil {
		return []*hclsyntax.Body{l.parseText("the command line", l.Text)}
	}
	bodies := []*hclsyntax.Body{l.parseFile(filepath.Join(l.file.Dir, Name))}
	if _, err := os.Lstat(filepath.Join(l.file.Dir, LocalName)); err == nil {
		bodies = append(bodies, l.parseFile(filepath.Join(l.file.Dir, LocalName)))
	}
	return bodies
}

// Err returns every fault found so far, or nil. Call it when all blocks are decoded.
func (f *File) Err() error { return f.root.report.err() }

// Machine returns the named machine, or nil.
func (f *File) Machine(name string) *Machine { return f.byName[name] }

// Provider returns the named provider's block, for that provider to decode. It is empty if there is none.
func (f *File) Provider(name string) *Block {
	b := f.providers[name]
	if b == nil {
		b = &Block{Type: "provider", Label: name, labels: -1}
	}
	b = f.root.open(b)
	b.subject = b.title()
	return b
}

// ProviderNames lists the providers that have a block.
func (f *File) ProviderNames() []string { return slices.Sorted(maps.Keys(f.providers)) }

// Words lists every attribute and block that decoding has asked for, as "BLOCK.NAME". Call it before Err.
func (f *File) Words() []string {
	var words []string
	for _, b := range f.root.report.opened {
		for _, name := range b.asked {
			words = append(words, b.Type+"."+name)
		}
	}
	slices.Sort(words)
	return slices.Compact(words)
}

// machineSyntax is the blocks that machines are made from. They are expanded once for each machine.
type machineSyntax struct {
	defaults []scoped
	labels   []string
	layers   map[string][]scoped
}

// topLevel merges the files' outer blocks, and sets aside those of machines.
func (l *loader) topLevel(bodies []*hclsyntax.Body) (*Block, machineSyntax) {
	var top *Block
	machines := machineSyntax{layers: map[string][]scoped{}}
	for _, body := range bodies {
		layer := l.attributesOf(&hclsyntax.Block{Body: body}, l.scope)
		declared := map[string]hcl.Range{}
		for _, written := range body.Blocks {
			if written.Type == "variable" || written.Type == "locals" {
				continue
			}
			for _, made := range l.instances(written, l.scope) {
				if made.syntax.Type != "machine" && made.syntax.Type != "defaults" {
					layer.children = append(layer.children, l.expand(made.syntax, made.scope))
				} else if l.firstOfItsName(made.syntax, declared) {
					machines.add(made)
				}
			}
		}
		l.dropRepeats(layer)
		top = l.merge(top, layer)
	}
	top = l.root.open(top)
	top.asked = []string{"variable{}", "locals{}", "machine{}", "defaults{}"}
	return top, machines
}

func (m *machineSyntax) add(made scoped) {
	if made.syntax.Type == "defaults" {
		m.defaults = append(m.defaults, made)
		return
	}
	label := made.syntax.Labels[0]
	if m.layers[label] == nil {
		m.labels = append(m.labels, label)
	}
	m.layers[label] = append(m.layers[label], made)
}

// firstOfItsName reports a block that has the wrong labels, or repeats one of the same file.
func (l *loader) firstOfItsName(syntax *hclsyntax.Block, declared map[string]hcl.Range) bool {
	b, labels := l.attributesOf(syntax, nil), 1
	if b.Type == "defaults" {
		labels = 0
	}
	if b.labels != labels {
		l.addf(b.Range, "", "%s", wrongLabels(b.Type, labels))
		return false
	}
	if earlier, found := declared[b.title()]; found {
		l.repeated(b.Range, b.title(), earlier)
		return false
	}
	declared[b.title()] = b.Range
	return true
}

func (l *loader) project(top *Block) {
	if name := top.String("project", l.file.Project); checkName(top, "project", "project", name) {
		l.file.Project = name
	}
}

func (l *loader) providerBlocks(top *Block) {
	for _, b := range top.childrenOf("provider", 1) {
		if slices.Contains(l.Providers, b.Label) {
			l.file.providers[b.Label] = b
		} else {
			l.addf(b.Range, "", "unknown provider %q%s", b.Label, ui.DidYouMean(b.Label, l.Providers))
		}
	}
}
