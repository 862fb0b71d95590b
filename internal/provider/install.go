package provider

import (
	"os"
	"regexp"
	"strings"
)

// Software is something that a host may lack, as each family of distributions packages it.
type Software struct{ Apt, DNF, Pacman, Zypper string }

// What every provider may need.
var (
	OpenSSH = Software{"openssh-client", "openssh-clients", "openssh", "openssh-clients"}
	Ansible = Software{"ansible-core", "ansible-core", "ansible-core", "ansible-core"}
	Ruby    = Software{"ruby", "ruby", "ruby", "ruby"}
)

// InstallCommand is the command that installs it on this computer's distribution.
func InstallCommand(s Software) string {
	release, _ := os.ReadFile("/etc/os-release")
	return installCommand(string(release), s)
}

var releaseIDs = regexp.MustCompile(`(?m)^ID(?:_LIKE)?=(.*)$`)

func installCommand(osRelease string, s Software) string {
	for _, line := range releaseIDs.FindAllStringSubmatch(osRelease, -1) {
		for id := range strings.FieldsSeq(strings.Trim(line[1], `"'`)) {
			switch id {
			case "debian", "ubuntu":
				return "sudo apt-get install " + s.Apt
			case "fedora", "rhel", "centos":
				return "sudo dnf install " + s.DNF
			case "arch":
				return "sudo pacman -S " + s.Pacman
			case "suse", "opensuse":
				return "sudo zypper install " + s.Zypper
			}
		}
	}
	return "install your distribution's equivalent of Debian's " + s.Apt
}
