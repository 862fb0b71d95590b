package fake

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"devbox/internal/agent"
	"devbox/internal/guest"
	"devbox/internal/trace"
	"devbox/internal/tree"
)

// A guest's shared folders are real files below World.Dir, and the real agent keeps them.

// Path is where a guest's path is on this computer.
func (w *World) Path(vm *VM, guestPath string) string {
	return filepath.Join(w.Dir, vm.files, guestPath)
}

// copyFiles returns the name of a new copy of a guest's files.
func (w *World) copyFiles(from string) string {
	w.lastFiles++
	name := fmt.Sprint("files-", w.lastFiles)
	if w.Dir == "" {
		return name
	}
	err := os.RemoveAll(filepath.Join(w.Dir, name))
	if _, missing := os.Stat(filepath.Join(w.Dir, from)); from != "" && missing == nil {
		err = errors.Join(err, CopyTree(filepath.Join(w.Dir, name), filepath.Join(w.Dir, from)))
	}
	if err != nil {
		w.Wrongs = append(w.Wrongs, err.Error())
	}
	return name
}

// CopyTree copies a folder, with the modes of its files.
func CopyTree(to, from string) error {
	return errors.Join(os.CopyFS(to, os.DirFS(from)), filepath.Walk(from, func(path string, info os.FileInfo, err error) error {
		if err != nil || info.Mode()&os.ModeSymlink != 0 {
			return err
		}
		return os.Chmod(to+strings.TrimPrefix(path, from), info.Mode())
	}))
}

// copyOf is a guest that shares nothing with the original.
func (w *World) copyOf(g Guest) Guest {
	g.files = w.copyFiles(g.files)
	return g
}

func writeFile(path, text string) error {
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644))
}

func isAgent(c guest.Command) bool { return strings.Contains(c.Script, `exec "$agent" serve`) }

// serveAgent can be cut short before each of the agent's replies.
func (l *login) serveAgent(ctx context.Context, c guest.Command) error {
	var server agent.Server
	alive := func() error {
		return l.onVM(ctx, "agent", func(vm *VM) error {
			if server.Root != "" {
				return nil
			}
			server = agent.Server{Root: l.world.Path(vm, "/"), Home: "/home/user", User: tree.Owner{User: os.Getuid(), Group: os.Getgid()}}
			server.StartTracer = func([]string) (trace.Tracer, error) { return l.world.startTracer(vm) }
			return writeFile(l.world.Path(vm, "/proc/sys/kernel/random/boot_id"), fmt.Sprint(vm.boots))
		})
	}
	if err := alive(); err != nil {
		return err
	}
	return server.Serve(ctx, c.Stdin, checkedWriter{c.Stdout, alive})
}

type checkedWriter struct {
	to    io.Writer
	check func() error
}

func (w checkedWriter) Write(p []byte) (int, error) {
	if err := w.check(); err != nil {
		return 0, err
	}
	return w.to.Write(p)
}
