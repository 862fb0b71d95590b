package checkpoint

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	oci "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/crypto/ssh"

	"devbox/internal/build"
	"devbox/internal/devfile"
	"devbox/internal/provider"
	"devbox/internal/registry"
	"devbox/internal/state"
	"devbox/internal/trace"
	"devbox/internal/tree"
	"devbox/internal/ui"
)

// In a shared cache, a tag is named after a chain, or after those of a lab. It leads to an index of entries, the newest
// first, which differ in what their steps have read or in the hardware that their memory needs.
const (
	entryKind   = "application/vnd.devbox.checkpoint.v1+json"
	entryFormat = 1
	mostEntries = 8
	// mostLayer bounds one unpacked layer.
	mostLayer = 256 * devfile.GiB
)

func tagOf(keys []string) string {
	return fmt.Sprintf("chain-%.16x", sha256.Sum256(fmt.Append(nil, slices.Sorted(slices.Values(keys)))))
}

// entry is the images of machines that were saved together. It has nothing of their chains but the keys and the reads.
type entry struct {
	Format   int           `json:"format"`
	Made     time.Time     `json:"made"`
	SaveTime time.Duration `json:"save_time"`
	Images   []sharedImage `json:"images"`
}

type sharedImage struct {
	Key         string         `json:"key"`
	Reads       [][]build.Read `json:"reads"`
	Fingerprint string         `json:"fingerprint"`
	Fence       string         `json:"fence,omitempty"`
	InstanceID  string         `json:"instance_id"`
	Identity    Identity       `json:"identity"`
	// Disks starts with the root disk.
	Disks  []sharedDisk   `json:"disks"`
	Memory *registry.File `json:"memory,omitempty"`
}

type sharedDisk struct {
	Part   string          `json:"part"`
	OnBox  bool            `json:"on_box"`
	Layers []registry.File `json:"layers"`
}

func (i sharedImage) files() (files []registry.File) {
	for _, disk := range i.Disks {
		files = append(files, disk.Layers...)
	}
	if i.Memory != nil {
		files = append(files, *i.Memory)
	}
	return files
}

func (e entry) files() (files []registry.File) {
	for _, image := range e.Images {
		files = append(files, image.files()...)
	}
	return files
}

// variant is the same for two entries of one tag that could stand in for each other.
func (e entry) variant() string {
	var parts []string
	for _, image := range e.Images {
		reads, _ := json.Marshal(image.Reads) // plain values
		parts = append(parts, fmt.Sprint(image.Key, image.Fingerprint, image.Fence, string(reads)))
	}
	slices.Sort(parts)
	return fmt.Sprintf("%.12x", sha256.Sum256(fmt.Append(nil, parts)))
}

var errEntry = ui.Errorf("an entry in it is damaged").WithHint("`devbox cache push --no-cache` replaces it.")

// readEntry gives registry.ErrNotFound for one that the registry has let expire.
func (s *Shared) readEntry(ctx context.Context, listed oci.Descriptor) (e entry, err error) {
	text, err := s.readConfig(ctx, listed)
	if err != nil {
		return e, err
	}
	err = json.Unmarshal(text, &e)
	if e.Format > entryFormat {
		return e, state.Newer("an entry in it", e.Format)
	}
	if err != nil || slices.ContainsFunc(e.Images, func(image sharedImage) bool { return !image.isValid() }) {
		return e, errEntry
	}
	for _, file := range e.files() {
		if err := file.Check(mostLayer); err != nil {
			return e, err
		}
	}
	return e, nil
}

func (s *Shared) readConfig(ctx context.Context, listed oci.Descriptor) ([]byte, error) {
	manifest, err := s.repo.Follow(ctx, listed)
	if err != nil {
		return nil, err
	}
	return s.repo.Config(ctx, manifest)
}

// isValid holds all that goes on into scripts, records and paths to the form that a push gives it.
func (i sharedImage) isValid() bool {
	isKey := func(text string) bool {
		key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(text))
		return err == nil && state.PublicText(key) == text
	}
	parts := map[string]bool{}
	for _, disk := range i.Disks {
		if parts[disk.Part] || len(disk.Layers) == 0 || len(disk.Layers) > provider.MostDepth+1 {
			return false
		}
		parts[disk.Part] = true
	}
	for _, key := range append([]string{i.Identity.LoginKey}, i.Identity.PublishedKeys...) {
		if !isKey(key) {
			return false
		}
	}
	return len(i.Disks) > 0 && !slices.ContainsFunc(slices.Concat(i.Reads...), func(r build.Read) bool { return !isValidRead(r) })
}

func isValidRead(r build.Read) bool {
	if r.Use < trace.Overwritten || r.Use > trace.Moved {
		return false
	}
	switch r.Source {
	case build.InFolder, build.WithAnsible:
		return r.Name == "." || tree.ValidName(r.Name)
	case build.OnHost: // some files in /proc have no end
		return !strings.HasPrefix(filepath.Clean("/"+r.Name), "/proc/")
	}
	return r.Source == build.InEnvironment || r.Source == build.FromMachine
}

func isGone(err error) bool { return errors.Is(err, registry.ErrNotFound) }
