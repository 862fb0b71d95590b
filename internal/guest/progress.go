package guest

import (
	"regexp"
	"strings"
	"time"
)

// Traffic is what a hypervisor has seen of a guest since it started.
type Traffic struct {
	Read, Written int64 // bytes, on its disks
	// Network is any text that changes when the guest uses the network. devbox's own logins are left out.
	Network   string
	Processor Processor
}

// Processor is how long a guest's CPUs have run since it started, and how long they have waited for their turn.
type Processor struct{ Used, Waited time.Duration }

// Moment is a time in a guest's life.
type Moment struct {
	At time.Time
	Processor
}

// MomentOf is the present one.
func MomentOf(p Processor) Moment { return Moment{time.Now(), p} }

// Since is the time that the guest has had since then. One that got a tenth of the processor time that it asked for
// has had a tenth of the time, and an idle one all of it.
func (now Moment) Since(then Moment) time.Duration {
	wall, used, waited := now.At.Sub(then.At), now.Used-then.Used, now.Waited-then.Waited
	if used < 0 || waited <= 0 {
		return wall
	}
	return time.Duration(float64(wall) * float64(used) / float64(used+waited))
}

const (
	// earlyStillLimit is how long a guest may show no sign of life before it has written to its disk.
	earlyStillLimit = 90 * time.Second
	// stillLimit is the same afterwards. A guest with no console waits almost as long for a network that stays down.
	stillLimit = 2 * time.Minute
	// waitingLimit is how long a guest that is alive may get no further, as when it waits on a service.
	waitingLimit = 10 * time.Minute
	// idleTraffic is more than a system with nothing to do moves on its disks in waitingLimit.
	idleTraffic = 1 << 20
)

// spinnerLine is what systemd prints over and over while it waits for a service.
var spinnerLine = regexp.MustCompile(`job is running for|/(start|stop) running \(`)

// progress tells a guest that gets further from one that is merely alive, and that from one that has stopped.
type progress struct {
	advanced, alive Moment
	processor       Processor

	lines          int
	traffic        Traffic
	diskAtProgress int64
}

func newProgress() progress {
	return progress{advanced: MomentOf(Processor{}), alive: MomentOf(Processor{})}
}

func (p *progress) now() Moment { return MomentOf(p.processor) }

func (p *progress) noteLife() { p.alive = p.now() }

func (p *progress) noteAdvance() { p.advanced, p.alive = p.now(), p.now() }

// noteConsole takes a console's text that has changed.
func (p *progress) noteConsole(text string) {
	p.noteLife()
	lines := 0
	for line := range strings.Lines(text) {
		if strings.TrimSpace(line) != "" && !spinnerLine.MatchString(line) {
			lines++
		}
	}
	if lines != p.lines {
		p.lines = lines
		p.noteAdvance()
	}
}

func (p *progress) noteTraffic(now Traffic) {
	p.processor, now.Processor = now.Processor, Processor{} // a guest that spins uses that too
	if now != p.traffic {
		p.traffic = now
		p.noteLife()
	}
	if disk := now.Read + now.Written; disk-p.diskAtProgress >= idleTraffic {
		p.diskAtProgress = disk
		p.noteAdvance()
	}
}

// stillFor returns the limit that the guest has passed without a sign of life, or zero.
func (p *progress) stillFor() time.Duration {
	limit := stillLimit
	if p.traffic.Written == 0 {
		limit = earlyStillLimit
	}
	if p.now().Since(p.alive) < limit {
		return 0
	}
	return limit
}

func (p *progress) onlyWaits() bool { return p.now().Since(p.advanced) >= waitingLimit }
