package provision

import (
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"sync"

	"devbox/internal/lazy"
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

// sourceCode matches the files that people edit, and playbooks hardly ever do.
var sourceCode = lazy.Regexp(`(^|/)(tasks|handlers|meta|defaults)/|\.j2$`)

// Around runs a host step, and notes which of its inputs change meanwhile. Those are its output, and no reason to run
// it again. But source code is taken to be the user's edit, unless it changes during the next run too.
func (w Watcher) Around(run func() error) error {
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
			edited := !known && before[name] != "" && sourceCode().MatchString(name)
			if !edited && !slices.Contains(file.By, w.writer()) {
				file.By = append(file.By, w.writer())
			}
			l.Written[name] = writtenFile{after[name], file.By}
		}
	}))
}
