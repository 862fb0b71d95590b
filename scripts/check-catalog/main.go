// Command check-catalog asks the upstream servers whether every entry of the
// built-in catalog is still served and still listed by its checksum file. It
// reads only the start of each image.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"

	"devbox/internal/box"
	"devbox/internal/state"
	"devbox/internal/ui"
)

func main() {
	out := ui.New(os.Stdin, os.Stdout, os.Stderr)
	if err := run(out); err != nil {
		out.Report(err)
		os.Exit(1)
	}
}

func run(out *ui.UI) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	// The user's own boxes and catalog must not hide the entries under test.
	dir, err := os.MkdirTemp("", "check-catalog")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	store := box.NewStore(state.HomeAt(dir))
	entries, err := store.Search("")
	if err != nil {
		return err
	}
	return check(ctx, out, store, entries)
}

// check reports on every architecture of every entry, going on after a fault.
func check(ctx context.Context, out *ui.UI, store *box.Store, entries []box.CatalogEntry) error {
	var faults []error
	for _, entry := range entries {
		out.Align(entry.Name)
	}
	for _, entry := range entries {
		for _, arch := range entry.Archs {
			task := out.Task(entry.Name)
			switch err := store.Probe(ctx, task, box.Ref{Source: entry.Name, Arch: arch}); {
			case ctx.Err() != nil:
				return ctx.Err()
			case err != nil:
				task.Sayf("%s FAILED", arch)
				faults = append(faults, fmt.Errorf("%s: %w", arch, err))
			default:
				task.Sayf("%s ok", arch)
			}
		}
	}
	return ui.Join(faults...)
}
