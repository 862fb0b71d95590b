package cli

import (
	"slices"
	"strings"

	"devbox/internal/ui"
)

// vagrantCommands says what stands for each of Vagrant's commands and flags that devbox lacks. A key is the words as
// they follow "vagrant"; a flag of any command stands alone.
var vagrantCommands = map[string]string{
	"global-status": "`devbox list` shows the machines of all your projects.",
	"rsync":         "`devbox sync` copies changed files to the machines.",
	"rsync-auto":    "`devbox sync --watch` copies files as they change.",
	"upload":        "`devbox cp SOURCE MACHINE:PATH` copies a file or folder to a machine.",
	"scp":           "`devbox cp` copies to and from a machine.",
	"port":          "`devbox status` shows the forwarded ports.",
	"list-commands": "`devbox --help` lists the commands.",
	"autocomplete":  "`devbox completion SHELL` prints the completion script.",
	"plugin":        "devbox has no plugins; libvirt, host names and disk sizes are built in.",
	"hostmanager":   "machines on a network know each other's names without it.",
	"cloud":         "devbox has no registry; `devbox box search` lists its catalog.",
	"login":         "devbox has no registry; `devbox box search` lists its catalog.",
	"share":         "devbox has no equivalent; a port with bind = \"0.0.0.0\" is open to your network.",
	"push":          "devbox has no equivalent.",
	"rdp":           "devbox has no equivalent; `devbox ssh` opens a shell.",
	"winrm":         "devbox has no equivalent; `devbox ssh` opens a shell.",
	"powershell":    "devbox has no equivalent; `devbox ssh` opens a shell.",
	"box outdated":  "`devbox box update` fetches the current images, and changes no machine.",
	"box repackage": "`devbox package MACHINE NAME --output FILE` writes a box to a file.",

	"--provision-with":   "`devbox provision --only NAME` runs one provisioner.",
	"--machine-readable": "status, list and plan take --json.",
	"--no-parallel":      "--parallel 1 takes one machine at a time.",
}

// disruptive lists the commands and flags that destroy, stop or restart something. They are never guessed at.
var disruptive = []string{
	"destroy", "rebuild", "reload", "halt", "suspend", "package", "prune", "remove", "delete", "restore", "clear", "--force",
}

// guess is ui.DidYouMean, but says nothing if the nearest name is disruptive.
func guess(typed string, known []string) string {
	found := ui.DidYouMean(typed, known)
	if slices.ContainsFunc(disruptive, func(name string) bool { return strings.Contains(found, `"`+name+`"`) }) {
		return ""
	}
	return found
}

func (p *parsed) unknownCommand(word string, known []string) error {
	if hint := vagrantCommands[strings.Join(append(slices.Clone(p.path), word), " ")]; hint != "" {
		return ui.Errorf("unknown command %q", word).WithHint("%s", hint)
	}
	return ui.Errorf("unknown command %q%s", word, guess(word, known)).WithHint("%s", p.helpHint())
}
