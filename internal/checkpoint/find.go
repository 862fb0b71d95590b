package checkpoint

import (
	"context"
	"slices"
	"time"

	oci "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"

	"devbox/internal/box"
	"devbox/internal/build"
	"devbox/internal/provider"
)

// Wanted is a new machine, as one that looks for an image in a shared cache.
type Wanted struct {
	Store       Store
	Machine     provider.Machine
	Box         *box.Image
	Fingerprint string
	// Chain is the longest that would be of use, and Now is what its steps would find.
	Chain build.Chain
	Now   *build.Present
	// Users is empty for a warm image.
	Users []User
}

// Offer is an entry that fits. It has an image for each of the machines that were looked for, in their order.
type Offer struct {
	entry  entry
	wanted []Wanted
}

// Made is when it was saved.
func (o *Offer) Made() time.Time { return o.entry.Made }

// Chain is that of one machine's image, with its reads.
func (o *Offer) Chain(i int) build.Chain {
	reads := o.entry.Images[i].Reads
	chain := slices.Clone(o.wanted[i].Chain[:len(reads)])
	for n := range chain {
		chain[n].Reads = reads[n]
	}
	return chain
}

// HasMemory reports whether a machine's image has one that fits this hypervisor.
func (o *Offer) HasMemory(i int) bool {
	image := o.entry.Images[i]
	return image.Memory != nil && image.Fingerprint == o.wanted[i].Fingerprint
}

// Size is the number of bytes that would travel for a machine.
func (o *Offer) Size(ctx context.Context, i int) (size int64) {
	w, image := o.wanted[i], o.entry.Images[i]
	for _, disk := range image.Disks {
		for _, file := range disk.Layers[len(w.layersHere(ctx, disk)):] {
			size += file.Packed()
		}
	}
	if o.HasMemory(i) {
		size += image.Memory.Packed()
	}
	return size
}

// Find returns the longest entry that fits these machines, or nil. It tries so many lengths, from their whole chains down.
func (s *Shared) Find(ctx context.Context, wanted []Wanted, lengths int) (offer *Offer) {
	cannotImport := func(w Wanted) bool { return w.Store.sharer() == nil }
	if lengths <= 0 || slices.ContainsFunc(wanted, cannotImport) {
		return nil
	}
	s.look(ctx, func(ctx context.Context) error {
		defer wanted[0].Machine.Task.Wait("looking in the shared cache").End()
		listed := make([][]oci.Descriptor, lengths)
		all, listing := errgroup.WithContext(ctx)
		all.SetLimit(mostEntries)
		for short := range lengths {
			all.Go(func() (err error) {
				listed[short], err = s.repo.Entries(listing, tagOf(keysOf(wanted, short)), entryKind)
				return err
			})
		}
		err := all.Wait()
		for short := 0; short < lengths && offer == nil && err == nil; short++ {
			offer, err = s.choose(ctx, listed[short], wanted, short)
		}
		return err
	})
	return offer
}

// keysOf returns the key of each chain without its last links.
func keysOf(wanted []Wanted, short int) (keys []string) {
	for _, w := range wanted {
		keys = append(keys, w.Chain[:len(w.Chain)-short].Key())
	}
	return keys
}

// choose prefers an entry whose memory fits. A warm image is of no use without.
func (s *Shared) choose(ctx context.Context, listed []oci.Descriptor, wanted []Wanted, short int) (best *Offer, err error) {
	for _, one := range listed[:min(len(listed), mostEntries)] {
		e, err := s.readEntry(ctx, one)
		if isGone(err) {
			continue
		} else if err != nil {
			return nil, err
		}
		switch offer := match(e, wanted, short); {
		case offer == nil:
		case offer.HasMemory(0):
			return offer, nil
		case best == nil && wanted[0].Chain[0].Kind != build.WarmImage:
			best = offer
		}
	}
	return best, nil
}

// match returns nil unless each machine's steps would read what those of its image did.
func match(e entry, wanted []Wanted, short int) *Offer {
	offer := &Offer{e, wanted}
	offer.entry.Images = nil
	for i, key := range keysOf(wanted, short) {
		w, length := wanted[i], len(wanted[i].Chain)-short
		at := slices.IndexFunc(e.Images, func(image sharedImage) bool { return image.Key == key && len(image.Reads) == length })
		if at < 0 || !w.Store.serves(e.Images[at].Fence, w.Chain[0].Kind == build.WarmImage) {
			return nil
		}
		offer.entry.Images = append(offer.entry.Images, e.Images[at])
		saved := offer.Chain(i)
		if w.Now == nil && len(saved.Reads()) > 0 {
			return nil
		}
		if n, _ := w.Chain.Follows(saved, w.Now); n < length {
			return nil
		}
	}
	return offer
}
