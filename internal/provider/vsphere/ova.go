package vsphere

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/vmware/govmomi/fault"
	"github.com/vmware/govmomi/nfc"
	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/ovf"
	"github.com/vmware/govmomi/ovf/importer"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"

	"devbox/internal/box"
	"devbox/internal/state"
	"devbox/internal/ui"
)

const (
	// boxMark is the whole annotation of an imported box.
	boxMark   = "Imported by devbox. format %d installation %s box %s"
	boxFormat = 1
	// defaultNetwork is the port group that every ESXi host starts with.
	defaultNetwork = "VM Network"
)

// boxTemplate returns the installation's template of a box, importing it if
// there is none. Marking it as a template comes last, and so proves it whole.
func (v *vcenter) boxTemplate(ctx context.Context, t *ui.Task, image *box.Image, p *placement) (entity, error) {
	if image == nil || image.Format != box.OVA {
		return entity{}, ui.Errorf("vSphere can import only a box that is an OVA").WithHint("set box to an .ova file or URL, or name a template in the vsphere block.")
	}
	name := fmt.Sprintf("devbox-%s-%.16s", v.env.Installation, strings.TrimPrefix(image.Digest, "sha256:"))
	mark := fmt.Sprintf(boxMark, boxFormat, v.env.Installation, image.Digest)
	release, err := v.env.Home.Lock(kindName+"-"+name).Acquire(ctx, t)
	if err != nil {
		return entity{}, err
	}
	defer release()
	if found, err := v.importedBox(ctx, t, p, name, mark); err != nil || found.name != "" {
		return found, err
	}

	began := time.Now()
	ref, err := v.importOVA(ctx, t, image, p, name, mark)
	if err != nil {
		return entity{}, fmt.Errorf("importing the box: %w", err)
	}
	vm := object.NewVirtualMachine(v.client, ref)
	err = v.run(ctx, t, "saving the base of linked clones", func(ctx context.Context) (*object.Task, error) {
		return vm.CreateSnapshot(ctx, snapshotPrefix+"base", "Linked clones start here.", false, false)
	})
	if err != nil {
		return entity{}, err
	}
	if err := vm.MarkAsTemplate(ctx); err != nil {
		return entity{}, fmt.Errorf("making %s a template: %w", name, err)
	}
	t.Took("imported the box", began)
	return entity{ref, name}, nil
}

// importedBox returns the finished template or the zero entity, and removes what an interrupted import left.
func (v *vcenter) importedBox(ctx context.Context, t *ui.Task, p *placement, name, mark string) (entity, error) {
	all, err := v.entities(ctx, p.machines, "VirtualMachine")
	if err != nil {
		return entity{}, err
	}
	for _, e := range all {
		if e.name != name {
			continue
		}
		vm, err := read[mo.VirtualMachine](ctx, v, e.ref, "config.template", "config.annotation")
		if err != nil {
			return entity{}, err
		}
		if vm.Config == nil || vm.Config.Annotation != mark {
			return entity{}, notOurBox(name, vm.Config)
		}
		if vm.Config.Template {
			return e, nil
		}
		if err := v.run(ctx, t, "removing an unfinished import", object.NewVirtualMachine(v.client, e.ref).Destroy); err != nil && !gone(err) {
			return entity{}, ui.Errorf("%w", err).WithHint("vCenter ends an abandoned import after some minutes; try again then.")
		}
	}
	return entity{}, nil
}

func notOurBox(name string, config *types.VirtualMachineConfigInfo) error {
	if config != nil {
		var format int
		var installation, digest string
		if _, _ = fmt.Sscanf(config.Annotation, boxMark, &format, &installation, &digest); format > boxFormat {
			return state.Newer("template "+name, format)
		}
	}
	return ui.Errorf("VM %s has the name of the box's template, but not devbox's note", name).WithHint("rename or delete it in vCenter.")
}

func (v *vcenter) importOVA(ctx context.Context, t *ui.Task, image *box.Image, p *placement, name, mark string) (_ reference, err error) {
	ctx, cancel := context.WithTimeout(ctx, taskLimit)
	defer cancel()
	wait := t.Wait("importing the box")
	defer wait.End()
	archive := &importer.TapeArchive{Path: image.Path}
	host, err := v.importHost(ctx, p)
	if err != nil {
		return reference{}, err
	}
	spec, files, err := v.importSpec(ctx, t, archive, p, name)
	if err != nil {
		return reference{}, err
	}
	spec.ConfigSpec.Annotation = mark
	lease, err := object.NewResourcePool(v.client, p.pool).ImportVApp(ctx, spec, object.NewFolder(v.client, p.folder), host)
	if err != nil {
		return reference{}, err
	}
	defer func() {
		if err != nil { // vCenter then deletes the VM
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), tidyLimit)
			defer cancel()
			_ = lease.Abort(ctx, nil)
		}
	}()
	info, err := lease.Wait(ctx, files)
	if err != nil {
		return reference{}, err
	}
	defer lease.StartUpdater(ctx, info).Done()
	wait.Bytes(0, image.Size)
	for _, item := range info.Items {
		if err := upload(ctx, lease, archive, item, wait); err != nil {
			return reference{}, fmt.Errorf("%s: %w", item.Path, err)
		}
	}
	return info.Entity, lease.Complete(ctx)
}

func (v *vcenter) importSpec(ctx context.Context, t *ui.Task, archive importer.Archive, p *placement, name string) (*types.VirtualMachineImportSpec, []types.OvfFileItem, error) {
	const hint = "use an OVA of one VM that vCenter can deploy."
	descriptor, err := importer.ReadOvf("*.ovf", archive)
	if err != nil {
		return nil, nil, ui.Errorf("it has no OVF descriptor: %w", err).WithHint(hint)
	}
	envelope, err := importer.ReadEnvelope(descriptor)
	if err != nil {
		return nil, nil, ui.Errorf("%w", err).WithHint(hint)
	}
	parameters := &types.OvfCreateImportSpecParams{EntityName: name, DiskProvisioning: thin}
	if envelope.Network != nil {
		for _, n := range envelope.Network.Networks {
			target, err := v.importNetwork(ctx, p, n.Name)
			if err != nil {
				return nil, nil, err
			}
			parameters.NetworkMapping = append(parameters.NetworkMapping, types.OvfNetworkMapping{Name: n.Name, Network: target})
		}
	}
	result, err := ovf.NewManager(v.client).CreateImportSpec(ctx, string(descriptor), p.pool, *p.datastore, parameters)
	if err != nil {
		return nil, nil, err
	}
	if len(result.Error) > 0 {
		return nil, nil, ui.Errorf("%s", v.session.quote(result.Error[0].LocalizedMessage)).WithHint(hint)
	}
	for _, warning := range result.Warning {
		t.Debugf("OVA: %s", v.session.quote(warning.LocalizedMessage))
	}
	spec, ok := result.ImportSpec.(*types.VirtualMachineImportSpec)
	if !ok {
		return nil, nil, ui.Errorf("it holds a vApp").WithHint(hint)
	}
	return spec, result.FileItem, nil
}

// importHost names a host that has the datastore, which a cluster without DRS needs. It is nil if the user sees none.
func (v *vcenter) importHost(ctx context.Context, p *placement) (*object.HostSystem, error) {
	for _, ref := range p.cluster.Host {
		host, err := read[mo.HostSystem](ctx, v, ref, "runtime.connectionState", "runtime.inMaintenanceMode", "datastore")
		switch {
		case fault.Is(err, &types.NoPermission{}):
		case err != nil:
			return nil, err
		case host.Runtime.ConnectionState != types.HostSystemConnectionStateConnected || host.Runtime.InMaintenanceMode:
		case slices.Contains(host.Datastore, *p.datastore):
			return object.NewHostSystem(v.client, ref), nil
		}
	}
	return nil, nil
}

// importNetwork is where an OVA's network of this name is plugged in: the machine's first, else a fitting one of the cluster's.
func (v *vcenter) importNetwork(ctx context.Context, p *placement, name string) (reference, error) {
	if len(p.networks) > 0 {
		return p.networks[0].ref, nil
	}
	all, err := v.entities(ctx, p.networkFolder, "Network")
	if err != nil {
		return reference{}, err
	}
	all = slices.DeleteFunc(all, func(e entity) bool { return !slices.Contains(p.cluster.Network, e.ref) })
	for _, wanted := range []string{name, defaultNetwork} {
		if i := slices.IndexFunc(all, func(e entity) bool { return e.name == wanted || len(all) == 1 }); i >= 0 {
			return all[i].ref, nil
		}
	}
	return reference{}, ui.Errorf("%s has no port group %q for the OVA's network card", p.cluster.Name, ui.Printable(name)).
		WithHint("give the machine a nic on one of: %s.", some(namesOf(all)))
}

func upload(ctx context.Context, lease *nfc.Lease, archive importer.Archive, item nfc.FileItem, progress io.Writer) error {
	file, size, err := archive.Open(item.Path)
	if err != nil {
		return err
	}
	defer file.Close()
	return lease.Upload(ctx, item, io.TeeReader(file, progress), soap.Upload{ContentLength: size})
}
