package vagrantfile

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"devbox/internal/devfile"
)

// runStep runs a step's script on this computer.
func runStep(t *testing.T, f *devfile.File, step *devfile.Provisioner) string {
	t.Helper()
	command := exec.Command("bash")
	command.Env = []string{"PATH=/usr/bin:/bin", "WHO=guest"}
	must(t, step.Read(f.Preview().For(f.Machines[0]), func(b *devfile.Block) {
		command.Args = append([]string{"bash", "-ec", b.Lines("inline") + readText(b.File("script")), "step"}, b.Strings("args")...)
		for name, text := range b.StringMap("env") {
			command.Env = append(command.Env, name+"="+text)
		}
		b.Ignore()
	}))
	output, err := command.CombinedOutput()
	must(t, err)
	return string(output)
}

func TestLinksOutOfAnRsyncFolderAreCopied(t *testing.T) {
	dir := project(t, "own", "", "../library/a", "", "../licence", "", "Vagrantfile", `Vagrant.configure("2") do |config|
		config.vm.synced_folder ".", "/vagrant", type: "rsync"
	end`)
	for link, target := range map[string]string{"inner": "own", "lib": "../library", "COPYING": "../licence", "broken": "../none"} {
		must(t, os.Symlink(target, dir+"/"+link))
	}
	result, f := imported(t, dir)
	m := f.Machines[0]
	got := fmt.Sprint(m.Folders[0].Exclude, m.Folders[1].Guest, len(m.Folders), len(m.Provisioners))
	if got != "[.vagrant COPYING lib]/vagrant/lib2 1" || !bytes.Contains(result.Devfile, []byte(`"/vagrant/COPYING"`)) {
		t.Errorf("got %s from:\n%s", got, result.Devfile)
	}
}

func TestTheGuestsShellExpandsWhatItDidUnderVagrant(t *testing.T) {
	t.Setenv("PASSWORD", "pa$$ `word`")
	t.Setenv("FLAGS", "-a -b")
	const script = `false; printf '[%s]' "$@" "$E"`
	for options, want := range map[string]string{
		`args: "a 'b  c' '$d'"`:                                "[a][b  c][$d][]",
		`args: "$WHO $(echo 1 2) \"$WHO x\""`:                  "[guest][1][2][guest x][]",
		`args: "#{ENV['FLAGS']} #{ENV['NOT_SET']} z"`:          "[-a][-b][z][]",
		`args: ["$WHO x", 'a\$b', 'say "hi"']`:                 `[guest x][a$b][say "hi"][]`,
		`args: [1], env: { "E" => "$WHO:/opt" }`:               "[1][guest:/opt]",
		`args: [ENV["PASSWORD"]], env: { E: ENV["PASSWORD"] }`: "[pa$$ `word`][pa$$ `word`]",
		`args: "$WHO", env: { E: ENV["PASSWORD"], F: "$WHO" }`: "[guest][pa$$ `word`]",
	} {
		_, f := imported(t, project(t, "show.sh", "set +e\n"+script, "Vagrantfile", `Vagrant.configure("2") do |config|
			config.vm.provision "shell", inline: %q(`+script+`), `+options+`
			config.vm.provision "shell", path: "show.sh", `+options+`
		end`))
		for _, step := range f.Machines[0].Provisioners {
			if got := runStep(t, f, step); got != want {
				t.Errorf("%s: got %s, want %s", options, got, want)
			}
		}
	}
}
