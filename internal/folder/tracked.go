package folder

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"devbox/internal/ui"
)

// CopyTracked copies the files that git tracks in the checkout that holds dir, as they are now. Each keeps its whole path, below root.
func CopyTracked(ctx context.Context, dir, root string) error {
	top := worktreeOf(dir)
	if top == "" {
		return ui.Errorf("%s is in no git repository, so devbox cannot tell its files from private ones", dir).
			WithHint("run `git init` there, and `git add` what the team may see.")
	}
	list, err := git(ctx, top, "", "-c", "core.fsmonitor=false", "ls-files", "-z", "--recurse-submodules")
	if err == nil {
		err = os.MkdirAll(root+top, 0o777)
	}
	if err != nil {
		return err
	}
	copied, err := os.OpenRoot(root + top)
	if err != nil {
		return err
	}
	defer func() { _ = copied.Close() }()
	for name := range strings.SplitSeq(strings.TrimSuffix(list, "\x00"), "\x00") {
		if err := errors.Join(ctx.Err(), copyTracked(copied, top, name)); err != nil {
			return err
		}
	}
	return nil
}

// copyTracked skips a file that has been deleted, or that is now reached through a symlink.
func copyTracked(to *os.Root, top, name string) error {
	path := filepath.Join(top, name)
	info, err := os.Lstat(path)
	if parent, _ := filepath.EvalSymlinks(filepath.Dir(path)); parent != filepath.Dir(path) || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil {
		err = copyFolders(to, top, filepath.Dir(name))
	}
	switch {
	case err != nil:
		return err
	case info.Mode()&fs.ModeSymlink != 0:
		target, err := os.Readlink(path)
		return errors.Join(err, to.Symlink(target, name))
	case !info.Mode().IsRegular():
		return nil
	}
	from, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = from.Close() }()
	file, err := to.Create(name)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, from)
	return errors.Join(err, file.Chmod(info.Mode().Perm()), file.Close())
}

// copyFolders makes a folder and those above it, with the modes that steps would find in the real ones.
func copyFolders(to *os.Root, top, name string) error {
	if _, err := to.Lstat(name); err == nil {
		return nil
	}
	info, err := os.Stat(filepath.Join(top, name))
	if err != nil {
		return err
	}
	return errors.Join(copyFolders(to, top, filepath.Dir(name)), to.Mkdir(name, 0o700), to.Chmod(name, info.Mode().Perm()|0o700))
}
