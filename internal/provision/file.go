package provision

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"devbox/internal/devfile"
	"devbox/internal/folder"
	"devbox/internal/guest"
	"devbox/internal/lazy"
	"devbox/templates"
)

type file struct {
	source, text, destination, mode, owner string
}

var (
	modePattern  = lazy.Regexp(`^0?[0-7]{3,4}$`)
	ownerPattern = lazy.Regexp(`^\w[\w.-]*(:\w[\w.-]*)?$`)
)

func decodeFile(b *devfile.Block) Step {
	f := &file{
		source: b.Path("source"), text: b.String("content", ""), destination: b.String("destination", "unknown"),
		mode: b.String("mode", ""), owner: b.String("owner", ""),
	}
	oneOf(b, "source", "content")
	b.Require("destination")
	if f.destination == "" || b.Has("content") && strings.HasSuffix(f.destination, "/") {
		b.Faultf("destination", "destination must name a file in the guest")
	}
	if f.mode != "" && !modePattern().MatchString(f.mode) {
		b.Faultf("mode", "mode %q is not octal", f.mode).WithHint(`write it as "0644".`)
	}
	if f.owner != "" && !ownerPattern().MatchString(f.owner) {
		b.Faultf("owner", "owner %q is not USER or USER:GROUP", f.owner)
	}
	return f
}

// content leaves out times, so that a fresh checkout copies nothing again.
func (f *file) content(w io.Writer) error {
	_, _ = fmt.Fprintf(w, "%q %q %q %q", f.text, f.destination, f.mode, f.owner)
	if f.source == "" {
		return nil
	}
	root, err := filepath.EvalSymlinks(f.source)
	if err != nil {
		return err
	}
	return filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		link, _ := os.Readlink(path)
		_, _ = fmt.Fprintf(w, "%q %s %q", strings.TrimPrefix(path, root), info.Mode(), link)
		if !info.Mode().IsRegular() {
			return nil
		}
		return copyFile(w, path)
	})
}

// listSource visits the regular files that the step brings.
func (f *file) listSource(visit func(path string, size int64)) {
	root, err := filepath.EvalSymlinks(f.source)
	if f.source == "" || err != nil {
		return
	}
	_ = filepath.Walk(root, func(path string, info fs.FileInfo, err error) error { // content reports the errors
		if err == nil && info.Mode().IsRegular() {
			visit(f.source+strings.TrimPrefix(path, root), info.Size())
		}
		return err
	})
}

func copyFile(w io.Writer, path string) error {
	in, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = in.Close() }()
	_, err = io.Copy(w, in)
	return err
}

func (f *file) RunIn(ctx context.Context, g Guest) error {
	function, name, mode, size := "put_file", "", "0644", int64(len(f.text))
	write := func(w io.Writer) error {
		_, err := io.WriteString(w, f.text)
		return err
	}
	if f.source != "" {
		info, err := os.Stat(f.source)
		if err != nil {
			return err
		}
		name, mode, size = info.Name(), fmt.Sprintf("%o", info.Mode().Perm()), info.Size()
		write = func(w io.Writer) error { return copyFile(w, f.source) }
		if info.IsDir() {
			function, mode = "put_folder", ""
			write = func(w io.Writer) error { return folder.Pack(w, f.source) }
		}
	}
	if f.mode != "" {
		mode = f.mode
	}
	reader, writer := io.Pipe()
	defer func() { _ = reader.Close() }()
	go func() { writer.CloseWithError(write(writer)) }()
	return g.Run(ctx, guest.Command{
		Script: templates.Guest("base") + templates.Guest("put") + "home=~" + g.User + "\n" + function + ` "$home" "$@"`,
		Args:   []string{g.User, f.destination, f.owner, mode, name, fmt.Sprint(size)},
		Root:   true, Stdin: reader, Windows: f.onWindows(function, name, reader),
	})
}
