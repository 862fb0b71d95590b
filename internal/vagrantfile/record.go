package vagrantfile

import (
	"bufio"
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"devbox/internal/lazy"
	"devbox/internal/provider"
	"devbox/internal/ui"
)

var (
	//go:embed recorder/calls.rb
	recorderCalls string
	//go:embed recorder/inputs.rb
	recorderInputs string
	//go:embed recorder/trial.rb
	recorderTrial string
	//go:embed recorder/vagrant.rb
	recorderVagrant string
)

// Limits on the recorder. The time is for all its runs.
const (
	timeLimit    = time.Minute
	maxRecording = 64 << 20
	keptOutput   = 4 << 10
)

// recording is what the recorder saw.
type recording struct {
	Configured bool
	Start      Place // of the first Vagrant.configure
	Calls      []call
	Inputs     []input
	Code       []string // the Ruby files that ran
	Failure    *failure
}

type failure struct {
	Class, Message string
	At             Place
}

// rubies lists the user's Ruby, and the one inside HashiCorp's package of Vagrant.
var rubies = []string{"ruby", "/opt/vagrant/embedded/bin/ruby"}

func findRuby(names []string) (string, error) {
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", ui.Errorf("a Vagrantfile is a Ruby program, and ruby is not installed").
		WithHint("%s. Only import needs it.", provider.InstallCommand(provider.Ruby))
}

// tail keeps the end of what is written to it.
type tail struct{ text []byte }

func (t *tail) Write(p []byte) (int, error) {
	t.text = append(t.text, p...)
	t.text = t.text[max(0, len(t.text)-keptOutput):]
	return len(p), nil
}

// plan is what one run of the Vagrantfile is given.
type plan struct {
	// Dotenvs holds the values in each .env file, by its path.
	Dotenvs map[string]map[string]string `json:"dotenvs"`
	// The rest is for a trial. A variable that is nil is unset. Files holds the text that is read in a file's place.
	Trial   bool               `json:"trial"`
	Env     map[string]*string `json:"env"`
	Files   map[string]string  `json:"files"`
	Answers []input            `json:"answers"`
}

// recorder is a Ruby process that runs one Vagrantfile, in its own folder, as often as it is asked to.
type recorder struct {
	path    string
	command *exec.Cmd
	limited context.Context
	cancel  context.CancelFunc
	plans   *os.File
	results *bufio.Scanner
	output  tail
}

func startRecorder(ctx context.Context, path string) (*recorder, error) {
	ruby, err := findRuby(rubies)
	if err != nil {
		return nil, err
	}
	results, theirResults, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	theirPlans, plans, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, results.Close(), theirResults.Close())
	}
	r := &recorder{path: path, plans: plans, results: bufio.NewScanner(results)}
	r.results.Buffer(nil, maxRecording)
	r.limited, r.cancel = context.WithTimeout(ctx, timeLimit)
	context.AfterFunc(r.limited, func() { _, _ = results.Close(), plans.Close() })

	command := exec.CommandContext(r.limited, ruby, "-W0", "-EUTF-8", "-", path)
	command.Dir, command.ExtraFiles = filepath.Dir(path), []*os.File{theirResults, theirPlans}
	command.Stdin = strings.NewReader(recorderCalls + recorderInputs + recorderTrial + recorderVagrant)
	command.Stdout, command.Stderr = &r.output, &r.output
	// In a session of its own it cannot wait on the terminal, and can be ended with all that it has started.
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
	command.WaitDelay = time.Second
	r.command, err = command, command.Start()
	_, _ = theirResults.Close(), theirPlans.Close()
	if err != nil {
		r.cancel()
		return nil, err
	}
	return r, nil
}

// stop returns the end of what the Vagrantfile has printed. It may be called more than once.
func (r *recorder) stop() string {
	_ = r.plans.Close()
	_ = r.command.Wait() // the recordings say how it went
	r.cancel()
	return ui.LastLines(string(r.output.text), 10)
}

func (r *recorder) run(p plan) (*recording, error) {
	if err := json.NewEncoder(r.plans).Encode(p); err != nil {
		return nil, err
	}
	if !r.results.Scan() {
		return nil, cmp.Or(r.results.Err(), io.EOF)
	}
	var seen recording
	return &seen, json.Unmarshal(r.results.Bytes(), &seen)
}

// record is the real run.
func (r *recorder) record(p plan) (*recording, error) {
	seen, err := r.run(p)
	if err == nil && seen.Failure == nil && seen.Configured {
		return seen, nil
	}
	ended, name := r.limited.Err(), filepath.Base(r.path)
	if errors.Is(err, bufio.ErrTooLong) {
		r.cancel()
		return nil, ui.Errorf("%s makes more than the limit of %s of settings", name, ui.Bytes(maxRecording))
	}
	switch printed := r.stop(); {
	case errors.Is(ended, context.DeadlineExceeded):
		return nil, ui.Errorf("%s was still running after a minute", name).WithDetail(printed).
			WithHint("look for an endless loop, or a command that waits.")
	case ended != nil:
		return nil, ended
	case err != nil:
		return nil, ui.Errorf("%s ended before it had read %s (%s)", r.command.Path, name, r.command.ProcessState).WithDetail(printed).
			WithHint("import needs Ruby 2.6 or later.")
	case seen.Failure != nil:
		return nil, seen.Failure.explain(r.path, printed)
	}
	return nil, ui.Errorf("%s never calls Vagrant.configure", name).WithHint("name the project's Vagrantfile.")
}

var syntaxPlace = lazy.Regexp(`^(.+?):(\d+): `)

func (f *failure) explain(vagrantfile, printed string) error {
	at, message := f.At, strings.TrimSpace(f.Message)
	hint := "fix the Vagrantfile, or take that part out of a copy and import the copy."
	switch f.Class {
	case "SyntaxError":
		if found := syntaxPlace().FindStringSubmatch(message); found != nil {
			at.File, message = found[1], message[len(found[0]):]
			at.Line, _ = strconv.Atoi(found[2])
		}
	case "SystemExit":
		message = "it ends the program"
		hint = "give it what it asks for, such as an environment variable, and import again."
	case "Ended":
		return ui.Errorf("%s ends the program, with %s", filepath.Base(vagrantfile), message).WithDetail(printed).WithHint("%s", hint)
	case "LoadError":
		hint = "install that library for your Ruby, or take the line out."
	}
	message, _, _ = strings.Cut(message, "\n")
	detail := printed
	if line := at.text(); strings.ContainsRune(readText(at.File), 0) {
		message, detail, hint = "it is not UTF-8 text", "", "save it as UTF-8; Ruby cannot read UTF-16."
	} else if line != "" {
		detail = strconv.Itoa(at.Line) + ": " + shorten(line, 160) + "\n" + printed
	}
	return ui.Errorf("%s: %s", at.from(filepath.Dir(vagrantfile)), shorten(message, 300)).
		WithDetail(detail).WithHint("%s", hint)
}
