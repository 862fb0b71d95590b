package libvirt

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"devbox/internal/guest"
	"devbox/internal/provider"
	"devbox/internal/ui"
)

// sessionVirtiofs is the first libvirt that offers virtiofs to a session.
const sessionVirtiofs = 10_000_000

var virtiofsdPackages = provider.Software{Apt: "virtiofsd", DNF: "virtiofsd", Pacman: "virtiofsd", Zypper: "virtiofsd"}

// usesVirtiofs is always true of the system daemon, where 9p would act as QEMU's user, who cannot write to the folder.
func usesVirtiofs(session bool, version uint64, hasVirtiofsd bool) bool {
	return !session || version >= sessionVirtiofs && hasVirtiofsd
}

// MountDriver implements provider.Mounter.
func (config) MountDriver(endpoint string) (string, error) {
	u, err := parseURI(endpoint)
	version := installedVersion("/")
	switch {
	case err != nil, u.remote(), version == 0:
		return "", nil //nolint:nilerr // These have their own errors, where they matter.
	case !usesVirtiofs(u.session, version, hasVirtiofsd()):
		return guest.NineP, nil
	case !hasVirtiofsd() && !virtiofsdIsDescribed():
		return "", ui.Errorf("libvirt's system daemon needs virtiofsd for it, which is not installed").
			WithHint("%s", provider.InstallCommand(virtiofsdPackages))
	}
	return guest.Virtiofs, nil
}

// installedVersion reads libvirt's version from the name of its library, such as libvirt.so.0.9000.0. It is 0 if there is none.
func installedVersion(root string) (newest uint64) {
	for _, dir := range []string{"usr/lib", "usr/lib64", "usr/lib/*-linux-gnu"} {
		libraries, _ := filepath.Glob(filepath.Join(root, dir, "libvirt.so.0.*.*")) // The pattern is valid.
		for _, library := range libraries {
			version, _ := strconv.ParseUint(strings.Split(filepath.Base(library), ".")[3], 10, 32)
			newest = max(newest, version*1000)
		}
	}
	return newest
}

func hasVirtiofsd() bool {
	return slices.ContainsFunc([]string{"/usr/libexec/virtiofsd", "/usr/lib/qemu/virtiofsd", "/usr/lib/virtiofsd"}, func(path string) bool {
		return findProgram(path) != ""
	})
}

// virtiofsdIsDescribed reports whether libvirt is told of a virtiofsd in some other place.
func virtiofsdIsDescribed() bool {
	for _, dir := range []string{"/etc", "/usr/share"} {
		descriptions, _ := filepath.Glob(dir + "/qemu/vhost-user/*.json") // The pattern is valid.
		for _, path := range descriptions {
			if text, _ := os.ReadFile(path); strings.Contains(string(text), `"fs"`) {
				return true
			}
		}
	}
	return false
}
