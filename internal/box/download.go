package box

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"devbox/internal/retry"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// partial is kept beside an unfinished download, to tell whether the server still has the same file.
type partial struct {
	state.Versioned
	Validator string `json:"validator,omitempty"` // for If-Range
	Total     int64  `json:"total"`               // -1 if unknown
}

// download is one file on its way into the cache. Its owner has claimed the source.
type download struct {
	request
	path    string
	limit   int64
	resumed bool // its bytes came in more than one answer
	digests digests
}

// download fetches and hashes a file. One that was cut off stays for the next
// call to resume. The caller must check the digests want and also, unless they are empty.
func (s *Store) download(ctx context.Context, task *ui.Task, src source, address string, want, also digest) (*download, error) {
	limit, err := s.limit()
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(s.downloadDir(), 0o700); err != nil {
		return nil, err
	}
	d := &download{
		request: request{url: withSecrets(address, src.origin), verified: want != "" || also != ""},
		path:    filepath.Join(s.downloadDir(), fileKey(Public(src.origin)+" "+Public(address))+".part"),
		limit:   limit,
	}
	wait := task.Wait("")
	defer wait.End()
	for mayRestart := true; ; mayRestart = false {
		wait.Set("downloading " + src.name)
		if err := d.complete(ctx, task, s.web, wait); err != nil {
			if _, cut := errors.AsType[*retry.Transient](err); !cut && ctx.Err() == nil || d.size() == 0 {
				d.discard()
			}
			return nil, err
		}
		wait.Set("verifying " + src.name)
		if d.digests, err = hashFile(ctx, wait, d.path, also); err != nil {
			return nil, err
		}
		if !mayRestart || !d.resumed || !d.verified || d.digests.has(want) || d.digests.has(also) {
			return d, nil
		}
		task.Sayf("the resumed download does not match its checksum; starting it again")
		d.discard()
	}
}

func (d *download) notePath() string { return d.path + ".json" }

func (d *download) discard() {
	_ = os.Remove(d.path)
	_ = os.Remove(d.notePath())
}

func (d *download) size() int64 {
	info, err := os.Stat(d.path)
	if err != nil {
		return 0
	}
	return info.Size()
}

func (d *download) complete(ctx context.Context, task *ui.Task, web *client, wait *ui.Wait) error {
	furthest := d.size()
	return retry.Do(ctx, task, web.backoff, func() error {
		err := d.attempt(ctx, web, wait)
		if fault, ok := errors.AsType[*retry.Transient](err); ok && d.size() > furthest {
			fault.Advanced, furthest = true, d.size()
		}
		return err
	})
}

var errCannotResume = errors.New("the server cannot resume")

func (d *download) attempt(ctx context.Context, web *client, wait *ui.Wait) error {
	// With neither a validator nor a digest, the halves of two different files could be joined unseen.
	var note partial
	if have := d.size(); have > 0 && state.Read(d.notePath(), &note) == nil && (note.Validator != "" || d.verified) {
		if err := d.resume(ctx, web, wait, have, note); !errors.Is(err, errCannotResume) {
			return err
		}
	}
	return web.get(ctx, d.request, func(resp *http.Response) error { return d.begin(resp, wait) })
}

func (d *download) resume(ctx context.Context, web *client, wait *ui.Wait, have int64, note partial) error {
	req := d.request
	req.header = http.Header{"Range": {fmt.Sprintf("bytes=%d-", have)}}
	if note.Validator != "" {
		req.header.Set("If-Range", note.Validator)
	}
	return web.get(ctx, req, func(resp *http.Response) error {
		span := resp.Header.Get("Content-Range")
		switch resp.StatusCode {
		case http.StatusPartialContent:
			var first, last, total int64
			_, err := fmt.Sscanf(span, "bytes %d-%d/%d", &first, &last, &total)
			// Some servers honour Range and ignore If-Range.
			changed := !d.verified && validator(resp) != note.Validator
			if err != nil || first != have || changed || note.Total >= 0 && total != note.Total {
				return errCannotResume
			}
			d.resumed = true
			return d.receive(resp.Body, wait, have, total)
		case http.StatusRequestedRangeNotSatisfiable:
			if d.verified && span == fmt.Sprintf("bytes */%d", have) {
				d.resumed = true
				return nil
			}
			return errCannotResume
		case http.StatusBadRequest, http.StatusNotImplemented, http.StatusPreconditionFailed:
			return errCannotResume
		}
		return d.begin(resp, wait)
	})
}

// begin takes an answer that holds the file from its start.
func (d *download) begin(resp *http.Response, wait *ui.Wait) error {
	if resp.StatusCode != http.StatusOK {
		return refused(d.url, resp)
	}
	// The old bytes go before the new note is written, so a note never describes another file's.
	d.resumed = false
	if err := os.WriteFile(d.path, nil, 0o600); err != nil {
		return err
	}
	if err := state.Write(d.notePath(), &partial{Validator: validator(resp), Total: resp.ContentLength}); err != nil {
		return err
	}
	return d.receive(resp.Body, wait, 0, resp.ContentLength)
}

func validator(resp *http.Response) string {
	if tag := resp.Header.Get("ETag"); tag != "" && !strings.HasPrefix(tag, "W/") {
		return tag
	}
	return resp.Header.Get("Last-Modified")
}

func (d *download) receive(body io.Reader, wait *ui.Wait, have, total int64) error {
	if total > d.limit {
		return tooLarge(d.limit)
	}
	file, err := os.OpenFile(d.path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	wait.Bytes(have, total)
	n, err := io.CopyBuffer(io.MultiWriter(file, wait), io.LimitReader(body, d.limit-have+1), make([]byte, copyBuffer))
	if closeErr := file.Close(); err == nil {
		err = closeErr
	}
	switch {
	case err != nil:
		return err
	case have+n > d.limit:
		return tooLarge(d.limit)
	case have+n < total:
		return networkFault(d.url, io.ErrUnexpectedEOF)
	}
	return nil
}
