package scenario

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"devbox/internal/cli"
	"devbox/internal/devfile"
	"devbox/internal/provider"
	"devbox/internal/provider/fake"
	"devbox/internal/state"
	"devbox/internal/ui"
)

// rig is a user's computer, with one project, and a hypervisor. Its clock moves only while all is waiting.
type rig struct {
	t     *testing.T
	root  string
	dir   string
	world *fake.World
	// history is every command so far and what it printed, for a failure's message.
	history []string
	// atPoint, if set, is called at each point of a command, which waits for it.
	atPoint func(number int)
}

// TestMain has each project's own bin/ansible-playbook stand in for Ansible.
func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "devbox-scenario-")
	err = errors.Join(err, os.WriteFile(dir+"/ansible-playbook", []byte("#!/bin/sh\n. bin/ansible-playbook"), 0o700),
		os.WriteFile(dir+"/ansible-config", []byte("#!/bin/sh\n"), 0o700),
		os.Setenv("PATH", dir+":"+os.Getenv("PATH")), os.Setenv("DEVBOX_WARM_CACHE", "100GiB"))
	if err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	m.Run()
}

// parallel holds the tests that are.
var parallel sync.Map

func scenario(t *testing.T, run func(*rig)) {
	t.Helper()
	if _, is := parallel.LoadOrStore(t, true); !is {
		t.Parallel()
	}
	scenarioAlone(t, run)
}

// scenarioAlone may change the environment.
func scenarioAlone(t *testing.T, run func(*rig)) {
	t.Helper()
	// In memory, since each record is flushed to its disk.
	root, err := os.MkdirTemp("/dev/shm", "devbox-scenario-")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(root) })
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, root: root, dir: root + "/shop", world: fake.New()}
		r.world.Dir = root + "/guests"
		r.check(os.Mkdir(r.dir, 0o700))
		r.check(os.WriteFile(root+"/box.img", fake.Box(), 0o600))
		run(r)
	})
}

func (r *rig) failf(format string, args ...any) {
	r.t.Helper()
	r.t.Fatalf("%s\nafter:\n%s", fmt.Sprintf(format, args...), strings.Join(r.history, "\n"))
}

func (r *rig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.failf("%v", err)
	}
}

// declare writes the Devfile. Every machine has a box.
func (r *rig) declare(text string) {
	r.t.Helper()
	text = fmt.Sprintf("defaults { box = %q }\n%s\n", r.root+"/box.img", text)
	r.check(os.WriteFile(filepath.Join(r.dir, devfile.Name), []byte(text), 0o600))
}

// mishap is a way for a command to be cut short.
type mishap string

const (
	fails       mishap = "fails"       // one call returns an error
	interrupted mishap = "interrupted" // one call hangs until Ctrl-C
	killed      mishap = "killed"      // the process is gone, and tidies nothing
)

var mishaps = []mishap{fails, interrupted, killed}

// fault is a mishap at the first point that at accepts. The points are numbered from zero.
type fault struct {
	mishap mishap
	at     func(number int, point fake.Point) bool
}

func atNumber(m mishap, want int) fault {
	return fault{m, func(number int, _ fake.Point) bool { return number == want }}
}

func atPoint(m mishap, call string, stepsDone int) fault {
	return fault{m, func(_ int, p fake.Point) bool { return p.Call == call && p.StepsDone == stepsDone }}
}

// onMachine counts only the points of one machine.
func onMachine(m mishap, name string, number int) fault {
	return fault{m, func(_ int, p fake.Point) bool {
		if p.Machine == name {
			number--
		}
		return number < 0
	}}
}

type outcome struct {
	status int
	said   string // on both streams
	// struck is true if the fault took place.
	struck bool
	points int
}

var errInjected = errors.New("an injected failure")

type lockedText struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *lockedText) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (r *rig) program(said *lockedText) cli.Program {
	return cli.Program{
		Providers: []provider.Kind{r.world.Kind()}, Guests: r.world, Root: r.root, UI: ui.New(strings.NewReader(""), said, said),
		FindHome: func() (state.Home, error) { return state.HomeAt(r.root + "/home"), nil },
	}
}

// try runs a command line, whose words are parted by spaces, up to a "-c".
func (r *rig) try(line string, f fault) outcome {
	r.t.Helper()
	words, script, hasScript := strings.Cut(line, " -c ")
	arguments := append([]string{"-C", r.dir}, strings.Fields(words)...)
	if hasScript {
		arguments = append(arguments, "-c", script)
	}
	ctx, cancel := context.WithCancel(r.t.Context())
	defer cancel()
	var result outcome
	var mu sync.Mutex
	var where fake.Point
	dying, dead := make(chan struct{}), make(chan struct{})
	r.world.Intercept = func(_ context.Context, point fake.Point) error {
		mu.Lock()
		strikes := !result.struck && f.at != nil && f.at(result.points, point)
		if strikes {
			result.struck, where = true, point
		}
		frozen := result.struck && f.mishap == killed
		number := result.points
		result.points++
		mu.Unlock()
		if r.atPoint != nil {
			r.atPoint(number)
		}
		switch {
		case frozen:
			if strikes {
				close(dying)
			}
			<-dead
			return errInjected
		case strikes && f.mishap == interrupted:
			cancel()
			return ctx.Err()
		case strikes:
			return errInjected
		}
		return nil
	}

	var said lockedText
	program := r.program(&said)
	exited := make(chan int)
	go func() { exited <- program.Run(ctx, arguments) }()
	select {
	case result.status = <-exited:
		cancel()
		close(dead)
		synctest.Wait()
	case <-dying:
		// A goroutine cannot be killed. So it is held still, and what it then does to the files is undone.
		synctest.Wait()
		files := r.readFiles()
		cancel()
		close(dead)
		<-exited
		synctest.Wait()
		r.writeFiles(files)
		result.status = -1
	}
	result.said = said.text.String()
	note := ""
	if result.struck {
		note = fmt.Sprintf(", %s at %+v", f.mishap, where)
	}
	r.history = append(r.history, fmt.Sprintf("$ devbox %s  # exit %d%s\n%s", line, result.status, note, result.said))
	if len(r.world.Wrongs) > 0 {
		r.failf("%q", r.world.Wrongs)
	}
	return result
}

// exits runs a command, and checks its status and that it said each of these things.
func (r *rig) exits(status int, line string, says ...string) string {
	r.t.Helper()
	result := r.try(line, fault{})
	if result.status != status {
		r.failf("%s: exit status %d, want %d", line, result.status, status)
	}
	for _, text := range says {
		if !strings.Contains(result.said, text) {
			r.failf("%s did not say %q", line, text)
		}
	}
	return result.said
}

func (r *rig) must(lines ...string) {
	r.t.Helper()
	for _, line := range lines {
		r.exits(0, line)
	}
}

// cutShort runs a command in which the fault must take place.
func (r *rig) cutShort(line string, f fault) outcome {
	r.t.Helper()
	result := r.try(line, f)
	if !result.struck {
		r.failf("%s never came to the point", line)
	}
	return result
}

// files maps each path under the root to its contents, which for a folder are nil.
type files map[string][]byte

func (r *rig) readFiles() files {
	all := files{}
	r.check(filepath.WalkDir(r.root, func(path string, entry fs.DirEntry, err error) error {
		all[path] = nil
		if err == nil && !entry.IsDir() {
			all[path], err = os.ReadFile(path)
		}
		return err
	}))
	return all
}

func (r *rig) writeFiles(want files) {
	have := r.readFiles()
	for path := range have {
		if _, stays := want[path]; !stays {
			r.check(os.RemoveAll(path))
		}
	}
	for path, data := range want {
		switch now, exists := have[path]; {
		case exists && string(now) == string(data):
		case data == nil:
			r.check(os.MkdirAll(path, 0o700))
		default:
			r.check(os.MkdirAll(filepath.Dir(path), 0o700))
			r.check(os.RemoveAll(path))
			r.check(os.WriteFile(path, data, 0o600))
		}
	}
}

// bookmark returns a function that takes the whole rig back to now.
func (r *rig) bookmark() (goBack func()) {
	files, world, history := r.readFiles(), r.world.Clone(), len(r.history)
	return func() {
		r.writeFiles(files)
		r.world, r.history = world.Clone(), r.history[:history]
	}
}

// record returns nil if the machine has none.
func (r *rig) record(name string) *state.Machine {
	r.t.Helper()
	project, err := state.HomeAt(r.root + "/home").FindProject(r.dir)
	r.check(err)
	if project == nil {
		return nil
	}
	record, err := project.Machine(name)
	r.check(err)
	return record
}
