package ops

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"pgregory.net/rapid"
)

func TestBatchKeepsOrderAndIsolatesFailures(t *testing.T) {
	w := newDesk(t, io.Discard)
	rapid.Check(t, func(t *rapid.T) {
		// Each depends only on those before it here, whatever their order in the Devfile.
		names := rapid.Permutation([]string{"a", "b", "c", "d", "e", "f"}).Draw(t, "order")
		fails, spoiled, blocked := map[string]bool{}, map[string]bool{}, map[string]bool{}
		var blocks []string
		for i, name := range names {
			var needs string
			for _, earlier := range names[:i] {
				if rapid.IntRange(0, 2).Draw(t, name+" needs "+earlier) == 2 {
					needs += fmt.Sprintf("%q,", earlier)
					blocked[name] = blocked[name] || spoiled[earlier]
				}
			}
			fails[name] = rapid.IntRange(0, 3).Draw(t, name+" fails") == 3
			spoiled[name] = fails[name] || blocked[name]
			blocks = append(blocks, fmt.Sprintf("machine %q { depends_on = [%s] }\n", name, needs))
		}
		slices.Sort(blocks)
		p := w.valid(t, strings.Join(blocks, ""))
		b := newBatch(p, p.Names())
		b.parallel = rapid.IntRange(1, 6).Draw(t, "parallel")

		var mu sync.Mutex
		var ran []string
		err := b.inOrder(context.Background(), func(_ context.Context, m *member) error {
			mu.Lock()
			defer mu.Unlock()
			ran = append(ran, m.Name)
			if fails[m.Name] {
				return errors.New("broken")
			}
			return nil
		}).result(context.Background())

		said := fmt.Sprint(err)
		for _, name := range names {
			at := slices.Index(ran, name)
			if (at < 0) != blocked[name] || slices.ContainsFunc(p.Declared(name).DependsOn, func(d string) bool { return at >= 0 && !slices.Contains(ran[:at], d) }) {
				t.Fatalf("%s is out of place in %q", name, ran)
			}
			if strings.Contains(said, name+": not started") != blocked[name] || strings.Contains(said, name+": broken") != (fails[name] && !blocked[name]) {
				t.Fatalf("the error is wrong about %s:\n%s", name, said)
			}
		}
	})
}

func TestBatchSummary(t *testing.T) {
	var progress strings.Builder
	p := newDesk(t, &progress).valid(t, shop)
	broken := errors.New("broken")
	failDB := func(_ context.Context, m *member) error { return map[string]error{"db": broken}[m.Name] }
	for ordered, want := range map[bool]string{false: "1 of 5 machines failed: db\n", true: "3 of 5 machines failed: cache, db and web\n"} {
		progress.Reset()
		run := newBatch(p, p.Names()).each
		if ordered {
			run = newBatch(p, p.Names()).inOrder
		}
		if err := run(t.Context(), failDB).result(t.Context()); !errors.Is(err, broken) || progress.String() != want {
			t.Errorf("ordered %v: got %v, and %q", ordered, err, &progress)
		}
	}
	// A dependency outside the batch is not waited for.
	must(t, newBatch(p, []string{"web", "cache"}).inOrder(t.Context(), failDB).result(t.Context()))
}

func TestBatchFillsItsSlotsAndStartsNoMoreOnceInterrupted(t *testing.T) {
	p := newDesk(t, io.Discard).valid(t, `machine "node" { count = 8 }`)
	synctest.Test(t, func(t *testing.T) {
		b := newBatch(p, p.Names())
		b.parallel = 3
		ctx, cancel := context.WithCancel(t.Context())
		started, result := make(chan string, len(b.members)), make(chan error)
		go func() {
			result <- b.each(ctx, func(ctx context.Context, m *member) error {
				started <- m.Name
				<-ctx.Done()
				return errors.New("cut off")
			}).result(ctx)
		}()
		synctest.Wait()
		atOnce := len(started)
		cancel()
		if err := <-result; !errors.Is(err, context.Canceled) || atOnce != 3 || len(started) != 3 {
			t.Errorf("got %v, with %d machines at once and %d in all", err, atOnce, len(started))
		}
	})
}
