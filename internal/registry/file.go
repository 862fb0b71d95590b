package registry

import (
	"crypto/sha256"
	"fmt"

	"github.com/opencontainers/go-digest"
	oci "github.com/opencontainers/image-spec/specs-go/v1"

	"devbox/internal/ui"
)

// A file travels in chunks, each packed with zstd into a blob of its own. Every registry takes such a blob in one request.
const (
	chunkSize = 32 << 20
	chunkType = "application/vnd.devbox.chunk.v1+zstd"
	// mostPacked is more than a chunk of random bytes takes.
	mostPacked = chunkSize + 1<<20
	window     = 4 << 20
)

// File is a disk or a memory in a repository.
type File struct {
	Size   int64   `json:"size"`
	Chunks []Chunk `json:"chunks"`
}

// Chunk is a blob. Each but a file's last unpacks to chunkSize.
type Chunk struct {
	Digest digest.Digest `json:"digest"`
	Size   int64         `json:"size"`
}

func (c Chunk) blob() oci.Descriptor {
	return oci.Descriptor{MediaType: chunkType, Digest: c.Digest, Size: c.Size}
}

// blobs names each once.
func (f File) blobs() (blobs []oci.Descriptor) {
	seen := map[digest.Digest]bool{}
	for _, chunk := range f.Chunks {
		if !seen[chunk.Digest] {
			seen[chunk.Digest] = true
			blobs = append(blobs, chunk.blob())
		}
	}
	return blobs
}

// Packed is the number of bytes that travel.
func (f File) Packed() (size int64) {
	for _, blob := range f.blobs() {
		size += blob.Size
	}
	return size
}

// ID is the same only for files of the same content.
func (f File) ID() string { return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, f))) }

// Check refuses a description that no upload gives, or of a file larger than most.
func (f File) Check(most int64) error {
	if f.Size > most {
		return damaged("it holds a file of %s, and the limit is %s", ui.Bytes(f.Size), ui.Bytes(most))
	}
	if f.Size <= 0 || int64(len(f.Chunks)) != (f.Size-1)/chunkSize+1 {
		return damaged("a file's size does not fit its parts")
	}
	for _, chunk := range f.Chunks {
		if err := checkBlob(chunk.blob(), mostPacked); err != nil {
			return err
		}
	}
	return nil
}
