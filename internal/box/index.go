package box

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"devbox/internal/state"
	"devbox/internal/ui"
)

// index names the files in the store. Of several versions of one box, the last is the newest.
type index struct {
	state.Versioned
	Boxes []record `json:"boxes"`
}

// record is one version of one box.
type record struct {
	Kind     string `json:"kind"`
	Name     string `json:"name"`
	For      string `json:"for,omitempty"`      // the architecture that it was fetched for
	Replaced bool   `json:"replaced,omitempty"` // its added name now stands for another image

	Origin    string `json:"origin,omitempty"`    // the URL or path that the name led to
	URL       string `json:"url,omitempty"`       // what was downloaded; Origin may be Vagrant metadata
	Checksums string `json:"checksums,omitempty"` // the checksum file that vouched for it
	Stamp     string `json:"stamp,omitempty"`     // changes whenever a local Origin does

	Digests digests `json:"digests"`       // of the file as it came, before unpacking
	Pin     digest  `json:"pin,omitempty"` // the one of Digests for a lock file

	Disks []Disk `json:"disks"`
	Meta  Meta   `json:"meta"`
}

func (r record) named() bool { return r.Kind == KindAdded && !r.Replaced }

// supersedes reports whether r leaves nothing worth keeping of old.
func (r record) supersedes(old record) bool {
	return r.Kind == old.Kind && r.Name == old.Name && r.For == old.For &&
		slices.EqualFunc(r.Disks, old.Disks, func(a, b Disk) bool { return a.Digest == b.Digest }) &&
		(r.URL == "" || r.Digests.has(old.Digests[0]))
}

func (r record) valid() bool {
	return len(r.Disks) > 0 && len(r.Digests) > 0 && !slices.ContainsFunc(r.Disks, func(d Disk) bool {
		return !strongDigest().MatchString(d.Digest) || !slices.Contains([]Format{QCOW2, Raw, OVA}, d.Format)
	})
}

func (s *Store) diskPath(d Disk) string {
	return filepath.Join(s.imageDir(), strings.TrimPrefix(d.Digest, "sha256:")+"."+string(d.Format))
}

func (s *Store) image(r record) Image {
	disks := slices.Clone(r.Disks)
	for i := range disks {
		disks[i].Path = s.diskPath(disks[i])
	}
	img := Image{Disk: disks[0], Firmware: r.Meta.Firmware, Arch: r.Meta.Arch, Vagrant: r.Meta.Vagrant, LoginKey: r.Meta.LoginKey}
	img.Extra = append(img.Extra, disks[1:]...)
	return img
}

// intact reports whether the record's files are there, at their full size.
func (s *Store) intact(r record) bool {
	return !slices.ContainsFunc(r.Disks, func(d Disk) bool {
		info, err := os.Stat(s.diskPath(d))
		return err != nil || info.Size() != d.Size
	})
}

func (s *Store) records() ([]record, error) {
	var doc index
	err := state.Read(s.indexPath(), &doc)
	if err == nil && slices.ContainsFunc(doc.Boxes, func(r record) bool { return !r.valid() }) {
		err = fmt.Errorf("%s is %w: a box has no proper digest", s.indexPath(), state.ErrDamaged)
	}
	for i, r := range doc.Boxes { // an earlier release has stored queries
		doc.Boxes[i].Name, doc.Boxes[i].Origin, doc.Boxes[i].URL, doc.Boxes[i].Checksums = Public(r.Name), Public(r.Origin), Public(r.URL), Public(r.Checksums)
	}
	switch {
	case err == nil || errors.Is(err, fs.ErrNotExist):
		return doc.Boxes, nil
	case errors.Is(err, state.ErrDamaged):
		return nil, ui.Errorf("%w", err).
			WithHint("restore that file or delete it. The images stay in %s, and `devbox box add` can name them again until the next prune.", s.imageDir())
	}
	return nil, err
}

// cached returns the newest intact record that matches, or nil.
func (s *Store) cached(matches func(record) bool) (*record, error) {
	records, err := s.records()
	for _, r := range slices.Backward(records) {
		if matches(r) && s.intact(r) {
			return &r, nil
		}
	}
	return nil, err
}

func (s *Store) downloaded(want digest) (*record, error) {
	return s.cached(func(r record) bool { return r.Kind != KindVagrant && r.Digests.has(want) })
}

// downloadedFor also heeds the architecture where one digest stands for several, as that of a registry's index does.
func (s *Store) downloadedFor(src source, want digest) (*record, error) {
	if src.kind != KindRegistry {
		return s.downloaded(want)
	}
	return s.cached(func(r record) bool { return r.Kind == KindRegistry && r.For == src.arch && r.Digests.has(want) })
}

// edit changes the index, one writer at a time.
func (s *Store) edit(ctx context.Context, task *ui.Task, change func([]record) ([]record, error)) error {
	release, err := s.home.Lock("box-index").Acquire(ctx, task)
	if err != nil {
		return err
	}
	defer release()
	records, err := s.records()
	if err != nil {
		return err
	}
	if records, err = change(records); err != nil {
		return err
	}
	return state.Write(s.indexPath(), &index{Boxes: records})
}

// saveNewest records r as the newest version of its box.
func (s *Store) saveNewest(ctx context.Context, task *ui.Task, r record) error {
	return s.edit(ctx, task, func(records []record) ([]record, error) {
		return append(slices.DeleteFunc(records, r.supersedes), r), nil
	})
}

// saveKnown records r, which a pin asked for, without making it the newest.
func (s *Store) saveKnown(ctx context.Context, task *ui.Task, r record) error {
	if records, err := s.records(); err != nil || slices.ContainsFunc(records, r.supersedes) {
		return err
	}
	return s.edit(ctx, task, func(records []record) ([]record, error) {
		return slices.Insert(slices.DeleteFunc(records, r.supersedes), 0, r), nil
	})
}
