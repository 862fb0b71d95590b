package box

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

func catalogOf(name, url, checksum string) string {
	return fmt.Sprintf("box %q {\n  arch \"amd64\" {\n    url = %q\n    checksum = %q\n  }\n}\n", name, url, checksum)
}

func TestSearch(t *testing.T) {
	u := newUser(t)
	u.setCatalog(byteOrderMark + strings.ReplaceAll(catalogOf("acme/base", "http://127.0.0.1:1/a", ""), "\n", "\r\n"))
	equal(t, fmt.Sprint(must(u.Search("TRIXIE deb"))), "[{debian/13 Debian 13 (trixie) [amd64 arm64]}]")
	equal(t, fmt.Sprint(must(u.Search("acme"))), "[{acme/base  [amd64]}]")
	equal(t, slices.Contains(u.Names(), "acme/base"), true)
}

func TestFaultyCatalog(t *testing.T) {
	good := catalogOf("a", "http://127.0.0.1:1/a", "")
	for text, want := range map[string]string{
		"box {":                 "line 1",
		"format = 2\nfuture {}": "newer devbox",
		good + good:             "line 7: box \"a\" is defined twice",
		`box "a" {}`:            "no arch block",
		strings.Replace(good, `"a"`, `"../a"`, 1):                     "cannot name a box",
		strings.Replace(good, "amd64", "sparc", 1):                    "line 2",
		strings.Replace(good, "http:", "ftp:", 1):                     "url must start",
		strings.Replace(good, `""`, `"md5:1"`, 1):                     "checksum must be",
		strings.Replace(good, "checksum", "chcksum", 1):               `"checksum"?`,
		strings.Replace(good, `checksum = ""`, `firmware = "efi"`, 1): "neither bios nor uefi",
	} {
		u := newUser(t)
		u.setCatalog(text)
		wantError(t, u.Check(Ref{Source: "debian/13"}), "catalog.hcl", want)
	}
}

func TestCheck(t *testing.T) {
	u := newUser(t)
	u.file("plain", disk("a"))
	for _, source := range []string{"debian/13", "http://127.0.0.1:1/a", "plain", "./plain", "file://" + u.dir + "/plain"} {
		equal(t, u.Check(Ref{Source: source, Dir: u.dir, Arch: "amd64"}), nil)
	}
	for ref, want := range map[Ref]string{
		{}:                                  "empty",
		{Source: "debain/13"}:               `did you mean "debian/13"?`,
		{Source: "arch", Arch: "arm64"}:     "no arm64 image",
		{Source: "arch", Arch: "x86"}:       "unknown architecture",
		{Source: "none.qcow2", Dir: u.dir}:  u.dir + "/none.qcow2 does not exist",
		{Source: u.dir}:                     "not a regular file",
		{Source: "ftp://me:pw@127.0.0.1/a"}: "ftp://127.0.0.1/a is not a URL",
	} {
		wantError(t, u.Check(ref), want)
	}
	for _, checksum := range []string{"sha256:abc", hex256(nil), "sha512:" + hex256(nil), "md5:" + hex256(nil)[:32]} {
		equal(t, errors.Is(u.Check(Ref{Source: "debian/13", Checksum: checksum}), ErrChecksumSyntax), true)
	}
	equal(t, len(must(os.ReadDir(u.home.Data))), 0)
}

func TestFindDigest(t *testing.T) {
	a, b := hex256([]byte("a")), hex256([]byte("b"))
	for text, want := range map[string]string{
		byteOrderMark + strings.ToUpper(a) + "  x y.img\r\n": a,
		b + "  old/x y.img\n" + a + "  ./x y.img":            a,
		a + "  /build/x y.img":                               a,
		"SHA2-256(x y.img)= " + a:                            a,
		a + "  -":                                            a,
		a + "  other.img":                                    "does not list",
		a + "  x y.img\n" + b + "  x y.img":                  "more than one",
		a[:32] + "  x y.img":                                 "holds no",
		"-----BEGIN PGP SIGNATURE-----\n" + a:                "holds no",
	} {
		if got, err := findDigest(text, "x y.img", ""); !strings.Contains(fmt.Sprint(got, err), want) {
			t.Errorf("%q gave %q, %v; want %s", text, got, err, want)
		}
	}
}

func TestOneNameInSeveralFolders(t *testing.T) {
	u, server := newUser(t), newUpstream(t)
	bios, uefi, top := disk("bios"), disk("uefi"), disk("top")
	for i, start := range []string{"", "./", "/build/out/"} {
		list := fmt.Sprintf("%s  %[4]sbios/d.qcow2\n%[2]s  %[4]suefi/d.qcow2\n%[3]s  d.qcow2\n", hex256(bios), hex256(uefi), hex256(top), start)
		sums := server.put(fmt.Sprintf("/%d/SHA256SUMS", i), []byte(list))
		for path, image := range map[string][]byte{"bios/d.qcow2": bios, "uefi/d.qcow2": uefi, "d.qcow2": top} {
			u.gets(Ref{Source: server.put(fmt.Sprintf("/%d/%s", i, path), image), Checksum: sums}, image)
			ref := u.file(path, image)
			ref.Checksum = sums
			u.gets(ref, image)
		}
	}
	sums := server.put("/SUMS", fmt.Appendf(nil, "%s  a/e.qcow2\n%s  b/e.qcow2\n", hex256(bios), hex256(uefi)))
	u.refuses(Ref{Source: server.put("/c/e.qcow2", bios), Checksum: sums}, "more than one checksum")
}

func TestVagrantsNames(t *testing.T) {
	type found struct {
		name  string
		match Match
	}
	for name, want := range map[string]found{
		"debian/bookworm64": {"debian/12", SameRelease}, "bento/ubuntu-24.04": {"ubuntu/24.04", SameRelease},
		"generic/ubuntu2204": {"ubuntu/22.04", SameRelease}, "ubuntu/focal64": {"ubuntu/20.04", SameRelease},
		"bento/rockylinux-9": {"rocky/9", SameRelease}, "generic/centos9s": {"centos-stream/9", SameRelease},
		"fedora/44-cloud-base": {"fedora/44", SameRelease}, "opensuse/Tumbleweed.x86_64": {"opensuse-tumbleweed", SameRelease},
		"archlinux/archlinux": {"arch", SameRelease}, "generic/debian12": {"debian/12", SameRelease},
		"someone/debian-12-docker": {"debian/12", SameSystem},
		"centos/7":                 {"rocky/8", OtherRelease}, "ubuntu/bionic64": {"ubuntu/20.04", OtherRelease},
		"bento/debian-10": {"debian/11", OtherRelease}, "generic/alpine316": {"alpine/3.23", OtherRelease},
		"generic/freebsd14": {"debian/13", NoMatch}, "someone/search": {"debian/13", NoMatch},
	} {
		got := FromVagrant(name)
		equal(t, found{got.Name, got.Match}, want)
	}
	u := newUser(t)
	all := must(u.catalog())
	for _, rule := range loadVagrantTable().Rules {
		equal(t, all[rule.Name].Name, rule.Name)
	}
	for name := range all {
		equal(t, FromVagrant(name), Equivalent{name, SameRelease, loadVagrantTable().ForAnsible[name]})
	}
	for old, newer := range loadVagrantTable().ForAnsible {
		equal(t, all[old].Name+" "+all[newer].Name, old+" "+newer)
	}
	equal(t, FromVagrant("centos/7").ForAnsible, "rocky/9")
	wantError(t, u.Check(Ref{Source: "debian/bookworm64"}), `that release is "debian/12"`)
	wantError(t, u.Check(Ref{Source: "centos/7"}), `nearest in devbox's catalog is "rocky/8"`)
}
