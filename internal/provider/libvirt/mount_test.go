package libvirt

import (
	"os"
	"path/filepath"
	"testing"
)

func TestInstalledVersion(t *testing.T) {
	for library, want := range map[string]uint64{
		"usr/lib/x86_64-linux-gnu/libvirt.so.0.9000.0": 9_000_000,
		"usr/lib64/libvirt.so.0.10010.0":               10_010_000,
		"usr/lib/libvirt.so.0":                         0,
	} {
		root := t.TempDir()
		path := filepath.Join(root, library)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, nil, 0o600); err != nil {
			t.Fatal(err)
		}
		if got := installedVersion(root); got != want {
			t.Errorf("%s is version %d, want %d", library, got, want)
		}
	}
}
