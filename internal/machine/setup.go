package machine

import (
	"context"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"

	"devbox/internal/guest"
	"devbox/internal/provider"
	"devbox/internal/state"
)

// neighbour is a machine as others see it: as it is if it exists, else as it will be.
type neighbour struct {
	name     string
	hostname string
	nics     []state.NIC
	leased   map[string]netip.Addr
}

func neighbourOf(r *state.Machine) neighbour {
	return neighbour{r.Name, r.Spec.Hostname, r.Spec.NICs, r.Leased}
}

func (n neighbour) address(nic state.NIC) netip.Addr {
	if nic.Address.IsValid() {
		return nic.Address.Addr()
	}
	return n.leased[nic.Network]
}

// addresses returns those that are known, by network.
func (n neighbour) addresses() map[string]string {
	known := map[string]string{}
	for _, nic := range n.nics {
		if ip := n.address(nic); ip.IsValid() {
			known[nic.Network] = ip.String()
		}
	}
	return known
}

// firstAddress returns "" if there is none.
func (n neighbour) firstAddress() string {
	for _, nic := range n.nics {
		if ip := n.address(nic); ip.IsValid() {
			return ip.String()
		}
	}
	return ""
}

func (n neighbour) names(domain string) []string {
	short, _, _ := strings.Cut(n.hostname, ".")
	names := []string{n.hostname, short, n.name}
	if domain != "" {
		names = append(names, short+"."+domain, n.name+"."+domain)
	}
	var distinct []string
	for _, name := range names {
		if !slices.Contains(distinct, name) {
			distinct = append(distinct, name)
		}
	}
	return distinct
}

// neighbours returns every machine of the project. Those yet to come are included, so that most are known from the start.
func (p *Project) neighbours(records map[string]*state.Machine) (all []neighbour) {
	for _, name := range p.Names() {
		if r := records[name]; r.Exists() {
			all = append(all, neighbourOf(r))
		} else if m := p.declared(name); m != nil {
			all = append(all, neighbour{name: name, hostname: m.Hostname, nics: p.wantedNICs(m)})
		}
	}
	return all
}

// setup is what the guest should know of its surroundings now.
func (v *vm) setup() (guest.Setup, error) {
	r := v.record
	s := guest.Setup{User: r.Login.User}
	self := neighbourOf(r)
	if self.firstAddress() == "" {
		s.Hosts = []guest.Host{guest.OwnHost(self.names("")...)}
	}
	var others []neighbour
	if len(r.Spec.NICs) > 0 {
		records, err := readRecords(v.p.record)
		if err != nil {
			return s, err
		}
		others = slices.DeleteFunc(v.p.neighbours(records), func(n neighbour) bool { return n.name == v.name })
	}
	for _, own := range r.Spec.NICs {
		for _, n := range append([]neighbour{self}, others...) {
			for _, nic := range n.nics {
				if ip := n.address(nic); nic.Network == own.Network && ip.IsValid() {
					s.Hosts = append(s.Hosts, guest.Host{Address: ip, Names: n.names(own.Domain)})
				}
			}
		}
		if !v.onCluster() {
			s.NICs = append(s.NICs, guest.Interface{NIC: own, MAC: r.MAC(own.Network)})
		}
	}
	for _, mount := range r.Spec.Mounts {
		if s.Mounts = append(s.Mounts, guest.ShareOf(mount)); s.Owner == 0 {
			s.Owner = ownerOf(mount.Host)
		}
	}
	return s, nil
}

func ownerOf(path string) int {
	if info, err := os.Stat(path); err == nil {
		if stat, ok := info.Sys().(*syscall.Stat_t); ok {
			return int(stat.Uid)
		}
	}
	return 0
}

// applySetup tells the guest, if anything has changed. With an invalid Devfile nothing is known to have.
func (v *vm) applySetup(ctx context.Context) error {
	s, err := v.setup()
	if err != nil || s.Digest() == v.record.Setup || v.p.Faults != nil && v.record.Setup != "" {
		return err
	}
	if err := v.tell(ctx, s); err != nil {
		return err
	}
	v.changed = true
	v.explainMounts(s.Owner)
	return nil
}

// tell sets the guest up, and records that it has.
func (v *vm) tell(ctx context.Context, s guest.Setup) error {
	if err := v.inGuest(ctx, "setting up names, interfaces and mounts", s.Apply); err != nil {
		return err
	}
	if s.Owner != 0 {
		v.hangUp(ctx) // the user's number may have changed
	}
	v.record.Setup = s.Digest()
	return v.record.Save()
}

func (v *vm) explainMounts(owner int) {
	if len(v.record.Spec.Mounts) == 0 {
		return
	}
	v.task.Warnf("a mount rules out warm starts, suspend, and snapshots while the machine runs")
	for _, mount := range v.record.Spec.Mounts {
		if uid := ownerOf(mount.Host); uid == 0 || uid != owner {
			v.task.Warnf("%s belongs to user %d, so the guest needs sudo to write there; chown it, or use type = \"sync\"", mount.Host, uid)
		}
	}
}

// tellNeighbours brings /etc/hosts up to date in the running machines outside the batch, and with inside in it too.
// One that is stopped or busy learns at its next start, so a failure is only noted.
func (p *Project) tellNeighbours(ctx context.Context, b *batch, inside bool) {
	if len(p.File.Networks) == 0 {
		return
	}
	all := &batch{p: p, parallel: b.parallel}
	for _, name := range p.Names() {
		if at := slices.IndexFunc(b.vms, func(v *vm) bool { return v.name == name }); at >= 0 {
			if inside {
				all.vms = append(all.vms, b.vms[at])
			}
		} else if release, _ := p.record.MachineLock(name).Try(); release != nil {
			defer release()
			v := p.vm(name)
			defer v.logOut()
			all.vms = append(all.vms, v)
		}
	}
	_ = all.each(ctx, func(v *vm, ctx context.Context) error {
		if err := v.refreshNames(ctx); err != nil {
			v.task.Warnf("it does not know the other machines' names yet: %v", err)
		}
		return nil
	})
}

func (v *vm) refreshNames(ctx context.Context) error {
	if r := v.record; r == nil || r.Phase != state.Ready || !r.Login.Secured || len(r.Spec.NICs) == 0 {
		return nil
	}
	s, err := v.setup()
	if err != nil || s.Digest() == v.record.Setup {
		return err
	}
	if now, err := v.inspect(ctx); now != provider.Running {
		return err
	}
	if err := v.dial(ctx); err != nil {
		return err
	}
	return v.tell(ctx, s)
}
