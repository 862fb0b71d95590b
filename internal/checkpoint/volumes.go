package checkpoint

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"devbox/internal/provider"
	"devbox/internal/registry"
	"devbox/internal/state"
)

// sharedVolume says which file of a shared cache a volume holds, so that it travels only once.
// It is written when the volume is whole.
type sharedVolume struct {
	state.Versioned
	// ID covers the file, and all that it is built on.
	ID     string          `json:"id"`
	Volume provider.Volume `json:"volume"`
	File   registry.File   `json:"file"`
}

// layerIDs returns that of each layer of a disk, on a box with this digest.
func layerIDs(box string, disk sharedDisk) (ids []string) {
	under := fmt.Sprint(box, disk.Part, disk.OnBox)
	for _, file := range disk.Layers {
		under = fmt.Sprintf("%.16x", sha256.Sum256([]byte(under+file.ID())))
		ids = append(ids, under)
	}
	return ids
}

func (s Store) volumePath(name string) string {
	return filepath.Join(s.home.Cache, s.scope, "volume-"+name+recordSuffix)
}

func (s Store) noteVolume(id string, volume provider.Volume, file registry.File) error {
	return state.Write(s.volumePath(volume.Name), &sharedVolume{ID: id, Volume: volume, File: file})
}

// sharedVolumes leaves out those that cannot be read, which then only travel again.
func (s Store) sharedVolumes() (all []sharedVolume) {
	names, _ := fs.Glob(os.DirFS(s.home.Cache), s.scope+"/volume-*"+recordSuffix) // the pattern is valid
	for _, name := range names {
		var v sharedVolume
		if state.Read(filepath.Join(s.home.Cache, name), &v) == nil {
			all = append(all, v)
		}
	}
	return all
}

// findVolume returns one that holds a layer, if the hypervisor still has it.
func (s Store) findVolume(ctx context.Context, id string) (provider.Volume, bool) {
	for _, v := range s.sharedVolumes() {
		if v.ID != id {
			continue
		}
		if whole, _ := s.saver.HasImage(ctx, provider.Image{Pool: s.saver.Storage(), Disk: v.Volume.Name, DiskBytes: v.Volume.Bytes}); whole {
			return v.Volume, true
		}
	}
	return provider.Volume{}, false
}

// forgetVolumes is for those that none of these images needs.
func (s Store) forgetVolumes(keep []provider.Image) {
	for _, v := range s.sharedVolumes() {
		needs := func(image provider.Image) bool { return image.Volumes()[v.Volume.Name]+image.Layers[v.Volume.Name] > 0 }
		if !slices.ContainsFunc(keep, needs) {
			_ = os.Remove(s.volumePath(v.Volume.Name)) // the next sweep tries again
		}
	}
}
