package folder

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"devbox/internal/guest"
)

// nobody stands for the SSH user when the tests run as root, whom no mode would stop.
const nobody = 65534

const systemPath = "/usr/bin:/bin"

// rig is a host folder, and a "guest" that is a real sh in a temporary folder.
type rig struct {
	Sync
	t          testing.TB
	base, home string
	shell      string
	path       string
	runs       atomic.Int32
	sent       atomic.Int64
	// cutAt ends a command's input after that many bytes, as the host's death does.
	cutAt int64
	// cutOutputAt is the same for what the guest sends.
	cutOutputAt int64
	shellName   string
	// hook runs once, before the guest gets input that holds hookAt.
	hookAt string
	hook   func()
}

// onEachGuest runs a test with dash and the system's tools, and with BusyBox alone.
func onEachGuest(t *testing.T, test func(*testing.T, *rig)) {
	for _, shell := range []string{"dash", "busybox"} {
		t.Run(shell, func(t *testing.T) { test(t, newRig(t, shell)) })
	}
}

func newRig(t testing.TB, shell string) *rig {
	base := t.TempDir()
	r := &rig{t: t, base: base, home: base + "/home", path: systemPath, shellName: shell}
	r.Sync = Sync{Host: base + "/host's 100% é", Guest: r.home + "/guest's 100% é", CacheDir: base + "/cache"}
	var err error
	if r.shell, err = exec.LookPath(shell); err != nil {
		t.Fatalf("these tests need %s: %v", shell, err)
	}
	if shell == "busybox" {
		r.path = base + "/bin"
		must(t, os.Mkdir(r.path, 0o755))
		must(t, exec.Command(r.shell, "--install", "-s", r.path).Run())
		r.shell = r.path + "/sh"
	}
	// A real sync would flush this computer's disks after every pass.
	r.path = base + "/stubs:" + r.path
	must(t, errors.Join(os.Mkdir(base+"/stubs", 0o755), os.Symlink("/bin/true", base+"/stubs/sync")))
	must(t, errors.Join(os.Chmod(filepath.Dir(base), 0o755), os.Chmod(base, 0o755), os.Mkdir(r.Host, 0o755), os.Mkdir(r.home, 0o755)))
	if os.Getuid() == 0 {
		must(t, os.Chown(r.home, nobody, nobody))
	}
	t.Cleanup(func() { must(t, exec.Command("chmod", "-R", "u+rwX", base).Run()) })
	return r
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (r *rig) Run(ctx context.Context, c guest.Command) error {
	r.runs.Add(1)
	cmd := exec.CommandContext(ctx, r.shell, append([]string{"-c", c.Script, "sh"}, c.Args...)...)
	var stderr bytes.Buffer
	cmd.Dir, cmd.Env = r.home, []string{"HOME=" + r.home, "PATH=" + r.path, "XDG_RUNTIME_DIR=" + r.home + `/run \ time`}
	cmd.Stdout, cmd.Stderr = c.Stdout, &stderr
	if r.cutOutputAt > 0 && c.Stdout != nil {
		cmd.Stdout = &cutWriter{to: c.Stdout.(*io.PipeWriter), left: r.cutOutputAt}
	}
	cmd.WaitDelay = time.Second
	switch {
	case os.Getuid() == 0 && !c.Root:
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	case os.Getuid() != 0 && c.Root:
		// Without real root, the privilege is that of writing to the folder above the home.
		if err := os.Chmod(r.base, 0o755); err != nil {
			return err
		}
	}
	if input := c.Stdin; input != nil {
		stdin, err := cmd.StdinPipe()
		if err != nil {
			return err
		}
		if r.cutAt > 0 {
			input = io.LimitReader(input, r.cutAt)
		}
		go func() {
			_, _ = io.Copy(stdin, io.TeeReader(input, r))
			_ = stdin.Close()
		}()
	}
	err := cmd.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return &guest.ExitError{Status: exit.ExitCode(), Stderr: stderr.String()}
	}
	return err
}

// Write counts the bytes sent to the guest.
func (r *rig) Write(data []byte) (int, error) {
	r.sent.Add(int64(len(data)))
	if r.hookAt != "" && bytes.Contains(data, []byte(r.hookAt)) {
		r.hookAt = ""
		r.hook()
	}
	return len(data), nil
}

// before does something in the middle of a pass, when the guest is about to be sent some text.
func (r *rig) before(text string, do func()) { r.hookAt, r.hook = text, do }

// cutWriter hangs up after some bytes.
type cutWriter struct {
	to   *io.PipeWriter
	left int64
}

func (w *cutWriter) Write(data []byte) (int, error) {
	n, err := w.to.Write(data[:min(int64(len(data)), w.left)])
	if w.left -= int64(n); w.left == 0 {
		w.to.CloseWithError(errHungUp)
		return len(data), nil
	}
	return n, err
}

// ownLike gives a tree the owner of another path.
func ownLike(root, model string) error {
	var want, have syscall.Stat_t
	if err := syscall.Stat(model, &want); err != nil {
		return err
	}
	return filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || syscall.Lstat(path, &have) != nil || have.Uid == want.Uid {
			return err
		}
		return os.Lchown(path, int(want.Uid), int(want.Gid))
	})
}

func (r *rig) onHost(script string) {
	r.t.Helper()
	cmd := exec.Command("sh", "-ec", "umask 022; "+script)
	cmd.Dir = r.Host
	if output, err := cmd.CombinedOutput(); err != nil {
		r.t.Fatalf("%s: %v: %s", script, err, output)
	}
}

func (r *rig) inGuest(script string) {
	r.t.Helper()
	script = `set -e; umask 022; mkdir -p "$1"; cd "$1"; ` + script
	must(r.t, r.Run(context.Background(), guest.Command{Script: script, Args: []string{r.Guest}}))
}

func (r *rig) sync(copied, deleted int, skipped ...string) {
	r.t.Helper()
	got, err := r.Sync.Run(context.Background(), r)
	must(r.t, err)
	if got.Copied != copied || got.Deleted != deleted || !slices.Equal(got.Skipped, skipped) {
		r.t.Fatalf("got %+v, want %d copied, %d deleted, skipped %q", got, copied, deleted, skipped)
	}
}

func (r *rig) force(copied, deleted int) {
	r.t.Helper()
	r.Force = true
	r.sync(copied, deleted)
	r.Force = false
}

// describe lists all that a copy must keep.
func describe(root string, dirTimes bool) string {
	var text strings.Builder
	_ = filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		switch name := strings.TrimPrefix(path, root); {
		case err != nil:
			fmt.Fprintln(&text, err)
		case info.Mode().IsRegular():
			data, _ := os.ReadFile(path)
			fmt.Fprintf(&text, "%q %v %d %.12s\n", name, info.Mode(), info.ModTime().Unix(), sumOf(string(data)))
		case !info.IsDir():
			target, _ := os.Readlink(path)
			fmt.Fprintf(&text, "%q -> %q\n", name, target)
		case name != "" && dirTimes:
			fmt.Fprintf(&text, "%q %v %d\n", name, info.Mode(), info.ModTime().Unix())
		case name != "":
			fmt.Fprintf(&text, "%q %v\n", name, info.Mode())
		}
		return nil
	})
	return text.String()
}

func wantSame(t testing.TB, original, copied string, dirTimes bool) {
	t.Helper()
	if want, got := describe(original, dirTimes), describe(copied, dirTimes); got != want {
		t.Fatalf("only the copy holds\n%.1000s\nonly the original holds\n%.1000s", without(got, want), without(want, got))
	}
}

func without(text, other string) string {
	return strings.Join(slices.DeleteFunc(strings.Split(text, "\n"), func(line string) bool { return strings.Contains(other, line+"\n") }), "\n")
}

func (r *rig) wantMirror() {
	r.t.Helper()
	wantSame(r.t, r.Host, r.Guest, false)
}

func wantFile(t testing.TB, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || strings.TrimSpace(string(got)) != want {
		t.Fatalf("%s holds %q (%v), want %q", path, got, err, want)
	}
}

func wantError(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want one with %q", err, text)
	}
}

var awkwardNames = []string{
	"a b", " lead and trail ", "it's", `"q"`, "new\nline", "ends\n", "cr\r", "100%s", "-rf", "naïve 日本語ぁ", "\xff\x81\x01",
	`back\slash\n`, "$(exit 1)", "*", "[x]", "a -> b", "..x", "a:b", strings.Repeat("long", 60),
}

// writeAwkward gives each awkward name to a file, and to a folder with a file and a symlink.
func (r *rig) writeAwkward(content string) (count int) {
	for _, name := range awkwardNames {
		dir := filepath.Join(r.Host, "d", name)
		must(r.t, os.MkdirAll(dir, 0o755))
		_ = os.Remove(dir + "/" + name + "@")
		must(r.t, errors.Join(
			os.WriteFile(r.Host+"/"+name, []byte(content), 0o644),
			os.WriteFile(dir+"/"+name, []byte(content), 0o644),
			os.Symlink(name+content, dir+"/"+name+"@")))
	}
	return 3 * len(awkwardNames)
}

func (r *rig) writeMany(count int, content string) {
	for i := range count {
		dir := fmt.Sprintf("%s/pkg%d/part%d", r.Host, i/1000, i/20)
		if i%20 == 0 {
			must(r.t, os.MkdirAll(dir, 0o755))
		}
		must(r.t, os.WriteFile(fmt.Sprintf("%s/file%d.go", dir, i), []byte(content), 0o644))
	}
}

// variedTree makes 7 files and symlinks.
const variedTree = `mkdir -p src/deep empty private locked
echo a >a; echo run >src/run; echo key >private/key; echo ro >locked/ro; head -c 5000000 /dev/urandom >src/deep/big
ln -s /no/such src/dangling; ln -s ../a src/up
chmod 777 src/run; chmod 600 private/key; chmod 700 private; chmod 444 locked/ro; chmod 555 locked
touch -t 200102030405.06 a src/run src src/deep empty locked`
