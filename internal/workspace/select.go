package workspace

import (
	"errors"
	"fmt"
	"path"
	"slices"

	"devbox/internal/devfile"
	"devbox/internal/ui"
)

// Select turns names, groups and globs into machine names, in the project's order. No selector means all.
func (p *Project) Select(selectors []string) ([]string, error) {
	all := p.Names()
	if len(selectors) == 0 {
		if len(all) == 0 && p.Faults != nil {
			return nil, p.Faults
		}
		return all, nil
	}
	chosen := map[string]bool{}
	for _, selector := range selectors {
		names, err := p.match(selector, all)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			chosen[name] = true
		}
	}
	return slices.DeleteFunc(all, func(name string) bool { return !chosen[name] }), nil
}

func (p *Project) match(selector string, all []string) ([]string, error) {
	if slices.Contains(all, selector) {
		return []string{selector}, nil
	}
	if members, found := p.File.Members(selector); found && p.Faults == nil {
		return members, nil
	}
	matched := slices.DeleteFunc(slices.Clone(all), func(name string) bool {
		ok, _ := path.Match(selector, name)
		return !ok
	})
	switch {
	case len(matched) > 0:
		return matched, nil
	case p.Faults != nil:
		return nil, p.Faults
	}
	return nil, UsageError{ui.Errorf("there is no machine or group %q%s", selector, ui.DidYouMean(selector, slices.Concat(all, p.File.GroupNames()))).
		WithHint("`devbox status` lists the machines.")}
}

// SelectDeclared is Select for commands that need the Devfile. With no selector it takes the machines that byDefault accepts.
func (p *Project) SelectDeclared(selectors []string, byDefault func(*devfile.Machine) bool) ([]string, error) {
	if p.Faults != nil {
		return nil, p.Faults
	}
	names, err := p.Select(selectors)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if p.Declared(name) == nil && slices.Contains(selectors, name) {
			return nil, UsageError{ui.Errorf("%s is orphaned: the Devfile no longer names it", name).
				WithHint("declare it again (is a --var missing?), or use ssh, halt, resume or destroy.")}
		}
	}
	return slices.DeleteFunc(names, func(name string) bool {
		m := p.Declared(name)
		return m == nil || len(selectors) == 0 && !byDefault(m)
	}), nil
}

var ErrNoMachine error = ui.Errorf("no machine is created").WithHint("run `devbox up`.")

// SelectCreated is selectDeclared for commands that have nothing to do unless a machine exists.
func (p *Project) SelectCreated(selectors []string, byDefault func(*devfile.Machine) bool) ([]string, error) {
	names, err := p.SelectDeclared(selectors, byDefault)
	if err != nil {
		return nil, err
	}
	return names, RequireCreated(p, names)
}

func RequireCreated(p *Project, names []string) error {
	if len(names) == 0 {
		return ErrNoMachine
	}
	if p.Record != nil {
		return nil // each machine is asked later, and fails alone
	}
	_, err := p.Slot(names[0]).Record()
	return WithMachineName(names[0], err)
}

func (p *Project) Exists(m *devfile.Machine) bool { return p.Existing[m.Name].Exists() }

// WithDependencies adds the machines that these depend on.
func (p *Project) WithDependencies(names []string) []string {
	needed := map[string]bool{}
	for queue := slices.Clone(names); len(queue) > 0; queue = queue[1:] {
		if name := queue[0]; !needed[name] {
			needed[name] = true
			queue = append(queue, p.Declared(name).DependsOn...)
		}
	}
	return slices.DeleteFunc(p.Names(), func(name string) bool { return !needed[name] })
}

// SelectOne picks a single machine. With no selector that is the primary one, else the only one, else the only one created.
func (p *Project) SelectOne(selector string) (string, error) {
	var selectors []string
	if selector != "" {
		selectors = []string{selector}
	}
	names, err := p.Select(selectors)
	if err != nil {
		return "", err
	}
	if len(names) == 0 {
		return "", UsageError{ui.Errorf("there is no machine to choose").WithHint("add a machine block to the Devfile.")}
	}
	if len(names) == 1 {
		return names[0], nil
	}
	if selector == "" {
		if at := slices.IndexFunc(names, func(name string) bool { return p.Declared(name) != nil && p.Declared(name).Primary }); at >= 0 {
			return names[at], nil
		}
		if created := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !p.Existing[name].Exists() }); len(created) == 1 {
			return created[0], nil
		}
	}
	return "", UsageError{ui.Errorf("which machine? There are %s", ui.List(names)).
		WithHint("name one, or set primary = true in one.")}
}

// WithMachineName puts the name before an error. One in the Devfile has it already.
func WithMachineName(name string, err error) error {
	if several, ok := err.(ui.Errors); ok { //nolint:errorlint // Only a bare list is several errors.
		named := make([]error, len(several))
		for i, e := range several {
			named[i] = WithMachineName(name, e)
		}
		return ui.Join(named...)
	}
	if _, inDevfile := errors.AsType[*devfile.Fault](err); inDevfile || err == nil {
		return err
	}
	return fmt.Errorf("%s: %w", name, err)
}
