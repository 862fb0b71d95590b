package main

import (
	"go/build"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"
)

// layers orders the packages in internal. Outside tests, imports point down this list only.
var layers = []string{
	"cli", "vagrantfile", "ops", "generate", "workspace", "ipam", "machine", "companion", "checkpoint", "provider", "provision", "build",
	"folder", "forward", "box", "devfile", "registry", "retry", "guest", "egress", "agent", "trace", "tree", "cloudinit", "state", "ui", "lazy",
}

// sdkOwners names the one package that may use each hypervisor's SDK.
var sdkOwners = map[string]string{
	"github.com/digitalocean/go-libvirt": "internal/provider/libvirt",
	"libvirt.org/go":                     "internal/provider/libvirt",
	"github.com/vmware/govmomi":          "internal/provider/vsphere",
}

func within(path, parent string) bool { return strings.HasPrefix(path+"/", parent+"/") }

func layerOf(dir string) int {
	return slices.IndexFunc(layers, func(layer string) bool { return within(dir, "internal/"+layer) })
}

// brokenRule says why the package in dir may not have this import, or returns "".
func brokenRule(dir, imported string) string {
	for sdk, owner := range sdkOwners {
		if within(imported, sdk) && !within(dir, owner) {
			return "only " + owner + " uses this SDK"
		}
	}
	target, ours := strings.CutPrefix(imported, "devbox/")
	switch {
	case !ours || within(dir, "cmd") || within(dir, "scripts"):
	case !within(dir, "internal"):
		return "embedded data imports nothing of devbox"
	case !within(target, "internal"):
	case layerOf(dir) < 0 || layerOf(target) < layerOf(dir):
		return "imports point down the list of layers, which must name both packages"
	case strings.HasPrefix(target, "internal/provider/") && !within(dir, "internal/provider"):
		return "only cmd/devbox names a particular provider"
	}
	return ""
}

func TestImportsKeepToTheLayers(t *testing.T) {
	checked := 0
	err := fs.WalkDir(os.DirFS(root), ".", func(dir string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() || dir == "." {
			return err
		}
		if strings.HasPrefix(entry.Name(), ".") || entry.Name() == "testdata" {
			return fs.SkipDir
		}
		pkg, _ := build.ImportDir(root+"/"+dir, 0) // a folder without Go files has no imports
		for _, imported := range pkg.Imports {
			checked++
			if rule := brokenRule(dir, imported); rule != "" {
				t.Errorf("%s imports %s: %s", dir, imported, rule)
			}
		}
		return nil
	})
	if err != nil || checked == 0 {
		t.Errorf("checked %d imports: %v", checked, err)
	}
}

func TestImportRulesRefuse(t *testing.T) {
	for dir, imported := range map[string]string{
		"internal/provider/libvirt": "devbox/internal/checkpoint",
		"internal/cli":              "devbox/internal/provider/libvirt",
		"internal/provider":         "libvirt.org/go/libvirtxml",
		"internal/unlisted":         "devbox/internal/ui",
		"internal/ui":               "devbox/internal/unlisted",
		"templates":                 "devbox/internal/ui",
	} {
		if brokenRule(dir, imported) == "" {
			t.Errorf("%s may import %s", dir, imported)
		}
	}
}
