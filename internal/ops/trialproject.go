package ops

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"
	"golang.org/x/sys/unix"

	"devbox/internal/box"
	"devbox/internal/checkpoint"
	"devbox/internal/devfile"
	"devbox/internal/lazy"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
	"devbox/internal/workspace"
)

// TryBox takes a box through a machine's whole life, in a throw-away project on the default hypervisor.
// Its findings name no user, computer or path, so that they can be shared.
func TryBox(ctx context.Context, h *workspace.Host, ref box.Ref) (findings []provider.Finding, err error) {
	if err := h.Boxes.Check(ref); err != nil {
		return nil, err
	}
	if findings, err = describeHost(ctx, h); err != nil {
		return nil, err
	}
	project := &trialProject{host: h, box: ref.Source, made: time.Now()}
	if file := filepath.Join(ref.Dir, ref.Source); isFile(file) {
		project.box = file
	}
	if project.dir, err = os.MkdirTemp("", "devbox-doctor-"); err != nil {
		return nil, err
	}
	t := &trial{trialProject: project}
	steps := t.run(ctx)
	removal, cancel := context.WithTimeout(context.WithoutCancel(ctx), RemovalLimit)
	defer cancel()
	if err := project.remove(removal); err != nil {
		h.UI.Report(ui.Errorf("the machine could not be removed: %w", err).WithHint("run `devbox -C %s destroy`.", project.dir))
		steps = append(steps, provider.Finding{Check: "destroy", Severity: provider.Failure})
	}
	name := "not from the catalog"
	if entries, _ := h.Boxes.Search(ref.Source); slices.ContainsFunc(entries, func(e box.CatalogEntry) bool { return e.Name == ref.Source }) {
		name = ref.Source
	}
	return slices.Concat(findings, []provider.Finding{fact("box", name)}, t.facts, steps), ctx.Err()
}

func fact(check, detail string) provider.Finding {
	return provider.Finding{Check: check, Severity: provider.OK, Detail: detail}
}

var prettyName = lazy.Regexp(`(?m)^PRETTY_NAME="?([^"\n]*)`)

func describeHost(ctx context.Context, h *workspace.Host) ([]provider.Finding, error) {
	var kernel unix.Utsname
	_ = unix.Uname(&kernel) // it cannot fail
	system := "Linux " + unix.ByteSliceToString(kernel.Release[:]) + ", " + runtime.GOARCH
	release, _ := os.ReadFile("/etc/os-release")
	if name := prettyName().FindSubmatch(release); name != nil {
		system = string(name[1]) + ", " + system
	}
	findings := []provider.Finding{fact("host", system)}
	p, err := h.WithoutDevfile()
	if err != nil {
		return nil, err
	}
	kind := h.Kinds[0].Name
	env, err := h.ProviderEnv(kind)
	if describer, ok := p.Configs[kind].(provider.Describer); ok && err == nil {
		versions, err := describer.Describe(ctx, env)
		return append(findings, versions...), err
	}
	return findings, err
}

// trialProject is a folder with one machine.
type trialProject struct {
	host     *workspace.Host
	dir, box string
	made     time.Time
}

const (
	trialMachine = "trial"
	sharedFolder = "shared"
	tokenFile    = "/dev/shm/devbox-trial"

	// The odd size of memory keeps it from any warm image that exists.
	trialDevfile = `machine %[1]q {
  box    = %[2]s
  cpus   = 1
  memory = "1008MiB"
  cache  = %[3]t
  port "ssh" { guest = 22 }
  folder "/trial" {
    host   = %[4]q
    type   = "two-way"
    create = true
  }
  provision "shell" {
    enabled    = %[3]t
    privileged = false
    inline     = "cat /proc/sys/kernel/random/uuid >%[5]s"
  }
}
`
)

func (t *trialProject) declare(cached bool) error {
	source := hclwrite.TokensForValue(cty.StringVal(t.box)).Bytes()
	text := fmt.Appendf(nil, trialDevfile, trialMachine, source, cached, sharedFolder, tokenFile)
	return os.WriteFile(filepath.Join(t.dir, devfile.Name), text, 0o600)
}

// record is empty while there is no machine.
func (t *trialProject) record() *state.Machine {
	p, err := t.host.Open(t.dir, workspace.OpenOptions{})
	if err != nil {
		return &state.Machine{}
	}
	return cmp.Or(p.Existing[trialMachine], &state.Machine{})
}

// commandError is the failure of a devbox command, which has printed its own reason.
type commandError struct{ name string }

func (e *commandError) Error() string { return "`devbox " + e.name + "` failed" }

func (t *trialProject) output(ctx context.Context, arguments ...string) (string, error) {
	command := exec.CommandContext(ctx, t.host.Program, arguments...)
	command.Dir, command.Stderr, command.WaitDelay = t.dir, t.host.UI.Err, RemovalLimit
	command.Cancel = func() error { return command.Process.Signal(os.Interrupt) }
	out, err := command.Output()
	if err != nil {
		return "", cmp.Or[error](context.Cause(ctx), &commandError{arguments[0]})
	}
	return strings.TrimSpace(ui.Printable(string(out))), nil
}

func (t *trialProject) devbox(ctx context.Context, arguments ...string) error {
	_, err := t.output(ctx, arguments...)
	return err
}

func (t *trialProject) inGuest(ctx context.Context, text string) (string, error) {
	return t.output(ctx, "ssh", "-c", text)
}

// remove leaves only the box.
func (t *trialProject) remove(ctx context.Context) error {
	digest := t.record().BoxDigest
	if err := t.devbox(ctx, "destroy", "-f", "--discard"); err != nil {
		return err
	}
	forgotten, err := checkpoint.Forget(t.host.Home, func(c *checkpoint.Checkpoint) bool {
		isOthers := slices.ContainsFunc(c.Users, func(u checkpoint.User) bool { return filepath.Base(u.Dir) != filepath.Base(t.dir) })
		return c.Box == digest && c.Made.After(t.made) && !isOthers
	})
	return cmp.Or(err, atEachPlace(ctx, t.host, nil, forgotten, "files of the cache", sweepAt), os.RemoveAll(t.dir))
}
