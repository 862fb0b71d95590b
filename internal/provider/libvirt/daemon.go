package libvirt

import (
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
		if dir = os.Getenv("XDG_RUNTIME_DIR"); dir == "" {
			dir, _ = os.UserCacheDir()
		}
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
			return info.Mode().Perm()&0o002 == 0 || inGroup("libvirt")
		}
	}
	return false
}

func inGroup(name string) bool {
	group, err := user.LookupGroup(name)
	if err != nil {
		return false
	}
	gid, _ := strconv.Atoi(group.Gid)
	groups, _ := os.Getgroups()
	return slices.Contains(append(groups, os.Getgid()), gid)
}

var errNoDaemon = errors.New("no libvirt daemon is running")

func (u uri) dialSocket() (net.Conn, error) {
	for _, socket := range u.sockets() {
		conn, err := net.DialTimeout("unix", socket, time.Second)
		switch {
		case err == nil:
			return conn, nil
		case errors.Is(err, fs.ErrPermission):
			return nil, ui.Errorf("this user may not use %s", socket).
				WithHint("join the libvirt group and log in again, or use %s, which needs no rights.", sessionURI)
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

func (u uri) startDaemons(ctx context.Context, task *ui.Task) error {
	daemons := []string{"libvirtd"}
	if findProgram("libvirtd") == "" {
		daemons = []string{"virtqemud", "virtstoraged", "virtnetworkd"}
	}
	if findProgram(daemons[0]) == "" {
		return errors.New("it is not installed")
	}
	if u.session {
		// It starts its own helpers, and leaves when it has no client and no running machine.
		return runDetached(ctx, findProgram(daemons[0]), "--daemon", "--timeout=120")
	}
	task.Sayf("starting the system's libvirt daemon")
	_, noSystemd := os.Stat("/run/systemd/system")
	for _, daemon := range append([]string{"virtlogd"}, daemons...) {
		var err error
		if noSystemd == nil {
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
