package provision

import (
	"context"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"devbox/internal/devfile"
	"devbox/internal/guest"
	"devbox/internal/ui"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// files maps relative paths to their text.
type files map[string]string

func (f files) writeTo(t *testing.T, dir string) string {
	t.Helper()
	for name, text := range f {
		path := filepath.Join(dir, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		must(t, os.WriteFile(path, []byte(text), 0o644))
	}
	return dir
}

func load(t *testing.T, dir, text string) *devfile.File {
	t.Helper()
	return devfile.Load(files{devfile.Name: text}.writeTo(t, dir), devfile.Options{Providers: []string{"libvirt"}})
}

// decode reads one provision block from a Devfile in dir.
func decode(t *testing.T, dir, kind, body string) (step Step, err error) {
	t.Helper()
	f := load(t, dir, "provision \""+kind+"\" {\n"+body+"\n}\n")
	for _, p := range f.Provisioners {
		p.Check(f.Preview(), func(b *devfile.Block) { step = Decode(b) })
	}
	return step, f.Err()
}

func valid(t *testing.T, dir, kind, body string) Step {
	t.Helper()
	step, err := decode(t, dir, kind, body)
	must(t, err)
	return step
}

// localGuest runs a guest's commands in this computer's sh, never as root, in a home folder of its own.
type localGuest struct {
	user       *user.User
	home, temp string
	commands   []guest.Command // as they were asked for
	reboots    int
	shown      strings.Builder
}

func newGuest(t *testing.T) *localGuest {
	t.Helper()
	me, err := user.Current()
	must(t, err)
	return &localGuest{user: me, home: t.TempDir(), temp: t.TempDir()}
}

func (g *localGuest) Run(ctx context.Context, c guest.Command) error {
	g.commands = append(g.commands, c)
	c.Root, c.Script = false, strings.ReplaceAll(c.Script, "~"+g.user.Username, "~")
	command := exec.CommandContext(ctx, "sh", "-c", c.Line())
	command.Dir, command.Env = g.home, []string{"HOME=" + g.home, "TMPDIR=" + g.temp, "PATH=" + os.Getenv("PATH")}
	var stderr strings.Builder
	command.Stdin, command.Stdout, command.Stderr = c.Stdin, c.Stdout, &stderr
	if err := command.Run(); err != nil {
		return &guest.ExitError{Status: command.ProcessState.ExitCode(), Stderr: stderr.String()}
	}
	return nil
}

func (g *localGuest) provision(t *testing.T, step Step) error {
	return step.(GuestStep).RunIn(t.Context(), Guest{
		Runner: g, User: g.user.Username, Task: ui.New(nil, &g.shown, &g.shown).Task("web"),
		Reboot: func(context.Context) error { g.reboots++; return nil },
	})
}

// output is what the user was shown, without each line's margin.
func (g *localGuest) output() (text string) {
	for line := range strings.Lines(g.shown.String()) {
		_, said, _ := strings.Cut(line, "| ")
		text += said
	}
	return text
}

func TestFaults(t *testing.T) {
	dir := files{"a.sh": "true", "program": "\x7fELF\x00\x00", "mac.sh": "a\rb\r"}.writeTo(t, t.TempDir())
	must(t, syscall.Mkfifo(filepath.Join(dir, "pipe"), 0o600))
	must(t, syscall.Mknod(filepath.Join(dir, "socket"), syscall.S_IFSOCK|0o600, 0))
	for _, test := range []struct{ kind, body, want string }{
		{"shel", "", `unknown provisioner "shel"`},
		{"shell", "", "either inline or script"},
		{"shell", "inline = \"true\"\nscript = \"a.sh\"", "either inline or script"},
		{"shell", `script = "gone.sh"`, "gone.sh"},
		{"shell", `script = "program"`, "text"},
		{"shell", "inline = \"true\"\nenv = { \"A;B\" = 1 }", "not a valid name"},
		{"shell", `script = "mac.sh"`, "CR alone"},
		{"shell", `script = "pipe"`, "not a regular file"},
		{"shell", `script = "socket"`, "not a regular file"},
		{"shell", `script = "/dev/null"`, "not a regular file"},
		{"ansible", `playbook = "pipe"`, "not a regular file"},
		{"file", "source = \"pipe\"\ndestination = \"/a\"", "not a regular file"},
		{"file", `destination = "/a"`, "either source or content"},
		{"file", `content = "a"`, "destination"},
		{"file", "content = \"a\"\ndestination = \"/etc/\"", "must name a file"},
		{"file", "content = \"a\"\ndestination = \"/a\"\nmode = \"u+x\"", "not octal"},
		{"file", "content = \"a\"\ndestination = \"/a\"\nowner = \"-R\"", "not USER or USER:GROUP"},
		{"ansible", "", "playbook"},
		{"shell", "inline = \"true\"\ninputs = [\"a[\"]", "inputs pattern"},
	} {
		if _, err := decode(t, dir, test.kind, test.body); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s {%s}: got %v, want %q", test.kind, test.body, err, test.want)
		}
	}
}

func TestDigestFollowsContentAlone(t *testing.T) {
	for kind, body := range map[string]string{
		"shell": `script = "dir/text"`, "ansible": `playbook = "dir/text"`, "file": "source = \"dir\"\ndestination = \"/a\"",
	} {
		digest := func(text string, changed time.Time) string {
			dir := files{"dir/text": text}.writeTo(t, t.TempDir())
			must(t, os.Chtimes(filepath.Join(dir, "dir/text"), changed, changed))
			sum, err := Digest(valid(t, dir, kind, body))
			must(t, err)
			return sum
		}
		first := digest("one", time.Unix(1e9, 0))
		if digest("one", time.Unix(2e9, 0)) != first {
			t.Errorf("%s: another checkout has another digest", kind)
		}
		if digest("two", time.Unix(1e9, 0)) == first {
			t.Errorf("%s: another text has the same digest", kind)
		}
	}
}
