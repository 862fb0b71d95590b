package vagrantfile

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// leaves holds the scalars and keys of a recording, by a path that is the same in a trial. The length of each list is
// a part of it, so that an item that has moved is not taken for another.
type leaves map[string]leaf

// leaf is a value's text, or else its key.
type leaf struct {
	*value
	isKey bool
}

func (l leaf) text() string {
	if l.isKey {
		return l.Key
	}
	return l.Text
}

func leavesOf(calls []call) leaves {
	all := leaves{}
	all.addCalls("", calls)
	return all
}

func (all leaves) addCalls(path string, calls []call) {
	id := func(c call) string { return fmt.Sprint(path, "/", c.Name, c.At) }
	count, seen := map[string]int{}, map[string]int{}
	for _, c := range calls {
		count[id(c)]++
	}
	for _, c := range calls {
		seen[id(c)]++
		own := fmt.Sprint(id(c), "#", seen[id(c)], "/", count[id(c)])
		all.addList(own, c.Args)
		all.addCalls(own+"/inner", c.Inner)
		all.addCalls(own+"/override", c.Override)
	}
}

func position(i, length int) string { return "/" + strconv.Itoa(i) + " of " + strconv.Itoa(length) }

func (all leaves) addList(path string, items []value) {
	for i := range items {
		all.addValue(path+position(i, len(items)), &items[i])
	}
}

func (all leaves) addValue(path string, v *value) {
	switch v.Kind {
	case kindList:
		all.addList(path, v.Items)
	case kindMap:
		for i := range v.Items {
			all[path+"/key"+position(i, len(v.Items))] = leaf{&v.Items[i], true}
			all.addValue(path+"/value "+v.Items[i].Key, &v.Items[i])
		}
	case kindBool, kindCode:
	default:
		all[path] = leaf{value: v}
	}
}

// trial is a run of the Vagrantfile with another text in the place of one source.
type trial struct {
	readings []reading
	leaves   leaves
}

// trials runs the Vagrantfile again, with changes to the real run's plan.
type trials struct {
	recorder *recorder
	real     plan
	// pairs holds the trials with two variables set, by their names.
	pairs map[[2]string]leaves
}

// run returns nil if the Vagrantfile fails with the change, or the recorder's time is up.
func (t *trials) run(change func(*plan)) leaves {
	p := t.real
	p.Trial, p.Env, p.Files, p.Answers = true, map[string]*string{}, map[string]string{}, append([]input{}, p.Answers...)
	change(&p)
	seen, err := t.recorder.run(p)
	if err != nil || seen.Failure != nil {
		return nil
	}
	return leavesOf(seen.Calls)
}

// try returns a source's sets of trials. One with no effect on the recording has a single set that is empty.
// There is no set if the Vagrantfile refuses every substitute.
func (t *trials) try(s source, real leaves) (sets [][]trial) {
	for _, texts := range s.substitutes() {
		var set []trial
		for _, text := range texts {
			var one trial
			if one.leaves = t.run(func(p *plan) { one.readings = s.replace(text, p) }); one.leaves == nil {
				continue
			}
			if len(sets)+len(set) == 0 && sameTexts(one.leaves, real) && !number().MatchString(text) {
				return [][]trial{nil}
			}
			set = append(set, one)
		}
		if len(set) < 2 {
			continue
		}
		// A number of machines or disks stays as it is in the Devfile, so nothing else may follow it either.
		if number().MatchString(texts[0]) && !s.secret && slices.ContainsFunc(set, func(one trial) bool { return len(one.leaves) != len(set[0].leaves) }) {
			return [][]trial{nil}
		}
		sets = append(sets, set)
	}
	return sets
}

func sameTexts(a, b leaves) bool {
	return maps.EqualFunc(a, b, func(x, y leaf) bool { return x.text() == y.text() })
}

// The texts of two variables in one trial.
const firstText, secondText = "701", "902"

// together returns where each of two variables is in a leaf when both are set, or -1.
func (t *trials) together(path, first, second string) (atFirst, atSecond int) {
	names := [2]string{first, second}
	if _, tried := t.pairs[names]; !tried {
		t.pairs[names] = t.run(func(p *plan) { p.Env[first], p.Env[second] = new(firstText), new(secondText) })
	}
	found, ok := t.pairs[names][path]
	if !ok {
		return -1, -1
	}
	return strings.Index(found.text(), firstText), strings.Index(found.text(), secondText)
}
