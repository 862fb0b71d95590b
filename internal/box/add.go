package box

import (
	"cmp"
	"context"
	"io"
	"slices"

	"devbox/internal/ui"
)

// CheckNewName reports whether Add or Import would take name. With replace,
// it may be an added box's name, or hide one of the catalog's.
func (s *Store) CheckNewName(name string, replace bool) error {
	if !validName().MatchString(name) {
		return ui.Errorf("%q cannot name a box", name).WithHint("use letters, digits and . _ + -, in up to three parts, such as team/base.")
	}
	records, err := s.records()
	if err != nil || replace {
		return err
	}
	if err := checkFree(records, name); err != nil {
		return err
	}
	all, err := s.catalog()
	if _, taken := all[name]; taken {
		return ui.Errorf("box %s already exists in the catalog", name).WithHint("choose another name, or pass -f to hide the catalog's box.")
	}
	return err
}

func checkFree(records []record, name string) error {
	if slices.ContainsFunc(records, func(r record) bool { return r.named() && r.Name == name }) {
		return ui.Errorf("box %s already exists", name).WithHint("choose another name, or pass -f to replace it. Existing machines do not change.")
	}
	return nil
}

// Add fetches ref and gives it a name. ref.Arch is recorded unless the box states its own.
func (s *Store) Add(ctx context.Context, task *ui.Task, name string, ref Ref, replace bool) (Image, error) {
	if err := s.CheckNewName(name, replace); err != nil {
		return Image{}, err
	}
	src, err := s.resolve(ref)
	if err != nil {
		return Image{}, err
	}
	return s.name(ctx, task, name, Public(src.origin), replace, func() (r record, err error) {
		switch {
		case src.kind == KindAdded:
			r, err = s.added(ctx, task, src)
		case src.remote():
			r, err = s.latest(ctx, task, src, src.offer())
		default:
			r, err = s.local(ctx, task, src)
		}
		r = src.describe(r)
		r.Meta.Arch = cmp.Or(r.Meta.Arch, ref.Arch)
		return r, about(src.name, err)
	})
}

// Import stores the qcow2 image that write streams, and gives it a name.
func (s *Store) Import(ctx context.Context, task *ui.Task, name string, meta Meta, replace bool, write func(io.Writer) error) (Image, error) {
	if err := s.CheckNewName(name, replace); err != nil {
		return Image{}, err
	}
	origin := "import " + name
	return s.name(ctx, task, name, origin, replace, func() (record, error) {
		r, err := s.stage(ctx, task, origin, "storing "+name, func(u *unpacker) (contents, error) {
			disk, err := u.write(func(w io.Writer) error { return write(io.MultiWriter(w, u.wait)) }, "")
			if err == nil {
				disk, err = inspect(ctx, disk)
			}
			return contents{[]Disk{disk}, meta}, err
		})
		return r, about(name, err)
	})
}

// name files what obtain returns under name. A box that it replaces stays, nameless, until it is pruned.
func (s *Store) name(ctx context.Context, task *ui.Task, name, origin string, replace bool, obtain func() (record, error)) (Image, error) {
	unhold, err := s.Hold(ctx, task)
	if err != nil {
		return Image{}, err
	}
	defer unhold()
	release, err := s.claim(ctx, task, origin)
	if err != nil {
		return Image{}, err
	}
	defer release()
	r, err := obtain()
	if err != nil {
		return Image{}, err
	}
	// Without URL and Stamp, Get never takes this record, with the user's word on its architecture, for its origin's.
	r.Kind, r.Name, r.For, r.URL, r.Stamp = KindAdded, name, "", "", ""
	err = s.edit(ctx, task, func(records []record) ([]record, error) {
		if err := checkFree(records, name); err != nil && !replace {
			return nil, err
		}
		for i, old := range records {
			records[i].Replaced = old.Replaced || old.named() && old.Name == name
		}
		return append(slices.DeleteFunc(records, r.supersedes), r), nil
	})
	if err != nil {
		return Image{}, err
	}
	return s.image(r), nil
}

func (s *Store) added(ctx context.Context, task *ui.Task, src source) (record, error) {
	r := src.added
	if !s.intact(r) {
		return r, ui.Errorf("its image is missing from %s, or damaged", s.imageDir()).WithHint("add it again: devbox box add -f %s SOURCE", src.name)
	}
	if literal, _ := parseDigest(src.checksum); string(literal) == r.Disks[0].Digest {
		return r, nil
	}
	err := s.verifyLocal(ctx, task, src, &r)
	return r, err
}
