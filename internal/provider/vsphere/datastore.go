package vsphere

import (
	"cmp"
	"context"
	"slices"

	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"

	"devbox/internal/ui"
)

// diskDatastore is where the machine's disks go, or the zero reference if the user cannot see that.
func (p *placement) diskDatastore() reference {
	if p.datastore != nil {
		return *p.datastore
	}
	return p.source.datastore()
}

func (v *vcenter) placeDisks(ctx context.Context, p *placement, datastores reference, o *options) error {
	if o.datastoreCluster != "" {
		return v.placeInPod(ctx, p, datastores, o.datastoreCluster)
	}
	all, err := v.entities(ctx, datastores, "Datastore")
	if err != nil {
		return err
	}
	mounted := slices.DeleteFunc(slices.Clone(all), func(e entity) bool { return !slices.Contains(p.cluster.Datastore, e.ref) })
	var found entity
	switch {
	case o.datastore != "":
		found, err = v.choose(ctx, all, "datastore", o.datastore)
	case p.source == nil:
		found, err = only(mounted, "datastore")
	default:
		// The clone stays on the template's datastore, which the cluster must then have.
		i := slices.IndexFunc(all, func(e entity) bool { return e.ref == p.source.datastore() })
		if i < 0 {
			return nil
		}
		found = all[i]
	}
	if err != nil {
		return err
	}
	if !slices.Contains(mounted, found) {
		return ui.Errorf("%s does not have datastore %q", p.cluster.Name, found.name).WithHint("set datastore to one of: %s.", some(namesOf(mounted)))
	}
	if o.datastore != "" || p.source == nil {
		p.datastore = &found.ref
	}
	return nil
}

// placeInPod takes the emptiest usable member of a datastore cluster. Storage DRS may prefer another for a clone.
func (v *vcenter) placeInPod(ctx context.Context, p *placement, datastores reference, name string) error {
	pod, err := v.lookup(ctx, datastores, "StoragePod", "datastore_cluster", name)
	if err != nil {
		return err
	}
	members, err := v.entities(ctx, pod.ref, "Datastore")
	if err != nil {
		return err
	}
	var mostFree int64
	for _, member := range members {
		found, err := read[mo.Datastore](ctx, v, member.ref, "summary")
		if err != nil {
			return err
		}
		const normal = string(types.DatastoreSummaryMaintenanceModeStateNormal)
		summary := found.Summary
		if !summary.Accessible || cmp.Or(summary.MaintenanceMode, normal) != normal || !slices.Contains(p.cluster.Datastore, member.ref) {
			continue
		}
		p.members = append(p.members, member.ref)
		if p.datastore == nil || summary.FreeSpace > mostFree {
			p.datastore, mostFree = &member.ref, summary.FreeSpace
		}
	}
	if p.datastore == nil {
		return ui.Errorf("%s can use no datastore of datastore cluster %q", p.cluster.Name, pod.name).
			WithHint("name one whose datastores are mounted there, and not in maintenance.")
	}
	p.pod = &pod.ref
	return nil
}

// followStorageDRS takes only the datastore from a recommendation. The clone stays a plain task, which a later command can wait for.
func (v *vcenter) followStorageDRS(ctx context.Context, t *ui.Task, p *placement, name string, spec types.VirtualMachineCloneSpec) error {
	if p.pod == nil {
		return nil
	}
	defer t.Wait("asking Storage DRS").End()
	spec.Location.Datastore, spec.Location.Disk = nil, nil
	result, err := object.NewStorageResourceManager(v.client).RecommendDatastores(ctx, types.StoragePlacementSpec{
		Type: string(types.StoragePlacementSpecPlacementTypeClone), Vm: &p.source.ref, Folder: &p.folder, CloneName: name, CloneSpec: &spec,
		PodSelectionSpec: types.StorageDrsPodSelectionSpec{StoragePod: p.pod},
	})
	if err != nil {
		if soap.IsSoapFault(err) {
			return nil // it is switched off
		}
		return err
	}
	for _, recommendation := range result.Recommendations {
		for _, action := range recommendation.Action {
			if placed, ok := action.(*types.StoragePlacementAction); ok && slices.Contains(p.members, placed.Destination) {
				p.datastore = &placed.Destination
				return nil
			}
		}
	}
	return nil
}
