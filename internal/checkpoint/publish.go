package checkpoint

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"time"

	oci "github.com/opencontainers/image-spec/specs-go/v1"

	"devbox/internal/provider"
	"devbox/internal/registry"
	"devbox/internal/ui"
)

// variantNote is the annotation of an index's entry that holds its variant.
const variantNote = "dev.devbox.variant"

// Saved is a checkpoint, and the store that has it.
type Saved struct {
	*Checkpoint
	Store Store
}

// Publish sends checkpoints that were saved together. Unless it is to replace them, it leaves alone those that the
// cache has already. Nobody sees any of it before the last write.
func (s *Shared) Publish(ctx context.Context, set []Saved, replace bool) error {
	first, start, sent := set[0], time.Now(), s.Sent()
	e := entry{Format: entryFormat, Made: first.Made, SaveTime: first.SaveTime}
	var keys []string
	for _, c := range set {
		if !c.Shareable || c.Store.sharer() == nil {
			return errors.New("it cannot be shared")
		}
		image := sharedImage{Key: c.Chain.Key(), Fingerprint: c.Fingerprint, Fence: c.Fence, InstanceID: c.InstanceID, Identity: c.Identity}
		image.Identity.KnownHosts, image.Identity.LentKey = "", ""
		for _, link := range c.Chain {
			image.Reads = append(image.Reads, link.Reads)
		}
		e.Images, keys = append(e.Images, image), append(keys, image.Key)
	}
	what, tag := "checkpoint: "+first.Chain.Title(), tagOf(keys)
	if first.IsWarmImage() {
		what = "warm image"
	}
	if found, err := s.has(ctx, tag, e.variant()); err != nil {
		return err
	} else if found && !replace {
		first.Store.task.Sayf("already there: %s", what)
		return nil
	}
	for i, c := range set {
		if err := s.upload(ctx, c, &e.Images[i], what); err != nil {
			return err
		}
	}
	if err := s.list(ctx, tag, e); err != nil {
		return err
	}
	first.Store.task.Took("pushed "+what+" ("+ui.Bytes(s.Sent()-sent)+")", start)
	return nil
}

// has reports whether a variant is there, with all its parts.
func (s *Shared) has(ctx context.Context, tag, variant string) (bool, error) {
	listed, err := s.entriesToKeep(ctx, tag)
	at := slices.IndexFunc(listed, func(d oci.Descriptor) bool { return d.Annotations[variantNote] == variant })
	if at < 0 {
		return false, err
	}
	e, err := s.readEntry(ctx, listed[at])
	if err != nil {
		return false, nil //nolint:nilerr // The push replaces it, or meets the same failure.
	}
	return s.repo.Has(ctx, e.files()...)
}

// entriesToKeep takes a damaged index for an empty one.
func (s *Shared) entriesToKeep(ctx context.Context, tag string) ([]oci.Descriptor, error) {
	listed, err := s.repo.Entries(ctx, tag, entryKind)
	if errors.Is(err, registry.ErrDamaged) {
		return nil, nil
	}
	return listed, err
}

func (s *Shared) list(ctx context.Context, tag string, e entry) error {
	config, _ := json.Marshal(e) // plain values
	added, err := s.repo.PushArtifact(ctx, entryKind, config, e.files())
	if err != nil {
		return err
	}
	added.Annotations = map[string]string{variantNote: e.variant()}
	listed, err := s.entriesToKeep(ctx, tag)
	if err != nil {
		return err
	}
	// A registry refuses an index that names what has expired.
	listed = slices.DeleteFunc(listed[:min(len(listed), mostEntries-1)], func(old oci.Descriptor) bool {
		_, err := s.repo.Follow(ctx, old)
		return err != nil || old.Annotations[variantNote] == e.variant()
	})
	_, err = s.repo.Tag(ctx, tag, slices.Insert(listed, 0, added))
	return err
}

// upload adds a checkpoint's disks and memory to its image.
func (s *Shared) upload(ctx context.Context, c Saved, to *sharedImage, what string) error {
	release, err := c.Store.HoldSweeps(ctx)
	if err != nil {
		return err
	}
	defer release()
	image, _, err := c.Store.Open(ctx, c.Checkpoint, c.Fingerprint)
	if err != nil {
		return ui.Errorf("%s: %w", what, err).WithHint("if the local cache is too small to hold it, raise %s.", LimitVariable)
	}
	sharer := c.Store.sharer()
	stacks, err := sharer.Stacks(ctx, image)
	if err != nil {
		return err
	}
	for _, stack := range stacks {
		disk := sharedDisk{Part: stack.Part, OnBox: stack.OnBox}
		for n, volume := range stack.Volumes {
			file, err := s.uploadVolume(ctx, c.Store, volume, what, func(w io.Writer) error { return sharer.ExportLayer(ctx, volume, w) })
			if err != nil {
				return err
			}
			disk.Layers = append(disk.Layers, file)
			if err := c.Store.noteVolume(layerIDs(c.Box, disk)[n], volume, file); err != nil {
				return err
			}
		}
		to.Disks = append(to.Disks, disk)
	}
	if image.Memory == "" {
		return nil
	}
	volume := provider.Volume{Name: image.Memory, Bytes: image.MemoryBytes}
	file, err := s.uploadVolume(ctx, c.Store, volume, what, func(w io.Writer) error { return sharer.ExportMemory(ctx, image, w) })
	if errors.Is(err, provider.ErrUnshareable) {
		c.Store.task.Warnf("only the disks of %s are pushed, since %v", what, err)
		return nil
	} else if err != nil {
		return err
	}
	to.Memory = &file
	return c.Store.noteVolume("", volume, file)
}

// uploadVolume does not even read one that is known to be there.
func (s *Shared) uploadVolume(ctx context.Context, store Store, volume provider.Volume, what string, export func(io.Writer) error) (registry.File, error) {
	for _, known := range store.sharedVolumes() {
		if known.Volume != volume {
			continue
		}
		if found, err := s.repo.Has(ctx, known.File); found || err != nil {
			return known.File, err
		}
	}
	wait := store.task.Wait("pushing " + what)
	defer wait.End()
	wait.Bytes(0, volume.Bytes)
	return s.repo.Upload(ctx, wait, export)
}
