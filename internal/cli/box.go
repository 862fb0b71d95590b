package cli

import (
	"cmp"
	"runtime"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"devbox/internal/box"
	"devbox/internal/ops"
	"devbox/internal/registry"
	"devbox/internal/ui"
	"devbox/internal/workspace"
)

func (c *command) boxCommands() []*cli.Command {
	archFlag := func() cli.Flag { return &cli.StringFlag{Name: "arch", Usage: "the box is for `ARCH`: amd64 or arm64"} }
	return []*cli.Command{
		group("box", "manage the images that machines are made from",
			c.define(spec{name: "list", summary: "show the boxes on this computer", example: "devbox box list", flags: []cli.Flag{jsonFlag()}, run: c.onHost(c.listBoxes)}),
			c.define(spec{
				name: "search", arguments: "[TEXT]", most: 1, summary: "look in the catalog", example: "devbox box search ubuntu",
				flags: []cli.Flag{jsonFlag()}, run: c.onHost(c.searchBoxes),
			}),
			c.define(spec{
				name: "add", arguments: "NAME SOURCE", least: 2, most: 2, summary: "give a file or URL a name", example: "devbox box add acme/base ./base.qcow2",
				flags: []cli.Flag{
					&cli.StringFlag{Name: "checksum", Usage: "verify against `SUM`: sha256:HEX, sha512:HEX or a URL"},
					archFlag(), switchFlag("force", "f", "replace a box of that name"),
				},
				run: c.onHost(c.addBox),
			}),
			c.define(spec{
				name: "pull", arguments: "[BOX...]", most: -1, summary: "download boxes; by default the Devfile's, and pin them",
				example: "devbox box pull\ndevbox box pull rocky/9", flags: []cli.Flag{archFlag()}, run: c.onHost(c.pullBoxes),
			}),
			c.define(spec{
				name: "push", arguments: "NAME URL", least: 2, most: 2, summary: "send a box to a registry",
				example: "devbox box push acme/base oci://registry.example.com/acme/base:13", flags: []cli.Flag{archFlag()}, run: c.onHost(c.pushBox),
			}),
			c.define(spec{
				name: "update", arguments: "[BOX...]", most: -1, summary: "move to upstream's current images",
				example: "devbox box update", flags: []cli.Flag{archFlag()}, run: c.onHost(c.updateBoxes),
			}),
			c.define(spec{
				name: "remove", arguments: "BOX...", least: 1, most: -1, summary: "remove boxes that no machine uses",
				example: "devbox box remove acme/base", run: c.onHost(c.removeBoxes),
			}),
			c.define(spec{
				name: "prune", summary: "remove unused downloads, with their cache", example: "devbox box prune -f",
				flags: []cli.Flag{dontAsk()}, run: c.onHost(c.pruneBoxes),
			}),
		),
		c.define(spec{
			name: "package", arguments: "MACHINE NAME", least: 2, most: 2, summary: "turn a machine into a box", example: "devbox package web acme/web --output web.box",
			flags: []cli.Flag{
				&cli.StringFlag{Name: "output", Aliases: []string{"o"}, Usage: "also write the box to `FILE`, for sharing"},
				switchFlag("force", "f", "replace a box or file of that name"),
			},
			run: c.inProject(func(ctx *cli.Context, p *workspace.Project) error {
				options := ops.PackageOptions{Output: localPath(ctx, ctx.String("output")), Replace: ctx.Bool("force")}
				return ops.Package(ctx.Context, p, ctx.Args().Get(0), ctx.Args().Get(1), options)
			}),
		}),
	}
}

type listedBox struct {
	box.Entry
	UsedBy []string `json:"used_by"`
}

func (c *command) listBoxes(ctx *cli.Context, host *workspace.Host) error {
	entries, err := host.Boxes.List()
	if err != nil {
		return err
	}
	var boxes []listedBox
	var doubt error
	for _, entry := range entries {
		var users []string
		users, doubt = ops.BoxUsers(host, entry.Digest)
		boxes = append(boxes, listedBox{entry, append([]string{}, users...)})
	}
	if doubt != nil {
		c.UI.Task("box").Warnf("%v", doubt)
	}
	if ctx.Bool("json") {
		return printJSON(c.UI, "boxes", boxes)
	}
	return c.boxTable(boxes, "You have no boxes. `devbox box search` lists the catalog.")
}

func (c *command) boxTable(boxes []listedBox, empty string) error {
	var rows [][]string
	for _, b := range boxes {
		if b.Old {
			b.Name += " (old)"
		}
		rows = append(rows, []string{b.Name, b.Kind, cmp.Or(b.Arch, "-"), ui.Bytes(b.Size), cmp.Or(strings.Join(b.UsedBy, " "), "-")})
	}
	return c.table(empty, []string{"BOX", "KIND", "ARCH", "SIZE", "USED BY"}, rows)
}

func (c *command) searchBoxes(ctx *cli.Context, host *workspace.Host) error {
	found, err := host.Boxes.Search(ctx.Args().First())
	if err != nil {
		return err
	}
	if ctx.Bool("json") {
		return printJSON(c.UI, "boxes", found)
	}
	var rows [][]string
	for _, entry := range found {
		rows = append(rows, []string{entry.Name, strings.Join(entry.Archs, " "), entry.Description})
	}
	return c.table("Nothing in the catalog matches.", []string{"BOX", "ARCH", "DESCRIPTION"}, rows)
}

// boxRef is a box named on the command line.
func boxRef(ctx *cli.Context, source, arch string) (box.Ref, error) {
	if arch = cmp.Or(ctx.String("arch"), arch); !slices.Contains([]string{"", "amd64", "arm64"}, arch) {
		return box.Ref{}, usage(ui.Errorf("--arch must be amd64 or arm64"))
	}
	dir, err := workDir(ctx)
	return box.Ref{Source: source, Checksum: ctx.String("checksum"), Arch: arch, Dir: dir}, err
}

func (c *command) addBox(ctx *cli.Context, host *workspace.Host) error {
	name := ctx.Args().First()
	ref, err := boxRef(ctx, ctx.Args().Get(1), "")
	if err != nil {
		return err
	}
	task := c.UI.Task("box")
	if _, err := host.Boxes.Add(ctx.Context, task, name, ref, ctx.Bool("force")); err != nil {
		return err
	}
	task.Finish("added", `box = "`+name+`"`)
	return nil
}

// eachBox visits the named boxes, or the Devfile's. One that the Devfile uses comes with the project's lock file.
func (c *command) eachBox(ctx *cli.Context, visit func(*ui.Task, box.Ref, *box.LockFile) error) error {
	if _, err := boxRef(ctx, "", ""); err != nil { // a bad --arch or -C
		return err
	}
	var declared []box.Ref
	var lock *box.LockFile
	p, err := c.project(ctx)
	if err == nil {
		declared, lock, err = ops.BoxRefs(p)
	}
	refs := declared
	if ctx.Args().Present() {
		refs = nil
	} else if err != nil {
		return err
	}
	for _, source := range ctx.Args().Slice() {
		same := slices.DeleteFunc(slices.Clone(declared), func(r box.Ref) bool { return r.Source != source || r.Arch != cmp.Or(ctx.String("arch"), r.Arch) })
		if len(same) == 0 {
			ref, err := boxRef(ctx, source, runtime.GOARCH)
			if err != nil {
				return err
			}
			same = []box.Ref{ref}
		}
		refs = append(refs, same...)
	}
	var errs []error
	for _, ref := range refs {
		pins := lock
		if !slices.ContainsFunc(declared, func(r box.Ref) bool { return r.Source == ref.Source }) {
			pins = nil
		}
		if !ctx.Args().Present() {
			ref.Arch = cmp.Or(ctx.String("arch"), ref.Arch)
		}
		errs = append(errs, visit(c.UI.Task(shorten(box.Public(ref.Source))), ref, pins))
	}
	return ui.Join(errs...)
}

func (c *command) pullBoxes(ctx *cli.Context, host *workspace.Host) error {
	return c.eachBox(ctx, func(task *ui.Task, ref box.Ref, lock *box.LockFile) error {
		_, err := host.Boxes.Get(ctx.Context, task, ref, lock)
		if err == nil {
			task.Finish("ready to use", "")
		}
		return err
	})
}

func (c *command) pushBox(ctx *cli.Context, host *workspace.Host) error {
	to, err := registry.ParseAddress(ctx.Args().Get(1))
	if err == nil && strings.Contains(to.Reference, ":") {
		err = ui.Errorf("a box is pushed to a tag, not to a digest").WithHint("end the address in :TAG.")
	}
	if err != nil {
		return usage(ui.Errorf("%s: %w", box.Public(ctx.Args().Get(1)), err))
	}
	ref, err := boxRef(ctx, ctx.Args().First(), "")
	if err != nil {
		return err
	}
	task := c.UI.Task(shorten(box.Public(ref.Source)))
	release, err := host.Boxes.Hold(ctx.Context, task)
	if err != nil {
		return err
	}
	defer release()
	image, err := host.Boxes.Get(ctx.Context, task, ref, nil)
	if err != nil {
		return err
	}
	image.Arch = cmp.Or(image.Arch, ref.Arch, runtime.GOARCH)
	digest, err := host.Boxes.Push(ctx.Context, task, image, to)
	if err == nil {
		task.Sayf("its digest is %s", digest)
		task.Finish("pushed", `box = "`+ctx.Args().Get(1)+`"`)
	}
	return err
}

func (c *command) updateBoxes(ctx *cli.Context, host *workspace.Host) error {
	return c.eachBox(ctx, func(task *ui.Task, ref box.Ref, lock *box.LockFile) error {
		changed, err := host.Boxes.Update(ctx.Context, task, ref, lock)
		if changed {
			task.Finish("updated", "existing machines keep their image until rebuilt")
		} else if err == nil {
			task.Finish("up to date", "")
		}
		return err
	})
}

func (c *command) removeBoxes(ctx *cli.Context, host *workspace.Host) error {
	var errs []error
	for _, name := range ctx.Args().Slice() {
		task := c.UI.Task(shorten(box.Public(name)))
		err := host.Boxes.Remove(ctx.Context, task, name, func(digest string) ([]string, error) { return ops.BoxUsers(host, digest) })
		if errs = append(errs, err); err == nil {
			task.Finish("removed", "")
		}
	}
	if slices.Contains(errs, nil) {
		errs = append(errs, c.pruneCopies(ctx, host))
	}
	return ui.Join(errs...)
}

func (c *command) pruneBoxes(ctx *cli.Context, host *workspace.Host) error {
	unused, err := host.Boxes.Unused(func(digest string) ([]string, error) { return ops.BoxUsers(host, digest) })
	if err != nil {
		return err
	}
	var boxes []listedBox
	for _, entry := range unused {
		boxes = append(boxes, listedBox{Entry: entry})
	}
	if err := c.boxTable(boxes, "No box is unused."); err != nil {
		return err
	}
	for _, entry := range unused {
		if machines := ops.CheckpointsOn(host, entry.Digest); len(machines) > 0 {
			c.UI.Sayf("With %s go the checkpoints of %s.", entry.Name, ui.List(machines))
		}
	}
	if len(unused) > 0 {
		if err := c.confirm(ctx)("Remove these boxes?"); err != nil {
			return err
		}
	}
	if err := host.Boxes.Prune(ctx.Context, c.UI.Task("box"), unused); err != nil {
		return err
	}
	return c.pruneCopies(ctx, host)
}

func (c *command) pruneCopies(ctx *cli.Context, host *workspace.Host) error {
	here, _ := c.project(ctx) // outside a project there is none
	return ops.PruneCopies(ctx.Context, host, here)
}
