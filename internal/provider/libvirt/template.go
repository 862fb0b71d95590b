package libvirt

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	lv "github.com/digitalocean/go-libvirt"

	"devbox/internal/cloudinit"
	"devbox/internal/guest"
	"devbox/internal/provider"
	"devbox/internal/state"
)

const (
	templateRole     = "template"
	templateHostname = "devbox"
)

// template is a machine with no identity, booted once to be saved. It bears
// the stamp of the machine that needed it, so destroying that one clears it away too.
type template struct {
	*site
	layout layout
	seed   cloudinit.Seed
	base   *backing
}

func (s *site) template(bp *provider.Blueprint, base *backing) (*template, error) {
	spec := s.m.Spec
	// A copy can be given more disk, interfaces and disks, so those do not call for another template.
	spec.DiskSize = min(spec.DiskSize, max(provider.DefaultDiskSize, bp.Image.VirtualSize))
	spec.NICs, spec.Disks = nil, nil
	l, err := s.layout(spec)
	l.name, l.uuid, l.prefix = l.name+"-"+templateRole, domainUUID(s.m.Stamp, templateRole).String(), l.prefix+templateRole+"-"
	setup := guest.Setup{User: bp.Seed.User, Hosts: []guest.Host{guest.OwnHost(templateHostname)}}
	seed := cloudinit.Seed{
		Hostname: templateHostname, User: bp.Seed.User, AuthorizedKey: bp.Seed.AuthorizedKey, Script: setup.FirstBoot(), NICs: bp.Seed.NICs,
	}
	return &template{s, l, seed, base}, err
}

// key digests all that shapes the saved guest.
func (t *template) key() (string, error) {
	h, err := t.describeHost()
	if err != nil {
		return "", err
	}
	daemon, err := t.lv.ConnectGetLibVersion()
	if err != nil {
		return "", err
	}
	anonymous := t.layout
	anonymous.name, anonymous.uuid, anonymous.stamp, anonymous.prefix, anonymous.root = "", "", "", "", ""
	hardware, err := anonymous.domain().Marshal()
	if err != nil {
		return "", err
	}
	userData, err := t.seed.UserData()
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %d %q %d %d %q %q %q",
		t.base.path, t.layout.spec.DiskSize, hardware, h.qemuVersion, daemon, h.cpu, userData, guest.TemplateScript(t.seed.User)))
	return fmt.Sprintf("%.12x", sum), err
}

// save boots the template and turns it into w's volumes.
func (t *template) save(w *warmImage, prove proof) error {
	start := time.Now()
	t.task.Sayf("full boot (making this box's warm image; later machines start in seconds)")
	name := t.ownPrefix() + "warm-" + state.NewID()
	w.Disk, w.Memory, w.InstanceID = name+".qcow2", name+".memory", name
	dom, target, err := t.start(w)
	if err != nil {
		return err
	}
	log := t.layout.prefix + logVolume
	if err := prove(dom, log, target); err != nil {
		return err
	}
	conn, err := guest.Boot{
		Target: target, Task: t.task, Timeout: t.m.BootTimeout, First: true,
		Console: func(ctx context.Context) (text string, err error) {
			err = t.work(ctx, t.m, func(j *job) error {
				text, err = j.watchLog(templateRole, log)
				return err
			})
			return text, err
		},
		Ready: func(ctx context.Context, c *guest.Conn) error {
			_, err := guest.AwaitCloudInit(ctx, c)
			return err
		},
	}.Await(t.ctx)
	if err != nil {
		return err
	}
	err = t.showing("preparing the guest to be saved", func() error { return guest.PrepareTemplate(t.ctx, conn, target.User) })
	if err == nil {
		err = t.freeze(dom, w)
	}
	if err != nil {
		return coldError{err.Error()}
	}
	if w.Console, err = t.readLog(log); err != nil {
		return err
	}
	if err := errors.Join(t.disks.removeAll(t.layout.prefix), t.logs.removeAll(t.layout.prefix)); err != nil {
		return err
	}
	t.task.Took("warm image saved", start)
	return nil
}

func (t *template) start(w *warmImage) (dom lv.Domain, target guest.Target, err error) {
	if t.seed.HostKey, err = state.NewKey(); err != nil {
		return dom, target, err
	}
	t.seed.InstanceID, t.layout.root = w.InstanceID, t.disks.path(w.Disk)
	iso, err := t.seed.ISO()
	if err != nil {
		return dom, target, err
	}
	text, err := t.layout.domain().Marshal()
	if err != nil {
		return dom, target, err
	}
	if err := t.disks.create(w.Disk, "qcow2", t.layout.spec.DiskSize, t.base); err != nil {
		return dom, target, err
	}
	if err := errors.Join(t.disks.putBytes(t.layout.prefix+seedVolume, iso), t.logs.putBytes(t.layout.prefix+logVolume, nil)); err != nil {
		return dom, target, err
	}
	err = t.showing("starting the domain", func() error {
		dom, err = t.lv.DomainCreateXML(text, 0)
		return err
	})
	if err != nil {
		return dom, target, t.uri.explainStart(err, t.layout.name, t.layout.domainType)
	}
	if err := t.reach(dom); err != nil {
		return dom, target, err
	}
	target = guest.TargetOf(t.m.Machine)
	target.Keys, target.KnownHosts = []string{t.env.Home.InsecureKeyPath()}, t.m.Path("template_known_hosts")
	return dom, target, guest.Pin(target.KnownHosts, t.seed.HostKey.Public)
}

// freeze saves the memory, which also ends the domain, and notes what the volumes look like when whole.
func (t *template) freeze(dom lv.Domain, w *warmImage) error {
	// Made first, so that libvirt knows it as a volume.
	if err := t.disks.putBytes(w.Memory, nil); err != nil {
		return err
	}
	err := t.showing("saving the memory", func() error {
		return t.lv.DomainSaveFlags(dom, t.disks.path(w.Memory), nil, uint32(lv.DomainSaveRunning))
	})
	if err != nil {
		return err
	}
	var head bytes.Buffer
	if err := t.disks.read(w.Memory, &head, saveHeaderSize+maxSaveData); err != nil {
		return err
	}
	if w.Header, err = parseSaveHeader(head.Bytes()); err != nil {
		return err
	}
	if _, w.DiskBytes, err = t.disks.size(w.Disk); err != nil {
		return err
	}
	_, w.Bytes, err = t.disks.size(w.Memory)
	return err
}
