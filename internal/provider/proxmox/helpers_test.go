package proxmox_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/kdomanski/iso9660"

	"devbox/internal/box"
	"devbox/internal/devfile"
	"devbox/internal/provider"
	"devbox/internal/provider/providertest"
	"devbox/internal/provider/proxmox"
	"devbox/internal/provider/proxmox/pvesim"
)

const attempts = 5

var kind = proxmox.Hasty(attempts)

const networks = `
network "lan" {
  mode       = "bridge"
  bridge     = "vmbr0"
  cidr       = "192.0.2.0/24"
  gateway    = "192.0.2.1"
  dns        = ["192.0.2.2"]
  dns_search = ["lab.test"]
}
network "dhcp" {
  mode   = "bridge"
  bridge = "vmbr0"
}
network "back" {
  mode   = "bridge"
  bridge = "vmbr1"
}
network "typo" {
  mode   = "bridge"
  bridge = "vmbr9"
}
`

const fromTemplate = `template = "debian-13"`

// app declares the machine "app", with a body and a proxmox block.
func app(body string, settings ...string) string {
	return fmt.Sprintf("%smachine \"app\" {\n%s\nproxmox {\n%s\n}\n}\n", networks, body, strings.Join(settings, "\n"))
}

func open(t *testing.T, sim *pvesim.Server, machines string) *providertest.Fixture {
	t.Helper()
	return providertest.Open(t, providertest.Subject{Kind: kind, Devfile: sim.ProviderBlock(pvesim.Token) + machines, Image: image(t)})
}

// withIDs is the provider block with a range of ids.
func withIDs(sim *pvesim.Server, token string, first, last int) string {
	return strings.Replace(sim.ProviderBlock(token), "{", fmt.Sprintf("{\nrandom_vm_id_start = %d\nrandom_vm_id_end = %d", first, last), 1)
}

// image is a box. The simulator checks its digest, but does not look inside.
func image(t *testing.T) *box.Image {
	t.Helper()
	data := bytes.Repeat([]byte("disk"), 4096)
	path := filepath.Join(t.TempDir(), "disk")
	must(t, os.WriteFile(path, data, 0o600))
	return &box.Image{Disk: box.Disk{
		Path: path, Digest: fmt.Sprintf("sha256:%x", sha256.Sum256(data)), Format: box.QCOW2, Size: int64(len(data)), VirtualSize: devfile.GiB,
	}}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, phrases ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error; want %q", phrases)
	}
	wantText(t, providertest.Printed(err), phrases...)
}

func wantText(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("no %q in:\n%s", phrase, text)
		}
	}
}

func wantState(t *testing.T, f *providertest.Fixture, m provider.Machine, want provider.State) {
	t.Helper()
	if got, err := f.Provider.Inspect(t.Context(), m); got != want || err != nil {
		t.Fatalf("Inspect = %q, %v; want %q", got, err, want)
	}
}

func wantConfig(t *testing.T, vm pvesim.VM, want pvesim.Config) {
	t.Helper()
	for key, text := range want {
		if text = strings.ReplaceAll(text, "{id}", strconv.Itoa(vm.ID)); vm.Config[key] != text {
			t.Errorf("%s = %q; want %q", key, vm.Config[key], text)
		}
	}
}

func vmOf(t *testing.T, sim *pvesim.Server, m provider.Machine) pvesim.VM {
	t.Helper()
	id, _ := strconv.Atoi(m.HypervisorID)
	vm, ok := sim.VMs()[id]
	if !ok {
		t.Fatalf("there is no VM %q", m.HypervisorID)
	}
	return vm
}

// unchanged returns a check that the cluster's VMs and volumes are as they are now.
func unchanged(t *testing.T, sim *pvesim.Server) func() {
	vms, volumes := sim.VMs(), sim.Volumes()
	return func() {
		t.Helper()
		if now := sim.VMs(); !reflect.DeepEqual(now, vms) {
			t.Errorf("the VMs are\n%v\nwant\n%v", now, vms)
		}
		if now := sim.Volumes(); !slices.Equal(now, volumes) {
			t.Errorf("the volumes are %q; want %q", now, volumes)
		}
	}
}

// seedText returns the files of a seed, one after the other.
func seedText(t *testing.T, seed []byte) string {
	t.Helper()
	iso, err := iso9660.OpenImage(bytes.NewReader(seed))
	must(t, err)
	root, err := iso.RootDir()
	must(t, err)
	files, err := root.GetChildren()
	must(t, err)
	var text strings.Builder
	for _, file := range files {
		_, err := io.Copy(&text, file.Reader())
		must(t, err)
	}
	return text.String()
}
