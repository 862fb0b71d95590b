// Command bench measures devbox beside Vagrant, and prints Markdown tables of medians.
// It runs inside scripts/lab; `make bench` sets that up.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"
)

// bench is one run of the benchmark. Only one thing is measured at a time.
type bench struct {
	ctx    context.Context
	runs   int
	dir    string // holds the projects and both tools' homes
	binary string
	images string
	failed bool

	devboxReady, vagrantReady func() error
	// firstUse is kept from its own section, to be set against Vagrant's boot in the next.
	firstUse *series
	// rebuiltLab likewise.
	rebuiltLab *series
	// vagrantsMachine and vagrantsLab are what Vagrant takes for a new one, with its box in the pool.
	vagrantsMachine, vagrantsLab *series
}

type section struct {
	name, title string
	measure     func(*bench) []row
}

// sections is in running order: first leaves the warm image that the later ones
// need, and memory leaves the disk busy.
var sections = []section{
	{"scale", "Large Devfiles", (*bench).scale},
	{"first", "First use of a box", (*bench).first},
	{"machine", "One machine", (*bench).machine},
	{"sync", "Synced folders", (*bench).sync},
	{"ports", "Forwarded ports", (*bench).ports},
	{"ten", "Ten machines", (*bench).ten},
	{"cache", "The cache", (*bench).cache},
	{"lab", "Three machines, bare and provisioned", (*bench).lab},
	{"team", "A new computer of the team", (*bench).team},
	{"fence", "The fence", (*bench).fence},
	{"memory", "Peak resident memory", (*bench).memory},
}

func main() {
	log.SetFlags(log.Ltime)
	runs := flag.Int("runs", 3, "take the median of `N` runs")
	only := flag.String("only", sectionNames(), "measure only these `sections`")
	flag.Parse()
	chosen, err := choose(*only)
	if err == nil && (*runs < 1 || flag.NArg() > 0) {
		err = errors.New("usage: bench [-runs N] [-only SECTION,...], where N is at least 1")
	}
	if err == nil {
		err = run(chosen, *runs)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func sectionNames() string {
	var names []string
	for _, s := range sections {
		names = append(names, s.name)
	}
	return strings.Join(names, ",")
}

func choose(list string) ([]section, error) {
	names := strings.Split(list, ",")
	for _, name := range names {
		if !slices.ContainsFunc(sections, func(s section) bool { return s.name == name }) {
			return nil, fmt.Errorf("there is no section %q; choose from %s", name, sectionNames())
		}
	}
	return slices.DeleteFunc(slices.Clone(sections), func(s section) bool { return !slices.Contains(names, s.name) }), nil
}

func run(chosen []section, runs int) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	b := &bench{ctx: ctx, runs: runs, binary: os.Getenv("DEVBOX_BIN"), images: os.Getenv("DEVBOX_TEST_IMAGES")}
	// Outside a lab it would meet, and might stop, the user's own machines.
	if os.Getenv("DEVBOX_LAB") == "" || b.binary == "" || b.images == "" {
		return errors.New("this runs only in a lab, with DEVBOX_BIN and DEVBOX_TEST_IMAGES set; use `make bench`")
	}
	var err error
	if b.dir, err = os.MkdirTemp("", "bench"); err != nil {
		return err
	}
	defer os.RemoveAll(b.dir)
	b.devboxReady, b.vagrantReady = sync.OnceValue(b.addDevboxBox), sync.OnceValue(b.addVagrantBox)

	fmt.Printf("Medians. Guests are emulated (domain type qemu, CPU model %s), with %d CPUs and %d MiB.\n", cpuModel, cpus, memoryMiB)
	for _, s := range chosen {
		log.Printf("== %s", s.name)
		rows := s.measure(b)
		if ctx.Err() != nil {
			return errors.New("interrupted")
		}
		fmt.Print(table(s.title, rows))
	}
	if b.failed {
		return errors.New("some steps failed; their output follows each FAILED above")
	}
	return nil
}

// ok reports a failure at once, so that the run can go on to its other rows.
func (b *bench) ok(what string, err error) bool {
	if err != nil && b.ctx.Err() == nil {
		b.failed = true
		log.Printf("FAILED: %s: %v", what, err)
	}
	return err == nil
}
