package provision

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

// ansibleDefault is a setting that devbox gives Ansible unless the user has.
type ansibleDefault struct {
	key       string   // in ansible.cfg
	variables []string // devbox sets the first
	value     string
}

// ansibleEnvironment adds devbox's defaults. A variable would beat ansible.cfg, so none is set for a key that the file has.
func ansibleEnvironment(run Run, configFile string) []string {
	env := append(os.Environ(), "PYTHONUNBUFFERED=1")
	if configFile != "" {
		env = append(env, "ANSIBLE_CONFIG="+configFile)
	}
	// Ansible refuses to run in any other encoding.
	if locale := strings.ToLower(cmp.Or(os.Getenv("LC_ALL"), os.Getenv("LC_CTYPE"), os.Getenv("LANG"))); !strings.Contains(locale, "utf") {
		env = append(env, "LC_ALL=C.UTF-8")
	}
	defaults := []ansibleDefault{
		{"pipelining", []string{"ANSIBLE_PIPELINING", "ANSIBLE_SSH_PIPELINING"}, "true"},
		{"forks", []string{"ANSIBLE_FORKS"}, strconv.Itoa(max(5, len(run.Machines)))},
		{"timeout", []string{"ANSIBLE_TIMEOUT", "ANSIBLE_SSH_TIMEOUT"}, "60"},
		{"interpreter_python", []string{"ANSIBLE_PYTHON_INTERPRETER"}, "auto_silent"},
		{"any_unparsed_is_failed", []string{"ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED"}, "true"},
	}
	if run.Color {
		defaults = append(defaults, ansibleDefault{"nocolor", []string{"ANSIBLE_FORCE_COLOR", "ANSIBLE_NOCOLOR"}, "true"})
	}
	keys := configuredKeys(run.Dir, configFile)
	for _, d := range defaults {
		set := keys[d.key]
		for _, variable := range d.variables {
			set = set || os.Getenv(variable) != ""
		}
		if !set {
			env = append(env, d.variables[0]+"="+d.value)
		}
	}
	return env
}

var configKey = regexp.MustCompile(`(?m)^\s*(\w+)\s*[=:]`)

// configuredKeys returns the keys of the ansible.cfg that Ansible will read.
func configuredKeys(dir, configFile string) map[string]bool {
	home, _ := os.UserHomeDir()
	named := cmp.Or(configFile, os.Getenv("ANSIBLE_CONFIG"))
	if named != "" && !filepath.IsAbs(named) {
		named = filepath.Join(dir, named)
	}
	keys := map[string]bool{}
	for _, path := range []string{named, filepath.Join(dir, "ansible.cfg"), filepath.Join(home, ".ansible.cfg"), "/etc/ansible/ansible.cfg"} {
		if text, err := os.ReadFile(path); err == nil {
			for _, match := range configKey.FindAllSubmatch(text, -1) {
				keys[strings.ToLower(string(match[1]))] = true
			}
			break
		}
	}
	return keys
}
