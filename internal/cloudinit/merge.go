package cloudinit

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const header = "#cloud-config"

// UserConfig is a user's own cloud-config. It is kept as YAML nodes, so that
// each scalar reaches cloud-init as it was typed: 0644 and yes mean something else to Go.
type UserConfig struct{ root *yaml.Node }

// ParseUserConfig reads #cloud-config text, or JSON. The header may be left out.
func ParseUserConfig(text string) (UserConfig, error) {
	text = strings.TrimPrefix(text, "\ufeff")
	first, _, _ := strings.Cut(strings.TrimSpace(text), "\n")
	for _, other := range []string{"#!", "#include", "#cloud-boothook", "#cloud-config-archive", "## template:", "Content-Type:"} {
		if strings.HasPrefix(first, other) {
			return UserConfig{}, fmt.Errorf("only %s can be merged with devbox's own, and this starts with %s", header, other)
		}
	}
	root, err := onlyDocument(text)
	if root == nil {
		return UserConfig{}, err
	}
	if root, err = new(flattener).flatten(root, 0); err != nil {
		return UserConfig{}, err
	}
	if root.Kind != yaml.MappingNode {
		return UserConfig{}, errors.New("it is not a YAML mapping; to read a file, write file(\"NAME\")")
	}
	for _, key := range []string{"users", "runcmd", "ssh_authorized_keys"} {
		if list := field(root, key); list != nil && list.Kind != yaml.SequenceNode && !isNull(list) {
			return UserConfig{}, fmt.Errorf("line %d: %s must be a list", list.Line, key)
		}
	}
	if list := field(root, "ssh_authorized_keys"); list != nil && list.Decode(new([]string)) != nil {
		return UserConfig{}, fmt.Errorf("line %d: ssh_authorized_keys must be a list of strings", list.Line)
	}
	if field(root, "ssh_keys") != nil {
		return UserConfig{}, errors.New("ssh_keys cannot be set, because devbox makes and pins the host key")
	}
	return UserConfig{root}, nil
}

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
		case misplacedSpace.MatchString(line):
			return fmt.Errorf("%w; %w", err, noBreakSpace(i+1))
		}
	}
	return err
}

// misplacedSpace is a no-break space where YAML needs a plain one.
var misplacedSpace = regexp.MustCompile(`(^ *-?|:)\x{a0}`)

func noBreakSpace(line int) error {
	return fmt.Errorf("line %d has a no-break space, so retype its spaces", line)
}

func isNull(n *yaml.Node) bool { return n != nil && n.Tag == "!!null" }

// Empty reports whether the user asked for nothing.
func (c UserConfig) Empty() bool { return c.root == nil || len(c.root.Content) == 0 }

// Digest changes with the content, and not with comments or line endings. It is "" when Empty.
func (c UserConfig) Digest() string {
	if c.Empty() {
		return ""
	}
	text, _ := yaml.Marshal(c.root) // it was parsed from YAML
	return fmt.Sprintf("%.6x", sha256.Sum256(text))
}

// authorizedKeys are meant for the box's default user, whose place devbox's user takes.
func (c UserConfig) authorizedKeys() (keys []string) {
	if list := field(c.root, "ssh_authorized_keys"); list != nil {
		_ = list.Decode(&keys) // checked when parsed
	}
	return keys
}

func (c UserConfig) over(ours *yaml.Node) *yaml.Node {
	if c.Empty() {
		return ours
	}
	if sets(c.root, "hostname", "fqdn") {
		ours = without(ours, "hostname", "fqdn", "prefer_fqdn_over_hostname") // they go together
	}
	return merge(ours, c.root)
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
			if sets(merged.Content[at], "passwd", "plain_text_passwd") {
				entry = without(entry, "hashed_passwd") // cloud-init applies it last
			}
			merged.Content[at] = merge(entry, merged.Content[at])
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
