// Package checkpoint knows which saved guests exist on a hypervisor, who uses them, and which of them to evict.
// Each is a node of the build graph. The first of a box is its warm image, which has booted and has no identity yet.
package checkpoint

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"devbox/internal/build"
	"devbox/internal/provider"
	"devbox/internal/state"
)

// Checkpoint is the record of a saved guest. It is written last, so it marks the image as whole.
type Checkpoint struct {
	state.Versioned
	// Chain is all that devbox did to the guest, and Fingerprint digests all that the hypervisor did.
	Chain       build.Chain `json:"chain"`
	Fingerprint string      `json:"fingerprint,omitempty"`
	Box         string      `json:"box,omitempty"` // its digest
	// Unusable, if set, is why even a new warm image failed. There is none then, and none is made for retryAfter.
	Unusable   string `json:"unusable,omitempty"`
	InstanceID string `json:"instance_id,omitempty"`
	provider.Image
	// WhyNoMemory is set if it holds the disks alone.
	WhyNoMemory string `json:"why_no_memory,omitempty"`

	// Fence digests what the guest was allowed to reach. It is empty if its network was open.
	Fence string `json:"fence,omitempty"`
	// Source is the shared cache that it came from or was made for, or that something under it came from.
	// Only projects that use that cache trust it.
	Source string `json:"source,omitempty"`
	// Shareable means that it holds nothing of any user's, and accepts no key that one has.
	Shareable bool `json:"shareable,omitempty"`

	Provider string        `json:"provider"`
	Endpoint string        `json:"endpoint"`
	Made     time.Time     `json:"made"`
	SaveTime time.Duration `json:"save_time,omitempty"`
	// Moment is the same for the checkpoints of machines that were saved together.
	Moment string `json:"moment"`

	// A warm image has only the LoginKey of the rest.
	Identity Identity `json:"identity,omitzero"`
	// Users have saved or restored it, and Doubters have asked for a fresh build in its place.
	Users    []User `json:"users,omitempty"`
	Doubters []User `json:"doubters,omitempty"`
	// Subnets is the project's address plan at the time, and Layout digests what that plan was for.
	Subnets map[string]*state.Subnet `json:"subnets,omitempty"`
	Layout  string                   `json:"layout,omitempty"`

	path string
	used time.Time // the file's own time
}

// Identity is who a saved machine was. One that is restored from it is the same to its neighbours.
type Identity struct {
	// Ancestor is the stamp that its MACs follow from.
	Ancestor   state.Stamp `json:"ancestor"`
	KnownHosts string      `json:"known_hosts"`
	// LoginKey is the public key that a restored machine replaces. KeyCopied means that steps gave it to other users.
	LoginKey  string `json:"login_key,omitempty"`
	KeyCopied bool   `json:"key_copied,omitempty"`
	// LentKey is the public key that it accepts for the first login.
	LentKey string `json:"lent_key,omitempty"`
	// PublishedKeys are its host keys whose private halves are in a shared cache.
	PublishedKeys []string `json:"published_keys,omitempty"`
	WindowsShell  string   `json:"windows_shell,omitempty"`
	Setup         string   `json:"setup"`
}

// IsWarmImage is true of the graph's first nodes.
func (c *Checkpoint) IsWarmImage() bool { return c.Chain[0].Kind == build.WarmImage }

// Used is when it was last saved or restored.
func (c *Checkpoint) Used() time.Time { return c.used }

// Exists is false once it has been evicted or replaced.
func (c *Checkpoint) Exists() bool {
	_, err := os.Stat(c.path)
	return err == nil
}

// Touch puts off its eviction.
func (c *Checkpoint) Touch() { _ = os.Chtimes(c.path, time.Time{}, time.Now()) }

// A record's file is image-ROOT-MOMENT.json, where ROOT is the key of its first link. Its reads are beside it.
const recordPrefix, recordSuffix, readsSuffix = "image-", ".json", ".reads"

func rootOf(chain build.Chain) string { return chain[:1].Key() }

type readsFile struct {
	state.Versioned
	Links [][]build.Read `json:"links"`
}

func (c *Checkpoint) readsPath() string {
	return strings.TrimSuffix(c.path, recordSuffix) + readsSuffix
}

func (c *Checkpoint) writeReads() error {
	var file readsFile
	for _, link := range c.Chain {
		file.Links = append(file.Links, link.Reads)
	}
	return state.Write(c.readsPath(), &file)
}

// loadReads reports whether they are whole.
func (c *Checkpoint) loadReads() bool {
	var file readsFile
	if state.Read(c.readsPath(), &file) != nil || len(file.Links) != len(c.Chain) {
		return false
	}
	for i, reads := range file.Links {
		c.Chain[i].Reads = reads
	}
	return true
}

// read returns nil for a record that is missing or damaged.
func read(path string) (*Checkpoint, error) {
	c := &Checkpoint{path: path}
	info, err := os.Stat(path)
	if err == nil {
		c.used = info.ModTime()
		err = state.Read(path, c)
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, state.ErrDamaged) || err == nil && len(c.Chain) == 0 {
		return nil, nil
	}
	return c, err
}

const everyScope = "*"

// All returns those on every hypervisor, the most recently used first. They lack their reads.
func All(home state.Home) ([]*Checkpoint, error) { return list(home, everyScope, "") }

func list(home state.Home, scope, root string) (all []*Checkpoint, err error) {
	names, _ := fs.Glob(os.DirFS(home.Cache), scope+"/"+recordPrefix+root+"*"+recordSuffix) // the pattern is valid
	for _, name := range names {
		c, err := read(filepath.Join(home.Cache, name))
		if err != nil {
			return nil, err
		}
		if c != nil {
			all = append(all, c)
		}
	}
	slices.SortFunc(all, func(a, b *Checkpoint) int { return b.used.Compare(a.used) })
	return all, nil
}

// forget drops the record. The next sweep takes the image.
func (c *Checkpoint) forget() error {
	if err := os.Remove(c.path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (c *Checkpoint) lock(home state.Home) state.Lock { return rootLock(home, c.Chain) }

// rootLock guards the records of all chains with the same first link, and their images while they are restored.
func rootLock(home state.Home, chain build.Chain) state.Lock {
	return home.Lock("image-" + rootOf(chain))
}
