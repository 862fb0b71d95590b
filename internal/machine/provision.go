package machine

import (
	"cmp"
	"context"
	"slices"

	"devbox/internal/devfile"
	"devbox/internal/provision"
	"devbox/internal/ui"
)

// Provisioning says which provisioners a command runs.
type Provisioning struct {
	Mode ProvisionMode
	// Only, if set, names the provisioners to run, whatever their run attribute says.
	Only []string
	// Arguments go to ansible-playbook.
	Arguments []string
}

// ProvisionMode is how eager a command is to provision.
type ProvisionMode int

// The modes.
const (
	Pending    ProvisionMode = iota // those that have not run as they now are, and those that always run
	AlwaysOnly                      // only those that always run
	Again                           // all but the manual ones
	None
)

// mayRun reports whether the provisioner runs if it is pending, and runs whether it is or not.
func (o Provisioning) mayRun(p *devfile.Provisioner) (ifPending, regardless bool) {
	switch {
	case len(o.Only) > 0:
		regardless = slices.Contains(o.Only, p.Name)
	case o.Mode == None || p.Run == devfile.Manual:
	default:
		regardless, ifPending = p.Run == devfile.Always || o.Mode == Again, o.Mode == Pending
	}
	return ifPending || regardless, regardless
}

// Provision runs provisioners on running machines, after bringing their folders up to date.
func (p *Project) Provision(ctx context.Context, selectors []string, options Provisioning) error {
	names, err := p.selectDeclared(selectors, p.exists)
	if err == nil {
		err = p.checkProvisioners(names, options)
	}
	if err == nil {
		err = p.requireCreated(names)
	}
	if err != nil {
		return err
	}
	return p.change(ctx, names, func(b *batch) error {
		b.ordered = true
		err := b.each(ctx, func(v *vm, ctx context.Context) error {
			now, err := v.recover(ctx)
			if err = cmp.Or(err, v.requireRunning(now)); err != nil {
				return err
			}
			if err := v.becomeReady(ctx); err != nil {
				return err
			}
			if err := v.syncFolders(ctx, false); err != nil {
				return err
			}
			return v.provision(ctx, options)
		})
		if err != nil {
			return err
		}
		return b.provisionTogether(ctx, options)
	})
}

// ProvisionerNames lists the provisioners that have a name.
func (p *Project) ProvisionerNames() (names []string) {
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
func (p *Project) checkProvisioners(names []string, options Provisioning) error {
	for _, name := range options.Only {
		if known := p.ProvisionerNames(); !slices.Contains(known, name) {
			return UsageError{ui.Errorf("there is no provisioner named %q%s", name, ui.DidYouMean(name, known)).WithHint("--only takes a provisioner's name attribute.")}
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
		if m := p.declared(name); len(m.Provisioners) > 0 {
			if err := check(m.Provisioners, preview.For(m)); err != nil {
				return err
			}
		}
	}
	return check(p.File.Provisioners, preview)
}

// provision runs the machine's own provisioners.
func (v *vm) provision(ctx context.Context, options Provisioning) error {
	if len(v.config.Provisioners) > 0 {
		_ = v.p.generate(ctx) // an export may not be renderable until every machine is up; the inventory is
	}
	alone := &batch{p: v.p, vms: []*vm{v}, parallel: 1}
	return sequence{alone, v.config.Provisioners, ownSteps, v.config, v.task}.run(ctx, options)
}

// provisionTogether runs the top-level provisioners, on those of the batch that have SSH.
func (b *batch) provisionTogether(ctx context.Context, options Provisioning) error {
	if err := b.p.generate(ctx); err != nil {
		return err
	}
	reachable := &batch{p: b.p, parallel: b.parallel, vms: slices.DeleteFunc(slices.Clone(b.vms), func(v *vm) bool { return v.record.Login.Disabled })}
	if len(b.p.File.Provisioners) > 0 {
		b.p.UI.Align(b.p.record.Name)
	}
	return sequence{reachable, b.p.File.Provisioners, sharedSteps, nil, b.p.UI.Task(b.p.record.Name)}.run(ctx, options)
}
