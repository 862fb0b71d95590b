package provision

import (
	"sync/atomic"

	"devbox/internal/lazy"
	"devbox/internal/ui"
)

// oldPython is how a module fails in a guest whose Python is too old for this Ansible.
var oldPython = lazy.Regexp(`future feature annotations is not defined|(?i:requires (?:a minimum of )?Python ?3?[ .\d]*(?:version|or newer))`)

// pythonWatch reads Ansible's output for that failure, whose own words do not say what to do.
type pythonWatch struct{ tooOld atomic.Bool }

func (w *pythonWatch) Write(text []byte) (int, error) {
	if oldPython().Match(text) {
		w.tooOld.Store(true)
	}
	return len(text), nil
}

func (w *pythonWatch) explain(err error) error {
	if err == nil || !w.tooOld.Load() {
		return err
	}
	return ui.Errorf("the guest's Python is too old for this Ansible: %w", err).
		WithHint("install a newer one in a shell step before this one (python3.12 on Enterprise Linux 8, python3.9 on Ubuntu 20.04), " +
			"or use a later release of the box, or ansible-core 2.16.")
}
