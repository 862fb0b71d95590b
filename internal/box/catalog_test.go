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
		if got, err := findDigest(text, "x y.img", false); !strings.Contains(fmt.Sprint(got, err), want) {
			t.Errorf("%q gave %q, %v; want %s", text, got, err, want)
		}
	}
}
