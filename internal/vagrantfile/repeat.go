package vagrantfile

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"

	"devbox/internal/devfile"
	"devbox/internal/lazy"
)

// maxDifferences is how many values the machines of one for_each may differ in, and still be easy to read.
const maxDifferences = 6

// foldRepeats returns the machines' blocks, with each run of alike ones folded into a block with count or for_each.
func (c *converter) foldRepeats() []*block {
	var blocks []*block
	for rest := c.machines; len(rest) > 0; {
		n := 1
		for n < len(rest) && alike(rest[0], rest[n]) {
			n++
		}
		folded := c.fold(rest[:n], blocks)
		if folded == nil {
			// Perhaps those of them that are numbered alike can be folded.
			n = max(1, slices.IndexFunc(rest[:n], func(m *machine) bool { return stemOf(m.label) != stemOf(rest[0].label) }))
			folded = c.fold(rest[:n], blocks)
		}
		if folded == nil {
			n, folded = 1, rest[0].block
		}
		blocks, rest = append(blocks, folded), rest[n:]
	}
	return blocks
}

var digits = lazy.Regexp(`\d+`)

func stemOf(name string) string { return strings.Trim(digits().ReplaceAllString(name, ""), "-_") }

// alike reports whether two machines come from one loop or are numbered alike, and have the same parts.
func alike(a, b *machine) bool {
	return (a.at == b.at || stemOf(a.label) == stemOf(b.label)) && a.get("autostart") == b.get("autostart") && sameShape(a.block, b.block)
}

func sameShape(a, b *block) bool {
	names := func(b *block) (names []string) {
		for _, a := range b.attributes {
			if a.name != "depends_on" {
				names = append(names, a.name)
			}
		}
		return names
	}
	return slices.Equal(names(a), names(b)) && slices.EqualFunc(a.blocks, b.blocks, func(x, y *block) bool {
		return x.kind == y.kind && x.label == y.label && x.omitted == y.omitted && sameShape(x, y)
	})
}

// difference is an attribute whose value is not the same in all machines of a run.
type difference struct {
	owner  *block // in the first machine
	name   string
	values []string
}

func differences(blocks []*block) []difference {
	var found []difference
	for _, a := range blocks[0].attributes {
		d := difference{owner: blocks[0], name: a.name}
		for _, b := range blocks {
			d.values = append(d.values, b.get(a.name))
		}
		if a.name != "depends_on" && !allEqual(d.values) {
			found = append(found, d)
		}
	}
	for i := range blocks[0].blocks {
		var children []*block
		for _, b := range blocks {
			children = append(children, b.blocks[i])
		}
		found = append(found, differences(children)...)
	}
	return found
}

func allEqual(values []string) bool { return len(slices.Compact(slices.Clone(values))) == 1 }

// fold makes one block of a run of machines, or returns nil. Their own blocks are then used up.
func (c *converter) fold(run []*machine, earlier []*block) *block {
	if len(run) < 2 {
		return nil
	}
	var blocks []*block
	var names []string
	for _, m := range run {
		blocks, names = append(blocks, m.block), append(names, m.label)
	}
	varying := differences(blocks)
	head := withCount(run, names, varying)
	if head == nil {
		head = c.withTable(run, names, varying)
	}
	if head == nil {
		return nil
	}
	folded := run[0].block
	for _, m := range run {
		m.unset("depends_on")
		folded.absorb(m.block)
	}
	label := c.labelFor(names, earlier)
	for _, a := range head.attributes {
		if a.name != "name" || a.value != `"`+label+`-${count.number}"` {
			folded.set(a.name, a.value)
		}
	}
	return &block{kind: "machine", label: label, attributes: folded.attributes, blocks: folded.blocks, notes: folded.notes}
}

// labelFor names a folded block. The label is also a group, so it must not be the name of one, or of a machine.
func (c *converter) labelFor(names []string, earlier []*block) string {
	stem := stemOf(names[0])
	if slices.ContainsFunc(names, func(name string) bool { return stemOf(name) != stem }) || stem == "" {
		stem = "node"
	}
	taken := func(label string) bool {
		group := strings.ReplaceAll(label, "-", "_")
		members := slices.DeleteFunc(slices.Clone(c.machines), func(m *machine) bool { return !slices.Contains(m.groups, group) })
		// A group of just these machines is the one that the label makes anyway.
		same := slices.EqualFunc(members, names, func(m *machine, name string) bool { return m.label == name })
		return !same && (len(members) > 0 || c.groups.child("group", group) != nil) || label == devfile.AllGroup ||
			slices.ContainsFunc(earlier, func(b *block) bool { return strings.ReplaceAll(b.label, "-", "_") == group }) ||
			slices.ContainsFunc(c.machines, func(m *machine) bool { return m.label == label })
	}
	if taken(stem) {
		stem += "_machines"
	}
	return uniqueName(stem, "node", taken)
}

func (d difference) replace(value string) { d.owner.attribute(d.name).value = value }

// withCount rewrites the first machine if all that differs goes up by steps. It returns the attributes that repeat it.
func withCount(run []*machine, names []string, varying []difference) *block {
	head := &block{}
	head.set("count", strconv.Itoa(len(run)))
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = quoteLiteral(name)
	}
	rewritten := []string{counted(quoted, 0)}
	for _, d := range varying {
		rewritten = append(rewritten, counted(d.values, 0))
	}
	if slices.Contains(rewritten, "") {
		return nil
	}
	head.set("name", rewritten[0])
	for i, d := range varying {
		d.replace(rewritten[i+1])
	}
	if run[1].get("depends_on") != "" {
		head.set("depends_on", fmt.Sprintf("count.index == 0 ? %s : [%s]", cmp.Or(run[0].get("depends_on"), "[]"), counted(quoted, -1)))
	}
	return head
}

// counted returns one expression that has each of the values in turn, or "". With shift -1 it has the one before.
func counted(values []string, shift int) string {
	var skeletons []string
	var numbers [][]string
	for _, v := range values {
		skeletons, numbers = append(skeletons, digits().ReplaceAllString(v, "0")), append(numbers, digits().FindAllString(v, -1))
	}
	if !allEqual(skeletons) {
		return ""
	}
	tokens, _ := hclsyntax.LexExpression([]byte(values[0]+"\n"), "", hcl.InitialPos)
	written, start := "", 0
	for i, at := range digits().FindAllStringIndex(values[0], -1) {
		var series []string
		for _, all := range numbers {
			series = append(series, all[i])
		}
		if allEqual(series) {
			continue
		}
		token := tokens[slices.IndexFunc(tokens, func(t hclsyntax.Token) bool { return t.Range.ContainsOffset(at[0]) })]
		before, formula := values[0][start:at[0]], formulaOf(series, shift)
		switch inText := token.Type == hclsyntax.TokenQuotedLit || token.Type == hclsyntax.TokenStringLit; {
		case formula == "" || unicodeEscape().MatchString(before):
			return ""
		case inText:
			written += interpolate(before, formula)
		case token.Type == hclsyntax.TokenNumberLit && len(token.Bytes) == at[1]-at[0] && !strings.HasSuffix(before, "-"):
			written += before + formula
		default:
			return ""
		}
		start = at[1]
	}
	// HCL gives "${1}" the type of what is inside, and these were strings.
	return onlyFormula().ReplaceAllString(written+values[0][start:], "tostring($1)")
}

var (
	unicodeEscape = lazy.Regexp(`\\[uU][0-9a-fA-F]*$`)
	onlyFormula   = lazy.Regexp(`"\$\{([\d *+-]*count\.\w+[\d *+-]*)\}"`)
)

// formulaOf writes a series of numbers with equal steps in terms of count, or returns "".
func formulaOf(series []string, shift int) string {
	first, _ := strconv.Atoi(series[0])
	second, _ := strconv.Atoi(series[1])
	step, width := second-first, 1
	if series[0] != "0" && series[0][0] == '0' {
		width = len(series[0])
	}
	for i, number := range series {
		if number != fmt.Sprintf("%0*d", width, first+i*step) || step < 1 {
			return ""
		}
	}
	first += shift * step
	formula := fmt.Sprintf("%d + count.index", first)
	switch {
	case step != 1:
		formula = fmt.Sprintf("%d + %d * count.index", first, step)
	case first == 0:
		formula = "count.index"
	case first == -1:
		formula = "count.index - 1"
	case first == 1:
		formula = "count.number"
	case first%10 == 1:
		formula = fmt.Sprintf("%d + count.number", first-1)
	}
	if width > 1 {
		return fmt.Sprintf(`format("%%0%dd", %s)`, width, formula)
	}
	return formula
}

// withTable is withCount for a table of values. HCL goes through a map by its sorted keys, so machines whose names are
// in another order are counted through a list.
func (c *converter) withTable(run []*machine, names []string, varying []difference) *block {
	sorted, local := slices.IsSorted(names), "machines"
	if c.locals.get(local) != "" {
		local += "_" + strconv.Itoa(len(c.locals.attributes)+1)
	}
	name, row := "each.key", "each.value"
	if !sorted {
		row = "local." + local + "[count.index]"
		name = row + ".name"
	}
	t, columns := table{rows: make([][]string, len(run))}, 0
	rewritten := make([]string, len(varying))
	for i, d := range varying {
		if rewritten[i] = inTermsOfName(d.values, names, name); rewritten[i] != "" {
			continue
		}
		if columns++; columns > maxDifferences || strings.Contains(strings.Join(d.values, ""), "\n") {
			return nil
		}
		rewritten[i] = row + "." + t.addColumn(d.name, d.values)
	}
	for i, d := range varying {
		d.replace(rewritten[i])
	}
	head := &block{}
	head.set("name", name)
	if run[1].get("depends_on") != "" {
		var after []string
		for _, m := range run {
			after = append(after, cmp.Or(m.get("depends_on"), "[]"))
		}
		head.set("depends_on", row+"."+t.addColumn("after", after))
	}
	lines := make([]string, len(names))
	for i, fields := range t.rows {
		if sorted {
			lines[i] = c.objectKey(names[i]) + " = { " + strings.Join(fields, ", ") + " }"
		} else {
			lines[i] = "{ " + strings.Join(slices.Insert(fields, 0, "name = "+quoteLiteral(names[i])), ", ") + " },"
		}
	}
	switch {
	case !sorted:
		c.locals.set(local, "[\n"+strings.Join(lines, "\n")+"\n]")
		head.set("count", "length(local."+local+")")
	case len(t.columns) == 0:
		head.set("for_each", c.quoteAll(names))
	default:
		head.set("for_each", "{\n"+strings.Join(lines, "\n")+"\n}")
	}
	return head
}

// table has a row of "COLUMN = VALUE" for each machine.
type table struct {
	columns []string
	rows    [][]string
}

// addColumn returns the name that the column got.
func (t *table) addColumn(wanted string, values []string) string {
	column := wanted
	for n := 2; column == "name" || slices.Contains(t.columns, column); n++ {
		column = wanted + "_" + strconv.Itoa(n)
	}
	t.columns = append(t.columns, column)
	for i, v := range values {
		t.rows[i] = append(t.rows[i], column+" = "+v)
	}
	return column
}

var plainString = lazy.Regexp(`^"[^"$%\\]*"$`)

// inTermsOfName returns one expression for strings that differ only by each machine's name, or "".
func inTermsOfName(values, names []string, name string) string {
	var templates []string
	for i, v := range values {
		if !plainString().MatchString(v) {
			return ""
		}
		templates = append(templates, strings.ReplaceAll(v, names[i], "${"+name+"}"))
	}
	if !allEqual(templates) {
		return ""
	}
	return strings.Replace(templates[0], `"${`+name+`}"`, name, 1)
}
