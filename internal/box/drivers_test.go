package box

import (
	"slices"
	"testing"

	"devbox/internal/state"
)

func TestCatalogKnowsMissingDrivers(t *testing.T) {
	home := state.HomeAt(t.TempDir())
	lock, err := OpenLockFile(home, t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string][]string{"debian/13": {"9p"}, "ubuntu/24.04": nil, "./no-such.qcow2": nil} {
		if got := NewStore(home).MissingDrivers(Ref{Source: name, Arch: "amd64"}, lock); !slices.Equal(got, want) {
			t.Errorf("%s lacks %v, want %v", name, got, want)
		}
	}
}
