package folder

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"devbox/internal/tree"
)

// Host is what all that a guest writes to this computer goes through.
type Host struct {
	Trash   Trash
	Origins Origins
	// Project is the Devfile's folder, and Private lists more paths that no guest may write.
	Project string
	Private []string
	// Anonymous keeps the user's git name and address from the guest.
	Anonymous bool
}

// hostFolder is a tree that keeps a copy of whatever it replaces or removes, and notes where new content came from.
type hostFolder struct {
	*tree.Tree
	host Host
	// replaced is where this pass's copies go, and kept counts them.
	replaced *bin
	kept     int
	// unfinished holds the files that are only a guest's open file as it was a moment ago. They get no copy.
	unfinished map[string]bool
}

func (h Host) open(path, writer string, filter *tree.Filter) (*hostFolder, error) {
	f := &hostFolder{host: h, replaced: h.Trash.replacedBin(), unfinished: map[string]bool{}}
	options := tree.Options{Filter: filter, Writer: writer, Witness: f}
	var st unix.Stat_t
	if os.Geteuid() == 0 && unix.Stat(path, &st) == nil {
		options.Owner = &tree.Owner{User: int(st.Uid), Group: int(st.Gid)} // under sudo, the files stay the user's
	}
	err := os.MkdirAll(filepath.Dir(string(h.Origins)), 0o700)
	if err != nil {
		return nil, err
	}
	f.Tree, err = tree.Open(path, options)
	return f, err
}

// Leaving implements tree.Witness.
func (f *hostFolder) Leaving(name string, dir int, old tree.Entry) (undo func(), err error) {
	if f.unfinished[name] {
		return func() {}, nil
	}
	path, err := f.replaced.keep(name, dir, old)
	if err != nil {
		return nil, tree.Fault(fmt.Sprintf("no copy of the host's version can be kept in %s: %v", f.replaced.parent, causeOf(err)))
	}
	f.kept++
	return func() {
		f.kept--
		_ = os.Remove(path)
	}, nil
}

func causeOf(err error) error {
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return errno
	}
	return err
}

// Arriving implements tree.Witness.
func (f *hostFolder) Arriving(name string, inode uint64, sum string) error {
	if gitNameOf(name, nil).role == gitObject {
		return nil
	}
	if err := f.host.Origins.add(origin{sum: sum, inode: inode, path: filepath.Join(f.Path(), name)}); err != nil {
		return tree.Fault(fmt.Sprintf("%s cannot be written: %v", f.host.Origins, causeOf(err)))
	}
	return nil
}

// Apply gives nothing a setuid or setgid bit or a time in the future, and returns once all is on the disk.
// A file that a power cut emptied after it was recorded would read as an edit on the host.
func (f *hostFolder) Apply(batch tree.Batch) ([]tree.Outcome, error) {
	now := time.Now().UnixNano()
	for i := range batch.Changes {
		e := &batch.Changes[i].New
		e.Mode, e.Time = e.Mode&0o777|0o400, max(0, min(e.Time, now))
	}
	outcomes, err := f.Tree.Apply(batch)
	if err != nil {
		return nil, err
	}
	touched := map[string]bool{}
	for i, c := range batch.Changes {
		if c.Op == tree.Put && outcomes[i].Fault == "" {
			touched[c.Name], touched[tree.Parent(c.Name)] = c.New.Kind == tree.File, true
		}
	}
	var all errgroup.Group
	all.SetLimit(32) // file systems commit those that wait together
	for name, flushable := range touched {
		if flushable {
			all.Go(func() error { return flush(filepath.Join(f.Path(), name)) })
		}
	}
	return outcomes, all.Wait()
}

func flush(path string) error {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil //nolint:nilerr // It has been replaced already.
	}
	defer func() { _ = file.Close() }()
	if err := file.Sync(); !errors.Is(err, errors.ErrUnsupported) && !errors.Is(err, unix.EINVAL) {
		return err
	}
	return nil
}

// endPass returns the folder that has got copies, or "". The next pass has another.
func (f *hostFolder) endPass() (copiesIn string) {
	if f.kept > 0 {
		copiesIn = f.replaced.dir
		f.host.Trash.Expire()
		f.host.Origins.Compact()
	}
	f.replaced, f.kept = f.host.Trash.replacedBin(), 0
	clear(f.unfinished)
	return copiesIn
}
