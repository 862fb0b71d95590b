package proxmox

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"devbox/internal/devfile"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// defaultBridge serves a machine that is made from a box and has no nic block. Proxmox's installer makes it.
const defaultBridge = "vmbr0"

// placement is where a machine will go.
type placement struct {
	template *vm // nil: the box must be imported first
	node     string
	disks    storage
	// The storages for the seed, and for a box on its way in.
	iso, staging string
}

// Check resolves the template, node, storages and bridges.
func (c *cluster) Check(ctx context.Context, m provider.Machine, b provider.Blueprint) error {
	if m.HypervisorID != "" {
		return nil // a reload needs no template, and moves nothing
	}
	s, o := c.session(m.Task), b.Options.(*options)
	if b.Image != nil {
		if err := checkBox(m.Spec, b.Image); err != nil {
			return err
		}
	}
	wait := s.task.Wait("checking the cluster")
	defer wait.End()
	_, err := s.resolve(ctx, m.Spec, o)
	return err
}

// resolve places a clone of the named template, or else a box that is yet to be imported.
func (s *session) resolve(ctx context.Context, spec state.Spec, o *options) (*placement, error) {
	if err := s.checkPool(ctx, o.pool); err != nil {
		return nil, err
	}
	if o.NeedsBox() {
		if !s.version.atLeast(8, 4) {
			return nil, ui.Errorf("importing a box needs Proxmox VE 8.4 or later, and this is %s", s.version).
				WithHint("make a template on the cluster, and name it in proxmox { template = … }.")
		}
		return s.place(ctx, spec, o, nil)
	}
	template, err := s.template(ctx, o)
	if err != nil {
		return nil, err
	}
	if err := checkTemplate(template, spec, o); err != nil {
		return nil, err
	}
	return s.place(ctx, spec, o, template)
}

func (s *session) checkPool(ctx context.Context, name string) error {
	if name == "" {
		return nil
	}
	pools, err := get[[]struct{ PoolID string }](ctx, s, "/pools", nil)
	var names []string
	for _, pool := range pools {
		names = append(names, pool.PoolID)
	}
	if err != nil || slices.Contains(names, name) {
		return err
	}
	return ui.Errorf("there is no pool %q%s", name, ui.DidYouMean(name, names)).
		WithHint("token %s has Pool.Audit on these pools: %s.", s.token.id, listed(names))
}

func (s *session) template(ctx context.Context, o *options) (*vm, error) {
	listings, err := s.listings(ctx)
	if err != nil {
		return nil, err
	}
	var names, ids []string
	var matches []listing
	for _, l := range listings {
		if l.Template != 0 {
			names = append(names, l.Name)
		}
		if l.Name == o.template || strconv.Itoa(int(l.ID)) == o.template {
			matches = append(matches, l)
		}
	}
	// A name need not be unique: clusters without shared storage keep a copy on each node.
	matches = prefer(matches, func(l listing) bool { return l.Template != 0 })
	matches = prefer(matches, func(l listing) bool { return l.Node == o.node })
	for _, l := range matches {
		ids = append(ids, strconv.Itoa(int(l.ID))+" on "+l.Node)
	}
	var template *vm
	if len(matches) > 1 {
		return nil, ui.Errorf("several templates are named %q: %s", o.template, strings.Join(ids, ", ")).WithHint("set template to one of the ids, or set node.")
	} else if len(matches) == 1 {
		if template, err = s.read(ctx, matches[0]); err != nil {
			return nil, err
		}
	}
	switch {
	case template == nil:
		return nil, ui.Errorf("there is no template %q%s", o.template, ui.DidYouMean(o.template, names)).
			WithHint("token %s sees these templates: %s.", s.token.id, listed(names))
	case template.config["template"] != "1":
		return nil, ui.Errorf("%q (%s) is not a template", o.template, template).WithHint("convert it with `qm template %d`.", template.id)
	}
	return template, nil
}

// prefer narrows a list to what is wanted, unless that leaves nothing.
func prefer[T any](all []T, wanted func(T) bool) []T {
	if some := slices.DeleteFunc(slices.Clone(all), func(item T) bool { return !wanted(item) }); len(some) > 0 {
		return some
	}
	return all
}

func listed(names []string) string {
	return cmp.Or(strings.Join(slices.Compact(slices.Sorted(slices.Values(names))), ", "), "none")
}

// checkTemplate checks what a template alone decides.
func checkTemplate(template *vm, spec state.Spec, o *options) error {
	c := template.config
	root := c[c.rootDisk()]
	memory := cmp.Or(spec.Memory/devfile.MiB, c.memory())
	switch {
	case root == "":
		return ui.Errorf("template %s has no disk", o.template).WithHint("use a template made from a cloud image.")
	case spec.DiskSize != 0 && spec.DiskSize < root.size():
		return ui.Errorf("disk_size %s is smaller than the disk of template %s (%s)", ui.Bytes(spec.DiskSize), o.template, ui.Bytes(root.size())).
			WithHint("set disk_size to %s or more, or leave it out.", ui.Bytes(root.size()))
	case len(spec.NICs) == 0 && len(c.numbered("net")) == 0:
		return ui.Errorf("template %s has no network device", o.template).WithHint("give the machine a nic block.")
	case integer(o.balloon) > memory:
		return ui.Errorf("balloon is more than the %dMiB of memory of template %s", memory, o.template).WithHint("lower balloon, or set memory.")
	}
	return nil
}

// place picks the node with the most free memory that has all the machine needs.
func (s *session) place(ctx context.Context, spec state.Spec, o *options, template *vm) (*placement, error) {
	nodes, err := s.onlineNodes(ctx)
	if err != nil {
		return nil, err
	}
	var names []string
	var refusal error
	for _, n := range nodes {
		if names = append(names, n.Name); o.node != "" && n.Name != o.node {
			continue
		}
		p := &placement{template: template, node: n.Name}
		err := s.chooseStorages(ctx, p, o)
		if err == nil {
			err = s.checkBridges(ctx, p, spec)
		}
		if err == nil || ctx.Err() != nil {
			return p, err
		}
		if refusal == nil || template != nil && n.Name == template.node { // the template's own node has the telling reason
			refusal = err
		}
	}
	switch {
	case refusal != nil:
		return nil, refusal
	case o.node == "":
		return nil, ui.Errorf("no node of %s is online", s.endpoint)
	}
	return nil, ui.Errorf("no node %q is online%s", o.node, ui.DidYouMean(o.node, names)).WithHint("the online nodes are: %s.", listed(names))
}

func (s *session) chooseStorages(ctx context.Context, p *placement, o *options) error {
	all, err := s.storages(ctx, p.node)
	if err != nil {
		return err
	}
	wanted := o.storage
	if p.template != nil {
		if err := checkClone(p, o, all); err != nil {
			return err
		}
		wanted = cmp.Or(wanted, p.template.config[p.template.config.rootDisk()].volume().storage())
	}
	candidates := all
	if wanted == "" {
		candidates = prefer(all, func(st storage) bool { return st.holds(diskContent) && st.links() })
	}
	disks, err := pick(candidates, p.node, diskContent, wanted)
	if err != nil {
		return err
	}
	iso, err := pick(all, p.node, isoContent, o.isoStorage)
	if err != nil {
		return err
	}
	p.disks, p.iso = disks, iso.Name
	switch {
	case disks.onlyRaw() && cmp.Or(o.fileFormat, raw) != raw:
		return ui.Errorf("storage %s (%s) holds only raw disks, not %s", disks.Name, disks.Type, o.fileFormat).
			WithHint("leave file_format out, or set storage to a directory or NFS storage.")
	case p.template == nil && !o.fullClone && !disks.links():
		return cannotLink(disks)
	case p.template == nil:
		staging, err := pick(all, p.node, importContent, "")
		p.staging = staging.Name
		return err
	case o.fullClone && p.node != p.template.node && disks.Shared == 0:
		return ui.Errorf("a clone from node %s to node %s cannot go to storage %s, which is not shared", p.template.node, p.node, disks.Name).
			WithHint("use a shared storage, or set node = %q.", p.template.node)
	}
	return nil
}

// checkClone checks that the node can reach every volume of the template, and link to its disks.
func checkClone(p *placement, o *options, all []storage) error {
	c := p.template.config
	for _, key := range c.volumes() {
		name := c[key].volume().storage()
		i := slices.IndexFunc(all, func(st storage) bool { return st.Name == name })
		switch {
		case p.node != p.template.node && (i < 0 || all[i].Shared == 0):
			return ui.Errorf("node %s cannot clone template %d: its %s is on storage %s of node %s, which is not shared",
				p.node, p.template.id, key, name, p.template.node).
				WithHint("set node = %q, or move %s to shared storage.", p.template.node, key)
		case i >= 0 && !o.fullClone && !all[i].links() && !c[key].cdrom() && key != "tpmstate0": // those two are copied
			return cannotLink(all[i])
		}
	}
	return nil
}

func cannotLink(st storage) error {
	return ui.Errorf("storage %s (%s) cannot hold linked clones", st.Name, st.Type).WithHint("set full_clone = true in the proxmox block.")
}

// pick returns the named storage, or else the first that holds the content.
func pick(all []storage, node, content, name string) (storage, error) {
	var names []string
	for _, st := range all {
		if !st.holds(content) {
			continue
		}
		if name == "" || st.Name == name {
			return st, nil
		}
		names = append(names, st.Name)
	}
	if len(names) == 0 {
		return storage{}, ui.Errorf("node %s has no active storage for content type %q", node, content).
			WithHint("enable that content type on a storage (Datacenter > Storage), and grant the token Datastore.Audit on it.")
	}
	return storage{}, ui.Errorf("node %s has no active storage %q for content type %q%s", node, name, content, ui.DidYouMean(name, names)).
		WithHint("use one of: %s.", listed(names))
}

func (s *session) checkBridges(ctx context.Context, p *placement, spec state.Spec) error {
	var needed []string
	for _, nic := range spec.NICs {
		needed = append(needed, nic.Bridge)
	}
	if len(needed) == 0 {
		needed = []string{defaultBridge}
		if p.template != nil {
			if nics := p.template.config.numbered("net"); len(nics) > 0 {
				needed[0] = p.template.config[nics[0]].property("bridge")
			}
		}
	}
	bridges, err := s.bridges(ctx, p.node)
	if err != nil {
		return err
	}
	for _, name := range needed {
		if !slices.Contains(bridges, name) {
			return ui.Errorf("node %s has no bridge %q%s", p.node, name, ui.DidYouMean(name, bridges)).
				WithHint("give the machine a nic on one that the token may use (SDN.Use): %s.", listed(bridges))
		}
	}
	return nil
}
