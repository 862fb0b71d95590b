package box

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"devbox/internal/retry"
	"devbox/internal/ui"
)

// Probe checks, without downloading it, that a remote box is served, begins like an image, is
// listed by its checksum source, and has a dated address if it needs one. It stores nothing.
func (s *Store) Probe(ctx context.Context, task *ui.Task, ref Ref) error {
	src, err := s.resolve(ref)
	if err != nil {
		return err
	}
	want, err := s.published(ctx, task, src.checksum, urlPath(src.origin))
	if err == nil {
		err = s.checkServed(ctx, task, src.origin)
	}
	if err == nil && changing(src.origin) && s.datedAddress(ctx, task, src.origin, src.checksumURL(), want) == "" {
		err = errors.New("its current build has no dated address that devbox can find")
	}
	return about(src.name, err)
}

func (s *Store) checkServed(ctx context.Context, task *ui.Task, address string) error {
	wait := task.Wait("asking for " + ui.Printable(urlFile(address)))
	defer wait.End()
	req := request{url: address, verified: true, header: http.Header{"Range": {fmt.Sprintf("bytes=0-%d", headSize-1)}}}
	return retry.Do(ctx, task, s.web.backoff, func() error {
		return s.web.get(ctx, req, func(resp *http.Response) error {
			if resp.StatusCode != http.StatusOK && resp.StatusCode != http.StatusPartialContent {
				return refused(req.url, resp)
			}
			head, err := io.ReadAll(io.LimitReader(resp.Body, headSize))
			if err != nil {
				return err
			}
			if sniff(head) == unknownContent {
				return errors.New(Public(req.url) + " is " + describe(head))
			}
			return nil
		})
	})
}
