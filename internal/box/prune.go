package box

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"devbox/internal/ui"
)

// Entry is one version of a box in the store.
type Entry struct {
	Name   string `json:"name"`
	Kind   string `json:"kind"`
	Arch   string `json:"arch"`
	Digest string `json:"digest"` // its Image.Digest
	Size   int64  `json:"size"`   // of all its files
	// Old marks a version that a newer one of the same name has followed.
	Old bool `json:"old"`

	users Users // set by Unused, so that Prune can ask again
}

// Users returns the names of the machines built on an Image.Digest. It must
// give the present answer at each call. Nothing is removed after an error.
type Users func(digest string) ([]string, error)

func (r record) entry() Entry {
	e := Entry{Name: r.Name, Kind: r.Kind, Arch: cmp.Or(r.Meta.Arch, r.For), Digest: r.Disks[0].Digest}
	for _, d := range r.Disks {
		e.Size += d.Size
	}
	return e
}

// List returns the boxes in the store by name, the newest version first.
func (s *Store) List() ([]Entry, error) { return s.list(func(record) bool { return true }) }

func (s *Store) list(keep func(record) bool) ([]Entry, error) {
	records, err := s.records()
	entries := []Entry{}
	for i, r := range slices.Backward(records) {
		if e := r.entry(); keep(r) {
			e.Old = slices.ContainsFunc(records[i+1:], func(n record) bool { return n.Kind == r.Kind && n.Name == r.Name && n.For == r.For })
			entries = append(entries, e)
		}
	}
	slices.SortStableFunc(entries, func(a, b Entry) int { return cmp.Compare(a.Name, b.Name) })
	return entries, err
}

// Unused lists what Prune should remove: boxes that no machine uses and no added name stands for.
func (s *Store) Unused(users Users) ([]Entry, error) {
	entries, err := s.list(func(r record) bool { return !r.named() })
	var unused []Entry
	for _, e := range entries {
		machines, err := users(e.Digest)
		if err != nil {
			return nil, err
		}
		if len(machines) == 0 {
			e.users = users
			unused = append(unused, e)
		}
	}
	return unused, err
}

// Remove deletes every version of the box called name, which may be a URL or a
// path too. If a machine uses one of them, it deletes nothing. An added name
// that hides another box goes alone.
func (s *Store) Remove(ctx context.Context, task *ui.Task, name string, users Users) error {
	name = Public(name)
	path, _ := filePath(name, "")
	return s.drop(ctx, task, func(records []record) (func(record) bool, error) {
		added := slices.ContainsFunc(records, func(r record) bool { return r.named() && r.Name == name })
		doomed := func(r record) bool {
			if added {
				return r.Kind == KindAdded && r.Name == name
			}
			return r.Name == name || r.Kind == KindPath && r.Name == path
		}
		var names, machines []string
		for _, r := range records {
			names = append(names, r.Name)
			if !doomed(r) {
				continue
			}
			using, err := users(r.Disks[0].Digest)
			if err != nil {
				return nil, err
			}
			machines = append(machines, using...)
		}
		if !slices.ContainsFunc(records, doomed) {
			return nil, ui.Errorf("no box %q is stored%s", name, ui.DidYouMean(name, names)).WithHint("`devbox box list` shows what is.")
		}
		if slices.Sort(machines); len(machines) > 0 {
			return nil, ui.Errorf("box %s is in use by %s", name, strings.Join(slices.Compact(machines), ", ")).
				WithHint("destroy those machines first. `devbox box prune` removes just the unused versions.")
		}
		return doomed, nil
	})
}

// Prune removes entries that came from Unused, unless a machine has begun to
// use them since. It also removes what interrupted commands left behind.
func (s *Store) Prune(ctx context.Context, task *ui.Task, entries []Entry) error {
	return s.drop(ctx, task, func([]record) (func(record) bool, error) {
		if err := errors.Join(os.RemoveAll(s.stagingDir()), os.RemoveAll(s.downloadDir()), s.sweepDrafts()); err != nil {
			return nil, err
		}
		return func(r record) bool {
			is := r.entry()
			i := slices.IndexFunc(entries, func(e Entry) bool {
				return e.Kind == is.Kind && e.Name == is.Name && e.Arch == is.Arch && e.Digest == is.Digest
			})
			if i < 0 || r.named() {
				return false
			}
			machines, err := entries[i].users(is.Digest)
			if err != nil {
				task.Warnf("kept %s: %v", r.Name, err)
			} else if len(machines) > 0 {
				task.Warnf("kept %s, which a machine has begun to use", r.Name)
			}
			return err == nil && len(machines) == 0
		}, nil
	}, s.sweepImages)
}

// drop removes the records that choose picks, then the files that only they
// named, then runs the steps in after. No other command is using the store meanwhile.
func (s *Store) drop(ctx context.Context, task *ui.Task, choose func([]record) (func(record) bool, error), after ...func(kept []record) error) error {
	release, err := s.storeLock().Acquire(ctx, task)
	if err != nil {
		return err
	}
	defer release()
	records, err := s.records()
	if err != nil {
		return err
	}
	doomed, err := choose(records)
	if err != nil {
		return err
	}
	var kept []record
	var files []string
	for _, r := range records {
		if doomed(r) {
			files = append(files, s.files(r)...)
		} else {
			kept = append(kept, r)
		}
	}
	// Files go first: on a full disk, the index cannot be written until they have.
	if err := removeExcept(files, s.files(kept...)); err != nil {
		return err
	}
	for _, step := range after {
		if err := step(kept); err != nil {
			return err
		}
	}
	if len(kept) == len(records) {
		return nil
	}
	return s.edit(ctx, task, func([]record) ([]record, error) { return kept, nil })
}

func (s *Store) files(records ...record) []string {
	var paths []string
	for _, r := range records {
		for _, d := range r.Disks {
			paths = append(paths, s.diskPath(d))
		}
	}
	return paths
}

// sweepImages removes images that a killed command never got to name.
func (s *Store) sweepImages(kept []record) error {
	return removeExcept(folderFiles(s.imageDir()), s.files(kept...))
}

// sweepDrafts removes the temporary files of killed writes of the index.
func (s *Store) sweepDrafts() error {
	return removeExcept(slices.DeleteFunc(folderFiles(filepath.Dir(s.indexPath())), func(path string) bool {
		return !strings.HasPrefix(filepath.Base(path), "."+filepath.Base(s.indexPath()))
	}), nil)
}

// folderFiles returns the paths in dir: none if it cannot be read.
func folderFiles(dir string) []string {
	entries, _ := os.ReadDir(dir)
	var paths []string
	for _, entry := range entries {
		paths = append(paths, filepath.Join(dir, entry.Name()))
	}
	return paths
}

func removeExcept(paths, keep []string) error {
	for _, path := range paths {
		if slices.Contains(keep, path) {
			continue
		}
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
