package vagrantfile

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/rogpeppe/go-internal/txtar"

	"devbox/internal/devfile"
	"devbox/internal/provision"
	"devbox/internal/ui"
)

var update = flag.Bool("update", false, "rewrite the Devfiles in testdata")

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// project writes a folder of files, given as a name and a text in turn. "../home" is the user's home.
func project(t *testing.T, files ...string) string {
	t.Helper()
	root, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	t.Setenv("HOME", filepath.Join(root, "home"))
	for pair := range slices.Chunk(files, 2) {
		path := filepath.Join(root, "project", pair[0])
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		must(t, os.WriteFile(path, []byte(pair[1]), 0o644))
	}
	return filepath.Join(root, "project")
}

func importIn(t *testing.T, dir string) (*Result, error) {
	t.Helper()
	return Import(t.Context(), filepath.Join(dir, "Vagrantfile"), func(name string) bool {
		return name == "team/own" || strings.HasPrefix(name, "https://")
	})
}

// imported imports a project, and loads its Devfile, which must be valid.
func imported(t *testing.T, dir string) (*Result, *devfile.File) {
	t.Helper()
	result, err := importIn(t, dir)
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, devfile.Name), result.Devfile, 0o644))
	return result, loaded(t, dir, result)
}

// loaded gives each variable that has no default the value "given".
func loaded(t *testing.T, dir string, result *Result) *devfile.File {
	t.Helper()
	vars := map[string]string{}
	for _, name := range result.Variables {
		vars[name] = "given"
	}
	f := devfile.Load(dir, devfile.Options{Providers: []string{"libvirt"}, Vars: vars})
	decode := func(b *devfile.Block) { provision.Decode(b) }
	for _, m := range f.Machines {
		for _, step := range m.Provisioners {
			step.Check(f.Preview().For(m), decode)
		}
	}
	for _, step := range f.Provisioners {
		step.Check(f.Preview(), decode)
	}
	if err := f.Err(); err != nil {
		t.Fatalf("%v\n%s", err, result.Devfile)
	}
	return f
}

// Each archive holds a project, and last the Devfile that it gives.
func TestProjects(t *testing.T) {
	paths, _ := filepath.Glob("testdata/*.txtar")
	if len(paths) == 0 {
		t.Fatal("no projects")
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			archive, err := txtar.ParseFile(path)
			must(t, err)
			want := &archive.Files[len(archive.Files)-1]
			var files []string
			for _, file := range archive.Files[:len(archive.Files)-1] {
				files = append(files, file.Name, string(file.Data))
			}
			result, f := imported(t, project(t, files...))
			if *update {
				want.Data = result.Devfile
				must(t, os.WriteFile(path, txtar.Format(archive), 0o644))
			}
			if !bytes.Equal(result.Devfile, want.Data) || !bytes.Equal(hclwrite.Format(want.Data), want.Data) {
				t.Errorf("got another Devfile; -update writes it:\n%s", result.Devfile)
			}
			if len(f.Machines) != result.Machines {
				t.Errorf("the Devfile has %d machines, and the Vagrantfile %d", len(f.Machines), result.Machines)
			}
			comments := strings.ReplaceAll(strings.Join(strings.Fields(string(result.Devfile)), " "), " # ", " ")
			for _, note := range result.Notes {
				if !strings.Contains(comments, note.String()) {
					t.Errorf("no comment says %s", note)
				}
			}

			// The same project as Windows saves it.
			files[1] = "\ufeff" + strings.ReplaceAll(files[1], "\n", "\r\n")
			if again, _ := imported(t, project(t, files...)); !bytes.Equal(again.Devfile, want.Data) {
				t.Errorf("with CRLF and a byte order mark it gives:\n%s", again.Devfile)
			}
		})
	}
}

// stepsIn returns the inline script and the arguments of each step, as devbox reads them.
func stepsIn(t *testing.T, f *devfile.File, m *devfile.Machine) (steps []string) {
	t.Helper()
	for _, step := range m.Provisioners {
		must(t, step.Read(f.Preview().For(m), func(b *devfile.Block) {
			steps = append(steps, strings.Join(append(b.Strings("args"), b.Lines("inline")), "|"))
			b.Ignore()
		}))
	}
	return steps
}

func TestTextStaysText(t *testing.T) {
	texts := []string{
		"${HOME} %{x} $${a} $$${b} %%{c} $%{d} $ % {", `"quoted" \n \\ 'single'`, "ends with $", "EOT", "é \u2028 \x1b[0m \t.",
		"${A}\n  ${B}\n\n \n%{C}\n\t~}", "cat <<EOT\n  kept\nEOT", "a\rb",
	}
	for i, text := range texts {
		texts[i] = "#!/bin/sh\n" + text + "\n"
	}
	data, _ := json.Marshal(texts)
	_, f := imported(t, project(t, "texts.json", string(data), "Vagrantfile", `Vagrant.configure("2") do |config|
		JSON.parse(File.read("texts.json")).each { |text| config.vm.provision "shell", inline: text, args: "'#{text.delete("'\"")}'" }
	end`))
	steps := stepsIn(t, f, f.Machines[0])
	for i, text := range texts {
		if want := strings.NewReplacer("'", "", `"`, "").Replace(text) + "|" + text; steps[i] != want {
			t.Errorf("got %q, want %q", steps[i], want)
		}
	}
}

func TestFoldedMachinesKeepTheirValues(t *testing.T) {
	for loop, names := range map[string][]string{
		"(1..3)": {"n%d", "n-%d"}, "(0..2)": {"n-%d"}, "(8..11)": {"n%d", "n%02d"}, "[2, 4, 6]": {"n%d"}, "[1, 2, 5]": {"n%d"}, "[3, 2, 1]": {"n%d"},
	} {
		for _, name := range names {
			dir := project(t, "Vagrantfile", `Vagrant.configure("2") do |config|
				`+loop+`.each do |i|
					config.vm.define(format("`+name+`", i)) do |m|
						m.vm.network "private_network", ip: "10.9.#{i}.#{10 + i}", netmask: "255.255.0.0"
						m.vm.network "forwarded_port", guest: 80, host: 8080 + i
						m.vm.provision "shell", args: [i, "%#{i}"], inline: "echo #{i}"
					end
				end
			end`)
			result, f := imported(t, dir)
			if folded := bytes.Count(result.Devfile, []byte("\nmachine ")) == 1; !folded {
				t.Errorf("%s is not one block:\n%s", loop, result.Devfile)
			}
			var before []string
			for _, m := range f.Machines {
				i, _ := strconv.Atoi(strings.TrimLeft(m.Name, "n-"))
				got := fmt.Sprint(m.Name, m.NICs[0].IP, m.Ports[0].Host, m.DependsOn, stepsIn(t, f, m))
				want := fmt.Sprintf(name+"10.9.%[1]d.%d %d %v [%[1]d|%%%[1]d|echo %[1]d]", i, 10+i, 8080+i, before)
				if before = []string{m.Name}; got != want {
					t.Errorf("got %q, want %q, from:\n%s", got, want, result.Devfile)
				}
			}
		}
	}
}

func TestVagrantIsNeverStarted(t *testing.T) {
	dir := project(t, "bin/vagrant", "#!/bin/sh\ntouch started\n", "Vagrantfile", "system 'vagrant plugin install vagrant-x'\n"+
		"abort unless `vagrant plugin list`.include?('vagrant-x')\nexec 'vagrant up'\nVagrant.configure('2') {}\n")
	must(t, os.Chmod(filepath.Join(dir, "bin/vagrant"), 0o755))
	t.Setenv("PATH", filepath.Join(dir, "bin")+":"+os.Getenv("PATH"))
	imported(t, dir)
	if _, err := os.Stat(filepath.Join(dir, "started")); err == nil {
		t.Error("vagrant ran")
	}
}

func TestFailuresNameTheirCause(t *testing.T) {
	for source, want := range map[string]string{
		"\nVagrant.configure('2') do |c|\n  c.vm.box = = 1\nend\n":   "Vagrantfile line 3: syntax error",
		"Vagrant.configure('2') do |c|\n  raise 'no licence'\nend\n": "Vagrantfile line 2: no licence",
		"\nabort 'set REGION first'\n":                               "set REGION first",
		"require 'no/such/gem'\n":                                    "install that library",
		"\xff\xfeV\x00a\x00":                                         "save it as UTF-8",
		"# nothing\n":                                                "never calls Vagrant.configure",
		"exit!(7)\n":                                                 "exit status 7",
		"Vagrant.configure('2') { |c| 1001.times { |i| c.vm.define \"n#{i}\" } }": "limit of 1000 machines",
	} {
		var shown strings.Builder
		if _, err := importIn(t, project(t, "Vagrantfile", source)); err != nil {
			ui.New(nil, &shown, &shown).Report(err)
		}
		if !strings.Contains(shown.String(), want) {
			t.Errorf("%q: got %q, want %q", source, shown.String(), want)
		}
	}
}

func TestFindRuby(t *testing.T) {
	if found, _ := findRuby([]string{"no-such-ruby", "/bin/sh"}); found != "/bin/sh" {
		t.Errorf("found %q", found)
	}
	if _, err := findRuby([]string{"no-such-ruby"}); !strings.Contains(ui.HintOf(err), "install") {
		t.Errorf("got %v", err)
	}
}
