package provision

import (
	"bytes"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"devbox/internal/devfile"
	"devbox/internal/guest"
)

// InventoryHost is a machine that Ansible can log in to.
type InventoryHost struct {
	Name        string
	Target      guest.Target
	Options     []guest.Option // all of OpenSSH's, the Target's included
	ControlPath string
	IP          string // its first private address, if any
	Vars        devfile.Vars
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

func (h InventoryHost) connection() map[string]*yaml.Node {
	vars := map[string]*yaml.Node{
		"ansible_host": literal(h.Target.Host),
		"ansible_port": {Kind: yaml.ScalarNode, Value: strconv.Itoa(h.Target.Port)},
		"ansible_user": literal(h.Target.User),
	}
	if h.IP != "" {
		vars["devbox_ip"] = literal(h.IP)
	}
	said := []string{"HostName", "Port", "User"}
	// Ansible puts this variable between quotes as it is, so an awkward path goes among the options instead.
	if key := h.Target.Keys[0]; guest.QuotePath(key) == key {
		vars["ansible_ssh_private_key_file"], said = literal(key), append(said, "IdentityFile")
	}
	options := slices.DeleteFunc(slices.Clone(h.Options), func(o guest.Option) bool { return slices.Contains(said, o.Name) })
	options = append(options, guest.Option{Name: "ControlPath", Value: h.ControlPath})
	vars["ansible_ssh_common_args"] = literal(guest.Words(guest.Flags(options)...))
	return vars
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
var onlyEscaped = regexp.MustCompile(`[\x{7f}-\x{9f}\x{fffe}\x{ffff}]`)

func escape(character []byte) []byte { return fmt.Appendf(nil, `\u%04x`, bytes.Runes(character)[0]) }

// nodes relies on JSON being YAML, in which every string is quoted.
func nodes(vars devfile.Vars) (map[string]*yaml.Node, error) {
	result := map[string]*yaml.Node{}
	for name, value := range vars {
		var document yaml.Node
		if err := yaml.Unmarshal(onlyEscaped.ReplaceAllFunc(value, escape), &document); err != nil {
			return nil, err
		}
		result[name] = document.Content[0]
	}
	return result, nil
}
