package folder

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"devbox/internal/guest"
)

// nobody stands for the SSH user when the tests run as root, whom no mode would stop.
const nobody = 65534

const systemPath = "/usr/bin:/bin"

// rig is a host folder, and a "guest" in a temporary folder: a real sh for copies, and the real agent for syncs.
type rig struct {
	Spec
	t          testing.TB
	base, home string
	shell      string
	path       string
	host       Host
	store      Store
	// before, if set, is called before each request reaches the agent. Its error cuts the connection.
	before func(request []byte) error
}

// onEachGuest runs a test with dash and the system's tools, and with BusyBox alone.
func onEachGuest(t *testing.T, test func(*testing.T, *rig)) {
	for _, shell := range []string{"dash", "busybox"} {
		t.Run(shell, func(t *testing.T) { test(t, newRig(t, shell)) })
	}
}

func newRig(t testing.TB, shell string) *rig {
	// In memory, since the agent flushes whole file systems.
	top, err := os.MkdirTemp("/dev/shm", "devbox-folder-")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(top) })
	return newRigIn(t, top, shell)
}

func newRigIn(t testing.TB, top, shell string) *rig {
	base := top + "/rig"
	must(t, os.Mkdir(base, 0o755))
	r := &rig{t: t, base: base, home: base + "/home", path: systemPath, store: Store(base + "/store"), host: hostIn(base)}
	r.Spec = Spec{Host: base + "/host's 100% é", Guest: r.home + "/guest's 100% é"}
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
	must(t, errors.Join(os.Chmod(filepath.Dir(base), 0o755), os.Chmod(base, 0o755), os.Mkdir(r.Host, 0o755), os.Mkdir(r.home, 0o755)))
	if os.Getuid() == 0 {
		_ = os.Chown(r.home, nobody, nobody) // a user namespace has no such user, and no test that needs it
	}
	t.Cleanup(func() { must(t, exec.Command("chmod", "-R", "u+rwX", base).Run()) })
	return r
}

func hostIn(dir string) Host {
	return Host{Trash: Trash{Dir: dir + "/data/rescued", Project: "shop", Machine: "web"}, Origins: Origins(dir + "/data/guest-written")}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (r *rig) Run(ctx context.Context, c guest.Command) error {
	cmd := exec.CommandContext(ctx, r.shell, append([]string{"-c", c.Script, "sh"}, c.Args...)...)
	var stderr bytes.Buffer
	cmd.Dir, cmd.Env = r.home, []string{"HOME=" + r.home, "PATH=" + r.path}
	cmd.Stdout, cmd.Stderr = c.Stdout, &stderr
	cmd.WaitDelay = time.Second
	cmd.Stdin = c.Stdin
	if os.Getuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	err := cmd.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return &guest.ExitError{Status: exit.ExitCode(), Stderr: stderr.String()}
	}
	return err
}

// run runs shell text in a folder, as the user who runs the test, and returns what it prints.
func (r *rig) run(dir, script string) string {
	r.t.Helper()
	cmd := exec.Command("sh", "-ec", "umask 022; "+script)
	cmd.Dir = dir
	cmd.Env = append(cmd.Environ(), "GIT_CONFIG_GLOBAL=/dev/null", "GIT_CONFIG_SYSTEM=/dev/null", "GIT_EDITOR=true",
		"GIT_AUTHOR_NAME=test", "GIT_COMMITTER_NAME=test", "EMAIL=test@example.test")
	output, err := cmd.CombinedOutput()
	if err != nil {
		r.t.Fatalf("%s: %v: %s", script, err, output)
	}
	return strings.TrimSpace(string(output))
}

func (r *rig) onHost(script string) string {
	r.t.Helper()
	return r.run(r.Host, script)
}

func (r *rig) inGuest(script string) string {
	r.t.Helper()
	return r.run(r.Guest, script)
}

// asUser is inGuest for the SSH user of a copy.
func (r *rig) asUser(script string) {
	r.t.Helper()
	script = `set -e; umask 022; mkdir -p "$1"; cd "$1"; ` + script
	must(r.t, r.Run(context.Background(), guest.Command{Script: script, Args: []string{r.Guest}}))
}

func (r *rig) download(guestPath, hostPath string) error {
	return r.host.Download(context.Background(), r, guestPath, hostPath, false, &Copied{})
}

// trash returns all that is in the trash, as NAME=CONTENT, in order.
func (r *rig) trash(replaced bool) string {
	pattern := r.host.Trash.Dir + "/shop/web/2*"
	if replaced {
		pattern = r.host.Trash.Dir + "/shop/web/replaced/2*"
	}
	bins, _ := filepath.Glob(pattern)
	var all []string
	for _, bin := range bins {
		for name, content := range filesIn(bin) {
			all = append(all, name+"="+content)
		}
	}
	slices.Sort(all)
	return strings.Join(all, " ")
}

// filesIn maps each file below a folder to its text.
func filesIn(root string) map[string]string {
	files := map[string]string{}
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			text, _ := os.ReadFile(path)
			files[path[len(root)+1:]] = strings.TrimSpace(string(text))
		}
		return nil
	})
	return files
}

func equal[T comparable](t testing.TB, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %v, want %v", got, want)
	}
}

// inMountNamespace runs the test again where it may mount, and reports whether this is that run.
func inMountNamespace(t *testing.T) bool {
	const mark = "DEVBOX_TEST_MOUNTS"
	if os.Getenv(mark) != "" {
		return true
	}
	unshare := []string{"--mount", "--map-root-user"}
	if os.Getuid() == 0 {
		unshare = unshare[:1]
	}
	cmd := exec.Command("unshare", slices.Concat(unshare, os.Args, []string{"-test.run=^" + t.Name() + "$"})...)
	cmd.Env = append(os.Environ(), mark+"=1")
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return false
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
			fmt.Fprintf(&text, "%q %v %d %.6x\n", name, info.Mode(), info.ModTime().Unix(), sha256.Sum256(data))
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
func (r *rig) writeAwkward() (count int) {
	const content = "one"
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

// variedTree makes 7 files and symlinks.
const variedTree = `mkdir -p src/deep empty private locked
echo a >a; echo run >src/run; echo key >private/key; echo ro >locked/ro; head -c 5000000 /dev/urandom >src/deep/big
ln -s /no/such src/dangling; ln -s ../a src/up
chmod 777 src/run; chmod 600 private/key; chmod 700 private; chmod 444 locked/ro; chmod 555 locked
touch -t 200102030405.06 a src/run src src/deep empty locked`
