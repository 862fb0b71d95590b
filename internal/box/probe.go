package box

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"devbox/internal/ui"
)

// Probe checks, without downloading it, that a remote box is served, begins
// like an image and is listed by its checksum source. It stores nothing.
func (s *Store) Probe(ctx context.Context, task *ui.Task, ref Ref) error {
	src, err := s.resolve(ref)
	if err != nil {
		return err
	}
	if !src.remote() {
		return fmt.Errorf("box %s is not downloaded from anywhere", src.name)
	}
	if src.checksum == "" {
		return fmt.Errorf("box %s has no checksum source", src.name)
	}
	if _, err := s.published(ctx, task, src.checksum, urlFile(src.origin)); err != nil {
		return about(src.name, err)
	}
	wait := task.Wait("asking for " + urlFile(src.origin))
	defer wait.End()
	req := request{url: src.origin, verified: true, header: http.Header{"Range": {fmt.Sprintf("bytes=0-%d", headSize-1)}}}
	return about(src.name, s.web.retry(ctx, task, func() error {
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
	}))
}
