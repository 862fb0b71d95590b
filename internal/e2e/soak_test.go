//go:build guests && soak

package e2e

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// trial is a command to kill. Within is about how long it takes.
type trial struct {
	command string
	within  time.Duration
	weight  int
	before  func(*project)
	keeps   bool // the machine's data outlives it
}

func run(commands ...string) func(*project) {
	return func(p *project) {
		for _, command := range commands {
			p.must(strings.Fields(command)...)
		}
	}
}

// Commands that must boot a guest to finish have a small weight, since each costs a minute.
var trials = []trial{
	{"up", 3 * time.Second, 24, (*project).destroyAll, false},
	{"destroy -f", 250 * time.Millisecond, 14, run(), false},
	{"rebuild -f", 3 * time.Second, 14, run(), false},
	{"snapshot save -f s", 1500 * time.Millisecond, 12, run(), true},
	{"snapshot restore s", 2 * time.Second, 12, run("snapshot save -f s"), true},
	{"suspend", time.Second, 6, run(), true},
	{"resume", 2 * time.Second, 6, run("suspend"), true},
	{"box pull URL", 3 * time.Second, 6, run(), true},
	{"halt", 3 * time.Second, 1, run(), true},
	{"reload", 20 * time.Second, 1, run(), true},
	{"package web soak -f", 20 * time.Second, 1, run(), true},
	{"up cold", 20 * time.Second, 1, run(), true},
}

// TestSoak kills commands at random moments, with SIGKILL or Ctrl-C, and then requires
// that the same command finishes, the data is there, and destroy leaves nothing.
// SOAK_SEED and SOAK_KILLS vary it. Two projects do this at once.
func TestSoak(t *testing.T) {
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("SOAK_SEED"), "1"), 10, 64)
	check(t, err)
	kills, err := strconv.Atoi(cmp.Or(os.Getenv("SOAK_KILLS"), "100"))
	check(t, err)
	for half := range 2 {
		t.Run(fmt.Sprint(half), func(t *testing.T) {
			t.Parallel()
			// Every trial is in the deck, so each is drawn once the deck is through.
			var deck []trial
			for i, tr := range trials {
				for range (tr.weight + (i+half)%2) / 2 {
					deck = append(deck, tr)
				}
			}
			soak(t, rand.New(rand.NewPCG(seed, uint64(half))), deck, (kills+1)/2)
		})
	}
}

func soak(t *testing.T, random *rand.Rand, deck []trial, kills int) {
	server := httptest.NewServer(http.FileServer(http.Dir(images)))
	defer server.Close()
	p := newProject(t, tester, "bookworm.qcow2", `
network "lab" {}
machine "web" {
  port "p" { guest = 22 }
  nic "lab" {}
}
machine "cold" {
  warm_start = false
  autostart  = false
}
`)
	random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
	var slowest time.Duration
	for round, killed := 0, 0; killed < kills; round++ {
		tr := deck[round%len(deck)]
		args := strings.Fields(strings.Replace(tr.command, "URL", server.URL+"/trixie.qcow2", 1))
		p.must("up")
		p.in("web", "echo kept > data; "+quickBoots)
		tr.before(p)
		if args[0] == "box" {
			p.env = []string{"DEVBOX_HOME=" + t.TempDir()} // with nothing downloaded yet
		}

		signal := []syscall.Signal{syscall.SIGKILL, syscall.SIGINT}[random.IntN(2)]
		hit := false
		cmd := p.command(binary, args...)
		p.background(cmd)
		delay, sent := time.Duration(random.Int64N(int64(tr.within))), make(chan time.Time, 1)
		timer := time.AfterFunc(delay, func() { sent <- time.Now(); _ = cmd.Process.Signal(signal) })
		if err := cmd.Wait(); !timer.Stop() && err != nil {
			killed, hit, slowest = killed+1, true, max(slowest, time.Since(<-sent))
		} else {
			check(t, err)
		}
		t.Logf("%s: %s after %s, hit %t", tr.command, signal, delay.Round(time.Millisecond), hit)

		p.must(args...)
		p.env = nil
		if tr.command == "destroy -f" {
			equal(t, p.leftovers(), "")
		}
		p.must("destroy", "-f", "cold")
		if tr.keeps {
			p.must("up")
			equal(t, p.in("web", "cat data"), "kept")
		}
	}
	p.destroyAll()
	t.Logf("%d kills; the slowest exit after a signal took %s", kills, slowest.Round(time.Millisecond))
}
