package provision

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"devbox/internal/devfile"
	"devbox/internal/guest"
	"devbox/internal/lazy"
)

// InventoryHost is a machine that Ansible can log in to.
type InventoryHost struct {
	Name        string
	Target      guest.Target
	Options     []guest.Option // all of OpenSSH's, the Target's included
	ControlPath string
	IP          string // its first private address, if any
	Vars        devfile.Vars
	// WindowsShell is the login shell of a Windows host with SSH. WinRM marks one without, whose Target has no key.
	WindowsShell string
	WinRM        bool

	// keepAddress leaves ansible_host to a project's own inventory, since playbooks use it. OpenSSH is told the real one.
	keepAddress bool
	// forceSSH beats a project's ansible_connection. It is not the rule, since it beats a play's own keyword too.
	forceSSH bool
	// anyUser lets the project choose the user, with a key or a password of its own.
	anyUser bool
}

type inventoryGroup struct {
	Vars     map[string]*yaml.Node            `yaml:"vars,omitempty"`
	Hosts    map[string]map[string]*yaml.Node `yaml:"hosts,omitempty"`
	Children map[string]inventoryGroup        `yaml:"children,omitempty"`
}

func newInventoryGroup(vars map[string]*yaml.Node) inventoryGroup {
	return inventoryGroup{vars, map[string]map[string]*yaml.Node{}, map[string]inventoryGroup{}}
}

// sudoOrDoas is what Ansible runs for sudo, since ansible-core has no become method for doas. It runs the user's own
// choice of sudo, unless the guest has only doas. That gets the arguments from -u on: those before are sudo's flags.
const sudoOrDoas = `sh -c 'if command -v "$0" >/dev/null || ! command -v doas >/dev/null; then exec "$0" "$@"; fi; ` +
	`while [ "${1--u}" != -u ]; do shift; done; exec doas -n "$@"' ` +
	`{{ ansible_become_exe | default(lookup('config', 'DEFAULT_BECOME_EXE') or 'sudo') }}`

// Inventory writes hosts and groups as Ansible's YAML.
func Inventory(hosts []InventoryHost, groups []*devfile.Group) ([]byte, error) {
	all := newInventoryGroup(map[string]*yaml.Node{"ansible_sudo_exe": {Kind: yaml.ScalarNode, Value: sudoOrDoas}})
	for _, h := range hosts {
		own, err := nodes(h.Vars)
		if err != nil {
			return nil, err
		}
		all.Hosts[h.Name] = h.connection()
		maps.Copy(all.Hosts[h.Name], own)
	}
	for _, g := range groups {
		vars, err := nodes(g.Vars)
		if err != nil {
			return nil, err
		}
		if g.Name == devfile.AllGroup {
			maps.Copy(all.Vars, vars)
			continue
		}
		group := newInventoryGroup(vars)
		for _, name := range g.Machines {
			if all.Hosts[name] != nil {
				group.Hosts[name] = nil
			}
		}
		for _, child := range g.Children {
			group.Children[child] = inventoryGroup{}
		}
		all.Children[g.Name] = group
	}
	text := bytes.NewBufferString("# Written by devbox, whenever machines come, go or move.\n")
	encoder := yaml.NewEncoder(text)
	encoder.SetIndent(2)
	err := encoder.Encode(map[string]inventoryGroup{devfile.AllGroup: all})
	return text.Bytes(), err
}

// connection sets each variable by which a project's ansible.cfg or group_vars could break the login, under all its names.
func (h InventoryHost) connection() map[string]*yaml.Node {
	if h.WinRM {
		return h.winRM()
	}
	vars := map[string]*yaml.Node{
		"ansible_user": literal(h.Target.User),
		// This older name wins. It follows the other, so that a play can still change the user.
		"ansible_ssh_user": {Kind: yaml.ScalarNode, Value: "{{ ansible_user }}"},
		"ansible_ssh_pass": literal(""), "ansible_ssh_password": literal(""),
	}
	if !h.keepAddress {
		vars["ansible_host"] = literal(h.Target.Host)
		vars["ansible_port"] = &yaml.Node{Kind: yaml.ScalarNode, Value: strconv.Itoa(h.Target.Port)}
	}
	if h.forceSSH {
		vars["ansible_connection"] = literal("ssh")
	}
	if h.IP != "" {
		vars["devbox_ip"] = literal(h.IP)
	}
	if h.WindowsShell != "" {
		vars["ansible_shell_type"] = literal(h.WindowsShell)
	}
	// At ERROR, OpenSSH keeps some reasons for a failure to itself.
	options := slices.Concat(without(h.Options, "User", "LogLevel"), []guest.Option{{Name: "ControlPath", Value: h.ControlPath}})
	common := without(options, "HostName", "Port")
	// Ansible puts this variable between quotes as it is, so an awkward path stays among the options instead.
	if key := h.Target.Keys[0]; guest.QuotePath(key) == key {
		vars["ansible_ssh_private_key_file"], common = literal(key), without(common, "IdentityFile")
	}
	vars["ansible_ssh_common_args"] = literal(guest.Words(guest.Flags(common)...))

	// These come first on Ansible's command line, and OpenSSH keeps the first value of each option.
	for variable, option := range map[string]string{"host": "HostName", "port": "Port"} {
		if h.Vars["ansible_"+variable] != nil || h.Vars["ansible_ssh_"+variable] != nil { // the Devfile's own choice
			options = without(options, option)
		}
	}
	options = append(options, guest.Option{Name: "ControlMaster", Value: "auto"}, guest.Option{Name: "ControlPersist", Value: "60s"})
	if len(h.Target.Proxy) == 0 {
		options = append(options, guest.Option{Name: "ProxyCommand", Value: "none"})
	}
	flags := guest.Flags(options)
	if slices.ContainsFunc(options, func(o guest.Option) bool { return o.Name == "HostName" }) {
		// The user's own settings could redirect the login, or send a locale that the guest lacks.
		flags = append([]string{"-F", "/dev/null"}, flags...)
	}
	vars["ansible_ssh_args"] = literal(guest.Words(flags...))
	if h.anyUser {
		return h.withoutLogin(vars)
	}
	vars["ansible_ssh_args"] = h.withUserForReset(vars["ansible_ssh_args"])
	return vars
}

// withoutLogin makes the machine's own user a default: OpenSSH reads these arguments after the user that Ansible names.
func (h InventoryHost) withoutLogin(vars map[string]*yaml.Node) map[string]*yaml.Node {
	for _, name := range []string{"ansible_user", "ansible_ssh_user", "ansible_ssh_private_key_file"} {
		delete(vars, name)
	}
	if _, err := exec.LookPath("sshpass"); err == nil { // without it, a password would only make Ansible fail
		delete(vars, "ansible_ssh_pass")
		delete(vars, "ansible_ssh_password")
	}
	vars["ansible_ssh_common_args"] = literal(guest.Words(guest.Flags(append(usualKeys(), guest.Option{Name: "User", Value: h.Target.User}))...))
	return vars
}

// usualKeys are those that OpenSSH offers only as long as no other is named.
func usualKeys() (options []guest.Option) {
	home, _ := os.UserHomeDir()
	for _, name := range []string{"id_ed25519", "id_ecdsa", "id_rsa"} {
		path := filepath.Join(home, ".ssh", name)
		if _, err := os.Stat(path); err == nil {
			options = append(options, guest.Option{Name: "IdentityFile", Value: guest.QuotePath(path)})
		}
	}
	return options
}

// withUserForReset adds the user to ssh_args, inside a comment of Jinja's. Before ansible-core 2.18, reset_connection
// expands no template: it would look for the connection of a user named "{{ ansible_user }}". Only it sees the comment.
func (h InventoryHost) withUserForReset(arguments *yaml.Node) *yaml.Node {
	user := h.Target.User
	_ = json.Unmarshal(h.Vars["ansible_user"], &user) // mostly the Devfile has none
	if arguments.Tag == "" && guest.Quote(user) == user {
		arguments.Value += " -o SendEnv=DEVBOX_NONE{# -o User=" + user + " -o SendEnv=DEVBOX_NONE#}"
	}
	return arguments
}

func without(options []guest.Option, names ...string) []guest.Option {
	return slices.DeleteFunc(slices.Clone(options), func(o guest.Option) bool { return slices.Contains(names, o.Name) })
}

// literal is a text that Ansible must not take for a template.
func literal(text string) *yaml.Node {
	n := &yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: text}
	if strings.Contains(text, "{{") || strings.Contains(text, "{%") || strings.Contains(text, "{#") {
		n.Tag, n.Style = "!unsafe", n.Style|yaml.TaggedStyle
	}
	return n
}

// onlyEscaped matches the characters that JSON may hold as they are, and YAML may not.
var onlyEscaped = lazy.Regexp(`[\x{7f}-\x{9f}\x{fffe}\x{ffff}]`)

func escape(character []byte) []byte { return fmt.Appendf(nil, `\u%04x`, bytes.Runes(character)[0]) }

// nodes relies on JSON being YAML, in which every string is quoted.
func nodes(vars devfile.Vars) (map[string]*yaml.Node, error) {
	result := map[string]*yaml.Node{}
	for name, value := range vars {
		var document yaml.Node
		if err := yaml.Unmarshal(onlyEscaped().ReplaceAllFunc(value, escape), &document); err != nil {
			return nil, err
		}
		result[name] = document.Content[0]
	}
	return result, nil
}
