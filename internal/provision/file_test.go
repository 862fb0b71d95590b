package provision

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"devbox/templates"
)

// survey describes all under dir but the folders, as "MODE TEXT" or "-> TARGET".
func survey(t *testing.T, dir string) files {
	t.Helper()
	found := files{}
	must(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil || info.IsDir() {
			return err
		}
		name := strings.TrimPrefix(path, dir+"/")
		if target, err := os.Readlink(path); err == nil {
			found[name] = "-> " + target
			return nil
		}
		text, err := os.ReadFile(path)
		found[name] = fmt.Sprintf("%o %s", info.Mode().Perm(), text)
		return err
	}))
	return found
}

func TestFile(t *testing.T) {
	project := files{"run.sh": "go\r\n", "conf/a": "new", "conf/sub/.b": "b"}.writeTo(t, t.TempDir())
	for name, mode := range map[string]fs.FileMode{"run.sh": 0o750, "conf/a": 0o640, "conf/sub/.b": 0o644} {
		must(t, os.Chmod(filepath.Join(project, name), mode))
	}
	must(t, os.Symlink("a", filepath.Join(project, "conf/link")))

	for name, test := range map[string]struct {
		body    string
		want    files // beside, or in place of, what the guest had
		failure string
	}{
		"content in new folders": {
			body: `content = "it's $(id)"` + "\n" + `destination = "new dir/it's \"é\" $x"`, want: files{`new dir/it's "é" $x`: "644 it's $(id)"},
		},
		"$HOME":             {body: "content = \"x\"\ndestination = \"$HOME/a/b\"", want: files{"a/b": "644 x"}},
		"${HOME}":           {body: "source = \"run.sh\"\ndestination = \"$${HOME}\"", want: files{"run.sh": "750 go\r\n"}},
		"not $HOME":         {body: "content = \"x\"\ndestination = \"$HOMER\"", want: files{"$HOMER": "644 x"}},
		"empty content":     {body: "content = \"\"\ndestination = \"~/empty\"", want: files{"empty": "644 "}},
		"over a file":       {body: "content = \"new\"\ndestination = \"etc/a\"\nmode = \"0400\"", want: files{"etc/a": "400 new"}},
		"an absolute path":  {body: "content = \"x\"\ndestination = \"@HOME/etc/x\"\nowner = \"@OWNER\"", want: files{"etc/x": "644 x"}},
		"into a folder":     {body: "source = \"run.sh\"\ndestination = \"etc\"", want: files{"etc/run.sh": "750 go\r\n"}},
		"into a new folder": {body: "source = \"run.sh\"\ndestination = \"bin/\"", want: files{"bin/run.sh": "750 go\r\n"}},
		"a folder is merged": {
			body: "source = \"conf\"\ndestination = \"etc\"", want: files{"etc/a": "640 new", "etc/sub/.b": "644 b", "etc/link": "-> a"},
		},
		"a folder with a mode": {
			body: "source = \"conf\"\ndestination = \"x/y\"\nmode = \"600\"", want: files{"x/y/a": "600 new", "x/y/sub/.b": "600 b", "x/y/link": "-> a"},
		},
		"content onto a folder": {body: "content = \"x\"\ndestination = \"etc\"", failure: "is a folder"},
		"an unknown owner":      {body: "content = \"x\"\ndestination = \"etc/a\"\nowner = \"no-such-user\"", failure: "no-such-user"},
	} {
		t.Run(name, func(t *testing.T) {
			g := newGuest(t)
			want := survey(t, files{"etc/a": "old", "etc/kept": "kept"}.writeTo(t, g.home))
			maps.Copy(want, test.want)
			body := strings.NewReplacer("@HOME", g.home, "@OWNER", g.user.Uid+":"+g.user.Gid).Replace(test.body)
			err := g.provision(t, valid(t, project, "file", body))
			if (err != nil) != (test.failure != "") || err != nil && !strings.Contains(err.Error(), test.failure) {
				t.Errorf("got %v, want %q", err, test.failure)
			}
			if got := survey(t, g.home); !maps.Equal(got, want) {
				t.Errorf("the guest has\n%q, want\n%q", got, want)
			}
		})
	}
}

func TestFileKeepsContentOffTheCommandLine(t *testing.T) {
	g := newGuest(t)
	must(t, g.provision(t, valid(t, t.TempDir(), "file", "content = \"hunter2\"\ndestination = \"token\"")))
	if line := g.commands[0].Line(); strings.Contains(line, "hunter2") {
		t.Errorf("the command line is %s", line)
	}
}

func TestAFileThatIsCutShortReplacesNothing(t *testing.T) {
	g := newGuest(t)
	must(t, g.provision(t, valid(t, t.TempDir(), "file", "content = \"whole\"\ndestination = \"a\"")))
	again := g.commands[0]
	again.Stdin = strings.NewReader("who")
	if err := g.Run(t.Context(), again); err == nil || !maps.Equal(survey(t, g.home), files{"a": "644 whole"}) {
		t.Errorf("got %v, and %q", err, survey(t, g.home))
	}
}

func TestACopyLeavesFoldersAndLinksAsTheyAre(t *testing.T) {
	g := newGuest(t)
	project := files{"dots/.ssh/config": "new", "dots/bin/tool": "new", "dots/link": "new"}.writeTo(t, t.TempDir())
	files{".ssh/keys": "old", "real/other": "old", "target": "old"}.writeTo(t, g.home)
	must(t, errors.Join(os.Chmod(g.home+"/.ssh", 0o700), os.Symlink("real", g.home+"/bin"), os.Symlink("target", g.home+"/link")))
	must(t, g.provision(t, valid(t, project, "file", "source = \"dots\"\ndestination = \""+g.home+"\"")))
	want := files{
		".ssh/keys": "644 old", ".ssh/config": "644 new", "bin": "-> real", "real/other": "644 old", "real/tool": "644 new",
		"link": "644 new", "target": "644 old",
	}
	info, err := os.Stat(g.home + "/.ssh")
	must(t, err)
	if got := survey(t, g.home); !maps.Equal(got, want) || info.Mode().Perm() != 0o700 {
		t.Errorf("the guest has %q, and .ssh is %s", got, info.Mode())
	}
}

func TestWhoOwnsACopy(t *testing.T) {
	root := files{"home/dev/a": "", "srv/a": ""}.writeTo(t, t.TempDir())
	must(t, os.Symlink("home/dev", root+"/shortcut"))
	for destination, want := range map[string]string{
		"a": "dev:7", "~": "dev:7", "~dev/a": "dev:7", "$HOME/new/a": "dev:7", "@/home/dev": "dev:7", "@//home/./dev/new/a": "dev:7",
		"@/shortcut/a": "dev:7", "@/srv/../home/dev/a": "dev:7", "@/home/dev/../other": "0:0", "@/home/developer": "0:0", "@/srv/a": "0:0",
	} {
		script := templates.Guest("base") + templates.Guest("put") + `id() { echo 7; }; aim "$@"; printf %s "$owner"`
		if got := stdoutOf(t, exec.Command("sh", "-c", script, "sh", root+"/home/dev", "dev", strings.ReplaceAll(destination, "@", root), "")); got != want {
			t.Errorf("%s goes to %s, want %s", destination, got, want)
		}
	}
}
