package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"devbox/internal/state"
	"devbox/internal/ui"
)

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"devbox": main}) }

// isolation keeps a test from the user's data and from any libvirt daemon.
func isolation(dir string) map[string]string {
	return map[string]string{
		"HOME":                dir,
		"DEVBOX_HOME":         filepath.Join(dir, "home"),
		"LIBVIRT_AUTOSTART":   "0",
		"LIBVIRT_DEFAULT_URI": "qemu:///session?socket=/dev/null/none",
	}
}

// TestScripts drives the real main through everything that needs no hypervisor.
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata/script", RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			for name, value := range isolation(env.WorkDir) {
				env.Setenv(name, value)
			}
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"exits": exits, "serve": serve, "image": image, "tree": tree, "record": record, "only-devbox": onlyDevbox,
		},
	})
}

// exits STATUS PROGRAM ARGS... is exec for a program that must end with that status.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	status, err := 0, ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		status, err = exit.ExitCode(), nil
	}
	ts.Check(err)
	if strconv.Itoa(status) != args[0] {
		ts.Fatalf("exit status %d, want %s", status, args[0])
	}
}

// serve DIR serves a folder on loopback, at $URL.
func serve(ts *testscript.TestScript, _ bool, args []string) {
	server := httptest.NewServer(http.FileServer(http.Dir(ts.MkAbs(args[0]))))
	ts.Defer(server.Close)
	ts.Setenv("URL", server.URL)
}

// image FILE TEXT writes a raw disk that holds the text, and FILE.sha256. It sets $SUM.
func image(ts *testscript.TestScript, _ bool, args []string) {
	disk, path := make([]byte, 1<<20), ts.MkAbs(args[0])
	copy(disk[510:], "\x55\xaa"+args[1])
	sum := fmt.Sprintf("%x", sha256.Sum256(disk))
	ts.Check(state.WriteFile(path, disk, 0o644))
	ts.Check(state.WriteFile(path+".sha256", []byte(sum+"  "+filepath.Base(path)+"\n"), 0o644))
	ts.Setenv("SUM", sum)
}

// tree prints the name and the time of all that is in the work folder, but for the file "before".
func tree(ts *testscript.TestScript, _ bool, _ []string) {
	ts.Check(filepath.Walk(ts.Getenv("WORK"), func(path string, info fs.FileInfo, err error) error {
		switch {
		case err != nil:
			return err
		case info.IsDir() && strings.HasPrefix(info.Name(), ".tmp"): // testscript's own
			return filepath.SkipDir
		case info.Name() == "before":
			return nil
		}
		_, err = fmt.Fprintln(ts.Stdout(), path, info.ModTime())
		return err
	}))
}

// record MACHINE SNAPSHOT... saves the record of a machine of the current project, as if it had been created.
func record(ts *testscript.TestScript, _ bool, args []string) {
	dir, err := filepath.EvalSymlinks(ts.MkAbs("."))
	ts.Check(err)
	task := ui.New(os.Stdin, os.Stdout, os.Stderr).Task("test")
	project, err := state.HomeAt(ts.Getenv("DEVBOX_HOME")).ClaimProject(context.Background(), task, dir, "shop")
	ts.Check(err)
	m := project.NewMachine(args[0])
	m.Provider, m.Endpoint, m.Operation = "libvirt", ts.Getenv("LIBVIRT_DEFAULT_URI"), state.Operation{}
	for _, name := range args[1:] {
		m.Snapshots = append(m.Snapshots, state.Snapshot{Name: name, Complete: true})
	}
	ts.Check(m.Save())
}

// only-devbox leaves no other program in PATH.
func onlyDevbox(ts *testscript.TestScript, _ bool, _ []string) {
	path, err := exec.LookPath("devbox")
	ts.Check(err)
	ts.Setenv("PATH", filepath.Dir(path))
}
