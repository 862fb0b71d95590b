package box

import (
	"context"
	"encoding/json"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"devbox/internal/lazy"
	"devbox/internal/ui"
)

// Distributions publish each build twice: at a "latest" address, whose content changes, and at a dated one, which
// lasts for months. A lock file needs the dated one. It is found by the layout of the address, so mirrors work too.
var (
	latestPart = lazy.Regexp(`[-./]latest\b`)
	datedPart  = lazy.Regexp(`(-\d+\.\d+)?[-/]v?\d{8}([.-]\d+)?|-\d+\.\d+\.\d+|-(Snapshot|Build)\d+(\.\d+)*`)

	debianLayout = lazy.Regexp(`/latest/debian-[^/]+$`)
	ubuntuLayout = lazy.Regexp(`/releases/[^/]+/release/[^/]+$`)
	archLayout   = lazy.Regexp(`/latest/(Arch-[^/]+-(\d{8}\.\d+)\.qcow2)$`)

	link = lazy.Regexp(`href="([^"?]+)"`)
)

const (
	maxOlderBuilds = 12       // whose checksum files are read
	maxIndex       = 64 << 20 // Ubuntu's lists every build of every release
)

// changing reports whether a distribution will put another image at the address.
func changing(address string) bool {
	return !datedPart().MatchString(urlPath(address)) &&
		(latestPart().MatchString(address) || ubuntuLayout().MatchString(address) || strings.Contains(address, "/appliances/"))
}

// isBuildOf reports whether address is origin, or a dated form of it.
func isBuildOf(address, origin string) bool {
	return address == origin || beside(address, "/") == beside(origin, "/") &&
		datedPart().ReplaceAllString(urlPath(address), "") == latestPart().ReplaceAllString(urlPath(origin), "")
}

// beside resolves a relative path against an address.
func beside(address, relative string) string {
	base, err := url.Parse(address)
	if err != nil {
		return ""
	}
	return base.ResolveReference(&url.URL{Path: relative}).String()
}

// datedAddress returns where the build with this digest is served under its date, or "". The build need
// not be the latest. checksums is the checksum file that goes with the undated address, or "".
func (s *Store) datedAddress(ctx context.Context, task *ui.Task, address, checksums string, want digest) string {
	if want == "" || datedPart().MatchString(urlPath(address)) {
		return ""
	}
	search := buildSearch{ctx, task, s, address, want}
	var found string
	switch {
	case debianLayout().MatchString(address):
		found = search.debian()
	case ubuntuLayout().MatchString(address):
		found = search.ubuntu()
	case checksums != "":
		found = archLayout().ReplaceAllString(search.sameFolder(checksums), "/v$2/$1")
	}
	if found == "" || s.checkServed(ctx, task, found) != nil {
		return ""
	}
	return found
}

// buildSearch looks for one build of an image. A page that cannot be read counts as empty.
type buildSearch struct {
	ctx     context.Context
	task    *ui.Task
	store   *Store
	address string
	want    digest
}

func (b buildSearch) page(address string) string {
	text, _ := b.store.web.text(b.ctx, b.task, address, maxIndex)
	return text
}

// links returns the names in a folder's listing that match, the newest first.
func (b buildSearch) links(folder string, matches func(name string) bool) []string {
	var names []string
	for _, found := range link().FindAllStringSubmatch(b.page(beside(b.address, folder)), -1) {
		if name := path.Base(found[1]); matches(name) && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	slices.SortFunc(names, func(x, y string) int { return compareVersions(y, x) })
	return names[:min(len(names), maxOlderBuilds)]
}

// debian tries the version that the image's own .json states, and then the folders of earlier ones.
func (b buildSearch) debian() string {
	extension := path.Ext(b.address)
	stem := strings.TrimSuffix(urlFile(b.address), extension)
	locate := func(version string) (address string, listed digest) {
		address = beside(b.address, "../"+version+"/"+stem+"-"+version+extension)
		listed, _ = findDigest(b.page(beside(address, "SHA512SUMS")), urlFile(address), "")
		return address, listed
	}
	var manifest struct {
		Items []struct {
			Metadata struct{ Labels map[string]string }
		}
	}
	_ = json.Unmarshal([]byte(b.page(beside(b.address, stem+".json"))), &manifest)
	for _, item := range manifest.Items {
		if version := item.Metadata.Labels["cloud.debian.org/version"]; version != "" {
			if address, listed := locate(version); !listed.contradicts(b.want) {
				return address
			}
			break
		}
	}
	for _, version := range b.links("../", func(name string) bool { return datedPart().MatchString("/" + name) }) {
		if address, listed := locate(version); listed == b.want {
			return address
		}
	}
	return ""
}

// ubuntu looks the digest up in the index of released images.
func (b buildSearch) ubuntu() string {
	var index struct {
		Products map[string]struct {
			Versions map[string]struct {
				Items map[string]struct{ Path, SHA256 string }
			}
		}
	}
	_ = json.Unmarshal([]byte(b.page(beside(b.address, "../../streams/v1/com.ubuntu.cloud:released:download.json"))), &index)
	for _, product := range index.Products {
		for _, version := range product.Versions {
			for _, item := range version.Items {
				if digest("sha256:"+item.SHA256) == b.want {
					return beside(b.address, "../"+path.Base(path.Dir(item.Path))+"/"+path.Base(item.Path))
				}
			}
		}
	}
	return ""
}

// sameFolder finds a dated name with the digest: in the image's checksum file (AlmaLinux), in the
// folder's (Rocky, CentOS Stream), or in that of a file in the folder's listing (Arch, openSUSE).
func (b buildSearch) sameFolder(checksums string) string {
	if found := b.twin(checksums); found != "" {
		return found
	}
	suffix, sidecar := strings.CutPrefix(checksums, b.address)
	if !sidecar || !changing(b.address) {
		return ""
	}
	if found := b.twin(beside(b.address, "CHECKSUM")); found != "" {
		return found
	}
	stem := latestPart().ReplaceAllString(urlFile(b.address), "")
	isBuild := func(name string) bool { return name != stem && datedPart().ReplaceAllString(name, "") == stem }
	for _, name := range b.links("./", isBuild) {
		address := beside(b.address, name)
		if listed, _ := findDigest(b.page(address+suffix), name, name+suffix); listed == b.want {
			return address
		}
	}
	return ""
}

func (b buildSearch) twin(checksums string) string {
	for _, line := range parseChecksums(b.page(checksums)) {
		if name := path.Base(line.name); line.digest == b.want && datedPart().MatchString(name) {
			return beside(b.address, name)
		}
	}
	return ""
}

// archives says where distributions move the builds of a release that another has followed.
var archives = map[string]*regexp.Regexp{
	"/vault/rocky/$2/$1":                       regexp.MustCompile(`/pub/rocky/[\d.]+/(images/.*-(\d+\.\d+)-\d{8})`),
	"/vault.almalinux.org/$2/$1":               regexp.MustCompile(`/repo\.almalinux\.org/almalinux/[\d.]+/(cloud/.*-(\d+\.\d+)-\d{8})`),
	"/archives.fedoraproject.org/pub/archive/": regexp.MustCompile(`/download\.fedoraproject\.org/pub/`),
}

// archivedAddress returns where a build goes when it leaves address, or "".
func archivedAddress(address string) string {
	for archive, current := range archives {
		if current.MatchString(address) {
			return current.ReplaceAllString(address, archive)
		}
	}
	return ""
}
