package ops

import (
	"context"
	"os"

	"devbox/internal/machine"
	"devbox/internal/ui"
	"devbox/internal/workspace"
)

// PackageOptions are the flags of `package`.
type PackageOptions struct {
	Output  string
	Replace bool
}

// Package makes a box of a machine.
func Package(ctx context.Context, p *workspace.Project, selector, boxName string, options PackageOptions) error {
	name, err := p.SelectOne(selector)
	if err != nil {
		return err
	}
	if err := p.Boxes.CheckNewName(boxName, options.Replace); err != nil {
		return err
	}
	if _, err := os.Lstat(options.Output); err == nil && !options.Replace {
		return ui.Errorf("%s already exists", options.Output).WithHint("choose another file, or replace it with -f.")
	}
	if options.Output != "" {
		if err := p.Boxes.CheckOutput(options.Output); err != nil {
			return err
		}
	}
	return changeEach(ctx, p, []string{name}, func(ctx context.Context, m *member) error {
		existing, err := m.Open(ctx)
		if err != nil {
			return err
		}
		image, err := machine.Package(ctx, existing, boxName, options.Replace)
		if err == nil && options.Output != "" {
			err = p.Boxes.WriteArchive(ctx, m.Task, image, options.Output)
		}
		if err == nil {
			m.Task.Finish("packaged", `box = "`+boxName+`"`)
		}
		return err
	})
}
