//go:build guests

package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"devbox/internal/provider/vsphere/vspheretest"
)

// windowsPrograms stand in for what only Windows has. The last two show what they were asked.
var windowsPrograms = map[string]string{
	"whoami":              "#!/bin/sh\necho 'BUILTIN\\Administrators Alias S-1-5-32-544 Enabled group'\n",
	"Get-CimInstance.ps1": "Get-Item $HOME/booted | Select-Object @{n = 'LastBootUpTime'; e = { $_.LastWriteTime }}\n",
	"icacls":              "#!/bin/sh\necho \"$@\" >\"$HOME/icacls\"\n",
	"shutdown":            "#!/bin/sh\necho \"$@\" >\"$HOME/booted\"\n",
}

// serveWindows runs a real sshd that announces itself as Windows's does, with a real PowerShell as its shell.
// Like Windows's, it reads an administrator's keys from one file for all. It returns the user's home folder.
func serveWindows(p *project, address string) (home string) {
	t := p.t
	t.Helper()
	pwsh, err := exec.Command("../../scripts/tool", "powershell").Output()
	check(t, err)
	home = p.tempDir()
	programs := filepath.Join(home, "bin")
	check(t, os.MkdirAll(programs, 0o755))
	for name, text := range windowsPrograms {
		check(t, os.WriteFile(filepath.Join(programs, name), []byte(text), 0o755))
	}
	p.tool("sh", "-ec", `ip addr replace "$1/32" dev lo
		ssh-keygen -q -t ed25519 -N '' -f template_key
		cp template_key.pub "$0/admin_keys"
		cd "$0"
		mkdir ssh && mv admin_keys ssh/administrators_authorized_keys
		ssh-keygen -q -t ed25519 -N '' -f ssh/host_key
		touch booted
		for name in powershell PowerShell; do printf '#!/bin/sh\nexec %s "$@"\n' "$2" >"bin/$name"; chmod +x "bin/$name"; done
		ln -s "$(command -v tar)" "$(command -v dirname)" bin`, home, address, strings.TrimSpace(string(pwsh)))
	// The PATH has no sh, so nothing that is meant for Linux can work by accident.
	shell := fmt.Sprintf(`cd %s && HOME=$PWD ProgramData=$PWD PATH=$PWD/bin LANG=C.UTF-8 POWERSHELL_TELEMETRY_OPTOUT=1 POWERSHELL_UPDATECHECK=Off `+
		`exec powershell -NoProfile -c "$SSH_ORIGINAL_COMMAND"`, home)
	sshd := exec.Command("/usr/sbin/sshd", "-D", "-e", "-f", "/dev/null", "-h", home+"/ssh/host_key", "-o", "ListenAddress="+address,
		"-o", "VersionAddendum=for_Windows_9.5", "-o", "StrictModes=no", "-o", "PidFile=none",
		"-o", "AuthorizedKeysFile="+home+"/ssh/administrators_authorized_keys", "-o", "ForceCommand="+shell)
	log := p.background(sshd)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(log())
		}
	})
	return home
}

const windowsMachines = `
machine "win" {
  ssh {
    user        = "root"
    private_key = "template_key"
  }
  provision "shell" {
    inline = "Set-Content step.txt \"$env:WORD $($args[0])\"; Write-Output 'grüße'"
    args   = ["it’s $HOME"]
    env    = { WORD = "a'b\"c" }
  }
  provision "shell" {
    script = "named.ps1"
    args   = ["-Second", "2", "-First", ""]
    reboot = true
  }
  provision "file" {
    content     = "given"
    destination = "conf/app.ini"
  }
  provision "file" {
    source      = "src"
    destination = "~/tree"
  }
  vsphere {
    template  = "debian-13"
    customize = "windows"
  }
}
machine "plain" {
  ssh { enabled = false }
  vsphere {
    template  = "debian-13"
    customize = "windows"
  }
}
provision "ansible" { playbook = "site.yml" }
`

func TestLongWindows(t *testing.T) {
	t.Parallel()
	const address = "10.99.0.30"
	sim := vspheretest.Start(t)
	sim.Report(address)
	sim.Route("10.99.0.1")
	p := newProject(t, root, "", sim.ProviderBlock()+windowsMachines)
	home := serveWindows(p, address)
	inGuest := func(name string) string {
		data, err := os.ReadFile(filepath.Join(home, name))
		check(t, err)
		return strings.TrimSpace(string(data))
	}
	binaryData := make([]byte, 300<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(binaryData)
	p.write("src/sub dir/é.bin", string(binaryData))
	p.write("named.ps1", "\ufeffparam($First, $Second)\r\nWrite-Error 'no failure'\r\nSet-Content named.txt \"[$First][$Second]\"\r\n")
	p.write("site.yml", `[{hosts: all, gather_facts: false, tasks: [{raw: "Set-Content ansible.txt {{ ansible_shell_type }}"}]}]`)

	has(t, p.must("up"), `win +.*grüße`)
	equal(t, inGuest("step.txt"), `a'b"c it’s $HOME`)
	equal(t, inGuest("named.txt")+inGuest("booted"), "[][2]/r /f /t 2")
	equal(t, inGuest("conf/app.ini")+inGuest("ansible.txt"), "givenpowershell")
	has(t, inGuest("icacls"), "administrators_authorized_keys /inheritance:r")
	equal(t, strings.Count(inGuest("ssh/administrators_authorized_keys"), "ssh-ed25519"), 2) // the template's stays
	has(t, p.tool("ansible-inventory", "-i", ".devbox/inventory.yml", "--host", "plain"), `(?s)"winrm".*"`+address+`".*5985.*"Administrator"`)

	equal(t, p.in("win", `"$(1 + 1) ü"`), "2 ü")
	equal(t, p.exits(7, "ssh", "win", "--", "powershell", "-NoProfile", "-c", "'a b'; exit 7").stdout, "a b\n")
	has(t, p.exits(1, "ssh", "win", "-c", "Get-Item nothing").stderr, "nothing")
	equal(t, p.must("ssh", "win", "--workdir", "~/conf", "-c", "Get-Content app.ini").stdout, "given\n")
	lacks(t, p.exits(1, "ssh", "win", "--workdir", "nowhere", "-c", "'ran'").stdout, "ran")
	has(t, p.exits(1, "watch"), "cannot watch a Windows guest")

	p.must("cp", "src", "win:copy")
	p.must("cp", `win:copy\sub dir\é.bin`, ".")
	p.must("cp", "win:tree", "back")
	equal(t, p.read("é.bin") == string(binaryData) && p.read("back/sub dir/é.bin") == string(binaryData), true)
	has(t, p.exits(1, "cp", "win:nothing", "."), "there is no file or folder nothing")
	has(t, p.exits(1, "cp", "é.bin", "win:no/where"), "no folder to hold")

	p.edit("Write-Output 'grüße'", "Get-Item nothing; Set-Content reached.txt 1")
	has(t, p.exits(1, "up", "win"), "nothing")
	p.edit("Get-Item nothing; Set-Content reached.txt 1", "exit 5")
	has(t, p.exits(1, "up", "win"), "status 5")
	equal(t, p.in("win", "Test-Path reached.txt"), "False")
}
