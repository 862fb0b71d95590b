package folder

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"io"
	"maps"
	"slices"

	"devbox/internal/guest"
)

const (
	// fillScript lets pass only a folder that is there, empty and the user's.
	fillScript = `cd "$1" 2>/dev/null && [ -w . ] || exit 66
for name in * .[!.]* ..?*; do if [ -e "$name" ] || [ -L "$name" ]; then exit 66; fi; done
`
	fillRefused = 66
)

// Fill is Run for a guest that is never synced again. It keeps no record, and so needs one process there instead of ten.
func (s Sync) Fill(ctx context.Context, r guest.Runner) (Result, error) {
	sy, err := s.start(r)
	if err == nil {
		_, err = sy.tree.refresh(ctx, ".")
	}
	if err != nil {
		return Result{}, err
	}
	for _, e := range sy.tree.entries {
		if e.kind == directory && e.mode&0o700 != 0o700 { // BusyBox's tar can neither fill such a folder nor lock it later
			return s.Run(ctx, r)
		}
	}
	script := fillScript
	if len(sy.tree.entries) > 0 { // BusyBox refuses an archive with no members
		script += unpackScript
	}
	var result Result
	reader, writer := io.Pipe()
	packed := make(chan error, 1)
	go func() {
		var err error
		result.Copied, err = sy.tree.pack(writer)
		_ = writer.Close()
		packed <- err
	}()
	err = r.Run(ctx, guest.Command{Script: script, Args: []string{sy.Guest}, Stdin: reader})
	reader.CloseWithError(errHungUp)
	if packErr := <-packed; packErr != nil && !errors.Is(packErr, errHungUp) {
		err = packErr
	}
	if exit, ok := errors.AsType[*guest.ExitError](err); ok && exit.Status == fillRefused {
		return s.Run(ctx, r)
	}
	if err != nil {
		return Result{}, sy.explain(err)
	}
	return result, nil
}

// pack writes a whole archive, and counts its files. Each folder comes again at the end, for its time.
func (t *tree) pack(w io.Writer) (files int, err error) {
	buffer := bufio.NewWriterSize(w, 256<<10)
	archive := tar.NewWriter(buffer)
	var folders []string
	for _, name := range slices.Sorted(maps.Keys(t.entries)) {
		e := t.entries[name]
		if e.kind == directory {
			folders = append(folders, name)
			err = archive.WriteHeader(header(name, e))
		} else if e, err = packFile(archive, t.path(name), name, false); e.kind != absent {
			files++
		}
		if err != nil {
			return 0, err
		}
	}
	for _, name := range slices.Backward(folders) {
		if err := archive.WriteHeader(header(name, t.entries[name])); err != nil {
			return 0, err
		}
	}
	return files, errors.Join(archive.Close(), buffer.Flush())
}
