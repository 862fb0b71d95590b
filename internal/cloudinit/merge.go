package cloudinit

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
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
	var document, second yaml.Node
	decoder := yaml.NewDecoder(strings.NewReader(text))
	if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
		return UserConfig{}, nil
	} else if err != nil {
		return UserConfig{}, err
	}
	if decoder.Decode(&second) == nil && second.Content[0].Tag != "!!null" {
		return UserConfig{}, errors.New("it holds more than one YAML document")
	}
	root := document.Content[0]
	if root.Tag == "!!null" {
		return UserConfig{}, nil
	}
	if root.Kind != yaml.MappingNode {
		return UserConfig{}, errors.New("it is not a YAML mapping; to read a file, write file(\"NAME\")")
	}
	var lists struct {
		Users    []yaml.Node `yaml:"users"`
		Commands []yaml.Node `yaml:"runcmd"`
		Keys     []string    `yaml:"ssh_authorized_keys"`
	}
	if err := root.Decode(&lists); err != nil { // also finds a repeated key
		return UserConfig{}, fmt.Errorf("each key may stand once, and users, runcmd and ssh_authorized_keys must be lists: %w", err)
	}
	if field(root, "ssh_keys") != nil {
		return UserConfig{}, errors.New("ssh_keys cannot be set, because devbox makes and pins the host key")
	}
	dropComments(root)
	return UserConfig{root}, nil
}

func dropComments(n *yaml.Node) {
	n.HeadComment, n.LineComment, n.FootComment = "", "", ""
	for _, child := range n.Content {
		dropComments(child)
	}
}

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
	if field(c.root, "hostname") != nil || field(c.root, "fqdn") != nil {
		ours.Content = ours.Content[6:] // hostname, fqdn and prefer_fqdn_over_hostname go together
	}
	return merge(ours, c.root)
}

// merge joins mappings by key and lists end to end, ours first; entries of the
// same name are joined too. Otherwise theirs wins. It changes neither argument.
func merge(ours, theirs *yaml.Node) *yaml.Node {
	if theirs.Kind == yaml.AliasNode {
		theirs = theirs.Alias
	}
	if theirs.Tag == "!!null" {
		return ours
	}
	if ours.Kind != theirs.Kind || ours.Kind == yaml.ScalarNode {
		return theirs
	}
	merged := &yaml.Node{Kind: theirs.Kind, Anchor: theirs.Anchor, Content: slices.Clone(theirs.Content)}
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
