package box

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"devbox/boxes"
)

// publish serves an image's checksum where, and as, its distribution does.
func publish(server *upstream, distribution, imagePath string, image []byte) {
	dir, name := path.Split(imagePath)
	sum, twin := hex256(image), hex256(nil)
	tagged := fmt.Sprintf("# %s: %d bytes\nSHA256 (%[1]s) = %[3]s\n", name, len(image), sum)
	var at, text string
	switch distribution {
	case "ubuntu":
		at, text = dir+"SHA256SUMS", twin+" *"+name+".manifest\n"+sum+" *"+name+"\n"
	case "debian":
		at, text = dir+"SHA512SUMS", hex512(nil)+"  x"+name+"\n"+hex512(image)+"  "+name+"\n"
	case "fedora":
		at = dir + strings.NewReplacer("Base-Generic-", "", ".x86_64.qcow2", "-x86_64-CHECKSUM", ".aarch64.qcow2", "-aarch64-CHECKSUM").Replace(name)
		text = "-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\nSHA256 (UKI-" + name + ") = " + twin + "\n" + tagged +
			"-----BEGIN PGP SIGNATURE-----\n\niQIzBAEBCAAdFiEE\n=abcd\n-----END PGP SIGNATURE-----\n"
	case "rocky":
		at, text = imagePath+".CHECKSUM", tagged+tagged
	case "almalinux":
		at, text = dir+"CHECKSUM", twin+"  ext4-"+name+"\n"+sum+"  dated.qcow2\n"+sum+"  "+name+"\n"
	case "centos-stream":
		at, text = imagePath+".SHA256SUM", tagged
	case "opensuse-leap":
		at, text = imagePath+".sha256", sum+" "+name+"\n"
	case "opensuse-tumbleweed":
		at, text = imagePath+".sha256", sum+"  Snapshot20261201.qcow2\n"
	case "arch":
		at, text = imagePath+".SHA256", sum+"  "+name+"\n"
	case "alpine":
		at, text = imagePath+".sha512", hex512(image)+"\n"
	}
	server.put(at, []byte(text))
}

func TestEveryCatalogEntry(t *testing.T) {
	u, server := newUser(t), newUpstream(t)
	u.setCatalog(strings.ReplaceAll(boxes.Catalog, "https://", server.URL+"/"))
	for name, box := range must(u.catalog()) {
		for _, entry := range box.Images {
			imagePath, local := strings.CutPrefix(entry.URL, server.URL)
			if !local || !strings.HasPrefix(entry.Checksum, server.URL) {
				t.Fatalf("%s has an address that is not HTTPS", name)
			}
			image, ref := disk(name+entry.Arch), Ref{Source: name, Arch: entry.Arch}
			server.put(imagePath, image)
			publish(server, strings.Split(name, "/")[0], imagePath, image)
			equal(t, u.Probe(t.Context(), u.task, ref), nil)
			img := u.gets(ref, image)
			equal(t, img.Arch, entry.Arch)
			equal(t, img.Firmware == "uefi" || img.Firmware == "bios" && entry.Arch == "amd64", true)
		}
	}
	equal(t, strings.Count(u.lockText(), "checksums"), strings.Count(boxes.Catalog, "  arch "))
	equal(t, strings.Contains(u.said.String(), "note:"), false)
}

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
