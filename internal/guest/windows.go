package guest

import (
	"cmp"
	"context"
	"io"
	"os/exec"
	"strings"

	"devbox/internal/ui"
)

// windowsServer is in the version that Microsoft's build of OpenSSH announces. Cygwin's has a POSIX shell, and lacks it.
const windowsServer = "for_Windows"

// cannotRun is the status of a Command that has no form for Windows.
const cannotRun = 126

// windowsConn is a login to a Windows guest.
type windowsConn struct{ Conn }

func (w windowsConn) Run(ctx context.Context, c Command) error { return runOnWindows(ctx, w.Conn, c) }

// windowsMaster is the shared login to a Windows guest.
type windowsMaster struct{ master }

func (w windowsMaster) Run(ctx context.Context, c Command) error {
	return runOnWindows(ctx, w.master, c)
}

func runOnWindows(ctx context.Context, r Runner, c Command) error {
	p := c.Windows
	switch {
	case p == nil:
		return &ExitError{Status: cannotRun, Stderr: "devbox cannot do this in a Windows guest"}
	case p.Script == "":
		return nil
	}
	plain := Command{line: p.line(false), Stdout: c.Stdout, Stderr: c.Stderr}
	if p.Joined {
		plain.Stderr = c.Stdout
	}
	if p.Stdin != nil {
		reader, writer := io.Pipe()
		defer reader.Close()
		go func() { writer.CloseWithError(encodeLines(writer, p.Stdin)) }()
		plain.Stdin = reader
	}
	if !p.Encoded {
		return r.Run(ctx, plain)
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	reader, writer := io.Pipe()
	decoded := make(chan error, 1)
	go func() {
		err := decodeLines(c.Stdout, reader)
		if err != nil {
			fail(err)
		}
		_ = reader.Close()
		decoded <- err
	}()
	plain.Stdout = writer
	err := r.Run(ctx, plain)
	_ = writer.Close()
	return cmp.Or(<-decoded, err)
}

// Attach runs a command in PowerShell, whichever the login shell is. Windows ends a command when its session ends.
func (w windowsMaster) Attach(ctx context.Context, s Session, u *ui.UI) error {
	ssh, err := FindOpenSSH()
	if err != nil {
		return err
	}
	arguments := w.target.arguments(nil, s.flags()...)
	if len(s.Argv) > 0 {
		s.Command = Call(s.Argv[0], s.Argv[1:]...)
	}
	var enter string
	if s.Workdir != "" {
		enter = "Set-Location -ErrorAction Stop -LiteralPath " + QuotePowerShell(s.Workdir) + "\n"
	}
	switch {
	case s.Command != "":
		script := enter + "Invoke-Expression " + QuotePowerShell(s.Command) + " | Out-Default"
		arguments = append(arguments, PowerShell{Script: script}.line(s.Terminal))
	case enter != "":
		arguments = append(arguments, PowerShell{Script: enter + "powershell -NoLogo"}.line(true))
	}
	return Attach(exec.CommandContext(ctx, ssh, arguments...), u)
}

// WindowsShell returns the login shell of a Windows guest, "cmd" or "powershell", and "" for any other guest.
func WindowsShell(ctx context.Context, r Runner) (string, error) {
	conn, ok := r.(windowsConn)
	if !ok {
		return "", nil
	}
	var out tail
	err := conn.Conn.Run(ctx, Command{line: "echo %OS%", Stdout: &out})
	if strings.Contains(out.all(), "%OS%") {
		return "powershell", err
	}
	return "cmd", err
}

// Slashed writes a path of a Windows guest with slashes. In any other guest a backslash is part of a name.
func Slashed(r Runner, path string) string {
	switch r.(type) {
	case windowsConn, windowsMaster:
		return strings.ReplaceAll(path, `\`, "/")
	}
	return path
}

// onWindows gives a script its form for Windows. Without one it is refused there.
func (s *script) onWindows(p PowerShell) *script {
	s.windows = &p
	return s
}

// notOnWindows marks work that a Windows guest does without.
func (s *script) notOnWindows() *script { return s.onWindows(PowerShell{}) }

// flushWindows is allowed only to an administrator.
var flushWindows = PowerShell{Script: "try { Write-VolumeCache $env:SystemDrive[0] } catch {}"}

// bootIDWindows prints the time of the boot after a label. A user who may not ask for it may not reboot either.
func bootIDWindows(label string) PowerShell {
	return PowerShell{Script: "try { " + QuotePowerShell(label) + " + (Get-CimInstance Win32_OperatingSystem).LastBootUpTime.ToFileTimeUtc() } catch {}"}
}

// shutDownWindows has a pause, which lets the command end before its connection does.
func shutDownWindows(flag string) PowerShell {
	return PowerShell{Script: Call("Invoke-Program", "shutdown", flag, "/f", "/t", "2")}
}
