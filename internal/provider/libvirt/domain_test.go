package libvirt

import (
	"flag"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	x "libvirt.org/go/libvirtxml"

	"devbox/internal/devfile"
	"devbox/internal/state"
)

var update = flag.Bool("update", false, "rewrite the golden files in testdata/xml")

var testStamp = state.Stamp{Installation: "aaaaaaaaaa", Project: "bbbbbbbbbb", Machine: "cccccccccc"}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func xmlOf(t *testing.T, document x.Document) string {
	t.Helper()
	text, err := document.Marshal()
	must(t, err)
	return text + "\n"
}

func golden(t *testing.T, name string, document x.Document) {
	t.Helper()
	got, path := xmlOf(t, document), filepath.Join("testdata", "xml", name+".xml")
	if *update {
		must(t, os.WriteFile(path, []byte(got), 0o644))
	}
	want, err := os.ReadFile(path)
	must(t, err)
	if got != string(want) {
		t.Errorf("this differs from %s; if it should, run the test with -update:\n%s", path, got)
	}
}

func plainLayout(stamp state.Stamp) layout {
	l := layout{
		name: "shop-web-" + stamp.Machine, uuid: stamp.UUID().String(), metadata: marshalStamp(stamp, "web"),
		stamp: stamp, spec: state.Spec{Arch: "amd64", CPUs: 2, Memory: devfile.GiB},
		domainType: qemu, owner: 1000, group: 100, notes: notes{Seed: true}, prefix: machinePrefix(stamp), poolDir: "/pool", logDir: "/logs",
	}
	return l
}

var (
	natNIC      = state.NIC{Network: "lab", Mode: state.NAT, Address: netip.MustParsePrefix("10.66.3.10/24")}
	isolatedNIC = state.NIC{Network: "back", Mode: state.Isolated, Address: netip.MustParsePrefix("10.66.6.100/22")}
	everyNIC    = []state.NIC{natNIC, {Network: "lan", Mode: state.Bridge, Bridge: "br0"}, isolatedNIC}
	twoMounts   = []state.Mount{{Host: "/src/shop", Guest: "/project"}, {Host: `/src/it's <a> & "é"`, Guest: "/data"}}
)

func TestDomainXML(t *testing.T) {
	for name, change := range map[string]func(*layout){
		"bios":         func(*layout) {},
		"uefi":         func(l *layout) { l.firmware = "uefi" },
		"arm64":        func(l *layout) { l.spec.Arch = "arm64" },
		"arm64-kvm":    func(l *layout) { l.spec.Arch, l.domainType = "arm64", kvm },
		"kvm":          func(l *layout) { l.domainType = kvm },
		"fenced":       func(l *layout) { l.spec.Fenced = true },
		"nics-system":  func(l *layout) { l.spec.NICs = everyNIC },
		"nics-session": func(l *layout) { l.spec.NICs, l.session = everyNIC, true },
		"disks": func(l *layout) {
			l.notes, l.spec.Disks = notes{BoxDisks: 1}, []state.Disk{{Name: "data"}, {Name: "logs"}}
		},
		"mounts-system":  func(l *layout) { l.spec.Mounts, l.virtiofs = twoMounts, true },
		"mounts-session": func(l *layout) { l.spec.Mounts, l.virtiofs, l.session = twoMounts, true, true },
		"mounts-9p":      func(l *layout) { l.spec.Mounts, l.session = twoMounts, true },
		"settings": func(l *layout) {
			l.displayPassword, l.spec.Settings = "s3cret-8", []state.Setting{
				{Name: settingCPUModel, Value: "Haswell"}, {Name: settingMachineType, Value: "q35"}, {Name: settingGraphics, Value: "vnc"},
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			l := plainLayout(testStamp)
			change(&l)
			golden(t, "domain-"+name, l.domain())
		})
	}
}

func TestNetworkXML(t *testing.T) {
	golden(t, "network-nat", networkXML(testStamp, natNIC))
	golden(t, "network-isolated", networkXML(testStamp, isolatedNIC))
}

func TestTheFullestMachineUsesNoSlotTwice(t *testing.T) {
	l := plainLayout(testStamp)
	for i := range maxNICs {
		l.spec.NICs = append(l.spec.NICs, state.NIC{Network: fmt.Sprint("net", i), Mode: state.NAT})
	}
	l.notes.BoxDisks, l.spec.Disks, l.spec.Mounts = 2, make([]state.Disk, maxDisks-2), make([]state.Mount, maxMounts)
	// The chipsets have these.
	used := map[string]bool{"0x00": true, "0x01": true, "0x02": true, "0x1f": true}
	slots := regexp.MustCompile(`slot="(\w+)"`).FindAllStringSubmatch(xmlOf(t, l.domain()), -1)
	for _, match := range slots {
		if used[match[1]] || match[1] > "0x1f" {
			t.Errorf("slot %s is not free", match[1])
		}
		used[match[1]] = true
	}
	if len(slots) < maxNICs+maxDisks+maxMounts {
		t.Errorf("only %d devices have a slot", len(slots))
	}
}

func TestACopyKeepsNothingOfItsTemplate(t *testing.T) {
	other := state.Stamp{Installation: testStamp.Installation, Project: "1111111111", Machine: "2222222222"}
	template, own := plainLayout(other), plainLayout(testStamp)
	template.firmware, own.firmware = "uefi", "uefi"
	own.spec.NICs, own.spec.Disks, own.session = everyNIC, []state.Disk{{Name: "data"}}, true

	var saved x.Domain
	must(t, saved.Unmarshal(xmlOf(t, template.domain())))
	own.personalize(&saved)
	if got, want := xmlOf(t, &saved), xmlOf(t, own.domain()); got != want || strings.Contains(got, other.Machine) {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}
