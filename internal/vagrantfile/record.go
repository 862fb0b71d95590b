package vagrantfile

import (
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
	//go:embed recorder/vagrant.rb
	recorderVagrant string
)

// Limits on a run of the recorder.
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

// record runs a Vagrantfile, in its own folder, against the recorder.
func record(ctx context.Context, path string) (*recording, error) {
	ruby, err := findRuby(rubies)
	if err != nil {
		return nil, err
	}
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer func() { _ = reader.Close() }()
	limited, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()

	var output tail
	command := exec.CommandContext(limited, ruby, "-W0", "-EUTF-8", "-", path)
	command.Dir, command.ExtraFiles = filepath.Dir(path), []*os.File{writer}
	command.Stdin = strings.NewReader(recorderCalls + recorderInputs + recorderVagrant)
	command.Stdout, command.Stderr = &output, &output
	// In a session of its own it cannot wait on the terminal, and can be ended with all that it has started.
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
	command.WaitDelay = time.Second
	err = command.Start()
	_ = writer.Close()
	if err != nil {
		return nil, err
	}
	context.AfterFunc(limited, func() { _ = reader.Close() })
	var r recording
	readErr := json.NewDecoder(io.LimitReader(reader, maxRecording)).Decode(&r)
	_ = reader.Close()
	_ = command.Wait() // the recording says how it went

	name, printed := filepath.Base(path), ui.LastLines(string(output.text), 10)
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case readErr != nil && limited.Err() != nil:
		return nil, ui.Errorf("%s was still running after a minute", name).WithDetail(printed).
			WithHint("look for an endless loop, or a command that waits.")
	case errors.Is(readErr, io.ErrUnexpectedEOF):
		return nil, ui.Errorf("%s makes more than the limit of %s of settings", name, ui.Bytes(maxRecording))
	case readErr != nil:
		return nil, ui.Errorf("%s ended before it had read %s (%s)", ruby, name, command.ProcessState).WithDetail(printed).
			WithHint("import needs Ruby 2.6 or later.")
	case r.Failure != nil:
		return nil, r.Failure.explain(path, printed)
	case !r.Configured:
		return nil, ui.Errorf("%s never calls Vagrant.configure", name).WithHint("name the project's Vagrantfile.")
	}
	return &r, nil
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
