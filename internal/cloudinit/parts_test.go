package cloudinit

import (
	"slices"
	"strings"
	"testing"
)

// partsOf returns the user-data for a user's text, read back. Each part is also listed as "TYPE FILENAME".
func partsOf(t *testing.T, text string) (parts []part, listed []string) {
	t.Helper()
	seed := sample()
	seed.Extra = must(ParseUserConfig(text))
	parts = must(splitParts(string(must(seed.UserData()))))
	for _, p := range parts {
		listed = append(listed, strings.TrimSpace(strings.TrimPrefix(p.kind, "text/")+" "+p.filename))
	}
	return parts, listed
}

const (
	mimeHead   = "Content-Type: multipart/mixed; boundary=\"//\"\nMIME-Version: 1.0\n\n"
	mimeConfig = "--//\nContent-Type: text/cloud-config\n\n#cloud-config\nruncmd: [a]\n"
	mimeScript = "--//\nContent-Type: text/plain\nContent-Transfer-Encoding: base64\nContent-Disposition: attachment; filename=\"a.sh\"\n\n" +
		"IyEvYmluL3NoCmVj\naG8gw6kK\n"
)

func TestKindsOfUserData(t *testing.T) {
	mergedHere := []string{"x-shellscript 0-devbox", "cloud-config devbox"}
	mergedThere := append(slices.Clone(mergedHere), "cloud-config devbox-host-key")
	for text, want := range map[string][]string{
		"\n#!/bin/sh\necho é\n":                          append([]string{"x-shellscript"}, mergedHere...),
		"#cloud-boothook\n#!/bin/sh\n":                   append([]string{"cloud-boothook"}, mergedHere...),
		"## template: jinja\n#!/bin/sh\n":                append([]string{"jinja2"}, mergedHere...),
		"##template:jinja\n#cloud-config\na: {{ b }}":    append([]string{"jinja2"}, mergedThere...),
		"#include\nfile:///a":                            append([]string{"x-include-url"}, mergedThere...),
		"#cloud-config-archive\n- a":                     append([]string{"cloud-config-archive"}, mergedThere...),
		mimeHead + mimeConfig + mimeScript + "--//--\n":  append([]string{"x-shellscript a.sh"}, mergedHere...),
		mimeHead + mimeScript:                            append([]string{"x-shellscript a.sh"}, mergedHere...),
		mimeHead + mimeConfig + mimeConfig + "--//--\n":  append([]string{"cloud-config", "cloud-config"}, mergedThere...),
		"# a comment\n#cloud-config\nruncmd: ['#!/bin']": {"cloud-config"},
	} {
		parts, got := partsOf(t, text)
		if !slices.Equal(got, want) {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
		if parts[0].kind == scriptType && parts[0].body != "#!/bin/sh\necho é\n" {
			t.Errorf("%q has the script %q", text, parts[0].body)
		}
		if config := must(ParseUserConfig(text)); config.Empty() || config.Digest() == must(ParseUserConfig("#!/bin/other")).Digest() {
			t.Errorf("%q has no digest of its own", text)
		}
	}
}

func TestWhatOnlyTheGuestCanMerge(t *testing.T) {
	for text, namesHost := range map[string]bool{"password: {{ v1.local_hostname }}": true, "hostname: {{ a }}": false} {
		parts, _ := partsOf(t, "## template: jinja\n#cloud-config\n"+text)
		ours := parsed(t, []byte(parts[2].body))
		if parts[2].mergeType != underTheirs || field(field(ours, "user"), "name").Value != "devbox" || sets(ours, "fqdn") != namesHost {
			t.Errorf("%s: devbox's part is %+v", text, parts[2])
		}
		if parts[3].mergeType != overTheirs || !strings.Contains(parts[3].body, "ssh-ed25519 HOST") {
			t.Errorf("%s: the host key's part is %+v", text, parts[3])
		}
	}
}

func TestADuplicateKeyIsNoted(t *testing.T) {
	if got := must(ParseUserConfig("a: 1\nb: 1\na: 2")).Notes(); len(got) != 1 || !strings.Contains(got[0], `line 3: duplicate key "a"`) {
		t.Errorf("got %q", got)
	}
}
