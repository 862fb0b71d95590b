package folder

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"devbox/internal/agent"
	"devbox/internal/tree"
)

// connect runs the real agent over pipes. Stop returns once it has ended.
func (r *rig) connect(live bool) (set *Set, stop func()) {
	r.t.Helper()
	ended := make(chan struct{})
	server := agent.Server{Root: r.base, Home: "/home", User: tree.Owner{User: os.Getuid(), Group: os.Getgid()}}
	client, err := agent.Start(context.Background(), func(ctx context.Context, in io.Reader, out io.Writer) error {
		defer close(ended)
		return server.Serve(ctx, hookedReader{in, r}, out)
	})
	must(r.t, err)
	set = &Set{Store: r.store, Host: r.host}
	set.Open(client, live)
	return set, func() {
		client.Close()
		set.Close()
		<-ended
	}
}

type hookedReader struct {
	from io.Reader
	rig  *rig
}

func (h hookedReader) Read(p []byte) (int, error) {
	n, err := h.from.Read(p)
	// The read that fails may outlast the agent, and must leave the rig alone.
	if err == nil && h.rig.before != nil {
		if err := h.rig.before(p[:n]); err != nil {
			return 0, err
		}
	}
	return n, err
}

// once does something in the middle of a pass, when the guest is about to be sent some text.
func (r *rig) once(text string, do func()) {
	done := false
	r.before = func(request []byte) error {
		if !done && bytes.Contains(request, []byte(text)) {
			done = true
			do()
		}
		return nil
	}
}

// request declares the rig's folder, by its path as the agent sees it.
func (r *rig) request(request Request) Request {
	spec := r.Spec
	spec.Guest = r.guestPath()
	request.Specs, request.Declared, request.OneWay = []Spec{spec}, true, true
	return request
}

func (r *rig) guestPath() string { return strings.TrimPrefix(r.Guest, r.base) }

func (r *rig) stateDir() string {
	return r.home + "/" + tree.GuestState + "/sync/" + keyOf(r.guestPath())
}

func (r *rig) trySync(request Request) ([]Result, error) {
	set, stop := r.connect(false)
	defer stop()
	return set.Sync(context.Background(), r.request(request))
}

// sync returns the result for the folder as it is declared now.
func (r *rig) sync(request Request) Result {
	r.t.Helper()
	results, err := r.trySync(request)
	must(r.t, err)
	return results[len(results)-1]
}

// share fills the host's folder, and syncs it as a two-way folder.
func (r *rig) share(script string) {
	r.t.Helper()
	r.TwoWay = true
	r.onHost(script)
	if result := r.sync(Request{}); !result.InStep() {
		r.t.Fatal(summary(result))
	}
}

func summary(result Result) string {
	var parts []string
	for i, count := range []int{result.Copied, result.Deleted, result.Fetched, result.DeletedOnHost} {
		if count > 0 {
			parts = append(parts, fmt.Sprint([]string{"copied ", "deleted ", "fetched ", "removed "}[i], count))
		}
	}
	names := map[string][]string{"held": result.Held, "rescued": result.Rescued}
	for _, problem := range result.Left {
		switch {
		case problem.Why == WhyConflict:
			names["conflict"] = append(names["conflict"], problem.Name)
		case problem.IsNote():
			names["noted"] = append(names["noted"], problem.Name)
		default:
			names["left"] = append(names["left"], problem.Name)
		}
	}
	for _, what := range []string{"conflict", "left", "noted", "held", "rescued"} {
		if len(names[what]) > 0 {
			parts = append(parts, what+" "+strings.Join(names[what], " "))
		}
	}
	if err := result.Err(); err != nil {
		parts = append(parts, strings.TrimPrefix(err.Error(), "folder "+result.Guest+": "))
	}
	return strings.Join(parts, ", ")
}

func (r *rig) want(did string) Result {
	r.t.Helper()
	return r.wantOf(Request{}, did)
}

func (r *rig) wantOf(request Request, did string) Result {
	r.t.Helper()
	result := r.sync(request)
	if got := summary(result); got != did {
		r.t.Fatalf("got %q, want %q; left: %v", got, did, result.Left)
	}
	return result
}

// snapshot saves the guest's disk. A restore keeps the folder's inode, as a real one does.
func (r *rig) snapshot() (restore func()) {
	saved, err := os.MkdirTemp(r.base, "snapshot")
	must(r.t, err)
	r.inGuest("cp -a . " + saved + "/folder; cp -a ../.local " + saved)
	return func() {
		r.inGuest("find . ../.local -mindepth 1 -delete; cp -a " + saved + "/folder/. .; cp -a " + saved + "/.local ..")
	}
}

const smallTree = `mkdir d; echo one | tee f keep d/f`
