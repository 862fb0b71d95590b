package devfile

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

func fixtures(t testing.TB) map[string]string {
	t.Helper()
	paths, err := filepath.Glob("testdata/faults/*.hcl")
	if err != nil || len(paths) == 0 {
		t.Fatal("no fixtures", err)
	}
	texts := map[string]string{}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		texts[filepath.Base(path)] = string(data)
	}
	return texts
}

// A fixture marks each faulty line with "# ERROR: " and a part of the message. No other fault may be found.
func TestFaultFixtures(t *testing.T) {
	for name, text := range fixtures(t) {
		for ending, newline := range map[string]string{"LF": "\n", "CRLF": "\r\n"} {
			t.Run(name+"/"+ending, func(t *testing.T) {
				_, err := validate(files{Name: strings.ReplaceAll(text, "\n", newline)}.write(t), nil)
				faults := faultsOf(err)
				for i, line := range strings.Split(text, "\n") {
					_, want, marked := strings.Cut(line, "# ERROR: ")
					at := slices.IndexFunc(faults, func(f *Fault) bool { return f.Range.Start.Line == i+1 && strings.Contains(f.Error(), want) })
					if marked && at < 0 {
						t.Errorf("line %d lacks the fault %s", i+1, want)
					} else if marked {
						faults = slices.Delete(faults, at, at+1)
					}
				}
				for _, f := range faults {
					t.Errorf("line %d has an unmarked fault: %v", f.Range.Start.Line, f)
				}
			})
		}
	}
}

func TestFaultsArePrintedInOrderWithTheirLines(t *testing.T) {
	_, err := validate(files{
		Name:      "machine \"web\" {\n  cpu = 1\n  memory = \"big\"\n}\n",
		LocalName: "machine \"web\" { cpus = 0 }\n",
	}.write(t), nil)
	equal(t, "report", printed(err), `Error: web: unknown attribute "cpu"; did you mean "cpus"?
  on Devfile.hcl line 2:
     2:   cpu = 1
Error: web: memory: "big" is not a size
  on Devfile.hcl line 3:
     3:   memory = "big"
Hint: write a size such as "512MiB" or "1.5GiB".
Error: web: cpus must be a whole number from 1 to 255
  on Devfile.local.hcl line 1:
     1: machine "web" { cpus = 0 }
`)
}

func TestSecretsAreNeverShown(t *testing.T) {
	t.Setenv("API_TOKEN", "hunter2")
	t.Setenv("DEVBOX_VAR_given_password", "hunter2")
	inMachine := func(text string) string { return "machine \"a\" {\n" + text + "\n}\n" }
	inSSH := func(text string) string { return inMachine("ssh {\n" + text + "\n}") }
	for name, text := range map[string]string{
		"wrong type":        inSSH(`password = ["hunter2"]`),
		"misspelt name":     inSSH(`pasword = "hunter2"`),
		"misspelt token":    inMachine(`tokne = "hunter2"`),
		"no quotes":         inSSH(`password = hunter2`),
		"no equals sign":    inSSH(`password "hunter2"`),
		"no closing quote":  inSSH(`password = "hunter2`),
		"repeated":          inSSH("password = \"a\"\npassword = \"hunter2\""),
		"function":          inSSH(`password = base64decode("hunter2")`),
		"heredoc":           inSSH("password = <<E\nhunter2 ${var.no}\nE"),
		"same line":         inMachine(`vars = { a = var.no, db_pass = "hunter2" }`),
		"cloud-config":      inMachine(`cloud_init = "runcmd: {passwd: hunter2}"`),
		"URL":               inMachine(`cpus = "https://me:hunter2@example.com"`),
		"URL with @ and /":  inMachine(`memory = "https://me:a@b/hunter2@example.com"`),
		"signed URL":        inMachine(`memory = "https://example.com/a?sig=hunter2"`),
		"variable":          "variable \"db_password\" {\ntype = number\ndefault = \"hunter2\"\n}",
		"one-line variable": `variable "db_password" { value = "hunter2" }`,
		"given variable":    "variable \"given_password\" {}\n" + inMachine("memory = var.given_password"),
		"local":             "locals { secret = \"hunter2\" }\n" + inMachine("cpus = tonumber(local.secret)"),
		"environment":       inMachine(`hostname = "_${env("API_TOKEN")}"`),
	} {
		t.Run(name, func(t *testing.T) {
			_, err := validate(files{Name: text}.write(t), nil)
			if report := printed(err); !strings.Contains(report, "line") || strings.Contains(report, "hunter2") {
				t.Errorf("want a fault without the secret, got:\n%s", report)
			}
		})
	}
}

func repeat(n int, line func(i int) string) string {
	var text strings.Builder
	for i := range n {
		text.WriteString(line(i) + "\n")
	}
	return text.String()
}

func TestLimits(t *testing.T) {
	const tooMuch, tooLong = "too many or too large values", "more than 2000 operators in a row"
	local := func(expr string) string { return "locals {\nx = " + expr + "\n}\n" }
	doubling := func(format string) string {
		return "locals {\nv0 = \"ab\"\n" + repeat(60, func(i int) string { return fmt.Sprintf("v%d = ", i+1) + fmt.Sprintf(format, i) }) + "}\n"
	}
	const loops = "[for a in range(1000) : [for b in range(1000) : [for c in range(1000) : 1]]]"
	for name, c := range map[string]struct{ text, want string }{
		"size":              {strings.Repeat("# comment\n", maxFileSize/10+1), "larger than the limit of 1MiB"},
		"brackets":          {local(strings.Repeat("[", 1000)), "nested more than 64 deep"},
		"signs":             {local(strings.Repeat("!/**/", 9000) + "true"), tooLong},
		"sum":               {local(strings.Repeat("1+", 400_000) + "1"), tooLong},
		"sums in sums":      {local(strings.Repeat("(", 60) + "1" + strings.Repeat(strings.Repeat("+1", 1000)+")", 60)), tooLong},
		"sum of objects":    {local(strings.Repeat("{ a = 1, b = 2 }.a + ", 9000) + "1"), tooLong},
		"conditions":        {local(strings.Repeat("true ? 1 : ", 9000) + "1"), tooLong},
		"indexes":           {local("path" + strings.Repeat("[path.root]", 9000)), tooLong},
		"splats":            {local("path" + strings.Repeat("[*]", 9000)), tooLong},
		"directives":        {local(`"` + strings.Repeat("%{if true}", 9000) + `"`), "nested more than 64 deep"},
		"sum in a template": {local(`templatestring("$${` + strings.Repeat("1+", 9000) + `1}", {})`), tooLong},
		"deep JSON":         {local(`jsondecode("` + strings.Repeat("[", 400_000) + strings.Repeat("]", 400_000) + `")`), tooMuch},
		"deep YAML":         {local(`yamldecode("` + strings.Repeat("[", 400_000) + strings.Repeat("]", 400_000) + `")`), tooMuch},
		"indented YAML":     {local(`yamldecode("` + strings.Repeat("- ", 9000) + `1")`), tooMuch},
		"machines":          {"machine \"a\" { count = 1 }\nmachine \"b\" { count = 1000 }", "limit of 1000 machines"},
		"machines that are off": {
			"machine \"a\" { enabled = false }\nmachine \"b\" { count = 1000 }", "limit of 1000 machines",
		},
		"blocks":         {strings.Repeat("dynamic \"x\" {\nfor_each = range(1000)\ncontent {\n", 3) + strings.Repeat("}\n", 6), "limit of 100000 blocks"},
		"loops":          {local(loops), tooMuch},
		"loops in try":   {local("try(" + loops + ", 1)"), tooMuch},
		"filtered loops": {"locals {\nr = range(1000)\nx = [for a in local.r : 1 if [for b in local.r : 1 if [for c in local.r : 1 if false] == []] == []]\n}", tooMuch},
		"loops, off":     {"machine \"a\" {\nenabled = false\nvars = " + loops + "\n}", tooMuch},
		"template":       {local(`[for i in range(1000) : templatefile("loops.tpl", {})]`), tooMuch},
		"setproduct":     {local("setproduct(range(1000), range(1000), range(1000))"), tooMuch},
		"doubled text":   {doubling(`"${local.v%[1]d}${local.v%[1]d}"`), tooMuch},
		"doubled list":   {doubling(`[local.v%[1]d, local.v%[1]d]`), tooMuch},
		"format":         {local(`format("%9999999999s", "")`), tooMuch},
		"indent":         {local(`indent(9999999999, "\n")`), tooMuch},
		"replace":        {local(`replace(format("%99999s", ""), " ", format("%99999s", ""))`), tooMuch},
		"number":         {`machine "a" { memory = 1e99999999 }`, tooMuch},
		"YAML aliases":   {local(`yamldecode(file("aliases.yaml"))`), tooMuch},
		"endless file":   {local(`file("pipe")`), "not a regular file"},
		"own template":   {local(`templatefile("self.tpl", {})`), `no function named "templatefile"`},
	} {
		t.Run(name, func(t *testing.T) {
			dir := files{
				Name: c.text, "loops.tpl": "${length(" + loops + ")}", "self.tpl": `${templatefile("self.tpl", {})}`,
				"aliases.yaml": "a0: &a0 [x]\n" + repeat(50, func(i int) string { return fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]", i+1, i) }),
			}.write(t)
			if err := syscall.Mkfifo(filepath.Join(dir, "pipe"), 0o600); err != nil {
				t.Fatal(err)
			}
			_, err := validate(dir, nil)
			wantOneFault(t, err, c.want)
		})
	}
}

func TestLongButShallowIsWithinTheLimits(t *testing.T) {
	load(t, "locals {\n"+
		"list = ["+strings.Repeat("1 + 1, ", 3000)+"]\n"+
		"text = \""+strings.Repeat("%{if true}${1 + 1}%{endif}", 3000)+"\"\n"+
		"sum = "+strings.Repeat("1 + ", maxChain)+"1\n"+
		repeat(3000, func(i int) string { return fmt.Sprintf("v%d = -1", i) })+"}")
}

func TestGivenValueIsWithinTheLimits(t *testing.T) {
	dir := files{Name: `variable "v" { type = list(number) }`}.write(t)
	for _, text := range []string{strings.Repeat("[", 100_000), "[" + strings.Repeat("1+", 9000) + "1]"} {
		_, err := validate(dir, map[string]string{"v": text})
		wantOneFault(t, err, "cannot be read as list of number")
	}
}

func TestReportIsKeptShort(t *testing.T) {
	text := repeat(300, func(i int) string { return fmt.Sprintf("x%d = %q", i, strings.Repeat("é", 500)) })
	_, err := validate(files{Name: text}.write(t), nil)
	faults := faultsOf(err)
	equal(t, "faults", len(faults), maxFaults+1)
	equal(t, "last", faults[maxFaults].Message, "only the first 100 faults are shown")
	equal(t, "line length", len([]rune(faults[0].source)), maxShownLine+1)
}
