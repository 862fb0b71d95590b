package checkpoint

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"devbox/internal/state"
)

// Owner is the machine that a checkpoint belongs to. It names no id, since those go with `destroy`.
type Owner struct {
	Dir     string `json:"dir"` // the Devfile's folder
	Machine string `json:"machine"`
}

// IsGone reports whether its folder is.
func (o Owner) IsGone() bool {
	_, err := os.Stat(o.Dir)
	return errors.Is(err, fs.ErrNotExist)
}

func (o Owner) digest() string {
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%q %q", o.Dir, o.Machine)))
}

// Link is one thing that was done to a guest: its first boot, or a step.
type Link struct {
	// Kind is the provisioner's, or "" for the first boot.
	Kind string `json:"kind,omitempty"`
	// Title only names it. Two links that differ in nothing else have the same effect.
	Title string `json:"title"`
	// Inputs are all that decides its effect.
	Inputs state.StepInputs `json:"inputs"`
}

func (l Link) digest() string { return l.Kind + ":" + l.Inputs.Digest() }

// Chain is a first boot, and the steps after it in their order.
type Chain []Link

func (c Chain) digests() []string {
	digests := make([]string, len(c))
	for i, link := range c {
		digests[i] = link.digest()
	}
	return digests
}

// Digest is the same for chains that have the same effect.
func (c Chain) Digest() string {
	return fmt.Sprintf("%.16x", sha256.Sum256(fmt.Appendf(nil, "%q", c.digests())))
}

// key names the checkpoint of a machine that has been through the chain.
func (c Chain) key(owner Owner) string { return owner.digest() + "-" + c.Digest() }

// Steps returns the titles of all but the first boot.
func (c Chain) Steps() []string {
	titles := []string{}
	for _, link := range c[min(1, len(c)):] {
		titles = append(titles, link.Title)
	}
	return titles
}

// common counts the links that both start with.
func common(a, b []string) (n int) {
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}

// Matching returns the saved checkpoints that the chain starts with, by the length of their own.
func (c Chain) Matching(saved []*Checkpoint) map[int]*Checkpoint {
	matching, digests := map[int]*Checkpoint{}, c.digests()
	for _, s := range slices.Backward(saved) { // so that the most recently used wins
		if common(digests, s.Chain.digests()) == len(s.Chain) {
			matching[len(s.Chain)] = s
		}
	}
	return matching
}

// Departure finds the link at which the chain leaves the saved checkpoint that it follows longest, and says how.
// The reason is "" if it leaves none, and only goes further.
func (c Chain) Departure(saved []*Checkpoint) (at int, reason string) {
	var nearest Chain
	now := c.digests()
	for _, s := range saved {
		n := common(now, s.Chain.digests())
		if n > at || n == at && len(nearest) <= at {
			nearest, at = s.Chain, n
		}
	}
	if at == len(c) || at == len(nearest) {
		return at, ""
	}
	switch before := nearest.digests(); {
	case slices.Contains(before[at:], now[at]):
		return at, "step " + nearest[at].Title + " before it was removed or moved"
	case slices.Contains(now[at:], before[at]), nearest[at].Kind != c[at].Kind:
		return at, "a new step"
	}
	before, after := nearest[at].Inputs, c[at].Inputs
	return at, after.Describe(before, after.ChangedSince(before))
}
