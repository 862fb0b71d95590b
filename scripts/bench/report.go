package main

import (
	"fmt"
	"log"
	"slices"
	"strings"
	"time"
)

// series is the repeated measurements of one step.
type series struct {
	name    string
	format  func(float64) string
	samples []float64
	failed  bool
}

func timings(name string) *series { return &series{name: name, format: seconds} }

func seconds(s float64) string {
	switch {
	case s < 1:
		return fmt.Sprintf("%.0f ms", s*1000)
	case s < 10:
		return fmt.Sprintf("%.2f s", s)
	}
	return fmt.Sprintf("%.1f s", s)
}

func megabytes(bytes float64) string { return fmt.Sprintf("%.0f MB", bytes/1e6) }

// record adds a sample, or fails the whole series. It reports whether err is nil.
func (b *bench) record(s *series, value float64, err error) bool {
	if !b.ok(s.name, err) {
		s.failed = true
		return false
	}
	s.samples = append(s.samples, value)
	log.Printf("%s: %s", s.name, s.format(value))
	return true
}

// time records how long step takes.
func (b *bench) time(s *series, step func() error) bool {
	start := time.Now()
	err := step()
	return b.record(s, time.Since(start).Seconds(), err)
}

// sum adds the samples that two steps had in the same round.
func sum(first, second *series) *series {
	s := &series{format: first.format, failed: !first.valid() || !second.valid() || len(first.samples) != len(second.samples)}
	for i := range min(len(first.samples), len(second.samples)) {
		s.samples = append(s.samples, first.samples[i]+second.samples[i])
	}
	return s
}

// dividedBy gives each of several machines its share of a step's time.
func (s *series) dividedBy(machines int) *series {
	shares := &series{format: s.format, failed: s.failed}
	for _, sample := range s.samples {
		shares.samples = append(shares.samples, sample/float64(machines))
	}
	return shares
}

// valid is false after any failure, and for a step that an earlier failure kept from running.
func (s *series) valid() bool { return !s.failed && len(s.samples) > 0 }

func (s *series) median() float64 {
	sorted := slices.Sorted(slices.Values(s.samples))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func (s *series) String() string {
	switch {
	case s == nil:
		return ""
	case !s.valid():
		return "FAILED"
	case len(s.samples) == 1:
		return s.format(s.median()) + " (n=1)"
	}
	return fmt.Sprintf("%s (%s to %s, n=%d)", s.format(s.median()), s.format(slices.Min(s.samples)), s.format(slices.Max(s.samples)), len(s.samples))
}

// goal judges devbox's median, beside that of what it is compared with. The zero goal only reports.
type goal struct {
	text string
	met  func(ours, theirs float64) bool
}

func timesFaster(n float64) goal {
	return goal{fmt.Sprintf("at least %g times faster", n), func(ours, theirs float64) bool { return ours*n <= theirs }}
}

func under(limit float64, format func(float64) string) goal {
	return goal{"under " + format(limit), func(ours, _ float64) bool { return ours < limit }}
}

// inLine is for ten times the input. It allows a fifth more, for noise.
var inLine = goal{"at most 12 times slower", func(ours, theirs float64) bool { return ours <= 12*theirs }}

// row is a line of a table. Theirs may be nil.
type row struct {
	step    string
	ours    *series
	against string // what theirs measured
	theirs  *series
	goal    goal
}

func (r row) cells() []string {
	var comparison, ratio, result string
	var theirs float64
	if r.theirs != nil {
		comparison = r.against + ": " + r.theirs.String()
	}
	if !r.ours.valid() || r.theirs != nil && !r.theirs.valid() {
		return []string{r.step, r.ours.String(), comparison, "", r.goal.text, "**FAILED**"}
	}
	ours := r.ours.median()
	if r.theirs != nil {
		if theirs = r.theirs.median(); ours <= theirs {
			ratio = fmt.Sprintf("%.2f times faster", theirs/ours)
		} else {
			ratio = fmt.Sprintf("%.2f times slower", ours/theirs)
		}
	}
	if r.goal.met != nil {
		if result = "met"; !r.goal.met(ours, theirs) {
			result = "**missed**"
		}
	}
	return []string{r.step, r.ours.String(), comparison, ratio, r.goal.text, result}
}

func table(title string, rows []row) string {
	var text strings.Builder
	fmt.Fprintf(&text, "\n### %s\n\n| Step | devbox | Compared with | Ratio | Goal | Result |\n|---|---|---|---|---|---|\n", title)
	for _, r := range rows {
		fmt.Fprintf(&text, "| %s |\n", strings.Join(r.cells(), " | "))
	}
	return text.String()
}
