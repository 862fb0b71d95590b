package devfile

import (
	"slices"

	"devbox/internal/egress"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// Egress is a machine's fence.
type Egress struct {
	// Allow has its entries in their usual form, sorted.
	Allow []string
	// Block is nil for one from the command line.
	Block *Block
}

// With returns the fence with more entries. It may be nil.
func (e *Egress) With(entries ...string) *Egress {
	var wider Egress
	if e != nil {
		wider = *e
	}
	wider.Allow = slices.Compact(slices.Sorted(slices.Values(slices.Concat(wider.Allow, entries))))
	return &wider
}

// egressOf returns nil for a machine with no such block.
func egressOf(machine *Block) *Egress {
	b := machine.Child("egress")
	written, enabled := b.Strings("allow"), b.Bool("enabled", true)
	if len(machine.childrenOf("egress", 0)) == 0 || !enabled {
		return nil
	}
	if len(written) > egress.MostEntries {
		b.Faultf("allow", "allow has more than the limit of %d entries", egress.MostEntries).WithHint(`use ranges, or "*.NAME".`)
		written = nil
	}
	var entries []string
	for _, text := range written {
		entry, err := egress.Normalize(text)
		if err != nil {
			b.Faultf("allow", "allow: %v", err).Hint = ui.HintOf(err)
		}
		entries = append(entries, entry)
	}
	return (&Egress{Block: b}).With(entries...)
}

// fence refuses what would lead around a machine's fence, and takes this computer off its networks.
func fence(m *Machine) {
	if m.Egress == nil {
		return
	}
	if m.SSH.ForwardAgent {
		m.SSH.Block.Faultf("forward_agent", "a fenced guest could log in anywhere as you with your SSH agent").
			WithHint("remove forward_agent or the egress block. Give the guest a key of its own, for one repository.")
	}
	for _, f := range m.Mounts() {
		f.Block.Faultf("type", "a mount would lead around the fence, since the guest could plant programs that this computer runs").
			WithHint(`use type = "two-way".`)
	}
	for _, nic := range m.NICs {
		if nic.Network.Mode == state.Bridge {
			nic.Block.Faultf("", "a bridge would lead around the fence").WithHint("use a private network, and add the LAN's range to allow.")
		}
		nic.Network.Hostless = true
	}
}
