package libvirt

import (
	"context"
	"errors"
	"os/exec"
	"strings"

	lv "github.com/digitalocean/go-libvirt"

	"devbox/internal/guest"
	"devbox/internal/provider"
	"devbox/internal/ui"
)

// ConsoleLog implements provider.Console.
func (p *Provider) ConsoleLog(ctx context.Context, m *provider.Machine) (text string, err error) {
	err = p.work(ctx, m, func(j *job) error {
		text, err = j.watchLog("", j.volumeName(logVolume))
		return err
	})
	return text, err
}

// watchLog returns a domain's console, with provider.ErrNotRunning if nothing more will come.
func (j *job) watchLog(role, volume string) (string, error) {
	status := status{state: lv.DomainShutoff}
	dom, err := j.find(role)
	if err == nil {
		status, err = j.status(dom)
	}
	if err != nil && !errors.Is(err, errNoDomain) && !lv.IsNotFound(err) {
		return "", err
	}
	text, err := j.readLog(volume)
	switch {
	case err != nil:
		return "", err
	case status.pausedFor(lv.DomainPausedIoerror):
		return text, ui.Errorf("%w: QEMU paused it because its disk cannot be written; the pool may be full", provider.ErrNotRunning).WithHint(doctorHint)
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
	err = logs.read(volume, &text, 0)
	return text.String(), err
}

// AttachConsole implements provider.Console. It hands over to virsh, because go-libvirt's console cannot carry input.
func (p *Provider) AttachConsole(ctx context.Context, m *provider.Machine, u *ui.UI) error {
	virsh := findProgram("virsh")
	if virsh == "" {
		return ui.Errorf("the console needs virsh, which is not installed").WithHint("`devbox logs --follow` shows the output without it. %s", doctorHint)
	}
	return guest.Attach(exec.CommandContext(ctx, virsh, "--connect", p.uri.text, "console", "--force", domainUUID(m.Stamp, "").String()), u)
}
