package libvirt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"devbox/internal/guest"
	"devbox/internal/provider"
	"devbox/internal/ui"
)

const (
	doctorHint      = "`devbox doctor` checks this host and prints the fix."
	daemonStartTime = 30 * time.Second
)

// sockets lists where a local daemon may listen, the modular one first.
func (u uri) sockets() []string {
	if u.socket != "" {
		return []string{u.socket}
	}
	dir := "/run"
	if u.session {
		cache, _ := os.UserCacheDir()
		dir = cmp.Or(os.Getenv("XDG_RUNTIME_DIR"), cache)
	}
	return []string{filepath.Join(dir, "libvirt/virtqemud-sock"), filepath.Join(dir, "libvirt/libvirt-sock")}
}

// mayUseSystem decides without connecting, which could raise a password dialog.
func mayUseSystem() bool {
	if os.Getuid() == 0 {
		return true
	}
	for _, socket := range (uri{}).sockets() {
		if info, err := os.Stat(socket); err == nil && unix.Access(socket, unix.W_OK) == nil {
			// A socket that is open to all is guarded by polkit, whose usual rule admits the group.
			member, _ := libvirtGroup()
			return info.Mode().Perm()&0o002 == 0 || member
		}
	}
	return false
}

// libvirtGroup tells whether this process is in the group, and whether the user's next login will be.
func libvirtGroup() (now, atLogin bool) {
	group, err := user.LookupGroup("libvirt")
	if err != nil {
		return false, false
	}
	gid, _ := strconv.Atoi(group.Gid)
	groups, _ := os.Getgroups()
	if account, err := user.Current(); err == nil {
		listed, _ := account.GroupIds()
		atLogin = slices.Contains(listed, group.Gid)
	}
	return slices.Contains(append(groups, os.Getgid()), gid), atLogin
}

const loginAgain = "you have joined the libvirt group, which counts once you log in again or run `newgrp libvirt`"

func groupAwaitsLogin() bool {
	now, atLogin := libvirtGroup()
	return atLogin && !now
}

// accessHint is for a user whom the system daemon's socket, or polkit behind it, refuses.
func (u uri) accessHint() string {
	if !u.remote() && groupAwaitsLogin() {
		return loginAgain + "."
	}
	return "join the libvirt group (`sudo usermod -aG libvirt $USER`) and log in again, or use a session daemon (" +
		sessionURI + "), which needs no rights."
}

var errNoDaemon = errors.New("no libvirt daemon is running")

func (u uri) dialSocket() (net.Conn, error) {
	for _, socket := range u.sockets() {
		conn, err := net.DialTimeout("unix", socket, time.Second)
		switch {
		case err == nil:
			return conn, nil
		case errors.Is(err, fs.ErrPermission):
			return nil, ui.Errorf("this user may not use %s", socket).WithHint("%s", u.accessHint())
		case !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ECONNREFUSED):
			return nil, err
		}
	}
	return nil, errNoDaemon
}

// dialLocal connects to the daemon, and starts it first if need be.
func (u uri) dialLocal(ctx context.Context, env provider.Env) (net.Conn, error) {
	if conn, err := u.dialSocket(); !errors.Is(err, errNoDaemon) {
		return conn, err
	}
	if u.socket != "" || os.Getenv("LIBVIRT_AUTOSTART") == "0" || !u.session && os.Getuid() != 0 {
		return nil, ui.Errorf("%w at %s", errNoDaemon, u.text).WithHint(doctorHint)
	}
	release, err := env.Home.Lock("libvirt-daemon").Acquire(ctx, env.Task)
	if err != nil {
		return nil, err
	}
	defer release()
	if conn, err := u.dialSocket(); err == nil {
		return conn, nil
	}
	if err := u.startDaemons(ctx, env.Task); err != nil {
		return nil, ui.Errorf("starting libvirt: %w", err).WithHint(doctorHint)
	}
	for deadline := time.Now().Add(daemonStartTime); time.Now().Before(deadline); {
		if conn, err := u.dialSocket(); !errors.Is(err, errNoDaemon) {
			return conn, err
		}
		if err := guest.Sleep(ctx, 20*time.Millisecond); err != nil {
			return nil, err
		}
	}
	return nil, ui.Errorf("libvirt was started, but does not listen after %s", daemonStartTime).WithHint(doctorHint)
}

// daemons names those that devbox needs. Like libvirt's own client it prefers the modular ones, unless the system is
// set up for libvirtd; the two kinds cannot run together.
func (u uri) daemons(ctx context.Context) []string {
	modular := []string{"virtqemud", "virtstoraged", "virtnetworkd"}
	if findProgram(modular[0]) == "" || !u.session && runDetached(ctx, "systemctl", "is-enabled", "libvirtd.socket") == nil {
		return []string{"libvirtd"}
	}
	return modular
}

// daemonFix is the command that gets the system daemon running, now and after a restart.
func daemonFix(ctx context.Context) string {
	daemons := uri{}.daemons(ctx)
	switch {
	case findProgram(daemons[0]) == "":
		return provider.InstallCommand(daemonPackages)
	case hasSystemd():
		return "sudo systemctl enable --now " + strings.Join(daemons, ".socket ") + ".socket"
	}
	return "sudo virtlogd --daemon; sudo " + strings.Join(daemons, " --daemon; sudo ") + " --daemon"
}

func hasSystemd() bool {
	_, err := os.Stat("/run/systemd/system")
	return err == nil
}

func (u uri) startDaemons(ctx context.Context, task *ui.Task) error {
	daemons := u.daemons(ctx)
	if findProgram(daemons[0]) == "" {
		return errors.New("it is not installed")
	}
	if u.session {
		config, _ := os.UserConfigDir()
		cancelAutostarts(filepath.Join(config, "libvirt/qemu/autostart"))
		// It starts its own helpers, and leaves when it has no client and no running machine.
		return runDetached(ctx, findProgram(daemons[0]), "--daemon", "--timeout=120")
	}
	task.Sayf("starting the system's libvirt daemon")
	for _, daemon := range append([]string{"virtlogd"}, daemons...) {
		var err error
		if hasSystemd() {
			err = runDetached(ctx, "systemctl", "start", daemon+".socket")
		} else if conn, dead := net.Dial("unix", "/run/libvirt/"+daemon+"-sock"); dead == nil {
			_ = conn.Close()
		} else {
			err = runDetached(ctx, findProgram(daemon), "--daemon")
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// cancelAutostarts keeps devbox's machines suspended. From libvirt 11.3, a session daemon saves those that run when the
// computer shuts down, and leaves links by which it would start them all with itself.
func cancelAutostarts(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		link := filepath.Join(dir, entry.Name())
		if domain, _ := os.ReadFile(link); strings.HasSuffix(link, ".once") && strings.Contains(string(domain), stampNamespace) {
			_ = os.Remove(link)
		}
	}
}

func runDetached(ctx context.Context, program string, args ...string) error {
	ctx, cancel := context.WithTimeout(ctx, daemonStartTime)
	defer cancel()
	command := exec.CommandContext(ctx, program, args...)
	command.Dir, command.SysProcAttr, command.WaitDelay = "/", &syscall.SysProcAttr{Setsid: true}, time.Second
	command.Env = append(os.Environ(), "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin")
	if said, err := command.CombinedOutput(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return fmt.Errorf("%s: %s (%w)", filepath.Base(program), ui.LastLines(string(said), 2), err)
	}
	return nil
}

// findProgram also looks in the sbin folders, which an ordinary user's PATH may lack.
func findProgram(name string) string {
	for _, candidate := range []string{name, "/usr/sbin/" + name, "/usr/local/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	return ""
}
