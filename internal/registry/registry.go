// Package registry keeps large files and their descriptions in an OCI registry, or in a folder that stands in for one.
// All that it reads is taken for hostile: it checks every digest, and bounds every size.
package registry

import (
	"context"
	"errors"
	"io"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	oci "github.com/opencontainers/image-spec/specs-go/v1"
	"oras.land/oras-go/v2/errdef"
	names "oras.land/oras-go/v2/registry"

	"devbox/internal/retry"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// Scheme starts the address of a repository in a registry.
const Scheme = "oci://"

// ErrNotFound marks a tag or a blob that is not there.
var ErrNotFound = errdef.ErrNotFound

// Address is a repository in a registry. Its Reference is a tag, a digest or nothing.
type Address = names.Reference

// IsAddress reports whether a text is meant as an Address.
func IsAddress(text string) bool { return strings.HasPrefix(text, Scheme) }

// ParseAddress quotes nothing in its errors, since a faulty address may hold a password.
func ParseAddress(text string) (Address, error) {
	rest, hasScheme := strings.CutPrefix(text, Scheme)
	if host, _, _ := strings.Cut(rest, "/"); strings.Contains(host, "@") {
		return Address{}, ui.Errorf("the address holds a login").WithHint("take it out, and run `docker login` or `podman login`.")
	}
	address, err := names.ParseReference(strings.TrimSuffix(rest, "/"))
	if err != nil || !hasScheme {
		return Address{}, ui.Errorf("it is not the address of a repository").
			WithHint("write it as in oci://registry.example.com/team/name, with the name in lower case.")
	}
	if address.Registry == "docker.io" && !strings.Contains(address.Repository, "/") {
		address.Repository = "library/" + address.Repository
	}
	return address, nil
}

// storage is a registry's repository, or a folder.
type storage interface {
	FetchReference(ctx context.Context, reference string) (oci.Descriptor, io.ReadCloser, error)
	PushReference(ctx context.Context, expected oci.Descriptor, content io.Reader, reference string) error
	Fetch(context.Context, oci.Descriptor) (io.ReadCloser, error)
	Exists(context.Context, oci.Descriptor) (bool, error)
	Push(context.Context, oci.Descriptor, io.Reader) error
}

// sideBySide is how many blobs travel at once.
const sideBySide = 4

// Repository may be used by any number of goroutines.
type Repository struct {
	// Backoff is the first pause between attempts, and Retries is told of each.
	Backoff time.Duration
	Retries *ui.Task

	host    string // empty for a folder
	storage func(context.Context) storage
	home    state.Home
	turns   chan struct{}
	// downloads counts the blobs that are arriving.
	downloads      atomic.Int32
	received, sent atomic.Int64
}

func newRepository(home state.Home, host string, s func(context.Context) storage) *Repository {
	return &Repository{
		Backoff: retry.Backoff, Retries: ui.Discard().Task(host),
		host: host, storage: s, home: home, turns: make(chan struct{}, sideBySide),
	}
}

// Received counts the bytes of blobs that have arrived, and reports whether more are due.
func (r *Repository) Received() (bytes int64, waiting bool) {
	return r.received.Load(), r.downloads.Load() > 0
}

// Sent counts the bytes of the blobs that it did not have yet.
func (r *Repository) Sent() int64 { return r.sent.Load() }

func (r *Repository) try(ctx context.Context, attempt func() error) error {
	return retry.Do(ctx, r.Retries, r.Backoff, func() error { return r.explain(attempt()) })
}

func (r *Repository) takeTurn(ctx context.Context) (end func(), err error) {
	select {
	case r.turns <- struct{}{}:
		return sync.OnceFunc(func() { <-r.turns }), nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// spoolDir holds blobs on their way. `box prune` empties it.
func (r *Repository) spoolDir() string { return filepath.Join(r.home.Cache, "downloads") }

// ErrDamaged marks content that is not what its description says.
var ErrDamaged = errors.New("it is damaged, or not what it claims to be")

func damaged(format string, args ...any) error {
	return ui.Errorf("%w: "+format, append([]any{ErrDamaged}, args...)...).WithHint("push it again.")
}
