package box

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"net"
	"slices"
	"strings"
	"time"

	"devbox/internal/retry"
	"devbox/internal/ui"
)

// offer is a file to download, with the digest that Vagrant metadata gives it, if any.
type offer struct {
	url    string
	digest digest
}

// recent returns the version that was last fetched under the same checksum
// source, and goes to the network only if there is none.
func (s *Store) recent(ctx context.Context, task *ui.Task, src source) (record, error) {
	literal, isLiteral := parseDigest(src.checksum)
	r, err := s.cached(func(r record) bool {
		return r.Origin == Public(src.origin) && r.For == src.arch && r.URL != "" && (src.listed == "" || r.Digests.has(src.listed)) &&
			(src.checksum == "" || r.Digests.has(literal) || !isLiteral && r.Checksums == src.checksumFile())
	})
	if err != nil {
		return record{}, err
	}
	if r == nil {
		return s.latest(ctx, task, src, src.offer())
	}
	r.Pin = cmp.Or(literal, r.Pin)
	return src.own(*r), nil
}

// latest returns what upstream serves now. It downloads nothing if the published digest is in the store.
func (s *Store) latest(ctx context.Context, task *ui.Task, src source, o offer) (r record, err error) {
	if src.kind == KindRegistry {
		return s.pull(ctx, task, src, "")
	}
	name := urlFile(o.url)
	var want digest
	// A checksum is of the box that metadata leads to, so its name must be known first.
	if src.checksum != "" && !strings.HasSuffix(name, ".json") {
		if want, err = s.published(ctx, task, src.checksum, urlPath(o.url)); err != nil {
			return r, err
		}
	}
	if dated := s.datedAddress(ctx, task, o.url, src.checksumURL(), want); dated != "" && o.digest == "" {
		if r, err = s.exactly(ctx, task, src, dated, want); err == nil {
			return src.ownOffered(r, offer{url: dated}, want), nil
		} else if !errors.Is(err, errOtherImage) {
			return r, err
		}
	}
	if want != "" && changing(o.url) {
		task.Warnf("found no permanent URL for %s, so the pinned one may stop working when a new image is published", src.name)
	}
	stored, err := s.downloaded(cmp.Or(want, o.digest))
	if err != nil {
		return r, err
	}
	if stored != nil {
		return src.ownOffered(*stored, o, want), nil
	}

	start := time.Now()
	d, err := s.download(ctx, task, src, o.url, want, o.digest)
	if err != nil {
		return r, err
	}
	defer d.discardUnless(ctx)
	if metadata := readVersions(d.path); metadata != nil && o.url == src.origin {
		build, err := metadata.newest(src.arch)
		if err == nil {
			o, err = build.offer(src.origin)
		}
		if err != nil {
			return r, err
		}
		return s.latest(ctx, task, src, o)
	}
	if want, err = s.verify(ctx, task, src, d, want, o.digest); err != nil {
		return r, err
	}
	if r, err = s.unpackFile(ctx, task, src, d.path, d.digests); err != nil {
		return r, err
	}
	task.Took("downloaded "+src.name, start)
	if want == "" && o.digest == "" {
		task.Warnf("%s has no checksum, so it is trusted on first use and pinned as %s", src.name, r.Digests[0])
	}
	return src.ownOffered(r, o, want), nil
}

// discardUnless removes a whole download, unless the user interrupted what was being done with it.
func (d *download) discardUnless(ctx context.Context) {
	if ctx.Err() == nil {
		d.discard()
	}
}

// ownOffered is own for a download that was checked against want, if that is not empty.
// The pin takes the publisher's algorithm, so that it can be compared with a checksum file.
func (src source) ownOffered(r record, o offer, want digest) record {
	r = src.own(r)
	listed, _ := parseDigest(string(o.digest))
	r.URL, r.Pin, r.Checksums = Public(o.url), cmp.Or(want, listed, r.Digests[0]), src.checksumFile()
	return r
}

// verify checks a download against the source's checksum, which it returns, and against the metadata's.
func (s *Store) verify(ctx context.Context, task *ui.Task, src source, d *download, want, listed digest) (_ digest, err error) {
	if err := refuseWebPage(d.path); err != nil {
		return "", err
	}
	if listed != "" {
		if err := d.digests.verify(listed, Public(src.origin)); err != nil {
			return "", err
		}
	}
	if src.checksum == "" || d.digests.has(want) {
		return want, nil
	}
	// "Latest" may have moved during the download.
	if want, err = s.published(ctx, task, src.checksum, urlPath(d.url)); err != nil {
		return "", err
	}
	return want, d.digests.verify(want, src.authority())
}

var errOtherImage = errors.New("now holds another image")

// pinned returns exactly the download that p names. The digest decides, so it may come from any of its places.
func (s *Store) pinned(ctx context.Context, task *ui.Task, src source, p *pin) (record, error) {
	if src.kind == KindRegistry {
		return s.pull(ctx, task, src, p.Digest)
	}
	var tried []string
	var unreachable error
	if lacksQuery(withSecrets(p.URL, src.origin)) { // only the metadata that led to it has that
		if r, err := s.latest(ctx, task, src, src.offer()); err != nil || r.Digests.has(p.Digest) {
			return src.ownPinned(r, p), err
		}
	}
	for address := range s.places(ctx, task, src, p) {
		r, err := s.exactly(ctx, task, src, address, p.Digest)
		_, flaky := errors.AsType[*retry.Transient](err)
		_, unresolved := errors.AsType[*net.DNSError](err)
		switch {
		case err == nil:
			return src.ownPinned(r, p), nil
		case errors.Is(err, errGone) || errors.Is(err, errOtherImage):
			tried = append(tried, err.Error())
		case flaky || unresolved:
			unreachable = cmp.Or(unreachable, err)
		default:
			return r, err
		}
	}
	if len(tried) == 0 && unreachable != nil {
		return record{}, unreachable
	}
	if unreachable != nil {
		tried = append(tried, unreachable.Error())
	}
	return record{}, ui.Errorf("upstream has moved on: the image that %s pins (%s) is neither cached nor served", LockFileName, p.Digest.short()).
		WithDetail(strings.Join(tried, "\n")).
		WithHint("run `devbox box update` to pin the current image, then commit %s. Existing machines do not change.", LockFileName)
}

// places yields where a pinned image may be, the likeliest first: the user's mirror, the pinned URL, the catalog's.
func (s *Store) places(ctx context.Context, task *ui.Task, src source, p *pin) iter.Seq[string] {
	type place struct{ address, checksums string }
	known := []place{{withSecrets(p.URL, src.origin), withSecrets(withSecrets(p.Checksums, src.checksumURL()), src.origin)}}
	if src.kind == KindCatalog && Public(src.origin) != p.URL {
		known = append(known, place{src.origin, src.checksumURL()})
		if src.mirror && !isBuildOf(p.URL, Public(src.origin)) {
			slices.Reverse(known)
		}
	}
	return func(yield func(string) bool) {
		for _, at := range known {
			var dated string
			if changing(at.address) {
				dated = s.datedAddress(ctx, task, at.address, at.checksums, p.Digest)
			}
			for _, address := range []string{dated, at.address, archivedAddress(at.address)} {
				if address != "" && !lacksQuery(address) && !yield(address) {
					return
				}
			}
		}
	}
}

// exactly returns the file with this digest: from the store, or else from address.
func (s *Store) exactly(ctx context.Context, task *ui.Task, src source, address string, want digest) (record, error) {
	if stored, err := s.downloaded(want); err != nil {
		return record{}, err
	} else if stored != nil {
		return *stored, nil
	}
	// The checksum file can spare the download of a newer build.
	if address == src.origin && changing(address) && src.checksumURL() != "" {
		if now, _ := s.published(ctx, task, src.checksum, urlPath(address)); now.contradicts(want) {
			return record{}, fmt.Errorf("%s %w (%s)", Public(address), errOtherImage, now.short())
		}
	}
	start := time.Now()
	d, err := s.download(ctx, task, src, address, want, "")
	if err != nil {
		return record{}, err
	}
	defer d.discardUnless(ctx)
	if err := refuseWebPage(d.path); err != nil {
		return record{}, err
	}
	if !d.digests.has(want) {
		return record{}, fmt.Errorf("checksum mismatch: %s %w (%s)", Public(address), errOtherImage, d.digests[0].short())
	}
	r, err := s.unpackFile(ctx, task, src, d.path, d.digests)
	if err == nil {
		r.URL = Public(address)
		task.Took("downloaded "+src.name, start)
	}
	return r, err
}
