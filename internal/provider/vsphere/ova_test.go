package vsphere

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/vmware/govmomi/vim25/types"
	"golang.org/x/sync/errgroup"

	"devbox/internal/box"
	"devbox/internal/provider/providertest"
	"devbox/internal/provider/vsphere/vspheretest"
)

const boxVM = "devbox-*"

// ovaOf packs these files of testdata/ova.
func ovaOf(t *testing.T, names ...string) *box.Image {
	t.Helper()
	var packed bytes.Buffer
	w := tar.NewWriter(&packed)
	for _, name := range names {
		data, err := os.ReadFile(filepath.Join("testdata", "ova", name))
		must(t, err)
		must(t, w.WriteHeader(&tar.Header{Name: name, Size: int64(len(data)), Mode: 0o644}))
		_, err = w.Write(data)
		must(t, err)
	}
	must(t, w.Close())
	path := filepath.Join(t.TempDir(), "box.ova")
	must(t, os.WriteFile(path, packed.Bytes(), 0o600))
	digest := fmt.Sprintf("sha256:%x", sha256.Sum256(packed.Bytes()))
	return &box.Image{Disk: box.Disk{Path: path, Format: box.OVA, Size: int64(packed.Len()), Digest: digest}}
}

func openBox(t *testing.T, s *vspheretest.Server, machine string, image *box.Image) *providertest.Fixture {
	t.Helper()
	text := app(lines(`box = "./box.ova"`, `nic "dhcp" {}`, machine), "full_clone = false")
	return providertest.Open(t, providertest.Subject{Kind: Kind, Devfile: s.ProviderBlock() + text, Image: image})
}

func TestOVAIsImportedOnce(t *testing.T) {
	s := start(t)
	f := openBox(t, s, "count = 2", ovaOf(t, "box.ovf", "disk.vmdk"))
	var group errgroup.Group
	for _, m := range f.File.Machines {
		c := f.Prepare(t, m.Name)
		must(t, f.Check(t.Context(), c))
		group.Go(func() error { return f.TryCreate(t.Context(), c) })
	}
	must(t, group.Wait())
	wantVMs(t, s, appVM, 2)
	template := examine(t, s, boxVM)
	if imports := len(vspheretest.Requests[types.ImportVApp](s)); imports != 1 || !template.Config.Template {
		t.Errorf("%d imports, template = %v", imports, template.Config.Template)
	}
	if clone := last[types.CloneVM_Task](t, s); clone.This != template.Self || *clone.Spec.Snapshot != *template.Snapshot.CurrentSnapshot {
		t.Errorf("clone = %+v; want one of the template's snapshot", clone)
	}
	if owned, err := f.Provider.List(t.Context()); err != nil || len(owned) != 2 {
		t.Errorf("List = %v, %v; want the machines without the template", owned, err)
	}
}

func TestUnfinishedImportIsNotTrusted(t *testing.T) {
	s := start(t)
	f := openBox(t, s, `disk "data" { size = 1 }`, ovaOf(t, "box.ovf", "disk.vmdk"))
	create := func() error {
		c := f.Prepare(t, "app")
		return f.TryCreate(t.Context(), c)
	}
	annotate := func(text string) {
		s.Finish(s.VM(boxVM).Reconfigure(t.Context(), types.VirtualMachineConfigSpec{Annotation: text}))
	}
	s.Intercept("HttpNfcLeaseComplete", vspheretest.Refuse("The datastore is full.", &types.NoDiskSpace{}))
	wantError(t, create(), "importing the box", "The datastore is full.")
	last[types.HttpNfcLeaseAbort](t, s)

	s.Intercept("MarkAsTemplate", vspheretest.Refuse("Not now.", &types.InvalidState{}))
	wantError(t, create(), "Not now.")
	unfinished := examine(t, s, boxVM)
	annotate("mine")
	wantError(t, create(), "not devbox's note")
	annotate(fmt.Sprintf(boxMark, boxFormat+1, "a", "b"))
	wantError(t, create(), "newer devbox")

	annotate(unfinished.Config.Annotation)
	must(t, create())
	if template := examine(t, s, boxVM); template.Self == unfinished.Self || !template.Config.Template {
		t.Error("the unfinished import was used")
	}
	if disks := disksOf(examine(t, s, appVM).Config.Hardware.Device); len(disks) != 2 {
		t.Errorf("%d disks; want the added one on a new SCSI controller", len(disks))
	}
}

func TestUnusableBoxes(t *testing.T) {
	s := start(t)
	for want, image := range map[string]*box.Image{
		"only a box that is an OVA": {Disk: box.Disk{Format: box.QCOW2}},
		"no OVF descriptor":         ovaOf(t, "disk.vmdk"),
		"disk.vmdk: file does not":  ovaOf(t, "box.ovf"),
	} {
		f := openBox(t, s, "", image)
		c := f.Prepare(t, "app")
		wantError(t, f.TryCreate(t.Context(), c), want)
	}
	wantVMs(t, s, appVM, 0)
}
