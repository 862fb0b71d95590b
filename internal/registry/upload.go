package registry

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"

	"github.com/klauspost/compress/zstd"
	"github.com/opencontainers/go-digest"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"
)

// Upload stores what fill writes. The same bytes give the same blobs, so one that was cut short sends only the rest next time.
func (r *Repository) Upload(ctx context.Context, progress io.Writer, fill func(io.Writer) error) (file File, err error) {
	if err := os.MkdirAll(r.spoolDir(), 0o700); err != nil {
		return file, err
	}
	packer, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(window), zstd.WithEncoderLevel(zstd.SpeedFastest))
	if err != nil {
		return file, err
	}
	sending, ctx := errgroup.WithContext(ctx)
	plain, filling := io.Pipe()
	sending.Go(func() error {
		err := fill(io.MultiWriter(filling, progress))
		return cmp.Or(err, filling.CloseWithError(err))
	})
	sending.Go(func() (err error) {
		defer func() { _ = plain.CloseWithError(err) }()
		for size := int64(chunkSize); size == chunkSize; {
			end, err := r.takeTurn(ctx)
			if err != nil {
				return err
			}
			var chunk packedChunk
			if chunk, size, err = r.pack(packer, plain); err != nil || size == 0 {
				end()
				return err
			}
			file.Size, file.Chunks = file.Size+size, append(file.Chunks, chunk.Chunk)
			sending.Go(func() error {
				defer end()
				return errors.Join(r.send(ctx, chunk.blob(), chunk.file), chunk.file.Close())
			})
		}
		return nil
	})
	err = sending.Wait()
	return file, err
}

// packedChunk is in a file that has no name, so that a kill leaves nothing.
type packedChunk struct {
	Chunk
	file *os.File
}

// pack takes the next chunk, and returns its plain size. If that is zero, there is none.
func (r *Repository) pack(packer *zstd.Encoder, plain io.Reader) (chunk packedChunk, size int64, err error) {
	if chunk.file, err = os.CreateTemp(r.spoolDir(), "upload-"); err != nil {
		return chunk, 0, err
	}
	_ = os.Remove(chunk.file.Name())
	sum := digest.SHA256.Digester()
	packer.Reset(io.MultiWriter(chunk.file, sum.Hash()))
	size, err = packer.ReadFrom(io.LimitReader(plain, chunkSize))
	if err = cmp.Or(err, packer.Close()); err == nil {
		chunk.Digest = sum.Digest()
		chunk.Size, err = chunk.file.Seek(0, io.SeekCurrent)
	}
	if err != nil || size == 0 {
		_ = chunk.file.Close()
	}
	return chunk, size, err
}

// send uploads a blob unless it is there.
func (r *Repository) send(ctx context.Context, blob oci.Descriptor, content io.ReaderAt) error {
	return r.try(ctx, func() error {
		if found, err := r.storage(ctx).Exists(ctx, blob); found || err != nil {
			return err
		}
		err := r.storage(ctx).Push(ctx, blob, io.NewSectionReader(content, 0, blob.Size))
		if err == nil {
			r.sent.Add(blob.Size)
		}
		return err
	})
}
