package cloudinit

import (
	"encoding/json"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

// merged returns one key of the user-data, as JSON.
func merged(t *testing.T, config UserConfig, key string) string {
	t.Helper()
	seed := sample()
	seed.Script, seed.AuthorizedKey, seed.Extra = "ours", "OURS", config
	var all map[string]any
	if err := yaml.Unmarshal(must(seed.UserData()), &all); err != nil {
		t.Fatal(err)
	}
	return string(must(json.Marshal(all[key])))
}

func TestMerge(t *testing.T) {
	const ours = `["sh","-c","ours"]`
	user := func(keys, password, shell string) string {
		return `{` + password + `,"name":"devbox",` + shell + `,"ssh_authorized_keys":[` + keys + `],"sudo":"ALL=(ALL) NOPASSWD:ALL"}`
	}
	const noPassword = `"hashed_passwd":"*","lock_passwd":false`
	shell := `"shell":` + string(must(json.Marshal(field(field(parsed(t, must(sample().UserData())), "users").Content[0], "shell").Value)))
	for _, c := range []struct{ name, text, key, want string }{
		{"their scalar wins", "ssh_pwauth: true", "ssh_pwauth", "true"},
		{"our commands run first", "runcmd: [a]", "runcmd", "[" + ours + `,"a"]`},
		{"null keeps ours", "runcmd:", "runcmd", "[" + ours + "]"},
		{"mappings join", "ssh: {a: 1}", "ssh", `{"a":1,"emit_keys_to_console":false}`},
		{"JSON", `{"a": {"b": "0644", "c": null}}`, "a", `{"b":"0644","c":null}`},
		{"hostname", "hostname: mine", "hostname", `"mine"`},
		{"hostname drops our fqdn", "hostname: mine", "fqdn", "null"},
		{"fqdn drops our preference", "fqdn: a.test", "prefer_fqdn_over_hostname", "null"},
		{"fqdn keeps the rest", "fqdn: a.test", "manage_etc_hosts", "false"},
		{"a null hostname keeps ours", "hostname:", "fqdn", `"web.shop.test"`},
		{"other users", "users: [default, {name: bob}]", "users", "[" + user(`"OURS"`, noPassword, shell) + `,"default",{"name":"bob"}]`},
		{"keys go to our user", "ssh_authorized_keys: [K]", "users", "[" + user(`"OURS","K"`, noPassword, shell) + "]"},
		{"same user", "users: [{name: devbox, shell: /bin/zsh, ssh_authorized_keys: [K]}]", "users", "[" + user(`"OURS","K"`, noPassword, `"shell":"/bin/zsh"`) + "]"},
		{"same user, single key", "users: [{name: devbox, ssh_authorized_keys: K}]", "users", "[" + user(`"OURS","K"`, noPassword, shell) + "]"},
		{"same user, password", "users: [{name: devbox, passwd: H}]", "users", "[" + user(`"OURS"`, `"lock_passwd":false`, `"passwd":"H",`+shell) + "]"},
		{"same user, dashes", "users: [{name: devbox, ssh-authorized-keys: [K]}]", "users", "[" + user(`"OURS","K"`, noPassword, shell) + "]"},
		{"users by name", "users: {bob: {uid: 5}, al: yes, no: false}", "users", "[" + user(`"OURS"`, noPassword, shell) + `,{"name":"bob","uid":5},"al"]`},
		{"a password", "password: 0123", "users", "[" + user(`"OURS"`, `"lock_passwd":false`, `"plain_text_passwd":"0123",`+shell) + "]"},
		{"a hashed password", "password: $6$a$b", "users", "[" + user(`"OURS"`, `"hashed_passwd":"$6$a$b","lock_passwd":false`, shell) + "]"},
		{"a password for our user alone", "password: a", "password", "null"},
		{"a password for the default user too", "password: a\nusers: [default]", "password", `"a"`},
		{"the last duplicate wins", "runcmd: [a]\nruncmd: [b]", "runcmd", "[" + ours + `,"b"]`},
		{"alias as target", "bootcmd: &c [a]\nruncmd: *c", "runcmd", "[" + ours + `,"a"]`},
		{"anchor as target", "runcmd: &c [a]\npackages: *c", "packages", `["a"]`},
		{"inherited keys", "x: &x {runcmd: [a]}\n<<: *x", "runcmd", "[" + ours + `,"a"]`},
		{"own keys beat inherited ones", "a: {<<: [{b: 1, c: 1}, {c: 2, d: 2}], b: 0}", "a", `{"b":0,"c":1,"d":2}`},
		{"sudo is not inherited", "users: [&u {name: devbox}, {<<: *u, name: bob}]", "users", "[" + user(`"OURS"`, noPassword, shell) + `,{"name":"bob"}]`},
		{"folded text", "a: >\n  x\n  y\n    z\n  w\n", "a", `"x y\n  z\nw\n"`},
		{"indented text", "a:\n- |2\n    x\n  y\n", "a", `["  x\ny\n"]`},
	} {
		t.Run(c.name, func(t *testing.T) {
			config := must(ParseUserConfig(c.text))
			digest := config.Digest()
			if got := merged(t, config, c.key); got != c.want {
				t.Errorf("%s = %s\nwant %s", c.key, got, c.want)
			}
			if config.Digest() != digest {
				t.Error("merging changed the user's configuration")
			}
		})
	}
}

func parsed(t *testing.T, text []byte) *yaml.Node {
	t.Helper()
	var document yaml.Node
	if err := yaml.Unmarshal(text, &document); err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	return document.Content[0]
}

func TestRefusals(t *testing.T) {
	doubling := "a0: &a0 [x]\n"
	for i := range 40 {
		doubling += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for text, want := range map[string]string{
		"Content-Type: multipart/mixed\n\n":                 "names no boundary",
		mimeHead + "a: 1":                                   "no MIME parts",
		mimeHead + "--//\n#!/bin/sh\nhunter2\n":             "a blank line must follow",
		mimeHead + mimeScript + "!":                         "cannot be decoded",
		mimeHead + mimeScript + mimeConfig + "ssh_keys: {}": "part 2: ssh_keys cannot be set",
		"```yaml\na: 1\n```":                                "line 1 is a Markdown fence",
		"a:\n\t- b":                                         "line 2 is indented with a tab",
		"a:\u00a01\nb: 2":                                   "line 1 has a no-break space",
		"a:\n\u00a0\u00a0b: 2":                              "line 2 has a no-break space",
		"a:\n- b:\u00a02":                                   "line 2 has a no-break space",
		"my.yaml":                                           `write file("NAME")`,
		"a: 1\n---\nb: 1":                                   "more than one",
		"a: 1\n---\n---\nb: 1":                              "more than one",
		"a: 1\n---\n[":                                      "line 3",
		"a: 1\n\tb: 1":                                      "line 2",
		"a: {{ b }}":                                        "put quotes around",
		"runcmd: hunter2":                                   "line 1: runcmd must be a list",
		"ssh_authorized_keys: [[hunter2]]":                  "list of strings",
		"<<: {ssh_keys: {}}":                                "pins the host key",
		"<<: 1":                                             "needs a mapping",
		"a: &a [*a]":                                        "too deeply nested",
		doubling:                                            "too large",
	} {
		if _, err := ParseUserConfig(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("ParseUserConfig(%.40q) = %v, want %q", text, err, want)
		}
	}
}

func TestDigest(t *testing.T) {
	digest := func(text string) string { return must(ParseUserConfig(text)).Digest() }
	for _, text := range []string{"", "#cloud-config\n", "{}", "---\n"} {
		if digest(text) != "" {
			t.Errorf("%q is not empty", text)
		}
	}
	// Records hold digests: another value here would make every such machine ask for a rebuild.
	const want = "7b1977757a41"
	for _, text := range []string{"a: [b]", "\ufeff#cloud-config\r\na: # why\r\n- b\r\n", "---\na:\n    - b\n---\n"} {
		if got := digest(text); got != want {
			t.Errorf("digest of %q = %s, want %s", text, got, want)
		}
	}
	if digest("a: [c]") == want {
		t.Error("the digest ignores a change")
	}
}

func FuzzParseUserConfig(f *testing.F) {
	f.Add(string(must(os.ReadFile("testdata/extra.yaml"))))
	f.Add("x: &u {name: devbox}\nusers: [*u, {<<: *u, name: b}]\ny: >-\n  a\n   b\nz: {a: }")
	f.Add(mimeHead + mimeConfig + mimeScript)
	f.Fuzz(func(t *testing.T, text string) {
		config, err := ParseUserConfig(text)
		if err != nil || len(config.parts) > 0 {
			return
		}
		seed := sample()
		seed.Extra = config
		data := must(seed.UserData())
		root := parsed(t, data)
		if field(root, "ssh_keys") == nil || !strings.Contains(string(data), seed.AuthorizedKey) {
			t.Errorf("devbox's keys are lost in:\n%s", data)
		}
		if theirs := field(config.root, "y"); theirs != nil && !reflect.DeepEqual(scalars(theirs), scalars(field(root, "y"))) {
			t.Errorf("y has changed in:\n%s", data)
		}
	})
}

func scalars(n *yaml.Node) []string {
	values := []string{n.Value}
	for _, child := range n.Content {
		values = append(values, scalars(child)...)
	}
	return values
}
