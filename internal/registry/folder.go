package registry

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	oci "github.com/opencontainers/image-spec/specs-go/v1"
	layout "oras.land/oras-go/v2/content/oci"
	"oras.land/oras-go/v2/errdef"

	"devbox/internal/state"
)

// OpenFolder makes nothing until something is pushed. The path must be absolute.
func OpenFolder(home state.Home, dir string) (*Repository, error) {
	blobs, err := layout.NewStorage(dir)
	return newRepository(home, "", func(context.Context) storage { return folder{blobs, dir} }), err
}

// folder has the blobs of an OCI layout. In place of its one index, which two writers or a kill could break, each tag is a file.
type folder struct {
	*layout.Storage
	dir string
}

func (f folder) tagPath(tag string) string { return filepath.Join(f.dir, "tags", tag) }

func (f folder) FetchReference(_ context.Context, tag string) (oci.Descriptor, io.ReadCloser, error) {
	file, err := os.Open(f.tagPath(tag))
	if errors.Is(err, fs.ErrNotExist) {
		err = ErrNotFound
	}
	return oci.Descriptor{}, file, err
}

func (f folder) PushReference(_ context.Context, _ oci.Descriptor, content io.Reader, tag string) error {
	text, err := io.ReadAll(content)
	if err != nil {
		return err
	}
	return state.WriteFile(f.tagPath(tag), text, 0o666)
}

// Exists reads the blob. Unlike a registry, a folder may hold one that was cut short, which a push must then replace.
func (f folder) Exists(ctx context.Context, blob oci.Descriptor) (bool, error) {
	file, err := f.Fetch(ctx, blob)
	if errors.Is(err, ErrNotFound) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer func() { _ = file.Close() }()
	found, err := blob.Digest.Algorithm().FromReader(file)
	if err != nil || found == blob.Digest {
		return err == nil, err
	}
	return false, f.Delete(ctx, blob)
}

func (f folder) Push(ctx context.Context, blob oci.Descriptor, content io.Reader) error {
	if err := f.Storage.Push(ctx, blob, content); !errors.Is(err, errdef.ErrAlreadyExists) {
		return err
	}
	return nil
}
