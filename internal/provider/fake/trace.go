package fake

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"devbox/internal/trace"
)

// useFile does what a step might in /project, and tells the tracer as a kernel would. What a step learns becomes
// the name of a file in the guest.
//
//	read:NAME, find:NAME, list:NAME   learn the content, whether it exists, or what a folder holds
//	put:NAME:TEXT, add:NAME:TEXT      write and append
//	mode:NAME, remove:NAME            make executable, and remove
//	take:NAME                         moves it out of the folder, and learns all that it holds
func (w *World) useFile(vm *VM, argument string) error {
	words := strings.SplitN(argument+"::", ":", 4)
	how, name, text := words[0], words[1], words[2]
	file := w.Path(vm, path.Join("/project", name))
	use := map[string]trace.Use{"find": trace.Found, "mode": trace.Found, "remove": trace.Found, "put": trace.Overwritten, "take": trace.Moved}[how]
	if use == 0 {
		use = trace.Opened
	}
	vm.touches = slices.Concat(vm.touches, []trace.Touch{{Path: path.Join("/project", name), Use: use}})
	var learnt string
	var err error
	switch how {
	case "read":
		var content []byte
		content, err = os.ReadFile(file)
		learnt = string(content)
	case "find":
		_, err = os.Lstat(file)
	case "list":
		var entries []os.DirEntry
		entries, err = os.ReadDir(file)
		learnt = fmt.Sprint(entries)
	case "put", "add":
		if content, _ := os.ReadFile(file); how == "add" {
			text = string(content) + text
		}
		err = os.WriteFile(file, []byte(text), 0o644)
	case "mode":
		err = os.Chmod(file, 0o755)
	case "remove":
		if info, _ := os.Lstat(file); info != nil && !info.IsDir() {
			err = os.Remove(file)
		}
	case "take":
		learnt, err = fmt.Sprint(ListFiles(file)), os.RemoveAll(file)
	default:
		return errors.New("there is no fake-file " + how)
	}
	if how != "put" || err != nil {
		vm.Cache = slices.Concat(vm.Cache, []string{fmt.Sprintf("%s=%q,%t", argument, learnt, err == nil)})
	}
	return nil
}

// ListFiles describes a file, or all in a folder but devbox's own.
func ListFiles(root string) (lines []string) {
	info, err := os.Lstat(root)
	if err != nil {
		return nil
	}
	if content, _ := os.ReadFile(root); !info.IsDir() {
		return []string{fmt.Sprintf(" %o %q", info.Mode(), content)}
	}
	entries, _ := os.ReadDir(root)
	for _, entry := range entries {
		if entry.Name() != ".devbox" {
			for _, line := range ListFiles(path.Join(root, entry.Name())) {
				lines = append(lines, "/"+entry.Name()+line)
			}
		}
	}
	return append(lines, "/")
}

// tracer implements trace.Tracer.
type tracer struct {
	world *World
	vm    *VM
}

func (w *World) startTracer(vm *VM) (trace.Tracer, error) {
	if w.Blind {
		return nil, errors.New("the kernel has no probes")
	}
	t := tracer{w, vm}
	_, err := t.Take()
	return t, err
}

func (t tracer) Take() (touches []trace.Touch, err error) {
	err = t.world.take(func() error {
		touches, t.vm.touches = t.vm.touches, nil
		return nil
	})
	return touches, err
}

func (tracer) Rearm() error { return nil }

func (tracer) Close() {}
