package libvirt

import (
	"context"
	"errors"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	lv "github.com/digitalocean/go-libvirt"

	"devbox/internal/guest"
	"devbox/internal/provider"
	"devbox/internal/ui"
)

// ConsoleLog implements provider.Console.
func (p *Provider) ConsoleLog(ctx context.Context, m provider.Machine) (text string, err error) {
	err = p.work(ctx, m, func(j *job) error {
		text, err = j.watchLog()
		return err
	})
	return text, err
}

// watchLog returns the domain's console, with provider.ErrNotRunning if nothing more will come.
func (j *job) watchLog() (string, error) {
	status := status{state: lv.DomainShutoff}
	dom, err := j.find()
	if err == nil {
		status, err = j.status(dom)
	}
	if err != nil && !errors.Is(err, errNoDomain) && !lv.IsNotFound(err) {
		return "", err
	}
	text, err := j.readLog(j.volumeName(logVolume))
	switch {
	case err != nil:
		return "", err
	case status.pausedFor(lv.DomainPausedIoerror):
		return text, ui.Errorf("%w, because %w", provider.ErrNotRunning, provider.ErrNoSpace).WithHint(freeSpaceHint)
	case status.off():
		return text, provider.ErrNotRunning
	}
	return text, nil
}

func (s *session) readLog(volume string) (string, error) {
	logs, err := s.findPool(logPool)
	if logs == nil {
		return "", err
	}
	if found, err := logs.has(volume); !found {
		return "", err
	}
	var text strings.Builder
	err = logs.read(volume, &text, 0, 0)
	return text.String(), err
}

// Traffic implements provider.Console.
func (p *Provider) Traffic(ctx context.Context, m provider.Machine) (traffic guest.Traffic, err error) {
	err = p.work(ctx, m, func(j *job) error {
		dom, err := j.find()
		if err != nil {
			return err
		}
		const allDisks = ""
		if _, traffic.Read, _, traffic.Written, _, err = j.lv.DomainBlockStats(dom, allDisks); err != nil {
			return err
		}
		table, err := j.lv.QEMUDomainMonitorCommand(dom, "info usernet", humanText)
		traffic.Network, traffic.Processor = guestConnections(table), j.processorTime(dom)
		return err
	})
	return traffic, err
}

// connectionLine has the two ends and the queues. The brackets before them may hold a countdown.
var connectionLine = regexp.MustCompile(`(?m)^\s*(?:TCP|UDP|ICMP)\[[^]]*\]\s+-?\d+\s+(.*)$`)

// guestConnections picks from QEMU's table those that are not SSH's.
func guestConnections(table string) string {
	var connections []string
	for _, match := range connectionLine.FindAllStringSubmatch(table, -1) {
		if fields := strings.Fields(match[1]); !slices.Contains(fields[:min(len(fields), 4)], "22") {
			connections = append(connections, strings.Join(fields, " "))
		}
	}
	return strings.Join(connections, "\n")
}

// AttachConsole implements provider.Console. It hands over to virsh, because go-libvirt's console cannot carry input.
func (p *Provider) AttachConsole(ctx context.Context, m provider.Machine, u *ui.UI) error {
	virsh := findProgram("virsh")
	if virsh == "" {
		return ui.Errorf("the console needs virsh, which is not installed").
			WithHint("`devbox logs --follow %s` shows the output without it. %s", m.Name, doctorHint)
	}
	return guest.Attach(exec.CommandContext(ctx, virsh, "--connect", p.uri.text, "console", "--force", m.Stamp.UUID().String()), u)
}
