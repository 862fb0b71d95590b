package registry

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
	"oras.land/oras-go/v2/content"

	"devbox/internal/ui"
)

// mostManifest is the limit of registries themselves. MostConfig bounds what describes an artifact.
const mostManifest, MostConfig = 4 << 20, 16 << 20

// Manifest is an image's or an artifact's, or else an index of those. Docker's older kinds have the same fields.
type Manifest struct {
	Digest    digest.Digest    `json:"-"`
	MediaType string           `json:"mediaType"`
	Config    oci.Descriptor   `json:"config"`
	Layers    []oci.Descriptor `json:"layers"`
	Manifests []oci.Descriptor `json:"manifests"`
}

// IsIndex is false of a manifest that has content of its own.
func (m Manifest) IsIndex() bool { return m.Config.Digest == "" }

func parseManifest(text []byte) (m Manifest, err error) {
	if err := json.Unmarshal(text, &m); err != nil {
		return m, damaged("its manifest is not valid JSON")
	}
	m.Digest = digest.FromBytes(text)
	return m, nil
}

// Resolve returns what a tag or a digest names, or ErrNotFound.
func (r *Repository) Resolve(ctx context.Context, reference string) (Manifest, error) {
	var text []byte
	err := r.try(ctx, func() error {
		_, body, err := r.storage(ctx).FetchReference(ctx, reference)
		if err != nil {
			return err
		}
		defer func() { _ = body.Close() }()
		text, err = io.ReadAll(io.LimitReader(body, mostManifest))
		return err
	})
	if err != nil {
		return Manifest{}, err
	}
	if want, err := digest.Parse(reference); err == nil && want.Algorithm().FromBytes(text) != want {
		return Manifest{}, damaged("its manifest does not match its digest")
	}
	return parseManifest(text)
}

// Follow returns the manifest that an index names.
func (r *Repository) Follow(ctx context.Context, entry oci.Descriptor) (Manifest, error) {
	text, err := r.read(ctx, entry, mostManifest)
	if err != nil {
		return Manifest{}, err
	}
	return parseManifest(text)
}

// Config returns the text that describes an image or an artifact.
func (r *Repository) Config(ctx context.Context, m Manifest) ([]byte, error) {
	return r.read(ctx, m.Config, MostConfig)
}

func checkBlob(blob oci.Descriptor, most int64) error {
	switch {
	case blob.Digest.Validate() != nil:
		return damaged("it names a part by no proper digest")
	case blob.Size < 0 || blob.Size > most:
		return damaged("a part of it is larger than the limit of %s", ui.Bytes(most))
	}
	return nil
}

func (r *Repository) read(ctx context.Context, blob oci.Descriptor, most int64) (text []byte, err error) {
	if err := checkBlob(blob, most); err != nil {
		return nil, err
	}
	err = r.try(ctx, func() (err error) {
		text, err = content.FetchAll(ctx, r.storage(ctx), blob)
		if errors.Is(err, content.ErrMismatchedDigest) || errors.Is(err, content.ErrTrailingData) {
			return damaged("a part of it does not match its digest")
		}
		return err
	})
	return text, err
}

func (r *Repository) write(ctx context.Context, mediaType string, text []byte) (oci.Descriptor, error) {
	blob := content.NewDescriptorFromBytes(mediaType, text)
	return blob, r.send(ctx, blob, bytes.NewReader(text))
}

// PushArtifact writes the manifest of files that have been uploaded. The kind is its config's media type.
func (r *Repository) PushArtifact(ctx context.Context, kind string, config []byte, files []File) (oci.Descriptor, error) {
	if len(config) > MostConfig {
		return oci.Descriptor{}, ui.Errorf("its description is larger than the limit of %s", ui.Bytes(MostConfig))
	}
	m := oci.Manifest{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: oci.MediaTypeImageManifest}
	var err error
	if m.Config, err = r.write(ctx, kind, config); err != nil {
		return oci.Descriptor{}, err
	}
	for _, file := range files {
		m.Layers = append(m.Layers, file.blobs()...)
	}
	if len(m.Layers) == 0 { // some registries take no manifest without one
		m.Layers = []oci.Descriptor{m.Config}
	}
	text, err := json.Marshal(m)
	if err != nil {
		return oci.Descriptor{}, err
	}
	entry, err := r.write(ctx, m.MediaType, text)
	entry.ArtifactType = kind
	return entry, err
}

// Entries returns those of one kind in a tag's index. A tag that is missing has none.
func (r *Repository) Entries(ctx context.Context, tag, kind string) ([]oci.Descriptor, error) {
	index, err := r.Resolve(ctx, tag)
	if errors.Is(err, ErrNotFound) {
		return nil, nil
	}
	return slices.DeleteFunc(index.Manifests, func(entry oci.Descriptor) bool { return entry.ArtifactType != kind }), err
}

// Tag makes a tag name an index of these entries, and returns its digest. This is what publishes them.
func (r *Repository) Tag(ctx context.Context, tag string, entries []oci.Descriptor) (digest.Digest, error) {
	text, err := json.Marshal(oci.Index{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: oci.MediaTypeImageIndex, Manifests: entries})
	index := content.NewDescriptorFromBytes(oci.MediaTypeImageIndex, text)
	return index.Digest, cmp.Or(err, r.try(ctx, func() error { return r.storage(ctx).PushReference(ctx, index, bytes.NewReader(text), tag) }))
}

// Has reports whether all of these files are there.
func (r *Repository) Has(ctx context.Context, files ...File) (found bool, err error) {
	for _, file := range files {
		for _, blob := range file.blobs() {
			err := r.try(ctx, func() (err error) {
				found, err = r.storage(ctx).Exists(ctx, blob)
				return err
			})
			if err != nil || !found {
				return false, err
			}
		}
	}
	return true, nil
}
