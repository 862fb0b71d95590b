package provision

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"devbox/internal/guest"
	"devbox/internal/lazy"
)

// parameterName is an argument that must stay unquoted, or PowerShell would take it for a value.
var parameterName = lazy.Regexp(`^-[A-Za-z]\w*$`)

// onWindows runs the step as PowerShell. As elsewhere, all of it travels on standard input.
func (s *shell) onWindows() *guest.PowerShell {
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(s.Env)) {
		fmt.Fprintf(&text, "$env:%s = %s\n", name, guest.QuotePowerShell(s.Env[name]))
	}
	call := "& $args[0]"
	if !s.Inline { // inline text stops at the first error, and a script decides for itself
		call = "$ErrorActionPreference = 'Continue'; " + call
	}
	for _, argument := range s.Args {
		if !parameterName().MatchString(argument) {
			argument = guest.QuotePowerShell(argument)
		}
		call += " " + argument
	}
	fmt.Fprintf(&text, "Invoke-Step %s { %s }\n", guest.QuotePowerShell(s.Text), call)
	return &guest.PowerShell{Library: "run", Script: "Invoke-Input", Stdin: strings.NewReader(text.String()), Joined: true}
}

// onWindows has no use for mode and owner: a file takes the permissions of its folder.
func (f *file) onWindows(function, name string, data io.Reader) *guest.PowerShell {
	script := guest.Call("Receive-File", f.destination, name)
	if function == "put_folder" {
		script = guest.Call("Receive-Archive", f.destination)
	}
	return &guest.PowerShell{Library: "copy", Script: script, Stdin: data}
}

// winRM names the listener that Windows Server has from the start. NTLM encrypts what goes through it.
func (h InventoryHost) winRM() map[string]*yaml.Node {
	return map[string]*yaml.Node{
		"ansible_connection": literal("winrm"), "ansible_winrm_transport": literal("ntlm"),
		"ansible_host": literal(h.Target.Host), "ansible_port": {Kind: yaml.ScalarNode, Value: "5985"},
		"ansible_user": literal(h.Target.User),
	}
}
