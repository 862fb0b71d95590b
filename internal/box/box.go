// Package box turns what a Devfile calls a box into a verified disk image on
// the host: the catalog, downloads, checksums, archives, the store and the lock file.
//
// An image is unpacked and checked in a staging folder, renamed to its digest,
// and only then named in the index. So a killed command leaves nothing that is
// trusted later.
package box

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"

	"devbox/internal/state"
	"devbox/internal/ui"
)

// Format is the kind of file that holds a disk.
type Format string

// The formats that the store keeps.
const (
	QCOW2 Format = "qcow2"
	Raw   Format = "raw"
	OVA   Format = "ova"
)

// Disk is a read-only file in the store.
type Disk struct {
	Path        string `json:"-"`
	Digest      string `json:"digest"` // "sha256:HEX" of the file at Path
	Format      Format `json:"format"`
	Size        int64  `json:"size"`         // of the file
	VirtualSize int64  `json:"virtual_size"` // as the guest sees it; 0 for an OVA
}

// Image is a box that is ready to use.
type Image struct {
	Disk
	Extra    []Disk // the further disks of a Vagrant box, in order
	Firmware string // "bios", "uefi", or "" if unknown
	Arch     string // "" if unknown
	Vagrant  bool   // it brings its own vagrant login; assume no cloud-init
	LoginKey string // the private key of that login, if devbox has packaged the box
}

// Meta is what is known of a box beyond its disks. The fields are Image's.
type Meta struct {
	Firmware string `json:"firmware,omitempty"`
	Arch     string `json:"arch,omitempty"`
	Vagrant  bool   `json:"vagrant,omitempty"`
	LoginKey string `json:"login_key,omitempty"`
}

// Ref is a box as a user names it.
type Ref struct {
	Source   string // a catalog name, an added name, a name in Vagrant's home, a URL, a registry's address or a path
	Checksum string // "", sha256:HEX, sha512:HEX or the URL of a checksum file
	Arch     string // amd64 or arm64; "" takes the host's where there is a choice
	Dir      string // relative paths start here
}

// The kinds of Entry.
const (
	KindCatalog  = "catalog"
	KindAdded    = "added"
	KindURL      = "url"
	KindRegistry = "registry"
	KindPath     = "path"
	KindVagrant  = "vagrant"
)

// Store is one user's boxes. Any number of goroutines and processes may use it at once.
type Store struct {
	home    state.Home
	catalog func() (catalog, error)
	web     *client
	limit   func() (int64, error)
	// decoding admits one xz or zstd stream at a time, as each may need maxWindow of memory.
	decoding chan struct{}
}

// NewStore reads and writes nothing.
func NewStore(home state.Home) *Store {
	return &Store{
		home:     home,
		catalog:  sync.OnceValues(func() (catalog, error) { return loadCatalog(home) }),
		web:      newClient(),
		limit:    sizeLimit,
		decoding: make(chan struct{}, 1),
	}
}

// Hold keeps Remove and Prune waiting until release is called. Hold it from
// Get until a machine's record names the image, and call neither of them meanwhile.
func (s *Store) Hold(ctx context.Context, task *ui.Task) (release func(), err error) {
	return s.storeLock().Share(ctx, task)
}

func (s *Store) storeLock() state.Lock { return s.home.Lock("boxes") }
func (s *Store) indexPath() string     { return filepath.Join(s.home.Data, "boxes", "index.json") }
func (s *Store) imageDir() string      { return filepath.Join(s.home.Data, "boxes", "images") }
func (s *Store) stagingDir() string    { return filepath.Join(s.home.Data, "boxes", "staging") }
func (s *Store) downloadDir() string   { return filepath.Join(s.home.Cache, "downloads") }

// claim makes the caller the only one to fetch or unpack origin, and so the
// owner of its partial downloads and its staging folder.
func (s *Store) claim(ctx context.Context, task *ui.Task, origin string) (release func(), err error) {
	return s.home.Lock("box-"+fileKey(origin)).Acquire(ctx, task)
}

// fileKey turns any text into a short file name.
func fileKey(text string) string {
	sum := sha256.Sum256([]byte(text))
	return fmt.Sprintf("%x", sum[:12])
}

const (
	limitVariable   = "DEVBOX_MAX_BOX_GIB"
	defaultLimitGiB = 64
)

// sizeLimit is the most that one box may take, as downloaded or as unpacked.
func sizeLimit() (int64, error) {
	text := os.Getenv(limitVariable)
	if text == "" {
		return defaultLimitGiB << 30, nil
	}
	gib, err := strconv.ParseInt(text, 10, 32)
	if err != nil || gib < 1 {
		return 0, ui.Errorf("%s is %q, which is not a number of GiB", limitVariable, text).WithHint("set it to a whole number, such as 200.")
	}
	return gib << 30, nil
}

func tooLarge(limit int64) error {
	return ui.Errorf("it grows past the limit of %s", ui.Bytes(limit)).WithHint("if you trust this box, raise the limit with %s.", limitVariable)
}

func diskFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// about names the box in an error that leaves the package.
func about(name string, err error) error {
	switch {
	case err == nil || errors.Is(err, context.Canceled):
		return err
	case diskFull(err):
		where := "the disk"
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
			where, err = "the disk that holds "+filepath.Dir(pathErr.Path), pathErr.Err
		}
		return ui.Errorf("box %s: %s is full: %w", name, where, err).WithHint("free some space; `devbox box prune` removes unused boxes.")
	}
	return fmt.Errorf("box %s: %w", name, err)
}
