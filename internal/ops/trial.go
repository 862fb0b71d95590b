package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"devbox/internal/guest"
	"devbox/internal/machine"
	"devbox/internal/provider"
	"devbox/internal/ui"
)

// trial takes one machine through its life, by the commands that a user would type.
type trial struct {
	*trialProject
	// facts describes the guest.
	facts []provider.Finding
	// token is what the checkpoint's step has left in the guest's memory.
	token string
}

// errDoesNotApply marks a step that this box or hypervisor has no use for.
var errDoesNotApply = errors.New("does not apply")

// waitLimit bounds the wait for a file or an answer.
const waitLimit = 5 * time.Minute

// run returns a finding for each step. The reason for a failure may name the user's files, so it is only reported.
func (t *trial) run(ctx context.Context) (findings []provider.Finding) {
	for _, step := range []struct {
		name string
		do   func(context.Context) error
		// vital means that the later steps have no machine without it.
		vital bool
	}{
		{"first boot", t.firstBoot, true}, {"warm start", t.warmStart, true},
		{"checkpoint", t.checkpoint, true}, {"checkpoint restore", t.restore, false},
		{"clock", t.clock, false}, {"live folder", t.liveFolder, false}, {"port", t.port, false},
		{"snapshot", t.snapshot, false}, {"suspend", t.suspend, false},
	} {
		t.host.UI.Sayf("Trying: %s", step.name)
		start := time.Now()
		err := step.do(ctx)
		if ctx.Err() != nil {
			break
		}
		finding := provider.Finding{Check: step.name, Severity: provider.OK, Detail: fmt.Sprintf("%.1f s", time.Since(start).Seconds())}
		if errors.Is(err, errDoesNotApply) {
			finding.Severity, finding.Detail = provider.Warning, err.Error()
		} else if err != nil {
			finding.Severity = provider.Failure
			t.host.UI.Report(fmt.Errorf("%s: %w", step.name, err))
		}
		findings = append(findings, finding)
		if _, commandFailed := errors.AsType[*commandError](err); commandFailed && step.vital {
			break
		}
	}
	return findings
}

func (t *trial) firstBoot(ctx context.Context) error {
	if err := cmp.Or(t.declare(false), t.devbox(ctx, "up")); err != nil {
		return err
	}
	system, err := t.inGuest(ctx, `. /etc/os-release; echo "$PRETTY_NAME, Linux $(uname -r)"`)
	t.facts = []provider.Finding{fact("domain type", t.record().DomainType), fact("guest", ui.LastLines(system, 1))}
	return err
}

// warmStart knows a guest from saved memory by its age.
func (t *trial) warmStart(ctx context.Context) error {
	if t.record().Login.Own {
		return fmt.Errorf("%w: the box brings its own login", errDoesNotApply)
	}
	start := time.Now()
	if err := t.devbox(ctx, "rebuild", "-f"); err != nil {
		return err
	}
	uptime, err := t.number(ctx, "cut -d. -f1 /proc/uptime")
	if err == nil && time.Duration(uptime)*time.Second < time.Since(start) {
		return errors.New("the machine took a full boot")
	}
	return err
}

func (t *trial) number(ctx context.Context, text string) (int64, error) {
	out, err := t.inGuest(ctx, text)
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(out, 10, 64)
}

func (t *trial) checkpoint(ctx context.Context) (err error) {
	if err := cmp.Or(t.declare(true), t.devbox(ctx, "rebuild", "-f")); err != nil {
		return err
	}
	t.token, err = t.inGuest(ctx, "cat "+tokenFile)
	return err
}

func (t *trial) restore(ctx context.Context) error {
	if err := t.devbox(ctx, "rebuild", "-f"); err != nil {
		return err
	}
	return t.requireToken(ctx)
}

func (t *trial) requireToken(ctx context.Context) error {
	token, err := t.inGuest(ctx, "cat "+tokenFile)
	if err == nil && token != t.token {
		return errors.New("the guest's memory is not as it was saved")
	}
	return err
}

func (t *trial) clock(ctx context.Context) error {
	const slack = 30 // seconds, for a guest that is slow to set it
	before := time.Now().Unix()
	now, err := t.number(ctx, "date +%s")
	if err == nil && (now < before-slack || now > time.Now().Unix()+slack) {
		return fmt.Errorf("the guest's clock is off by %d seconds", now-before)
	}
	return err
}

// liveFolder passes a file each way during one command, so that no command's own sync carries them.
func (t *trial) liveFolder(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, waitLimit, errors.New("a saved file did not arrive"))
	defer cancel()
	both, ctx := errgroup.WithContext(ctx)
	both.Go(func() error {
		_, err := t.inGuest(ctx, "cd /trial; : >question; until [ -e answer ]; do sleep 1; done")
		return err
	})
	both.Go(func() error {
		for guest.Sleep(ctx, 50*time.Millisecond) == nil {
			if isFile(filepath.Join(t.dir, sharedFolder, "question")) {
				return os.WriteFile(filepath.Join(t.dir, sharedFolder, "answer"), nil, 0o644)
			}
		}
		return context.Cause(ctx)
	})
	return both.Wait()
}

// port reads the greeting of the one server that every guest has.
func (t *trial) port(ctx context.Context) error {
	record := t.record()
	if machine.IsRemote(record) {
		return fmt.Errorf("%w: it is on the hypervisor's computer", errDoesNotApply)
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", fmt.Sprint("localhost:", record.HostPorts["ssh"]))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_ = conn.SetDeadline(time.Now().Add(waitLimit))
	greeting, err := io.ReadAll(io.LimitReader(conn, 8))
	if !strings.HasPrefix(string(greeting), "SSH-") {
		return cmp.Or(err, errors.New("the guest's server did not answer"))
	}
	return nil
}

func (t *trial) snapshot(ctx context.Context) error {
	if err := t.devbox(ctx, "snapshot", "save", "trial"); err != nil {
		return err
	}
	if _, err := t.inGuest(ctx, "echo later >"+tokenFile); err != nil {
		return err
	}
	return t.comeBack(ctx, "snapshot", "restore", "trial")
}

func (t *trial) suspend(ctx context.Context) (err error) {
	if t.token, err = t.inGuest(ctx, "echo awake | tee "+tokenFile); err != nil {
		return err
	}
	if err := t.devbox(ctx, "suspend"); err != nil {
		return err
	}
	return t.comeBack(ctx, "resume")
}

// comeBack runs a command that loads saved memory.
func (t *trial) comeBack(ctx context.Context, command ...string) error {
	if err := t.devbox(ctx, command...); err != nil {
		return err
	}
	return cmp.Or(t.requireToken(ctx), t.clock(ctx))
}
