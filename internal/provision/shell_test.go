package provision

import (
	"errors"
	"os"
	"strings"
	"testing"

	"devbox/internal/guest"
)

func TestShell(t *testing.T) {
	const fromFile = `script = "setup.sh"`
	for name, test := range map[string]struct {
		body, script, want string
		status             int
	}{
		"arguments": {
			body: fromFile + "\n" + `args = ["a b", "", "it's", "$(id)", "back\\slash", "-e"]`, script: `printf '<%s>' "$@"`,
			want: "<a b><><it's><$(id)><back\\slash><-e>\n",
		},
		"environment": {
			body: fromFile + "\n" + `env = { A = "it's\n$HOME", file = "mine" }`, script: `echo "$A $file"`, want: "it's\n$HOME mine\n",
		},
		"CRLF and a byte order mark":        {body: fromFile, script: "\ufeff#!/bin/sh\r\nif true; then\r\n  echo ok\r\nfi\r\n", want: "ok\n"},
		"UTF-16":                            {body: fromFile, script: "\xff\xfee\x00c\x00h\x00o\x00 \x00\xe9\x00\r\x00\n\x00", want: "é\n"},
		"a carriage return in one line":     {body: `inline = "printf 'a\rb' | tr -d '\r' | tr b c"`, want: "ac\n"},
		"bash where there is no shebang":    {body: `inline = "[[ a == a ]] && echo bash"`, want: "bash\n"},
		"a shebang with an argument":        {body: fromFile, script: "#! /usr/bin/awk -f\nBEGIN { print 6 * 7 }\n", want: "42\n"},
		"a shebang through env":             {body: fromFile, script: "#!/usr/bin/env sh\necho ok\n", want: "ok\n"},
		"inline stops at a failure":         {body: `inline = ["echo one", "(exit 3)", "echo two"]`, want: "one\n", status: 3},
		"a script sets its own rules":       {body: fromFile, script: "false\necho on\nexit 9", want: "on\n", status: 9},
		"reading input takes no later line": {body: `inline = ["cat", "echo after"]`, want: "after\n"},
		"both streams, in order":            {body: `inline = ["echo 1", "echo 2 >&2", "echo 3"]`, want: "1\n2\n3\n"},
		"quotes, braces and percent signs":  {body: fromFile, script: "cat <<'EOF'\n}\n)\n%s \\n 'é'\nEOF\n", want: "}\n)\n%s \\n 'é'\n"},
	} {
		t.Run(name, func(t *testing.T) {
			g := newGuest(t)
			err := g.provision(t, valid(t, files{"setup.sh": test.script}.writeTo(t, t.TempDir()), "shell", test.body))
			status := 0
			if exit, ok := errors.AsType[*guest.ExitError](err); ok {
				status, err = exit.Status, nil
			}
			if err != nil || status != test.status || g.output() != test.want {
				t.Errorf("got %q, status %d (%v); want %q, status %d", g.output(), status, err, test.want, test.status)
			}
			if left, _ := os.ReadDir(g.temp); len(left) > 0 {
				t.Errorf("it left %v", left)
			}
		})
	}
}

func TestShellKeepsSecretsOffCommandLines(t *testing.T) {
	g := newGuest(t)
	must(t, g.provision(t, valid(t, t.TempDir(), "shell", `
		inline = ["# hunter2", "test -n \"$TOKEN\"", "cat /proc/$$/cmdline /proc/$PPID/cmdline | tr '\\0' ' '", "stat -c ' mode %a' \"$0\""]
		env    = { TOKEN = "hunter2" }`)))
	if seen := g.commands[0].Line() + g.output(); strings.Contains(seen, "hunter2") || !strings.Contains(seen, "mode 600") {
		t.Errorf("others can see %q", seen)
	}
}

func TestShellPrivilegeAndReboot(t *testing.T) {
	for _, test := range []struct {
		body    string
		root    bool
		reboots int
	}{
		{`inline = "true"`, true, 0},
		{"inline = \"true\"\nprivileged = false", false, 0},
		{"reboot = true", true, 1},
		{"inline = \"false\"\nreboot = true", true, 0},
	} {
		g := newGuest(t)
		err := g.provision(t, valid(t, t.TempDir(), "shell", test.body))
		if g.commands[0].Root != test.root || g.reboots != test.reboots {
			t.Errorf("%s: root is %v, after %d reboots (%v)", test.body, g.commands[0].Root, g.reboots, err)
		}
	}
}

func TestWhichScriptsMayReboot(t *testing.T) {
	for text, want := range map[string]bool{
		"reboot": true, "a\nsudo /sbin/shutdown -r now": true, "(sleep 2; systemctl reboot)&": true, "[ $# = 0 ] && init 6": true,
		"# reboot later": false, "true # no reboot": false, "ls /run/reboot-required": false, "bin/shutdown.sh": false,
	} {
		if MayReboot(&shell{Text: text}) != want {
			t.Errorf("%q: want %v", text, want)
		}
	}
}

func TestWhichScriptsEndInTheirReboot(t *testing.T) {
	for text, want := range map[string]bool{
		"make; reboot":                     true,
		"make\nsudo /sbin/reboot -f # now": true,
		"echo 'time to reboot'; make; systemctl --no-block reboot; sleep 60; exit 0": true,
		"if [ -e /run/reboot-required ]; then\n  shutdown -r now\nfi\n":              true,
		"nohup reboot >/dev/null 2>&1 &":                                             true,
		"echo b >/proc/sysrq-trigger":                                                true,
		"reboot; make":                                                               false,
		"reboot && echo done >/flag":                                                 false,
		"if a; then reboot; fi; make; reboot":                                        false,
		"make # then reboot":                                                         false,
		"./reboot.sh":                                                                false,
	} {
		if EndsInReboot(&shell{Text: text}) != want {
			t.Errorf("%q: want %v", text, want)
		}
	}
}

func TestAnOldPythonIsNamedAsTheCause(t *testing.T) {
	for output, want := range map[string]bool{
		"SyntaxError: future feature annotations is not defined":                          true,
		`"msg": "ansible-core requires a minimum of Python version 3.9. Current: 3.8.10"`: true,
		`"msg": "Ansible requires Python 3.9 or newer on the target."`:                    true,
		`"msg": "No package matching 'python3-pip' is available"`:                         false,
	} {
		var python pythonWatch
		_, _ = python.Write([]byte(output))
		if err := python.explain(os.ErrInvalid); strings.Contains(err.Error(), "too old") != want {
			t.Errorf("%s: %v", output, err)
		}
	}
}
