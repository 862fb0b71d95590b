package main

import (
	"errors"
	"slices"
	"strings"
	"testing"
)

func TestRows(t *testing.T) {
	of := func(samples ...float64) *series { return &series{format: seconds, samples: samples} }
	for name, test := range map[string]struct {
		row  row
		want []string
	}{
		"met": {
			row{"up", of(9, 2, 3), "Vagrant", of(50, 70), timesFaster(20)},
			[]string{"up", "3.00 s (2.00 s to 9.00 s, n=3)", "Vagrant: 60.0 s (50.0 s to 70.0 s, n=2)", "20.00 times faster", "at least 20 times faster", "met"},
		},
		"missed": {
			row{"plan", of(0.13), "50", of(0.01), inLine},
			[]string{"plan", "130 ms (n=1)", "50: 10 ms (n=1)", "13.00 times slower", "at most 12 times slower", "**missed**"},
		},
		"the other side never ran": {
			row{"up", of(1), "Vagrant", of(), timesFaster(2)},
			[]string{"up", "1.00 s (n=1)", "Vagrant: FAILED", "", "at least 2 times faster", "**FAILED**"},
		},
		"several steps, and shares of one": {
			row{"run", of(20, 40).dividedBy(10), "Vagrant", sum(of(50, 80), of(10, 40)), timesFaster(30)},
			[]string{"run", "3.00 s (2.00 s to 4.00 s, n=2)", "Vagrant: 90.0 s (60.0 s to 120.0 s, n=2)", "30.00 times faster", "at least 30 times faster", "met"},
		},
		"one of several steps missed a round": {
			row{"run", of(1), "Vagrant", sum(of(50, 80), of(10)), timesFaster(2)},
			[]string{"run", "1.00 s (n=1)", "Vagrant: FAILED", "", "at least 2 times faster", "**FAILED**"},
		},
		"no goal": {row{step: "sync", ours: of(1)}, []string{"sync", "1.00 s (n=1)", "", "", "", ""}},
	} {
		if got := test.row.cells(); !slices.Equal(got, test.want) {
			t.Errorf("%s:\n got %q\nwant %q", name, got, test.want)
		}
	}
}

func TestOneFailureSpoilsItsSeries(t *testing.T) {
	b, s := &bench{ctx: t.Context()}, timings("up")
	b.record(s, 1, nil)
	b.record(s, 0, errors.New("no boot"))
	b.record(s, 1, nil)
	if s.valid() || !b.failed {
		t.Errorf("the series shows %s, and the run's failure is %v", s, b.failed)
	}
}

func TestAFailedCommandBringsItsOutput(t *testing.T) {
	b := &bench{ctx: t.Context(), dir: t.TempDir()}
	err := b.tool("sh").run("-c", "expr 40 + 2; expr 50 + 3 >&2; exit 3")
	if err == nil || !strings.HasSuffix(err.Error(), "exit status 3\n42\n53\n") {
		t.Errorf("got %v", err)
	}
}

func TestDisown(t *testing.T) {
	const devices = `<devices><disk><source file='%'/></disk><disk><source file='/pool/seed.iso'/></disk></devices></domain>`
	text, root, err := disown("<domain><name>old</name><uuid>1</uuid><metadata>\n<stamp/>\n</metadata>" + strings.Replace(devices, "%", "/pool/root.qcow2", 1))
	if want := "<domain><name>" + bareName + "</name>" + strings.Replace(devices, "%", bareDisk, 1); err != nil || root != "/pool/root.qcow2" || text != want {
		t.Errorf("got %s, %s, %v", text, root, err)
	}
}
