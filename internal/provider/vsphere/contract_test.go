package vsphere

import (
	"flag"
	"os"
	"testing"

	"devbox/internal/provider/providertest"
	"devbox/internal/state"
)

var realDevfile = flag.String("devfile", "", "run the contract suite on the real vCenter and the first machine of this Devfile (an absolute path)")

func TestContract(t *testing.T) {
	if *realDevfile != "" {
		text, err := os.ReadFile(*realDevfile)
		must(t, err)
		providertest.Run(t, providertest.Subject{Kind: Kind, Devfile: string(text)})
		return
	}
	s := start(t)
	providertest.Run(t, providertest.Subject{
		Kind:    Kind,
		Devfile: s.ProviderBlock() + app(lines(staticNIC, `nic "dhcp" {}`, `memory = "1GiB"`), fromTemplate),
		Left:    func(_ *testing.T, stamp state.Stamp) []string { return s.Names("*" + stamp.Machine) },
	})
}
