package cloudinit

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"devbox/internal/lazy"
)

const header = "#cloud-config"

// UserConfig is a user's own user-data.
type UserConfig struct {
	// root is its one cloud-config. It is kept as YAML nodes, so that each scalar reaches
	// cloud-init as it was typed: 0644 and yes mean something else to Go.
	root *yaml.Node
	// parts are passed on as they are. If any may hold cloud-config, root is nil, and the guest does the merging.
	parts []part
	notes []string
}

// ParseUserConfig reads any user-data that is text. Cloud-config may be JSON, and may lack its header.
func ParseUserConfig(text string) (c UserConfig, err error) {
	parts, err := splitParts(strings.TrimPrefix(text, "\ufeff"))
	if err != nil {
		return c, err
	}
	var configs []int
	for i, p := range parts {
		if p.configures() {
			configs = append(configs, i)
		}
		if p.kind != configType {
			continue
		}
		if c.root, err = c.parse(p.body); err != nil && len(parts) > 1 {
			return UserConfig{}, fmt.Errorf("part %d: %w", i+1, err)
		} else if err != nil {
			return UserConfig{}, err
		}
	}
	if len(configs) == 1 && parts[configs[0]].kind == configType {
		c.parts = slices.Delete(parts, configs[0], configs[0]+1)
	} else {
		c.root, c.parts = nil, parts
	}
	return c, nil
}

// parse reads and checks cloud-config. It returns nil for an empty one.
func (c *UserConfig) parse(text string) (*yaml.Node, error) {
	root, err := onlyDocument(text)
	if root == nil {
		return nil, err
	}
	var f flattener
	if root, err = f.flatten(root, 0); err != nil {
		return nil, err
	}
	c.notes = append(c.notes, f.notes...)
	if root.Kind != yaml.MappingNode {
		return nil, errors.New(`it is not a YAML mapping; start a script with #!, and to read a file, write file("NAME")`)
	}
	if at := index(root, "users"); at >= 0 {
		root.Content[at] = userList(root.Content[at])
	}
	for _, key := range []string{"runcmd", "ssh_authorized_keys"} {
		if list := field(root, key); list != nil && list.Kind != yaml.SequenceNode && !isNull(list) {
			return nil, fmt.Errorf("line %d: %s must be a list", list.Line, key)
		}
	}
	if list := field(root, "ssh_authorized_keys"); list != nil && list.Decode(new([]string)) != nil {
		return nil, fmt.Errorf("line %d: ssh_authorized_keys must be a list of strings", list.Line)
	}
	if field(root, "ssh_keys") != nil {
		return nil, errors.New("ssh_keys cannot be set, because devbox makes and pins the host key")
	}
	return root, nil
}

// userList turns the older forms of users into a list: names between commas, and a mapping by name.
func userList(users *yaml.Node) *yaml.Node {
	list := &yaml.Node{Kind: yaml.SequenceNode}
	switch {
	case users.Kind == yaml.SequenceNode || isNull(users):
		return users
	case users.Kind == yaml.ScalarNode:
		list.Content = []*yaml.Node{users} // cloud-init splits an entry too
	}
	for pair := range slices.Chunk(users.Content, 2) {
		switch name, settings := pair[0], pair[1]; {
		case settings.Kind == yaml.MappingNode:
			list.Content = append(list.Content, with(settings, "name", name))
		case slices.Contains([]string{"true", "1", "on", "yes"}, strings.ToLower(settings.Value)):
			list.Content = append(list.Content, name)
		}
	}
	return list
}

// Notes lists what cloud-init accepts, but the user hardly meant.
func (c UserConfig) Notes() []string { return c.notes }

// onlyDocument returns the one document that is not empty, or nil.
func onlyDocument(text string) (*yaml.Node, error) {
	var root *yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, withLikelyCause(err, text)
		case isNull(document.Content[0]):
		case root != nil:
			return nil, errors.New("it holds more than one YAML document")
		default:
			root = document.Content[0]
		}
	}
}

// withLikelyCause names what is hard to see in pasted text, and which the YAML library does not name.
func withLikelyCause(err error, text string) error {
	for i, line := range strings.Split(text, "\n") {
		switch {
		case strings.HasPrefix(line, "```"):
			return fmt.Errorf("%w; line %d is a Markdown fence, so remove it", err, i+1)
		case strings.HasPrefix(strings.TrimLeft(line, " "), "\t"):
			return fmt.Errorf("%w; line %d is indented with a tab, so use spaces", err, i+1)
		case misplacedSpace().MatchString(line):
			return fmt.Errorf("%w; %w", err, noBreakSpace(i+1))
		}
	}
	return err
}

// misplacedSpace is a no-break space where YAML needs a plain one.
var misplacedSpace = lazy.Regexp(`(^ *-?|:)\x{a0}`)

func noBreakSpace(line int) error {
	return fmt.Errorf("line %d has a no-break space, so retype its spaces", line)
}

func isNull(n *yaml.Node) bool { return n != nil && n.Tag == "!!null" }

// Empty reports whether the user asked for nothing.
func (c UserConfig) Empty() bool {
	return len(c.parts) == 0 && (c.root == nil || len(c.root.Content) == 0)
}

// Digest changes with the content, and not with comments or line endings. It is "" when Empty.
func (c UserConfig) Digest() string {
	if c.Empty() {
		return ""
	}
	text, _ := yaml.Marshal(c.root) // it was parsed from YAML
	for _, p := range c.parts {
		text = fmt.Appendf(text, "%q %q %q %q", p.kind, p.filename, p.mergeType, p.body)
	}
	return fmt.Sprintf("%.6x", sha256.Sum256(text))
}

// authorizedKeys are meant for the box's default user, whose place devbox's user takes.
func (c UserConfig) authorizedKeys() (keys []string) {
	if list := field(c.root, "ssh_authorized_keys"); list != nil {
		_ = list.Decode(&keys) // checked when parsed
	}
	return keys
}

// cryptHash is how cloud-init tells a hashed password from a plain one.
var cryptHash = lazy.Regexp(`^\$(1|2a|2y|5|6|y)(\$[^:]+){2}$`)

// password returns the top-level one, which like the keys is meant for the default user. A random one is left to cloud-init.
func (c UserConfig) password() string {
	value := field(c.root, "password")
	if value == nil || isNull(value) || value.Value == "R" || value.Value == "RANDOM" {
		return ""
	}
	return value.Value
}

// hasDefaultUser reports whether the box's own default user is asked for too.
func (c UserConfig) hasDefaultUser() bool {
	users := field(c.root, "users")
	return sets(c.root, "user") || users != nil && slices.ContainsFunc(users.Content, func(entry *yaml.Node) bool {
		return cmp.Or(field(entry, "name"), entry).Value == "default"
	})
}

func (c UserConfig) over(ours *yaml.Node) *yaml.Node {
	if sets(c.root, "hostname", "fqdn") || slices.ContainsFunc(c.parts, part.mayNameHost) {
		ours = without(ours, "hostname", "fqdn", "prefer_fqdn_over_hostname") // they go together
	}
	if c.root == nil {
		return ours
	}
	theirs := c.root
	if c.password() != "" && sets(ours, "users") && !c.hasDefaultUser() {
		theirs = without(theirs, "password") // cloud-init would warn that nobody got it
	}
	return merge(ours, theirs)
}

func sets(mapping *yaml.Node, keys ...string) bool {
	return slices.ContainsFunc(keys, func(key string) bool {
		value := field(mapping, key)
		return value != nil && !isNull(value)
	})
}

func without(mapping *yaml.Node, keys ...string) *yaml.Node {
	rest := &yaml.Node{Kind: yaml.MappingNode}
	for pair := range slices.Chunk(mapping.Content, 2) {
		if !slices.Contains(keys, pair[0].Value) {
			rest.Content = append(rest.Content, pair...)
		}
	}
	return rest
}

func with(mapping *yaml.Node, key string, value *yaml.Node) *yaml.Node {
	more := without(mapping, key)
	more.Content = append(more.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: key}, value)
	return more
}

// underscored spells a user's keys as devbox does. cloud-init takes both spellings, and one would replace the other.
func underscored(entry *yaml.Node) *yaml.Node {
	for pair := range slices.Chunk(entry.Content, 2) {
		if key := pair[0].Value; strings.Contains(key, "-") {
			entry = with(without(entry, key), strings.ReplaceAll(key, "-", "_"), pair[1])
		}
	}
	return entry
}

// merge joins mappings by key and lists end to end, ours first; entries of the
// same name are joined too. Otherwise theirs wins. It changes neither argument.
func merge(ours, theirs *yaml.Node) *yaml.Node {
	if isNull(theirs) {
		return ours
	}
	if ours.Kind == yaml.SequenceNode && theirs.Kind != yaml.SequenceNode {
		// A user's single key must not take the place of the one that devbox logs in with.
		theirs = &yaml.Node{Kind: yaml.SequenceNode, Content: []*yaml.Node{theirs}}
	}
	if ours.Kind != theirs.Kind || ours.Kind == yaml.ScalarNode {
		return theirs
	}
	merged := &yaml.Node{Kind: theirs.Kind, Content: slices.Clone(theirs.Content)}
	if ours.Kind == yaml.MappingNode {
		for i := 0; i < len(ours.Content); i += 2 {
			if at := index(merged, ours.Content[i].Value); at >= 0 {
				merged.Content[at] = merge(ours.Content[i+1], merged.Content[at])
			} else {
				merged.Content = append(merged.Content, ours.Content[i:i+2]...)
			}
		}
		return merged
	}
	for _, entry := range slices.Backward(ours.Content) {
		name := field(entry, "name")
		at := slices.IndexFunc(merged.Content, func(n *yaml.Node) bool {
			other := field(n, "name")
			return name != nil && other != nil && other.Value == name.Value
		})
		if at >= 0 {
			same := underscored(merged.Content[at])
			if sets(same, "passwd", "plain_text_passwd", "hashed_passwd") {
				entry = without(entry, "hashed_passwd", "plain_text_passwd") // cloud-init applies them last
			}
			merged.Content[at] = merge(entry, same)
		} else {
			merged.Content = slices.Insert(merged.Content, 0, entry)
		}
	}
	return merged
}

// index finds the position of a key's value in a mapping, or -1.
func index(mapping *yaml.Node, key string) int {
	for i := 0; mapping != nil && mapping.Kind == yaml.MappingNode && i < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == key {
			return i + 1
		}
	}
	return -1
}

func field(mapping *yaml.Node, key string) *yaml.Node {
	if at := index(mapping, key); at >= 0 {
		return mapping.Content[at]
	}
	return nil
}
