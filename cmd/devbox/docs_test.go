package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"devbox/internal/devfile"
	"devbox/internal/guest"
	"devbox/internal/ops"
	"devbox/internal/state"
	"devbox/internal/ui"
	"devbox/internal/workspace"
)

const root = "../.."

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func glob(t *testing.T, pattern string) []string {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join(root, pattern))
	if len(paths) == 0 {
		t.Fatalf("nothing matches %s", pattern)
	}
	return paths
}

// valid opens a Devfile in a copy of the folder beside, as `devbox validate` does.
func valid(t *testing.T, beside, text string) *workspace.Project {
	t.Helper()
	home, dir := t.TempDir(), t.TempDir()
	for name, value := range isolation(home) {
		t.Setenv(name, value)
	}
	if err := os.CopyFS(dir, os.DirFS(beside)); err != nil {
		t.Fatal(err)
	}
	_ = os.Remove(filepath.Join(dir, devfile.LocalName)) // `make demo` leaves one
	if err := os.WriteFile(filepath.Join(dir, devfile.Name), []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	p, err := workspace.NewHost(state.HomeAt(home), ui.New(os.Stdin, os.Stdout, os.Stderr), providers, guest.SSH{}).Open(dir, workspace.OpenOptions{})
	if err == nil {
		_, _, err = ops.BoxRefs(p)
	}
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// Each block fenced as hcl is a whole Devfile. The files that they name are in testdata/beside.
func TestDevfilesInTheManualAreValid(t *testing.T) {
	fence := regexp.MustCompile("(?ms)^ *```hcl\n(.*?)^ *```")
	found := 0
	for _, page := range slices.Concat(glob(t, "README.md"), glob(t, "docs/*.md")) {
		text := read(t, page)
		for _, at := range fence.FindAllStringSubmatchIndex(text, -1) {
			found++
			t.Run(fmt.Sprintf("%s:%d", filepath.Base(page), 1+strings.Count(text[:at[2]], "\n")), func(t *testing.T) {
				valid(t, "testdata/beside", text[at[2]:at[3]])
			})
		}
	}
	if found == 0 {
		t.Error("the manual shows no Devfile")
	}
}

func TestExamplesAreValid(t *testing.T) {
	for _, path := range slices.Concat(glob(t, "examples/*/"+devfile.Name), glob(t, "examples/*/molecule/*/"+devfile.Name)) {
		t.Run(filepath.Base(filepath.Dir(path)), func(t *testing.T) { valid(t, filepath.Dir(path), read(t, path)) })
	}
	// It is for copying, so it may need nothing beside it.
	t.Run("Devfile.hcl.example", func(t *testing.T) { valid(t, t.TempDir(), read(t, root+"/Devfile.hcl.example")) })
}

// referenceOf returns the section of devfile.md whose heading names a block, with the pages that it leaves the details to.
func referenceOf(t *testing.T, block string) (text string) {
	t.Helper()
	heading := "`" + block + "`"
	if block == "" {
		heading = "Top level"
	}
	for section := range strings.SplitSeq(read(t, root+"/docs/devfile.md"), "\n## ") {
		if title, _, _ := strings.Cut(section, "\n"); strings.Contains(title, heading) {
			text += section
		}
	}
	pages := map[string][]string{
		"provider": {"libvirt", "proxmox", "vsphere"}, "provision": {"provisioning", "ansible"},
		"libvirt": {"libvirt"}, "proxmox": {"proxmox"}, "vsphere": {"vsphere"}, "windows": {"vsphere"},
	}
	for _, page := range pages[block] {
		text += read(t, root+"/docs/"+page+".md")
	}
	return text
}

func TestReferenceHasEveryAttributeAndBlock(t *testing.T) {
	words := valid(t, "testdata/beside", read(t, "testdata/everything.hcl")).Words()
	for _, word := range words {
		block, name, _ := strings.Cut(word, ".")
		name, nested := strings.CutSuffix(name, "{}")
		if !strings.Contains(referenceOf(t, block), "`"+name+"`") {
			t.Errorf("the reference lacks %s", word)
		}
		decoded := slices.ContainsFunc(words, func(w string) bool { return strings.HasPrefix(w, name+".") })
		if nested && !decoded && name != "locals" && name != "defaults" { // these two have no attributes of their own
			t.Errorf("testdata/everything.hcl lacks the block %s", word)
		}
	}
	for _, word := range []string{"provision.playbook", "provision.inline", "provision.destination", "provider.datacenter", "dynamic.iterator"} {
		if !slices.Contains(words, word) {
			t.Errorf("%s was not among the words checked", word)
		}
	}
}

// anchorsOf returns the fragments that lead to a page's headings, as GitHub makes them.
func anchorsOf(page string) (anchors []string) {
	punctuation := regexp.MustCompile(`[^\pL\pN _-]`)
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.+)$`).FindAllStringSubmatch(page, -1) {
		words := punctuation.ReplaceAllString(strings.ToLower(heading[1]), "")
		anchors = append(anchors, strings.ReplaceAll(words, " ", "-"))
	}
	return anchors
}

func TestLinksInTheManualLeadSomewhere(t *testing.T) {
	link := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`)
	for _, page := range slices.Concat(glob(t, "README.md"), glob(t, "docs/*.md")) {
		for _, found := range link.FindAllStringSubmatch(read(t, page), -1) {
			target, anchor := page, found[2]
			if found[1] != "" {
				target = filepath.Join(filepath.Dir(page), found[1])
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s links to %s, which does not exist", filepath.Base(page), found[1])
			} else if anchor != "" && !slices.Contains(anchorsOf(read(t, target)), anchor) {
				t.Errorf("%s links to #%s, which is no heading of %s", filepath.Base(page), anchor, filepath.Base(target))
			}
		}
	}
}
