package libvirt

import (
	"context"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	lv "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"devbox/internal/box"
	"devbox/internal/provider"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// markerSuffix names the empty volume that is written once a base is whole. libvirt cannot rename.
const markerSuffix = ".ok"

// basesLock is shared by whoever builds on a base, and taken alone by whoever deletes one.
func (s *session) basesLock() state.Lock { return s.lock("bases") }

// ensureBase uploads a box's disk unless the pool has it. The caller shares basesLock.
func (p *pool) ensureBase(disk box.Disk) (*backing, error) {
	name := p.baseName(disk)
	base := &backing{p.path(name), string(disk.Format)}
	release, err := p.lock("base-"+shortDigest(disk.Digest)).For("another machine to upload the box").Acquire(p.ctx, p.task)
	if err != nil {
		return nil, err
	}
	defer release()
	marked, err := p.has(name + markerSuffix)
	if err != nil {
		return nil, err
	}
	if _, size, err := p.size(name); err != nil || marked && size == disk.Size {
		return base, err
	}
	if free := p.freeSpace(); free < disk.Size {
		return nil, ui.Errorf("%w: the box needs %s, and pool %s (%s) has %s free",
			provider.ErrNoSpace, ui.Bytes(disk.Size), p.handle.Name, p.dir, ui.Bytes(free)).
			WithHint("free some space; `devbox box prune` removes unused boxes.")
	}

	file, err := os.Open(disk.Path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	start, wait := time.Now(), p.task.Wait("uploading the box to the pool")
	defer wait.End()
	wait.Bytes(0, disk.Size)
	if err := p.remove(name + markerSuffix); err != nil {
		return nil, err
	}
	if err := p.put(name, io.TeeReader(file, wait), disk.Size); err != nil {
		return nil, err
	}
	wait.End()
	p.task.Took("box uploaded to the pool", start)
	return base, p.putBytes(name+markerSuffix, nil)
}

// unwantedBases picks from a pool's volumes the bases that are unfinished, or that wanted rejects.
func (s *session) unwantedBases(volumes []string, wanted func(base string) bool) []string {
	return slices.DeleteFunc(slices.Clone(volumes), func(name string) bool {
		isBase := strings.HasPrefix(name, s.ownPrefix()+"base-") && !strings.HasSuffix(name, markerSuffix)
		return !isBase || wanted(name) && slices.Contains(volumes, name+markerSuffix)
	})
}

// removeUnused keeps the volumes that another is built on. The caller holds basesLock alone.
func (p *pool) removeUnused(names []string) error {
	if len(names) == 0 {
		return nil
	}
	if err := p.refresh(); err != nil { // for a disk that was put back by hand
		return err
	}
	builtOn, err := p.backingNames()
	if err != nil {
		return err
	}
	// From the top down: one that goes may free the one under it.
	for {
		used := slices.Collect(maps.Values(builtOn))
		at := slices.IndexFunc(names, func(name string) bool { return !slices.Contains(used, name) })
		if at < 0 {
			return nil
		}
		for _, volume := range []string{names[at] + markerSuffix, names[at]} {
			if err := p.remove(volume); err != nil {
				return err
			}
		}
		delete(builtOn, p.path(names[at]))
		names = slices.Delete(names, at, at+1)
	}
}

// backingNames maps the path of each overlay in any active pool to the name of the file that it is built on.
func (s *session) backingNames() (map[string]string, error) {
	pools, _, err := s.lv.ConnectListAllStoragePools(1, lv.ConnectListStoragePoolsActive)
	if err != nil {
		return nil, err
	}
	builtOn := map[string]string{}
	for _, handle := range pools {
		volumes, _, err := s.lv.StoragePoolListAllVolumes(handle, 1, 0)
		if err != nil {
			return nil, err
		}
		for _, vol := range volumes {
			var def libvirtxml.StorageVolume
			text, err := s.lv.StorageVolGetXMLDesc(vol, 0)
			if err == nil {
				err = def.Unmarshal(text)
			}
			if err != nil && !hasCode(err, lv.ErrNoStorageVol) {
				return nil, err
			}
			if def.BackingStore != nil {
				builtOn[vol.Key] = path.Base(def.BackingStore.Path)
			}
		}
	}
	return builtOn, nil
}

// PruneBoxes implements provider.Pruner.
func (p *Provider) PruneBoxes(ctx context.Context, keep []string) error {
	wanted := func(base string) bool {
		return slices.ContainsFunc(keep, func(digest string) bool { return strings.Contains(base, "base-"+shortDigest(digest)+".") })
	}
	return p.with(ctx, p.env.Task, func(s *session) error {
		release, err := s.basesLock().Acquire(ctx, s.task)
		if err != nil {
			return err
		}
		defer release()
		return s.eachPool(func(pool *pool) error {
			names, err := pool.list(s.ownPrefix())
			if err != nil {
				return err
			}
			return pool.removeUnused(s.unwantedBases(names, wanted))
		})
	})
}

// eachPool visits the active pools that can hold devbox's volumes.
func (s *session) eachPool(visit func(*pool) error) error {
	handles, _, err := s.lv.ConnectListAllStoragePools(1, lv.ConnectListStoragePoolsActive|
		lv.ConnectListStoragePoolsDir|lv.ConnectListStoragePoolsFs|lv.ConnectListStoragePoolsNetfs)
	if err != nil {
		return err
	}
	for _, handle := range handles {
		p, err := s.findPool(handle.Name)
		if err == nil && p != nil {
			err = visit(p)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
