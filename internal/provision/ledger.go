package provision

import (
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"sync"

	"devbox/internal/state"
)

// ledger is what steps have done to this computer. Losing it costs one more run.
type ledger struct {
	state.Versioned
	Written map[string]writtenFile `json:"written,omitempty"`
	// Galaxy holds the digest of each requirements file, as it was last installed.
	Galaxy map[string]string `json:"galaxy,omitempty"`
}

// writtenFile is an input that changed while a step ran. Its digest is empty if it was removed.
type writtenFile struct {
	Digest string `json:"digest"`
	// By names the steps that write it. It is empty while the change is still taken for the user's.
	By []string `json:"by,omitempty"`
}

func ledgerPath(dir string) string { return filepath.Join(dir, state.LocalDir, "written.json") }

func readLedger(dir string) ledger {
	var l ledger
	_ = state.Read(ledgerPath(dir), &l)
	return l
}

var ledgerLock sync.Mutex

func updateLedger(dir string, change func(*ledger)) error {
	ledgerLock.Lock()
	defer ledgerLock.Unlock()
	l := ledger{Written: map[string]writtenFile{}, Galaxy: map[string]string{}}
	if err := state.Read(ledgerPath(dir), &l); errors.Is(err, state.ErrNewer) {
		return err
	}
	change(&l)
	return state.Write(ledgerPath(dir), &l)
}

// writer names a step in the ledger. The blocks of several machines that run one playbook are one writer.
func (w Watcher) writer() string {
	if a, ok := w.step.(*ansible); ok {
		return w.name(a.playbook)
	}
	digest, _ := Digest(w.step) // it has been made once already
	return digest
}

// Around runs a host step, and notes which of its inputs it writes. Those are no reason to run it again. If the step
// runs programs that cannot be watched, a file that was there is taken to be edited by the user, unless it changes
// during the next run too.
func (w Watcher) Around(notes *Notes, run func() error) error {
	before, _ := w.readAll()
	outcome := run()
	after, _ := w.readAll()
	if maps.Equal(before, after) && len(readLedger(w.dir).Written) == 0 {
		return outcome
	}
	return errors.Join(outcome, updateLedger(w.dir, func(l *ledger) {
		names := maps.Clone(before)
		maps.Copy(names, after)
		for name := range names {
			file, known := l.Written[name]
			if before[name] == after[name] {
				if file.Digest != after[name] || len(file.By) == 0 {
					delete(l.Written, name)
				}
				continue
			}
			isOutput := notes.written[absolute(w.dir, name)] || !notes.watched && (known || before[name] == "")
			if isOutput && !slices.Contains(file.By, w.writer()) {
				file.By = append(file.By, w.writer())
			}
			l.Written[name] = writtenFile{after[name], file.By}
		}
	}))
}
