package provision

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"time"

	"devbox/internal/devfile"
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
		Become: b.Bool("become", false), verbose: b.Int("verbose", 0, 0, 4),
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
	env := ansibleEnvironment(ctx, run, a.configFile)
	if a.galaxyFile != "" {
		if err := execute(ctx, run, env, "ansible-galaxy", "install", "--role-file", a.galaxyFile); err != nil {
			return err
		}
	}
	arguments := a.arguments(run)
	if len(a.ExtraVars) > 0 {
		path, err := privateJSON(a.ExtraVars)
		if err != nil {
			return err
		}
		defer func() { _ = os.Remove(path) }()
		arguments = append(arguments, "--extra-vars=@"+path)
	}
	// The user's arguments come last, so that they win.
	arguments = append(append(append(arguments, a.playbook), a.Args...), run.Arguments...)
	return execute(ctx, run, env, "ansible-playbook", arguments...)
}

func (a *ansible) arguments(run Run) []string {
	arguments := []string{"--inventory=" + run.Inventory}
	add := func(flag string, values ...string) {
		for _, value := range values {
			if value != "" {
				arguments = append(arguments, flag+"="+value)
			}
		}
	}
	add("--inventory", a.Inventory...)
	add("--limit", a.limit(run))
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
var colonSeparated = regexp.MustCompile(`(?:\[.*?\]|[^:\s])+`)

func (a *ansible) limit(run Run) string {
	switch {
	case run.Own && a.Limit == "":
		return run.Machines[0]
	case run.Own || run.Everyone:
		return a.Limit
	case a.Limit == "":
		return strings.Join(run.Machines, ",") + ",localhost"
	}
	limit := a.Limit
	if !strings.Contains(limit, ",") {
		limit = strings.Join(colonSeparated.FindAllString(limit, -1), ",")
	}
	return limit + ",&~^(" + strings.Join(run.Machines, "|") + ")$" // those that are selected too
}

// privateJSON puts variables in a file, since they may be secret and a command line is public.
func privateJSON(vars devfile.Vars) (string, error) {
	dir, err := state.SocketDir()
	if err != nil {
		return "", err
	}
	f, err := os.CreateTemp(dir, "vars-*.json")
	if err != nil {
		return "", err
	}
	return f.Name(), errors.Join(json.NewEncoder(f).Encode(vars), f.Close())
}

func execute(ctx context.Context, run Run, env []string, program string, arguments ...string) error {
	output := run.Task.Output()
	defer func() { _ = output.Close() }()
	command := exec.CommandContext(ctx, program, arguments...)
	// Pipes, never the user's own streams: Ansible refuses any that is non-blocking.
	command.Dir, command.Env, command.Stdout, command.Stderr = run.Dir, env, output, output
	command.Cancel = func() error { return command.Process.Signal(os.Interrupt) } // so that it ends its workers
	command.WaitDelay = time.Second
	if err := command.Run(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return fmt.Errorf("%s: %w", program, err)
	}
	return nil
}
