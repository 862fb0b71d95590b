package provision

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"devbox/internal/lazy"
	"devbox/internal/ui"
)

// ansibleDefault is a setting that devbox gives Ansible unless the user has.
type ansibleDefault struct {
	value     string
	variables []string // devbox sets the first
	names     []string // in the output of ansible-config
}

func ansibleDefaults(run Run) []ansibleDefault {
	defaults := []ansibleDefault{
		{"true", []string{"ANSIBLE_PIPELINING", "ANSIBLE_SSH_PIPELINING"}, []string{"ANSIBLE_PIPELINING", "pipelining"}},
		{strconv.Itoa(max(5, len(run.Machines))), []string{"ANSIBLE_FORKS"}, []string{"DEFAULT_FORKS"}},
		{"60", []string{"ANSIBLE_TIMEOUT", "ANSIBLE_SSH_TIMEOUT"}, []string{"DEFAULT_TIMEOUT", "timeout"}},
		{"auto_silent", []string{"ANSIBLE_PYTHON_INTERPRETER"}, []string{"INTERPRETER_PYTHON"}},
		{"true", []string{"ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED"}, []string{"INVENTORY_ANY_UNPARSED_IS_FAILED"}},
	}
	if run.Color {
		variables := []string{"ANSIBLE_FORCE_COLOR", "ANSIBLE_NOCOLOR"}
		defaults = append(defaults, ansibleDefault{"true", variables, variables})
	}
	if run.ownInventory { // a machine's name may then be a group's, and may hold a hyphen
		defaults = append(defaults, ansibleDefault{
			"ignore", []string{"ANSIBLE_TRANSFORM_INVALID_GROUP_CHARS"}, []string{"TRANSFORM_INVALID_GROUP_CHARS"},
		})
	}
	return defaults
}

// ansibleEnvironment adds devbox's defaults. A variable would beat ansible.cfg, so none is set for what that sets.
func ansibleEnvironment(ctx context.Context, run Run, configFile string) []string {
	configFile = cmp.Or(configFile, os.Getenv("ANSIBLE_CONFIG"))
	// Ansible refuses to run in a locale that is not installed, or is not UTF-8.
	env := append(os.Environ(), "PYTHONUNBUFFERED=1", "LC_ALL=C.UTF-8")
	if configFile != "" {
		env = append(env, "ANSIBLE_CONFIG="+configFile)
	}
	dump, err := changedSettings(ctx, run.Dir, configFile, env)
	if err != nil {
		run.Task.Warnf("`ansible-config dump` failed (%v), so devbox adds none of its settings to yours", err)
		return env
	}
	inEnvironment := func(variable string) bool { return os.Getenv(variable) != "" }
	inDump := func(name string) bool { return strings.Contains("\n"+dump, "\n"+name+"(") }
	for _, d := range ansibleDefaults(run) {
		if !slices.ContainsFunc(d.variables, inEnvironment) && !slices.ContainsFunc(d.names, inDump) {
			env = append(env, d.variables[0]+"="+d.value)
		}
	}
	return append(env, corrections(run, dump)...)
}

// corrections overrides the settings that would keep Ansible from the machines, and that no inventory can override.
func corrections(run Run, dump string) (env []string) {
	setting := func(name string) string { return settingIn(dump, name) }
	if transport := setting("DEFAULT_TRANSPORT"); transport != "" && transport != "ssh" {
		env = append(env, "ANSIBLE_TRANSPORT=ssh")
	}
	if setting("DEFAULT_ASK_PASS") == "True" && !run.ownInventory { // other hosts may need the password
		env = append(env, "ANSIBLE_ASK_PASS=false")
	}
	if plugins := setting("INVENTORY_ENABLED"); plugins != "" && !strings.Contains(plugins, "yaml'") {
		env = append(env, "ANSIBLE_INVENTORY_ENABLED=yaml,"+strings.NewReplacer("[", "", "]", "", "'", "", " ", "").Replace(plugins))
	}
	// The inventory replaces ssh_args, of which only this one means anything to a machine.
	if forwardsAgent().MatchString(setting("ssh_args")) && setting("ssh_extra_args") == "" {
		env = append(env, "ANSIBLE_SSH_EXTRA_ARGS=-o ForwardAgent=yes")
	}
	return env
}

func settingIn(dump, name string) string {
	match := regexp.MustCompile(`(?m)^` + name + `\(.*?\) = (.*)`).FindStringSubmatch(dump)
	if match == nil {
		return ""
	}
	return match[1]
}

var (
	pythonString = lazy.Regexp(`'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)"`)
	pythonEscape = lazy.Regexp(`\\(.)`)
)

// configuredPaths returns a list of paths that the user has set, by a variable or in a file.
func configuredPaths(ctx context.Context, p process, configFile, variable, separator, name string) (paths []string) {
	if value := os.Getenv(variable); value != "" {
		return strings.Split(value, separator)
	}
	dump, _ := changedSettings(ctx, p.dir, cmp.Or(configFile, os.Getenv("ANSIBLE_CONFIG")), p.env) // ansibleEnvironment has warned
	for _, found := range pythonString().FindAllStringSubmatch(settingIn(dump, name), -1) {
		paths = append(paths, pythonEscape().ReplaceAllString(found[1]+found[2], "$1"))
	}
	return paths
}

// rolesPath is where Ansible would look for roles. ansible-galaxy installs into the first of those folders.
func rolesPath(ctx context.Context, p process, configFile string) string {
	paths := configuredPaths(ctx, p, configFile, "ANSIBLE_ROLES_PATH", ":", "DEFAULT_ROLES_PATH")
	return cmp.Or(strings.Join(paths, ":"), "~/.ansible/roles:/usr/share/ansible/roles:/etc/ansible/roles")
}

var forwardsAgent = lazy.Regexp(`(?i:ForwardAgent[= ]yes)|(^| )-A\b`)

// dumps holds a func() ([]byte, error) for each state of the configuration files.
var dumps sync.Map

// changedSettings returns a line "NAME(ORIGIN) = VALUE" for each setting that the user has made. Asking Ansible
// takes half a second, so it is asked only if it has a configuration file, and again only when that changes.
func changedSettings(ctx context.Context, dir, configFile string, env []string) (string, error) {
	home, _ := os.UserHomeDir()
	files := configFile
	for _, path := range []string{
		configFile, filepath.Join(dir, "ansible.cfg"), filepath.Join(home, ".ansible.cfg"), "/etc/ansible/ansible.cfg",
	} {
		if info, err := os.Stat(path); err == nil {
			files += fmt.Sprintln(path, info.Size(), info.ModTime())
		}
	}
	if files == "" {
		return "", nil
	}
	command := exec.CommandContext(ctx, "ansible-config", "dump", "--only-changed", "--type=all")
	command.Dir, command.Env = dir, env
	ask, _ := dumps.LoadOrStore(dir+files, sync.OnceValues(command.Output))
	dump, err := ask.(func() ([]byte, error))()
	return ui.Printable(string(dump)), err // without colours
}
