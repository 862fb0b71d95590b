// Package provision runs a Devfile's provisioners: shell, file, ansible and local.
package provision

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"devbox/internal/devfile"
	"devbox/internal/guest"
	"devbox/internal/ui"
)

// Step is a provisioner with its values read. It is a GuestStep or a HostStep.
type Step interface {
	// content writes all that decides what the step does.
	content(w io.Writer) error
}

// GuestStep runs in one guest at a time.
type GuestStep interface {
	Step
	RunIn(context.Context, Guest) error
}

// HostStep runs on this computer, once for all its machines.
type HostStep interface {
	Step
	// Check finds what this computer lacks, before anything boots.
	Check() error
	Run(context.Context, Run) error
}

// Guest is a machine that is ready.
type Guest struct {
	guest.Runner
	User string
	Task *ui.Task
	// Agent forwards the user's SSH agent.
	Agent bool
	// Reboot returns when the guest is ready again.
	Reboot func(context.Context) error
}

// Run is what a HostStep works with.
type Run struct {
	Dir       string
	Inventory string
	Machines  []string
	// All has the other machines too.
	All Machines
	// Own is set when the provisioner stands in a machine; Everyone when Machines is all that the inventory holds.
	Own, Everyone bool
	Arguments     []string // from the command line
	Task          *ui.Task
	Color         bool
	// Notes, if set, is filled in by a playbook.
	Notes *Notes
	// Cached means that the Notes are for a checkpoint too.
	Cached bool

	ownInventory bool
}

var kinds = map[string]func(*devfile.Block) Step{"shell": decodeShell, "file": decodeFile, "ansible": decodeAnsible, "local": decodeLocal}

// Decode reads a provision block, and reports its faults there. It returns nil for an unknown kind.
func Decode(b *devfile.Block) Step {
	decode := kinds[b.Label]
	if decode == nil {
		b.Faultf("", "unknown provisioner %q%s", b.Label, ui.DidYouMean(b.Label, slices.Sorted(maps.Keys(kinds)))).WithHint("use shell, file, ansible or local.")
		b.Ignore()
		return nil
	}
	inputPatterns(b)
	return decode(b)
}

// Digest changes with a step's values and its main file. Records hold it, so the way it is made is frozen. See also Inputs.
func Digest(s Step) (string, error) {
	sum := sha256.New()
	err := s.content(sum)
	return fmt.Sprintf("%.12x", sum.Sum(nil)), err
}

// ReleasedDigest is what the first two releases made of a script whose lines end in a bare carriage return, or else "".
func ReleasedDigest(s Step) string {
	script, _ := s.(*shell)
	if l, ok := s.(*local); ok {
		script = l.script
	}
	if script == nil || strings.Contains(script.Text, "\n") || !strings.Contains(script.Text, "\r") {
		return ""
	}
	released := *script
	released.Text = strings.ReplaceAll(script.Text, "\r", "\n")
	digest, _ := Digest(&released) // plain values
	return digest
}

// oneOf reports a fault unless exactly one of two attributes is set.
func oneOf(b *devfile.Block, first, second string) {
	if hasFirst, hasSecond := b.Has(first), b.Has(second); hasFirst == hasSecond {
		b.Faultf(second, "a %s provisioner takes either %s or %s", b.Label, first, second)
	}
}
