package provision

import (
	"bufio"
	"context"
	_ "embed"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"devbox/internal/lazy"
	"devbox/internal/state"
)

// This file runs ansible-playbook under sitecustomize.py, which writes down what it does.

//go:embed sitecustomize.py
var auditHook []byte

// event is one note of the hook. State is that of its subject at that moment.
type event struct{ kind, subject, state string }

// ignoresPath matches the first line of a script whose Python would not look in PYTHONPATH, as pipx writes it.
var ignoresPath = lazy.Regexp(`^#!\s*(/\S*python[\d.]*)\s+-\w*[EI]\w*\s*$`)

// audited returns the events also of a run that has failed.
func (p process) audited(ctx context.Context, arguments ...string) ([]event, error) {
	private, err := state.SocketDir()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(private, "ansible-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	file, hook := filepath.Join(dir, "notes"), filepath.Join(dir, "sitecustomize.py")
	if err := errors.Join(os.WriteFile(file, nil, 0o600), os.WriteFile(hook, auditHook, 0o600)); err != nil {
		return nil, err
	}
	program, search := "ansible-playbook", dir+":"+os.Getenv("PYTHONPATH")
	if script, err := exec.LookPath(program); err == nil {
		if python := ignoresPath().FindStringSubmatch(firstLine(script)); python != nil {
			program, search = python[1], dir
			arguments = append([]string{"-s", script}, arguments...)
		}
	}
	p.env = append(slices.Clone(p.env), "PYTHONPATH="+strings.TrimSuffix(search, ":"), "DEVBOX_NOTES="+file)
	outcome := p.run(ctx, program, arguments...)
	text, _ := os.ReadFile(file) // without them it counts as not watched
	return parseEvents(string(text), private), outcome
}

// parseEvents leaves out those about devbox's private folder.
func parseEvents(text, private string) (events []event) {
	for parts := range slices.Chunk(strings.Split(text, "\x00"), 3) {
		if len(parts) == 3 && !holds(private, parts[1]) {
			events = append(events, event{parts[0], parts[1], parts[2]})
		}
	}
	return events
}

func firstLine(path string) string {
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer func() { _ = file.Close() }()
	line, _ := bufio.NewReader(file).ReadSlice('\n')
	return string(line)
}

func subjectsOf(events []event, kind string) (subjects []string) {
	for _, e := range events {
		if e.kind == kind {
			subjects = append(subjects, e.subject)
		}
	}
	return subjects
}
