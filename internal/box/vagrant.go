package box

import (
	"cmp"
	"encoding/hex"
	"encoding/json"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"devbox/internal/devfile"
	"devbox/internal/lazy"
	"devbox/internal/ui"
)

// versions is the document of Vagrant metadata.
type versions struct {
	Versions []version `json:"versions"`
}

type version struct {
	Version   string  `json:"version"`
	Status    string  `json:"status"`
	Providers []build `json:"providers"`
}

type build struct {
	Name         string `json:"name"`
	URL          string `json:"url"`
	Checksum     string `json:"checksum"`
	ChecksumType string `json:"checksum_type"`
	Architecture string `json:"architecture"`
	Default      bool   `json:"default_architecture"`
}

// readVersions returns nil unless the file is Vagrant metadata.
func readVersions(path string) *versions {
	if info, err := os.Stat(path); err != nil || info.Size() > maxText {
		return nil
	}
	data, _ := os.ReadFile(path) // a fault shows again when the file is unpacked
	return parseVersions(string(data))
}

func parseVersions(text string) *versions {
	var doc versions
	if json.Unmarshal([]byte(strings.TrimPrefix(text, byteOrderMark)), &doc) != nil || doc.Versions == nil {
		return nil
	}
	return &doc
}

// newest picks the highest version that has a libvirt build for arch.
func (doc *versions) newest(arch string) (build, error) {
	slices.SortStableFunc(doc.Versions, func(a, b version) int { return compareVersions(b.Version, a.Version) })
	for _, v := range doc.Versions {
		if v.Status != "" && v.Status != "active" {
			continue
		}
		for _, fits := range []func(build) bool{
			func(b build) bool { return normalArch(b.Architecture) == arch },
			func(b build) bool { return b.Architecture == "" || b.Architecture == "unknown" && b.Default },
		} {
			if i := slices.IndexFunc(v.Providers, func(b build) bool { return b.Name == libvirtBoxes && fits(b) }); i >= 0 {
				return v.Providers[i], nil
			}
		}
	}
	return build{}, ui.Errorf("its Vagrant metadata lists no libvirt box for %s", arch).WithHint("choose a box that has a libvirt build for this architecture.")
}

const metadataHint = "tell the box's publisher, or name the .box file yourself."

// offer is the build of metadata at the URL base. Such metadata may not name a file on this computer.
func (b build) offer(base string) (offer, error) {
	address, err := url.Parse(base)
	if err == nil {
		address, err = address.Parse(b.URL)
	}
	if err != nil || b.URL == "" || !isURL(address.String()) || Public(address.String()) == Public(base) {
		return offer{}, ui.Errorf("its Vagrant metadata points at %q, which is not the HTTP address of a box", Public(b.URL)).WithHint(metadataHint)
	}
	listed, err := b.digest()
	if err != nil {
		return offer{}, err
	}
	return offer{address.String(), listed}, nil
}

// digest is empty if the build has no checksum.
func (b build) digest() (digest, error) {
	algorithm := strings.ToLower(b.ChecksumType)
	if b.Checksum == "" || algorithm == "none" {
		return "", nil
	}
	sum, err := hex.DecodeString(strings.TrimSpace(b.Checksum))
	if newHash, known := algorithms[algorithm]; err != nil || !known || len(sum) != newHash().Size() {
		return "", ui.Errorf("its Vagrant metadata has a malformed checksum of type %q", b.ChecksumType).WithHint(metadataHint)
	}
	return digest(algorithm + ":" + hex.EncodeToString(sum)), nil
}

var versionPart = lazy.Regexp(`[0-9]+|[A-Za-z]+`)

// compareVersions orders as Vagrant does: by number, with 2.0.rc1 before 2.0.
func compareVersions(a, b string) int {
	as, bs := versionPart().FindAllString(strings.TrimPrefix(a, "v"), -1), versionPart().FindAllString(strings.TrimPrefix(b, "v"), -1)
	// A missing part is zero, and words have the rank -1, below every number.
	part := func(parts []string, i int) (rank int, text string) {
		switch {
		case i >= len(parts):
			return 0, ""
		case parts[i][0] > '9':
			return -1, parts[i]
		}
		text = strings.TrimLeft(parts[i], "0")
		return len(text), text
	}
	for i := range max(len(as), len(bs)) {
		rankA, textA := part(as, i)
		rankB, textB := part(bs, i)
		if order := cmp.Or(cmp.Compare(rankA, rankB), cmp.Compare(textA, textB)); order != 0 {
			return order
		}
	}
	return 0
}

const vagrantSlash = "-VAGRANTSLASH-"

// inVagrantHome returns a path in Vagrant's own folder, or "" if there can be none.
func inVagrantHome(name string) string {
	if dir := os.Getenv("VAGRANT_HOME"); dir != "" {
		path, _ := filepath.Abs(filepath.Join(dir, name))
		return path
	}
	if home, err := os.UserHomeDir(); err == nil {
		return filepath.Join(home, ".vagrant.d", name)
	}
	return ""
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

// findVagrantBox returns the folder of the newest installed libvirt box called name, or "" if Vagrant has no such name.
func findVagrantBox(name, arch string) (string, error) {
	if !validName().MatchString(name) {
		return "", nil
	}
	installed := folderFiles(inVagrantHome(filepath.Join("boxes", strings.ReplaceAll(name, "/", vagrantSlash))))
	slices.SortFunc(installed, func(a, b string) int { return compareVersions(filepath.Base(b), filepath.Base(a)) })
	for _, version := range installed {
		// Vagrant 2.4 put a folder for the architecture between the version and the provider.
		for _, between := range []string{arch, "", "unknown"} {
			if dir := filepath.Join(version, between, libvirtBoxes); isFile(filepath.Join(dir, manifestName)) {
				return dir, nil
			}
		}
	}
	if len(installed) > 0 {
		return "", ui.Errorf("box %s is installed in Vagrant, but not for libvirt on %s", name, arch).WithHint("run `vagrant box add --provider libvirt %s`.", name)
	}
	return "", nil
}

func vagrantNames() []string {
	var names []string
	for _, dir := range folderFiles(inVagrantHome("boxes")) {
		name := strings.ReplaceAll(filepath.Base(dir), vagrantSlash, "/")
		if slices.ContainsFunc(architectures, func(arch string) bool {
			found, _ := findVagrantBox(name, arch)
			return found != ""
		}) {
			names = append(names, name)
		}
	}
	return names
}

// VagrantKeys returns the paths of an installed Vagrant's insecure private
// keys. Copies are left out: each wrong key counts against sshd's MaxAuthTries.
func VagrantKeys() []string {
	paths := append(folderFiles(inVagrantHome("insecure_private_keys")), inVagrantHome("insecure_private_key"))
	for _, pattern := range []string{
		"/usr/share/vagrant/keys",                               // Debian
		"/usr/share/rubygems-integration/*/gems/vagrant-*/keys", // Debian 12 and later
		"/usr/share/vagrant/gems/gems/vagrant-*/keys",           // Fedora
		"/opt/vagrant/embedded/gems/gems/vagrant-*/keys",        // HashiCorp's packages
		"/opt/vagrant/embedded/gems/*/gems/vagrant-*/keys",
	} {
		for _, name := range []string{"vagrant.key.ed25519", "vagrant.key.rsa", "vagrant"} {
			found, _ := filepath.Glob(filepath.Join(pattern, name))
			paths = append(paths, found...)
		}
	}
	seen := map[string]bool{}
	return slices.DeleteFunc(paths, func(path string) bool {
		data, err := devfile.ReadFile(path)
		key := strings.TrimSpace(string(data))
		drop := err != nil || seen[key] || !strings.Contains(key, "PRIVATE KEY")
		seen[key] = true
		return drop
	})
}
