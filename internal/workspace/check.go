package workspace

import (
	"errors"

	"devbox/internal/box"
	"devbox/internal/checkpoint"
	"devbox/internal/devfile"
	"devbox/internal/folder"
	"devbox/internal/guest"
	"devbox/internal/machine"
	"devbox/internal/provision"
	"devbox/internal/ui"
)

// checkDevfile has each package that owns a part of the Devfile look at it.
func checkDevfile(p *Project) {
	preview := p.File.Preview()
	boxes := map[box.Ref]error{}
	for _, m := range p.File.Machines {
		kind, err := p.kind(p.providerFor(m))
		if err != nil {
			m.Block.Faultf("provider", "%v", err)
			continue
		}
		c := Choice{Kind: kind, Options: p.Configs[kind.Name].Machine(m)}
		if m.Block.Has("boot_timeout") {
			c.bootTimeout = m.BootTimeout
		}
		p.Choices[m.Name] = c
		if c.Options.NeedsBox() {
			checkBox(p, m, boxes)
		}
		checkAbilities(m, c)
		checkGuestParts(m)
		for _, step := range m.Provisioners {
			step.Check(preview.For(m), func(b *devfile.Block) { provision.Decode(b) })
		}
	}
	for _, step := range p.File.Provisioners {
		step.Check(preview, func(b *devfile.Block) { provision.Decode(b) })
	}
	for _, export := range p.File.Exports {
		export.Check(preview, func(b *devfile.Block) { export.Content(b) })
	}
}

func openSharedCache(p *Project) {
	url := p.File.SharedCache.URL
	if url == "" {
		return
	}
	var err error
	if p.Shared, err = checkpoint.OpenShared(p.Home, p.UI, url); err != nil {
		p.Shared = nil
		p.File.FaultInSharedCache(err)
	}
}

func checkBox(p *Project, m *devfile.Machine, checked map[box.Ref]error) {
	if m.Box == "" {
		m.Block.Require("box")
		if m.Block.String("box", "unknown") != "unknown" {
			m.Block.Faultf("box", "box is empty")
		}
		return
	}
	if r := p.Existing[m.Name]; r.Exists() && box.Public(r.Spec.Box) == box.Public(m.Box) {
		return // the machine no longer needs the file that it was made from
	}
	ref := p.BoxRef(m)
	err, known := checked[ref]
	if !known {
		err = p.Boxes.Check(ref)
		checked[ref] = err
	}
	if errors.Is(err, box.ErrChecksumSyntax) {
		faultFrom(m.Block, "box_checksum", err)
	} else if err != nil {
		faultFrom(m.Block, "box", err)
	}
}

func faultFrom(b *devfile.Block, attribute string, err error) {
	b.Faultf(attribute, "%v", err).Hint = ui.HintOf(err)
}

func checkGuestParts(m *devfile.Machine) {
	for _, f := range m.Folders {
		if err := folder.CheckExcludes(f.Exclude); err != nil {
			faultFrom(f.Block, "exclude", err)
		}
	}
	if m.SSH.PrivateKey != "" {
		if _, err := guest.ReadKey(m.SSH.PrivateKey); err != nil {
			faultFrom(m.SSH.Block, "private_key", err)
		}
	}
}

// checkAbilities refuses what the machine's provider cannot do.
func checkAbilities(m *devfile.Machine, c Choice) {
	name, can := c.Kind.Name, c.Kind.Can
	if m.Egress != nil && !can.Fence {
		m.Egress.Block.Faultf("", "devbox cannot enforce a fence on %s, where the machine is on the cluster's own network", name).
			WithHint("remove the egress block and use the cluster's firewall, or put the machine on libvirt.")
	}
	if !can.ForwardPorts {
		for _, port := range m.Ports {
			port.Block.Faultf("", "%s cannot forward ports, since the machine is on the cluster's own network", name).
				WithHint("connect to the machine's address, which `devbox status` shows, or let `devbox watch` forward its ports.")
		}
	}
	for _, nic := range m.NICs {
		if nic.Unconfigured && !can.ReachWithoutNICs {
			nic.Block.Faultf("configure", "%s cannot leave a nic unconfigured, since it reaches the machine through its nics", name).
				WithHint("remove configure.")
		}
		if nic.Device != "" && !can.ReachWithoutNICs {
			nic.Block.Faultf("device", "on %s the guest names its own interfaces", name).WithHint("remove device.")
		}
	}
	if !can.MountFolders {
		for _, f := range m.Mounts() {
			f.Block.Faultf("type", "%s cannot mount a folder of this computer", name).WithHint(`use type = "two-way".`)
		}
	}
	for _, nic := range m.NICs {
		if nic.Network.VLAN != 0 && !can.TagVLANs {
			nic.Network.Block.Faultf("vlan_id", "devbox cannot tag a VLAN on %s", name).
				WithHint("set bridge to a bridge or port group that is on that VLAN, and remove vlan_id.")
		}
	}
	if !can.KeepSeedPrivate && m.Block.IsSensitive("cloud_init") {
		m.Block.Faultf("cloud_init", "cloud_init holds a sensitive value, which other users of %s could read", name).
			WithHint("give that value to a provision block instead, in env or content. Those travel over SSH.")
	}
	if !can.KeepSeedPrivate && !m.SSH.InsertKey && !machine.BringsLogin(m, c.Options) {
		m.SSH.Block.Faultf("insert_key", "on %s the insecure key must be replaced at the first login", name).
			WithHint("remove insert_key.")
	}
}
