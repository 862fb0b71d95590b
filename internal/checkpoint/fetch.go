package checkpoint

import (
	"cmp"
	"context"
	"io"
	"time"

	"golang.org/x/sync/errgroup"

	"devbox/internal/devfile"
	"devbox/internal/provider"
	"devbox/internal/registry"
	"devbox/internal/state"
	"devbox/internal/ui"
)

func (s Store) sharer() provider.ImageSharer {
	sharer, _ := s.saver.(provider.ImageSharer)
	return sharer
}

// Fetch brings an offer's images to their hypervisors and records them. It returns nil if that has failed.
// Decorate may add to each record.
func (s *Shared) Fetch(ctx context.Context, offer *Offer, decorate func(*Checkpoint)) []*Checkpoint {
	fetched, err := s.fetch(ctx, offer, decorate)
	if isGone(err) {
		err = ui.Errorf("a part of an image is no longer there").WithHint("`devbox cache push` sends it again.")
	}
	if err != nil {
		s.giveUp(ctx, err)
		return nil
	}
	return fetched
}

func (s *Shared) fetch(ctx context.Context, offer *Offer, decorate func(*Checkpoint)) ([]*Checkpoint, error) {
	release, err := offer.wanted[0].Store.HoldSweeps(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	ctx, stop := s.unlessSlow(ctx)
	defer stop()
	fetched, moment := make([]*Checkpoint, len(offer.wanted)), state.NewID()
	var all errgroup.Group
	for i := range offer.wanted {
		all.Go(func() (err error) {
			fetched[i], err = s.fetchImage(ctx, offer, i)
			return err
		})
	}
	if err := all.Wait(); err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	for i, c := range fetched {
		c.Moment = moment
		decorate(c)
		if err := offer.wanted[i].Store.Keep(c); err != nil {
			return nil, err
		}
	}
	return fetched, nil
}

// fetching is one machine's part of a Fetch.
type fetching struct {
	Wanted
	from     *Shared
	progress io.Writer
}

func (s *Shared) fetchImage(ctx context.Context, offer *Offer, i int) (*Checkpoint, error) {
	w, image, start := offer.wanted[i], offer.entry.Images[i], time.Now()
	c := &Checkpoint{
		Chain: offer.Chain(i), Fingerprint: image.Fingerprint, Box: w.Box.Digest, InstanceID: image.InstanceID, Identity: image.Identity,
		Fence: image.Fence, Source: s.URL, Shareable: true, Made: offer.Made(), SaveTime: offer.entry.SaveTime, Users: w.Users,
	}
	c.Identity.KnownHosts, c.Identity.LentKey, c.Identity.WindowsShell = "", "", ""
	what, size := "checkpoint: "+c.Chain.Title(), offer.Size(ctx, i)
	if c.IsWarmImage() {
		what = "warm image"
	}
	wait := w.Machine.Task.Wait("fetching " + what)
	defer wait.End()
	wait.Bytes(0, size)
	f := fetching{w, s, wait}
	var all errgroup.Group
	stacks := make([][]provider.Volume, len(image.Disks))
	for n, disk := range image.Disks {
		all.Go(func() (err error) {
			stacks[n], err = f.disk(ctx, disk)
			return err
		})
	}
	if c.Pool = w.Store.saver.Storage(); offer.HasMemory(i) {
		all.Go(func() (err error) {
			c.Image, err = f.memory(ctx, c.Image, image)
			return err
		})
	} else if image.Memory != nil {
		c.WhyNoMemory = "its memory was saved under another hypervisor or CPU"
	} else {
		c.WhyNoMemory = "it was saved without memory"
	}
	if err := all.Wait(); err != nil {
		return nil, err
	}
	addDisks(&c.Image, image.Disks, stacks)
	wait.End()
	w.Machine.Task.Took("fetched "+what+" ("+ui.Bytes(size)+")", start)
	return c, nil
}

func addDisks(to *provider.Image, disks []sharedDisk, stacks [][]provider.Volume) {
	to.Layers = map[string]int64{}
	for n, stack := range stacks {
		top, under := stack[len(stack)-1], stack[:len(stack)-1]
		for _, volume := range under {
			to.Layers[volume.Name] = volume.Bytes
		}
		to.Depth = max(to.Depth, len(stack))
		if n == 0 {
			to.Disk, to.DiskBytes = top.Name, top.Bytes
		} else {
			to.OtherDisks = append(to.OtherDisks, provider.ImageDisk{Part: disks[n].Part, Volume: top.Name, Bytes: top.Bytes})
		}
	}
}

// layersHere returns the volumes of as many of a disk's lowest layers as the hypervisor has.
func (w Wanted) layersHere(ctx context.Context, disk sharedDisk) (volumes []provider.Volume) {
	for _, id := range layerIDs(w.Box.Digest, disk) {
		volume, found := w.Store.findVolume(ctx, id)
		if !found {
			break
		}
		volumes = append(volumes, volume)
	}
	return volumes
}

func (f fetching) disk(ctx context.Context, disk sharedDisk) (volumes []provider.Volume, err error) {
	layer := provider.Layer{Part: disk.Part, OnBox: disk.OnBox, Box: f.Box}
	for n, id := range layerIDs(f.Box.Digest, disk) {
		volume, err := f.layer(ctx, id, layer, disk.Layers[n])
		if err != nil {
			return nil, err
		}
		volumes, layer.Under = append(volumes, volume), volume.Name
	}
	return volumes, nil
}

// layer imports it unless the hypervisor has it. The machines of a lab often share one.
func (f fetching) layer(ctx context.Context, id string, layer provider.Layer, file registry.File) (provider.Volume, error) {
	task := f.Machine.Task
	release, err := f.Store.home.Lock("layer-"+id).For("another machine to fetch a layer").Acquire(ctx, task)
	if err != nil {
		return provider.Volume{}, err
	}
	defer release()
	volume, found := f.Store.findVolume(ctx, id)
	if found {
		return volume, nil
	}
	layer.Size = file.Size
	err = f.from.repo.Download(ctx, task, f.progress, file, func(content io.Reader) (err error) {
		volume, err = f.Store.sharer().ImportLayer(ctx, f.Machine, layer, content)
		return err
	})
	if err != nil {
		return volume, err
	}
	return volume, f.Store.noteVolume(id, volume, file)
}

func (f fetching) memory(ctx context.Context, image provider.Image, shared sharedImage) (provider.Image, error) {
	const devices = 256 * devfile.MiB
	file := *shared.Memory
	if err := file.Check(f.Machine.Spec.Memory + f.Machine.Spec.Memory/8 + devices); err != nil {
		return image, err
	}
	err := f.from.repo.Download(ctx, f.Machine.Task, f.progress, file, func(content io.Reader) (err error) {
		image, err = f.Store.sharer().ImportMemory(ctx, f.Machine, image, content, file.Size)
		return err
	})
	if err != nil {
		return image, err
	}
	return image, f.Store.noteVolume("", provider.Volume{Name: image.Memory, Bytes: image.MemoryBytes}, file)
}
