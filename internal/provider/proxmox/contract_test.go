package proxmox_test

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"devbox/internal/provider/providertest"
	"devbox/internal/provider/proxmox"
	"devbox/internal/provider/proxmox/pvesim"
	"devbox/internal/state"
)

var realDevfile = flag.String("devfile", "", "run TestContract on the real cluster and the first machine of the Devfile at this absolute `path`")

func TestContract(t *testing.T) {
	if *realDevfile != "" {
		text, err := os.ReadFile(*realDevfile)
		must(t, err)
		providertest.Run(t, providertest.Subject{Kind: proxmox.Kind, Devfile: string(text)})
		return
	}
	for name, c := range map[string]struct{ version, devfile string }{
		"linked clone":   {"", app("", fromTemplate)},
		"full clone":     {"", app(`nic "lan" { ip = "192.0.2.10" }`, fromTemplate, "full_clone = true", `storage = "thick"`)},
		"imported box":   {"8.4.1", app(`box = "debian/13"`)},
		"an old release": {"7.4-3", app(`disk_size = 10`, fromTemplate)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			sim := pvesim.New(t, pvesim.Options{Version: c.version})
			providertest.Run(t, providertest.Subject{
				Kind: kind, Devfile: sim.ProviderBlock(pvesim.Token) + c.devfile, Image: image(t),
				Left: func(_ *testing.T, stamp state.Stamp) []string {
					things := sim.Volumes()
					for _, vm := range sim.VMs() {
						things = append(things, fmt.Sprint(vm.Config))
					}
					return slices.DeleteFunc(things, func(thing string) bool { return !strings.Contains(thing, stamp.String()) })
				},
			})
		})
	}
}
