package provider

import "testing"

func TestInstallCommand(t *testing.T) {
	software := Software{Apt: "a", DNF: "d", Pacman: "p", Zypper: "z"}
	const unknown = "install your distribution's equivalent of Debian's a"
	for _, test := range []struct{ release, want string }{
		{"VERSION_ID=\"12\"\nID=debian\n", "sudo apt-get install a"},
		{"ID=linuxmint\nID_LIKE=\"ubuntu debian\"\n", "sudo apt-get install a"},
		{"ID=fedora", "sudo dnf install d"},
		{"ID=\"almalinux\"\nID_LIKE=\"rhel centos fedora\"\n", "sudo dnf install d"},
		{"ID=manjaro\nID_LIKE='arch'\n", "sudo pacman -S p"},
		{"ID=\"opensuse-tumbleweed\"\nID_LIKE=\"opensuse suse\"\n", "sudo zypper install z"},
		{"ID=nixos\nVARIANT_ID=debian\n# ID=arch\n", unknown},
		{"", unknown},
	} {
		if got := installCommand(test.release, software); got != test.want {
			t.Errorf("%q: got %q, want %q", test.release, got, test.want)
		}
	}
}
