package provision

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"devbox/internal/build"
	"devbox/internal/devfile"
	"devbox/internal/lazy"
	"devbox/internal/state"
	"devbox/internal/ui"
)

type ansible struct {
	// The exported fields are what the digest covers, with the playbook's and the galaxy file's text.
	ExtraVars devfile.Vars
	Tags      []string
	SkipTags  []string
	Inventory []string
	Args      []string
	Limit     string
	Become    bool
	RolesPath string `json:",omitempty"`

	playbook, galaxyFile, vaultPasswordFile, configFile string
	verbose                                             int
}

func decodeAnsible(b *devfile.Block) Step {
	defer b.Require("playbook")
	return &ansible{
		playbook: b.File("playbook"), galaxyFile: b.File("galaxy_file"),
		vaultPasswordFile: b.File("vault_password_file"), configFile: b.File("config_file"),
		ExtraVars: b.Vars("extra_vars"), Tags: b.Strings("tags"), SkipTags: b.Strings("skip_tags"),
		Inventory: b.Strings("inventory"), Args: b.Strings("args"), Limit: b.String("limit", ""),
		RolesPath: b.String("galaxy_roles_path", ""),
		Become:    b.Bool("become", false), verbose: b.Int("verbose", 0, 0, 4),
	}
}

func (a *ansible) content(w io.Writer) error {
	for _, path := range []string{a.playbook, a.galaxyFile} {
		if path != "" {
			if err := copyFile(w, path); err != nil {
				return err
			}
		}
	}
	return json.NewEncoder(w).Encode(a)
}

func (a *ansible) Check() error {
	if _, err := exec.LookPath("ansible-playbook"); err != nil {
		return ui.Errorf("the Devfile has an ansible provisioner, and ansible-playbook is not installed").
			WithHint("install ansible-core (`devbox doctor` prints the command), or pass --no-provision.")
	}
	return nil
}

func (a *ansible) Run(ctx context.Context, run Run) error {
	found := a.scan(run.Dir)
	own := a.inventories(run.Arguments)
	run.ownInventory = len(own) > 0
	p := process{dir: run.Dir, env: ansibleEnvironment(ctx, run, a.configFile)}
	if a.RolesPath != "" {
		// ansible-galaxy passes over a folder that does not exist.
		if err := os.MkdirAll(absolute(run.Dir, a.RolesPath), 0o755); err != nil {
			return err
		}
		p.env = append(p.env, "ANSIBLE_ROLES_PATH="+absolute(run.Dir, a.RolesPath)+":"+rolesPath(ctx, p, a.configFile))
	}
	if a.galaxyFile != "" {
		if err := p.withOutput(ctx, run.Task, false, func(p process) error { return a.installRequirements(ctx, p) }); err != nil {
			return err
		}
	}
	inventories, limit := []string{run.Inventory}, a.limit(run)
	if run.ownInventory || found.setsConnection {
		listed, setsConnection := listHosts(ctx, p, own, a.vaultPasswordFile)
		hosts, err := run.All.adapt(listed, setsConnection || found.setsConnection)
		if err != nil {
			return err
		}
		// Beside the usual one, and after the project's own, so that it wins.
		beside := filepath.Dir(run.Inventory)
		dir := beside
		if !filepath.IsAbs(dir) {
			dir = filepath.Join(run.Dir, dir)
		}
		path, err := privateFile(dir, "inventory-*.yml", hosts.inventory)
		if err != nil {
			return err
		}
		defer func() { _ = os.Remove(path) }()
		inventories = slices.Concat(own, []string{filepath.Join(beside, filepath.Base(path))})
		run.Arguments = withoutOptions(run.Arguments, inventoryFlags...)
		limit = a.adaptedLimit(run, hosts)
	}
	if run.Own && found.localPlay && !localHost().MatchString(limit) {
		run.Task.Warnf("the play on localhost is skipped, since this provisioner is limited to %s; to run it, "+
			`set limit = "%s,localhost", or move the block to the top level`, limit, cmp.Or(a.Limit, "${self.name}"))
	}
	arguments := a.arguments(inventories, limit)
	if len(a.ExtraVars) > 0 {
		path, err := privateJSON(a.ExtraVars)
		if err != nil {
			return err
		}
		defer func() { _ = os.Remove(path) }()
		arguments = append(arguments, "--extra-vars=@"+path)
	}
	// The user's arguments come last, so that they win.
	arguments = slices.Concat(arguments, []string{a.playbook}, withoutOptions(a.Args, inventoryFlags...), run.Arguments)
	asks := found.prompts || slices.ContainsFunc(arguments, promptFlag().MatchString)
	return p.withOutput(ctx, run.Task, asks, func(p process) error {
		var start build.Ansible
		if run.Cached {
			start = ProbeAnsible(run.Dir)
		}
		events, err := p.audited(ctx, arguments...)
		if run.Notes != nil {
			*run.Notes = readNotes(events, run, start)
		}
		return err
	})
}

var (
	inventoryFlags = []string{"-i", "--inventory", "--inventory-file"}
	promptFlag     = lazy.Regexp(`^(-[vDb]*[KkJ]|--ask-|--step$)|prompt$`)
)

// inventories lists the project's own, wherever they are named.
func (a *ansible) inventories(more []string) []string {
	return slices.Concat(a.Inventory, optionValues(a.Args, inventoryFlags...), optionValues(more, inventoryFlags...))
}

// splitOptions parts the values of some options from the other arguments. The first flag is the short one.
func splitOptions(arguments, flags []string) (values, others []string) {
	for i := 0; i < len(arguments); i++ {
		switch flag, value, joined := strings.Cut(arguments[i], "="); {
		case joined && slices.Contains(flags, flag):
			values = append(values, value)
		case slices.Contains(flags, flag) && i+1 < len(arguments):
			i++
			values = append(values, arguments[i])
		case strings.HasPrefix(flag, flags[0]) && flag != flags[0]:
			values = append(values, strings.TrimSpace(arguments[i][len(flags[0]):]))
		default:
			others = append(others, arguments[i])
		}
	}
	return values, others
}

func optionValues(arguments []string, flags ...string) []string {
	values, _ := splitOptions(arguments, flags)
	return values
}

func withoutOptions(arguments []string, flags ...string) []string {
	_, others := splitOptions(arguments, flags)
	return others
}

func (a *ansible) arguments(inventories []string, limit string) (arguments []string) {
	add := func(flag string, values ...string) {
		for _, value := range values {
			if value != "" {
				arguments = append(arguments, flag+"="+value)
			}
		}
	}
	add("--inventory", inventories...)
	add("--limit", limit)
	add("--tags", a.Tags...)
	add("--skip-tags", a.SkipTags...)
	add("--vault-password-file", a.vaultPasswordFile)
	if a.Become {
		arguments = append(arguments, "--become")
	}
	if a.verbose > 0 {
		arguments = append(arguments, "-"+strings.Repeat("v", a.verbose))
	}
	return arguments
}

// colonSeparated finds the parts of a pattern such as web:db[0:2]. Ansible splits at colons only where there is no comma.
var colonSeparated = lazy.Regexp(`(?:\[.*?\]|[^:\s])+`)

func (a *ansible) limit(run Run) string {
	switch {
	case run.Own && a.Limit == "":
		return strings.Join(run.Machines, ",")
	case run.Own || run.Everyone:
		return a.Limit
	case a.Limit == "":
		return strings.Join(run.Machines, ",") + ",localhost"
	}
	var selected []string
	for _, name := range run.Machines {
		selected = append(selected, regexp.QuoteMeta(name))
	}
	return withCommas(a.Limit) + ",&~^(" + strings.Join(selected, "|") + ")$"
}

func withCommas(limit string) string {
	if strings.Contains(limit, ",") {
		return limit
	}
	return strings.Join(colonSeparated().FindAllString(limit, -1), ",")
}

// adaptedLimit is limit in the names of a project's own inventory, less the machines that are not created.
func (a *ansible) adaptedLimit(run Run, hosts adapted) string {
	if names := hosts.hostsOf(run.Machines); len(names) > 0 { // an empty limit would be none at all
		run.Machines = names
	}
	limit := a.limit(run)
	if len(hosts.absent) == 0 || run.Own && a.Limit == "" {
		return limit
	}
	return withCommas(cmp.Or(limit, "all,localhost")) + ",!" + strings.Join(hosts.absent, ",!")
}

// privateJSON puts variables in a file, since they may be secret and a command line is public.
func privateJSON(vars devfile.Vars) (string, error) {
	dir, err := state.SocketDir()
	if err != nil {
		return "", err
	}
	text, err := json.Marshal(vars)
	if err != nil {
		return "", err
	}
	return privateFile(dir, "vars-*.json", text)
}

func privateFile(dir, pattern string, text []byte) (string, error) {
	f, err := os.CreateTemp(dir, pattern)
	if err != nil {
		return "", err
	}
	_, err = f.Write(text)
	return f.Name(), errors.Join(err, f.Close())
}

// process is how Ansible's programs are run.
type process struct {
	dir    string
	env    []string
	input  io.Reader
	output io.Writer
}

// withOutput gives work the terminal if it asks questions. In any case ssh or git may ask one, so no row is drawn meanwhile.
func (p process) withOutput(ctx context.Context, task *ui.Task, asks bool, work func(process) error) error {
	defer task.HideRows()()
	output := task.Output()
	if asks {
		dialogue, err := task.Dialogue(ctx)
		if err != nil {
			return err
		}
		if dialogue != nil {
			p.input, output = dialogue.In, dialogue
		}
	}
	defer func() { _ = output.Close() }()
	var python pythonWatch
	p.output = io.MultiWriter(output, &python)
	return python.explain(work(p))
}

func (p process) run(ctx context.Context, program string, arguments ...string) error {
	command := exec.CommandContext(ctx, program, arguments...)
	// Its output goes to a pipe, never the user's own streams: Ansible refuses any that is non-blocking.
	command.Dir, command.Env = p.dir, p.env
	command.Stdin, command.Stdout, command.Stderr = p.input, p.output, p.output
	command.Cancel = func() error { return command.Process.Signal(os.Interrupt) } // so that it ends its workers
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGINT}         // also if devbox is killed
	command.WaitDelay = time.Second
	if err := command.Run(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return fmt.Errorf("%s: %w", program, err)
	}
	return nil
}
