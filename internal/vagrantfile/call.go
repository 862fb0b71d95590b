package vagrantfile

import (
	"slices"
	"strconv"
	"strings"
)

// call is one call that the Vagrantfile made on a config object, such as vm.network or vm.box=.
type call struct {
	Name     string
	Args     []value
	At       Place
	Inner    []call // made by its block
	Override []call // made on the second parameter of a provider's block
}

// value is a Ruby value. The zero value is nil.
type value struct {
	Kind  kind
	Text  string  // of a scalar. What came from outside the project stands in it as a mark; see marks
	Items []value // of a list or a map
	Key   string  // of a map's item

	real *string // the text before it was marked
	// unset is the mark of the environment variable that has made the value nil.
	unset string
}

// word is the real text, for a keyword that devbox compares with its own.
func (v value) word() string {
	if v.real != nil {
		return *v.real
	}
	return v.Text
}

// orUnset is the text of a value for which nil and an empty string are the same.
func (v value) orUnset() string { return v.Text + v.unset }

type kind string

const (
	kindBool    kind = "bool"
	kindNumber  kind = "number"
	kindString  kind = "string"
	kindSymbol  kind = "symbol"
	kindPattern kind = "pattern"
	kindList    kind = "list"
	kindMap     kind = "map"
	kindCode    kind = "code"
)

func (v value) isNil() bool   { return v.Kind == "" || v.Kind == "nil" }
func (v value) isFalse() bool { return v.Kind == kindBool && v.Text == "false" }

// isTrue is truth as Ruby has it.
func (v value) isTrue() bool { return !v.isNil() && !v.isFalse() }

// list is Ruby's Array(v), flattened.
func (v value) list() []value {
	if v.isNil() {
		return nil
	}
	if v.Kind != kindList {
		return []value{v}
	}
	var all []value
	for _, item := range v.Items {
		all = append(all, item.list()...)
	}
	return all
}

func (v value) texts() []string {
	var texts []string
	for _, item := range v.list() {
		texts = append(texts, item.Text)
	}
	return texts
}

// String writes the value much as Ruby does, for a note.
func (v value) String() string {
	switch v.Kind {
	case kindBool, kindNumber:
		return v.Text
	case kindString:
		return `"` + v.Text + `"`
	case kindSymbol:
		return ":" + v.Text
	case kindPattern:
		return "/" + v.Text + "/"
	case kindCode:
		return "{ Ruby code }"
	case kindList:
		return "[" + joinValues(v.Items) + "]"
	case kindMap:
		return "{" + joinValues(v.Items) + "}"
	}
	return "nil"
}

func joinValues(values []value) string {
	texts := make([]string, len(values))
	for i, v := range values {
		if texts[i] = v.String(); v.Key != "" {
			texts[i] = v.Key + ": " + texts[i]
		}
	}
	return strings.Join(texts, ", ")
}

func (c call) arg(i int) value {
	if i < len(c.Args) {
		return c.Args[i]
	}
	return value{}
}

// settings returns the call's keyword arguments, then what its block set.
func (c call) settings() *settings {
	s := &settings{}
	if last := c.arg(max(0, len(c.Args)-1)); last.Kind == kindMap {
		s = settingsOf(last, c.At)
	}
	s.add(c.Inner...)
	return s
}

// setting is a keyword argument, an assignment, or a call such as customize.
type setting struct {
	value
	name   string
	at     Place
	isCall bool // the value is the list of arguments
}

func (s setting) String() string {
	if s.isCall {
		return strings.TrimSpace(s.name + " " + joinValues(s.Items))
	}
	return s.name + " = " + s.value.String()
}

// settings is what was set on one object. Converting is taking: whatever nobody takes becomes a note.
type settings struct{ left []setting }

func settingsOf(hash value, at Place) *settings {
	s := &settings{}
	for _, item := range hash.Items {
		name := item.Key
		item.Key = ""
		s.set(setting{value: item, name: name, at: at})
	}
	return s
}

func (s *settings) add(calls ...call) {
	for _, c := range calls {
		if name, assigns := strings.CutSuffix(c.Name, "="); assigns && len(c.Args) == 1 {
			s.set(setting{value: c.Args[0], name: name, at: c.At})
		} else if hash, assigns := strings.CutSuffix(c.Name, ".[]="); assigns {
			s.setKey(hash, c)
		} else {
			s.set(setting{value: value{Kind: kindList, Items: c.Args}, name: c.Name, at: c.At, isCall: true})
		}
	}
}

func (s *settings) setKey(hash string, c call) {
	item := c.arg(1)
	item.Key = c.arg(0).Text
	items := append(slices.Clone(s.take(hash).Items), item)
	s.set(setting{value: value{Kind: kindMap, Items: items}, name: hash, at: c.At})
}

// set replaces an earlier assignment. Calls add up.
func (s *settings) set(all ...setting) {
	for _, one := range all {
		if !one.isCall {
			s.take(one.name)
		}
		s.left = append(s.left, one)
	}
}

// take removes the assignments to any of the names, and returns the last.
func (s *settings) take(names ...string) (last setting) {
	s.left = slices.DeleteFunc(s.left, func(one setting) bool {
		found := !one.isCall && slices.Contains(names, one.name)
		if found {
			last = one
		}
		return found
	})
	return last
}

// takeIf removes and returns the settings that match.
func (s *settings) takeIf(matches func(setting) bool) (taken []setting) {
	s.left = slices.DeleteFunc(s.left, func(one setting) bool {
		found := matches(one)
		if found {
			taken = append(taken, one)
		}
		return found
	})
	return taken
}

func (s *settings) takeCalls(name string) []setting {
	return s.takeIf(func(one setting) bool { return one.isCall && one.name == name })
}

// takeUsual removes the settings that ask for what devbox does anyway. Each is given as "NAME" or "NAME=VALUE".
func (s *settings) takeUsual(usual ...string) {
	s.takeIf(func(one setting) bool {
		return slices.Contains(usual, one.name) || slices.Contains(usual, one.name+"="+one.word())
	})
}

// rest is a note for each setting that is left. The prefix names the object. To set nil is to set nothing.
func (s *settings) rest(prefix string) []Note {
	var notes []Note
	for _, one := range s.left {
		if !one.isNil() {
			notes = append(notes, notef(one.at, "left out: %s%s", prefix, shorten(one.String(), 200)))
		}
	}
	return notes
}

// summary writes all that is left on one line.
func (s *settings) summary() string {
	texts := make([]string, len(s.left))
	for i, one := range s.left {
		texts[i] = one.String()
	}
	return shorten(strings.Join(texts, "; "), 300)
}

// integer reads a number as Ruby's to_i does.
func (c *converter) integer(v value) int {
	text := strings.TrimSpace(c.reveal(v.Text))
	n, _ := strconv.Atoi(text[:len(text)-len(strings.TrimLeft(text, "0123456789"))])
	return n
}

// number writes what integer reads.
func (c *converter) number(v value) string {
	written := strconv.Itoa(c.integer(v))
	if v.Text != written && c.reveal(v.Text) == written {
		return c.quote(v.Text)
	}
	return written
}
