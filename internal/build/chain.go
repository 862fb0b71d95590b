// Package build is the graph of what is done to a new machine. A node is a link, with all links before it: a box's
// warm image or a first boot, and then each step with its inputs and with what it was seen to read.
package build

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"devbox/internal/state"
)

// The kinds of Link that are no provisioner's.
const (
	WarmImage = "warm image"
	FirstBoot = "first boot"
	// Lab joins the machines of a project, after their own steps. From there on they are saved and restored together.
	Lab = "lab"
)

// Link is one thing that was done to a guest.
type Link struct {
	Kind string `json:"kind"`
	// Title only names it. Two links that differ in nothing else have the same effect.
	Title string `json:"title"`
	// Inputs are what is known beforehand to decide its effect. They hold no path of this computer.
	Inputs state.StepInputs `json:"inputs"`
	// Reads are what it turned out to read, beyond the links before it. They can be many, and are stored apart.
	Reads []Read `json:"-"`
}

func (l Link) digest() string { return l.Kind + ":" + l.Inputs.Digest() }

// Chain is links in their order.
type Chain []Link

func (c Chain) digests() []string {
	digests := make([]string, len(c))
	for i, link := range c {
		digests[i] = link.digest()
	}
	return digests
}

// Key is the same for chains that have the same effect wherever their reads find the same.
func (c Chain) Key() string {
	return fmt.Sprintf("%.12x", sha256.Sum256(fmt.Appendf(nil, "%q", c.digests())))
}

// Steps returns the titles of the provisioners.
func (c Chain) Steps() []string {
	titles := []string{}
	for _, link := range c[min(1, len(c)):] {
		if link.Kind != Lab {
			titles = append(titles, link.Title)
		}
	}
	return titles
}

// Title names the state that the chain leads to.
func (c Chain) Title() string {
	if steps := c.Steps(); len(steps) > 0 {
		return strings.Join(steps, ", ")
	}
	return c[0].Kind
}

// IsOfLab reports whether it goes beyond one machine's own steps.
func (c Chain) IsOfLab() bool {
	return slices.ContainsFunc(c, func(l Link) bool { return l.Kind == Lab })
}

// Reads yields those of all links.
func (c Chain) Reads() (all []Read) {
	for _, link := range c {
		all = append(all, link.Reads...)
	}
	return all
}

// Common counts the links that both start with, whatever they have read.
func (c Chain) Common(other Chain) (n int) {
	for n < len(c) && n < len(other) && c[n].digest() == other[n].digest() {
		n++
	}
	return n
}

// Follows counts the links of a saved chain that would have the same effect now. If the two part there, it says why.
func (c Chain) Follows(saved Chain, now *Present) (n int, reason string) {
	common := c.Common(saved)
	for n = range common {
		if reason := now.changeIn(saved[n].Reads, saved[:common].IsOfLab()); reason != "" {
			return n, reason
		}
	}
	if n = common; n == len(c) || n == len(saved) || c[n].Kind == Lab {
		return n, ""
	}
	switch before, after := saved.digests(), c.digests(); {
	case slices.Contains(before[n:], after[n]):
		return n, "step " + saved[n].Title + " before it was removed or moved"
	case slices.Contains(after[n:], before[n]), saved[n].Kind != c[n].Kind:
		return n, "a new step"
	}
	before, after := saved[n].Inputs, c[n].Inputs
	return n, after.Describe(before, after.ChangedSince(before))
}
