package cli

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/urfave/cli/v2"

	"devbox/internal/box"
	"devbox/internal/devfile"
	"devbox/internal/guest"
	"devbox/internal/ui"
	"devbox/internal/vagrantfile"
	"devbox/internal/workspace"
)

func (c *command) importCommand() *cli.Command {
	return c.define(spec{
		name: "import", arguments: "[VAGRANTFILE]", most: 1, summary: "write a Devfile.hcl from a Vagrantfile, by running its code",
		example: "devbox import\ndevbox import ci/Vagrantfile --stdout",
		flags:   []cli.Flag{switchFlag("stdout", "", "print the Devfile, and write nothing")},
		run:     c.importProject,
	})
}

func (c *command) importProject(ctx *cli.Context) error {
	here, err := workDir(ctx)
	if err != nil {
		return err
	}
	source := ctx.Args().First()
	if !filepath.IsAbs(source) {
		source = filepath.Join(here, source)
	}
	if source, err = vagrantfile.Find(source); err != nil {
		return usage(err)
	}
	dir := filepath.Dir(source)
	target := filepath.Join(dir, devfile.Name)
	if _, err := os.Lstat(target); err == nil && !ctx.Bool("stdout") {
		return ui.Errorf("%s already exists", target).WithHint("remove it first, or compare it with `devbox import --stdout`.")
	}
	host, err := c.host()
	if err != nil {
		return err
	}

	c.UI.Sayf("Reading %s. This runs its Ruby code, as vagrant would.", ui.Printable(relativeTo(here, source)))
	result, err := vagrantfile.Import(ctx.Context, source, func(name string) bool {
		return host.Boxes.Check(box.Ref{Source: name, Dir: dir}) == nil
	})
	if err != nil {
		return err
	}
	if ctx.Bool("stdout") {
		c.summarize(result.Notes)
		return c.print(string(result.Devfile))
	}
	if err := createFile(target, result.Devfile); err != nil {
		return err
	}
	c.summarize(result.Notes)
	next := "devbox up"
	if dir != here {
		next = "devbox -C " + guest.Quote(relativeTo(here, dir)) + " up"
	}
	wrote := "Wrote " + ui.Printable(relativeTo(here, target)) + ", with " + count(result.Machines, "machine")
	// Any text will do to find the other faults.
	options, settings := workspace.OpenOptions{Vars: map[string]string{}}, ""
	for _, name := range result.Variables {
		options.Vars[name] = "1000"
		settings += "set DEVBOX_VAR_" + name + ", "
	}
	if settings != "" {
		next = settings + "then " + next
	}
	p, err := host.Open(dir, options)
	if err == nil {
		err = p.Faults
	}
	if err != nil {
		c.UI.Sayf("%s. It needs these fixes:", wrote)
		return err
	}
	c.UI.Sayf("%s. Next: %s", wrote, ui.Printable(next))
	return nil
}

func (c *command) summarize(notes []vagrantfile.Note) {
	if len(notes) == 0 {
		return
	}
	c.UI.Sayf("\n%s, also in the Devfile as comments:", count(len(notes), "note"))
	for _, note := range notes {
		c.UI.Sayf("  %s", note)
	}
	c.UI.Sayf("")
}

func relativeTo(dir, path string) string {
	if relative, err := filepath.Rel(dir, path); err == nil {
		return relative
	}
	return path
}

// createFile never overwrites, and leaves no half of a file behind.
func createFile(path string, text []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if errors.Is(err, fs.ErrExist) {
		return ui.Errorf("%s already exists", path).WithHint("edit it, or remove it first.")
	}
	if err != nil {
		return err
	}
	_, err = file.Write(text)
	if err = errors.Join(err, file.Close()); err != nil {
		_ = os.Remove(path)
	}
	return err
}
