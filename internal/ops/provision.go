package ops

import (
	"cmp"
	"context"
	"slices"

	"devbox/internal/devfile"
	"devbox/internal/generate"
	"devbox/internal/provision"
	"devbox/internal/ui"
	"devbox/internal/workspace"
)

// Provisioning says which provisioners a command runs.
type Provisioning struct {
	Mode ProvisionMode
	// Only, if set, names the provisioners to run, whatever their run attribute says.
	Only []string
	// Before, if set, runs just the provisioners with that run attribute.
	Before devfile.RunWhen
	// Arguments go to ansible-playbook.
	Arguments []string
	// Accept runs, on this computer, the scripts and playbooks that a guest has changed.
	Accept bool
}

// ProvisionMode is how eager a command is to provision.
type ProvisionMode int

// The modes.
const (
	Pending    ProvisionMode = iota // those that have not run as they now are, and those that always run
	AlwaysOnly                      // only those that always run
	Again                           // all that up would ever run
	None
)

// mayRun reports whether the provisioner runs if it is pending, and runs whether it is or not.
func (o Provisioning) mayRun(p *devfile.Provisioner) (ifPending, regardless bool) {
	switch {
	case len(o.Only) > 0:
		regardless = slices.Contains(o.Only, p.Name)
	case o.Before != "":
		regardless = p.Run == o.Before
	case o.Mode == None || !p.Run.AtUp():
	default:
		regardless, ifPending = p.Run == devfile.Always || o.Mode == Again, o.Mode == Pending
	}
	return ifPending || regardless, regardless
}

// Provision runs provisioners on running machines, after bringing their folders up to date.
func Provision(ctx context.Context, p *workspace.Project, selectors []string, options Provisioning) error {
	names, err := p.SelectDeclared(selectors, p.Exists)
	if err != nil {
		return err
	}
	if err := cmp.Or(checkProvisioners(p, names, options), workspace.RequireCreated(p, names), createFolders(p, names)); err != nil {
		return err
	}
	return change(ctx, p, names, func(b *batch) error {
		p := b.p
		b.inOrder(ctx, func(ctx context.Context, m *member) error {
			existing, err := m.Open(ctx)
			if err != nil {
				return err
			}
			if err := existing.RequireRunning(); err != nil {
				return err
			}
			if m.ready, err = existing.StartAsDeclared(ctx); err != nil {
				return err
			}
			return provisionOwn(ctx, p, m, options)
		})
		return provisionTogether(ctx, p, b, options)
	})
}

// ProvisionerNames lists the provisioners that have a name.
func ProvisionerNames(p *workspace.Project) (names []string) {
	all := slices.Clone(p.File.Provisioners)
	for _, m := range p.File.Machines {
		all = append(all, m.Provisioners...)
	}
	for _, provisioner := range all {
		if provisioner.Name != "" && !slices.Contains(names, provisioner.Name) {
			names = append(names, provisioner.Name)
		}
	}
	return names
}

// checkProvisioners finds a mistyped name or a missing program before anything boots.
func checkProvisioners(p *workspace.Project, names []string, options Provisioning) error {
	for _, name := range options.Only {
		if known := ProvisionerNames(p); !slices.Contains(known, name) {
			return workspace.UsageError{Err: ui.Errorf("there is no provisioner named %q%s", name, ui.DidYouMean(name, known)).
				WithHint("--only takes a provisioner's name attribute.")}
		}
	}
	preview := p.File.Preview()
	check := func(provisioners []*devfile.Provisioner, scope devfile.Scope) (err error) {
		for _, provisioner := range provisioners {
			if may, _ := options.mayRun(provisioner); may && err == nil {
				_ = provisioner.Read(scope, func(b *devfile.Block) { // its faults were found when the project was opened
					if step, ok := provision.Decode(b).(provision.HostStep); ok {
						err = step.Check()
					}
				})
			}
		}
		return err
	}
	for _, name := range names {
		if m := p.Declared(name); len(m.Provisioners) > 0 {
			if err := check(m.Provisioners, preview.For(m)); err != nil {
				return err
			}
		}
	}
	return check(p.File.Provisioners, preview)
}

// provisionOwn brings a ready machine's folders up to date, and runs its own provisioners.
func provisionOwn(ctx context.Context, p *workspace.Project, m *member, options Provisioning) error {
	config := p.Declared(m.Name)
	if err := m.sync(ctx, true); err != nil {
		return err
	}
	if len(config.Provisioners) > 0 {
		_ = generate.WriteAll(ctx, p) // an export may not be renderable until every machine is up; the inventory is
	}
	alone := &batch{p: p, members: []*member{m}, parallel: 1}
	return sequence{alone, config.Provisioners, config, m.Task, options}.run(ctx)
}

// provisionTogether ends a command. Unless a machine has failed, it runs the top-level provisioners on those that have SSH.
func provisionTogether(ctx context.Context, p *workspace.Project, b *batch, options Provisioning) error {
	if err := b.result(ctx); err != nil {
		return err
	}
	if err := generate.WriteAll(ctx, p); err != nil {
		return err
	}
	if len(p.File.Provisioners) > 0 {
		p.UI.Align(p.Record.Name)
	}
	withSSH := b.where(func(m *member) bool { return !m.ready.Record().Login.Disabled })
	task := p.UI.Task(p.Record.Name)
	if err := withSSH.joinLab(ctx, task); err != nil {
		return err
	}
	return sequence{withSSH, p.File.Provisioners, nil, task, options}.run(ctx)
}
