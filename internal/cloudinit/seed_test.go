package cloudinit

import (
	"bytes"
	"flag"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/kdomanski/iso9660"

	"devbox/internal/state"
)

var update = flag.Bool("update", false, "rewrite the golden files")

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func sample() Seed {
	return Seed{
		InstanceID: "devbox-1", Hostname: "web.shop.test", User: "devbox", AuthorizedKey: "ssh-ed25519 OURS",
		HostKey: state.Key{Private: "BEGIN\nprivate\nEND\n", Public: "ssh-ed25519 HOST"},
		Script:  "echo 'a: b' # c\n",
		NICs: []NIC{{MAC: "52:54:00:12:34:56"}, {MAC: "52:54:00:ab:cd:ef", NIC: state.NIC{
			Address: netip.MustParsePrefix("10.0.0.10/22"), Gateway: netip.MustParseAddr("10.0.0.1"),
			DNS: []string{"10.0.0.2"}, Search: []string{"shop.test"},
		}}},
	}
}

func TestGoldenFiles(t *testing.T) {
	merged := sample()
	merged.Extra = must(ParseUserConfig(string(must(os.ReadFile("testdata/extra.yaml")))))
	for name, render := range map[string]func() ([]byte, error){
		"user-data": sample().UserData, "meta-data": sample().MetaData, "network-config": sample().NetworkConfig,
		"user-data-merged": merged.UserData,
		// cloud-init would read a bare no as false.
		"user-data-own-login": Seed{Hostname: "no"}.UserData,
	} {
		got, path := must(render()), filepath.Join("testdata", name+".golden")
		if *update {
			if err := os.WriteFile(path, got, 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if !bytes.Equal(got, must(os.ReadFile(path))) {
			t.Errorf("%s differs; -update rewrites it as:\n%s", path, got)
		}
	}
}

func TestISO(t *testing.T) {
	scratch := t.TempDir()
	t.Setenv("TMPDIR", scratch)
	seed := sample()
	image := must(iso9660.OpenImage(bytes.NewReader(must(seed.ISO()))))
	if label := must(image.Label()); label != "cidata" {
		t.Errorf("label = %q", label)
	}
	want := map[string][]byte{"user-data": must(seed.UserData()), "meta-data": must(seed.MetaData()), "network-config": must(seed.NetworkConfig())}
	files := must(must(image.RootDir()).GetChildren())
	if len(files) != len(want) {
		t.Errorf("the image holds %d files", len(files))
	}
	for _, file := range files {
		if got := must(io.ReadAll(file.Reader())); !bytes.Equal(got, want[file.Name()]) {
			t.Errorf("%s holds:\n%s", file.Name(), got)
		}
	}
	if left := must(os.ReadDir(scratch)); len(left) > 0 {
		t.Errorf("the host key was left behind in %v", left)
	}
}
