package devfile

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

// Each line of functions.txt is an expression, then its value as JSON or ERROR and a part of the message.
func TestFunctions(t *testing.T) {
	t.Setenv("DEVFILE_SET", "value")
	t.Setenv("DEVFILE_EMPTY", "")
	cases, err := os.ReadFile("testdata/functions.txt")
	if err != nil {
		t.Fatal(err)
	}
	for name := range newReport("", nil, nil).functions {
		if !regexp.MustCompile(`\b` + name + `\(`).Match(cases) {
			t.Errorf("%s has no case", name)
		}
	}
	for line := range strings.Lines(string(cases)) {
		expr, want, _ := strings.Cut(strings.TrimSpace(line), " => ")
		t.Run(expr, func(t *testing.T) {
			project := files{
				Name:       "machine \"a\" {\nvars = { v = " + expr + " }\n}",
				"crlf.txt": "a\r\n", "latin1.txt": "caf\xe9", "list.tpl": "%{ for n in names }${upper(n)};%{ endfor }",
			}
			f, err := validate(project.write(t), nil)
			if part, fails := strings.CutPrefix(want, "ERROR "); fails {
				wantOneFault(t, err, part)
				return
			}
			if err != nil {
				t.Fatal(printed(err))
			}
			equal(t, "value", string(f.Machines[0].Vars["v"]), want)
			if strings.ContainsAny(expr, `\{`) {
				return // its strings are not simple enough to replace
			}
			expr = regexp.MustCompile(`"[^"]*"`).ReplaceAllString(expr, "(var.on ? $0 : $0)")
			project[Name] = "variable \"on\" {\ndefault = true\nsensitive = true\n}\nmachine \"a\" {\nvars = { v = " + expr + " }\n}"
			equal(t, "value from sensitive arguments", string(project.load(t).Machines[0].Vars["v"]), want)
		})
	}
}

// Validation must not stumble over what only a hypervisor can tell.
func TestFunctionsTakeUnknownValues(t *testing.T) {
	for _, expr := range []string{
		`coalesce(self.ip, "x")`, `length([self.ip])`, `length(self.ip)`, `index([self.ip], "x")`, `lookup({ a = self.ip }, "a")`,
		`one([self.id])`, `sum([self.ssh.port])`, `alltrue([self.ip == ""])`, `join(",", [self.ip])`, `join(self.ip, ["a"])`,
		`format("%s", self.ip)`, `format(self.ip)`, `formatlist("%s", [self.ip])`, `replace(self.ip, ".", "-")`, `replace("a", self.ip, "")`,
		`indent(2, self.ip)`, `distinct([self.ip])`, `setproduct([self.ip], ["a"])`, `yamldecode(self.id)`, `transpose({ a = [self.ip] })`,
		`matchkeys(["a"], [self.ip], ["b"])`, `templatefile("ip.tpl", { ip = self.ip })`, `env("DEVFILE_UNSET", self.ip)`,
		`templatestring("at $${ip}", { ip = self.ip })`, `textencodebase64(self.ip, "UTF-8")`,
	} {
		t.Run(expr, func(t *testing.T) {
			files{"ip.tpl": "at ${ip}", Name: "machine \"a\" {\nprovision \"shell\" { inline = jsonencode(" + expr + ") }\n}"}.load(t)
		})
	}
}
