package provision

import (
	"bytes"
	"context"
	"io"
	"strings"
	"sync"

	"devbox/internal/ui"
)

// galaxyLock keeps the steps of several machines from installing into one folder at once.
var galaxyLock sync.Mutex

// installRequirements downloads again only after a change. Unforced, ansible-galaxy keeps whatever version it finds.
func (a *ansible) installRequirements(ctx context.Context, p process) error {
	galaxyLock.Lock()
	defer galaxyLock.Unlock()
	var said bytes.Buffer
	first := p
	first.output = io.MultiWriter(p.output, &said)
	arguments := []string{"install", "--role-file", a.galaxyFile}
	if err := first.run(ctx, "ansible-galaxy", arguments...); err != nil {
		return err
	}
	name, digest := Watcher{dir: p.dir}.name(a.galaxyFile), fileDigest(a.galaxyFile)
	installed := readLedger(p.dir).Galaxy[name]
	text := strings.Join(strings.Fields(ui.Printable(said.String())), " ") // it wraps its warnings
	otherVersion := strings.Contains(text, "use --force to change version")
	mayBeStale := installed != "" && installed != digest && strings.Contains(text, "already installed")
	if otherVersion || mayBeStale {
		if err := p.run(ctx, "ansible-galaxy", append(arguments, "--force-with-deps")...); err != nil {
			return err
		}
	}
	return updateLedger(p.dir, func(l *ledger) { l.Galaxy[name] = digest })
}
