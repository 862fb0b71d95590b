package registry

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/klauspost/compress/zstd"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"

	"devbox/internal/retry"
	"devbox/internal/ui"
)

// Download fetches and verifies a file that has passed Check, and then has use read its content.
// What has arrived of one that is cut short stays for the next call.
func (r *Repository) Download(ctx context.Context, task *ui.Task, progress io.Writer, file File, use func(io.Reader) error) error {
	return r.spool(ctx, task, progress, file.ID(), file.blobs(), func(dir string) error {
		content, unpacking := io.Pipe()
		unpacked := make(chan error)
		go func() {
			err := unpack(dir, file, unpacking)
			_ = unpacking.CloseWithError(err)
			unpacked <- err
		}()
		err := use(content)
		if err == nil { // the last chunk's end has yet to be checked
			_, err = io.Copy(io.Discard, content)
		}
		_ = content.Close()
		if cause := <-unpacked; errors.Is(cause, ErrDamaged) {
			return cause
		}
		return err
	})
}

// DownloadBlob is Download for a blob that others have made, which it passes on as it is.
func (r *Repository) DownloadBlob(ctx context.Context, task *ui.Task, progress io.Writer, blob oci.Descriptor, most int64, use func(path string) error) error {
	if err := checkBlob(blob, most); err != nil {
		return err
	}
	return r.spool(ctx, task, progress, blob.Digest.Encoded(), []oci.Descriptor{blob}, func(dir string) error {
		return use(filepath.Join(dir, blob.Digest.Encoded()))
	})
}

// spool has the blobs in a folder for as long as use takes.
func (r *Repository) spool(ctx context.Context, task *ui.Task, progress io.Writer, id string, blobs []oci.Descriptor, use func(dir string) error) error {
	name := "oci-" + id[:24]
	release, err := r.home.Lock(name).Acquire(ctx, task)
	if err != nil {
		return err
	}
	defer release()
	dir := filepath.Join(r.spoolDir(), name)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	all, fetching := errgroup.WithContext(ctx)
	all.SetLimit(sideBySide)
	for _, blob := range blobs {
		all.Go(func() error { return r.receive(fetching, progress, blob, filepath.Join(dir, blob.Digest.Encoded())) })
	}
	if err := all.Wait(); err != nil {
		return err
	}
	if err = use(dir); ctx.Err() != nil {
		return cmp.Or(err, context.Cause(ctx))
	}
	return cmp.Or(err, os.RemoveAll(dir))
}

// receive completes a blob's file, and removes it if it does not match.
func (r *Repository) receive(ctx context.Context, progress io.Writer, blob oci.Descriptor, path string) error {
	end, err := r.takeTurn(ctx)
	if err != nil {
		return err
	}
	defer end()
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	sum := blob.Digest.Verifier()
	have, err := io.Copy(io.MultiWriter(sum, progress), file)
	if err != nil {
		return err
	}
	resumed := have > 0
	r.downloads.Add(1)
	err = retry.Do(ctx, r.Retries, r.Backoff, func() error {
		n, err := r.fetchRest(ctx, io.MultiWriter(file, sum, progress, counter{&r.received}), blob, have)
		have, err = have+n, r.explain(err)
		if fault, ok := errors.AsType[*retry.Transient](err); ok {
			fault.Advanced = n > 0
		}
		return err
	})
	r.downloads.Add(-1)
	if err != nil || sum.Verified() {
		return err
	}
	if err := os.Remove(path); err != nil || !resumed {
		return cmp.Or(err, damaged("a part of it does not match its digest"))
	}
	end() // what an earlier command left may be to blame
	return r.receive(ctx, progress, blob, path)
}

func (r *Repository) fetchRest(ctx context.Context, w io.Writer, blob oci.Descriptor, have int64) (int64, error) {
	if have >= blob.Size {
		return 0, nil
	}
	body, err := r.storage(ctx).Fetch(ctx, blob)
	if err != nil {
		return 0, err
	}
	defer func() { _ = body.Close() }()
	if seeker, resumes := body.(io.Seeker); resumes {
		_, err = seeker.Seek(have, io.SeekStart)
	} else {
		_, err = io.CopyN(io.Discard, body, have)
	}
	if err != nil {
		return 0, err
	}
	return io.Copy(w, io.LimitReader(body, blob.Size-have))
}

type counter struct{ total *atomic.Int64 }

func (c counter) Write(p []byte) (int, error) {
	c.total.Add(int64(len(p)))
	return len(p), nil
}

func unpack(dir string, file File, w io.Writer) error {
	// With a concurrency of one, the decoder starts no goroutine and needs no Close.
	unpacker, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(window))
	if err != nil {
		return err
	}
	buffer := make([]byte, 256<<10)
	for i, chunk := range file.Chunks {
		packed, err := os.Open(filepath.Join(dir, chunk.Digest.Encoded()))
		if err != nil {
			return err
		}
		size := min(chunkSize, file.Size-int64(i)*chunkSize)
		var n int64
		if err = unpacker.Reset(packed); err == nil {
			n, err = io.CopyBuffer(w, io.LimitReader(unpacker, size), buffer)
		}
		more, end := unpacker.Read(buffer[:1])
		switch _ = packed.Close(); {
		case errors.Is(err, io.ErrClosedPipe):
			return err
		case err == nil && more > 0:
			return damaged("a part of it unpacks past its stated size")
		case err != nil || n < size || !errors.Is(end, io.EOF):
			return damaged("a part of it does not unpack to its stated size")
		}
	}
	return nil
}
