package box

import (
	"fmt"
	"net/http"
	"path"
	"regexp"
	"strings"
	"testing"

	"devbox/boxes"
)

// distribution publishes the builds of one catalog image where, and as, the real one does.
type distribution struct {
	*upstream
	family string
	latest string            // the path of the catalog's URL
	pages  map[string]string // those that grow with each build
}

// datedPath is where the build of a day is kept. Fedora and Alpine have only the one address.
func (d *distribution) datedPath(day string) string {
	replace := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(d.latest) }
	return map[string]string{
		"ubuntu":              replace("/release/", "/release-"+day+"/"),
		"debian":              replace("/latest/", "/"+day+"-2537/", ".qcow2", "-"+day+"-2537.qcow2"),
		"almalinux":           replace("-latest", "-9.8-"+day),
		"rocky":               replace(".latest", "-9.8-"+day+".0"),
		"centos-stream":       replace("-latest", "-"+day+".0"),
		"arch":                replace("/latest/", "/v"+day+".556894/", ".qcow2", "-"+day+".556894.qcow2"),
		"opensuse-leap":       replace("-Cloud", "-Cloud-Build18."+day[4:]),
		"opensuse-tumbleweed": replace("-Cloud", "-1.0.0-Cloud-Snapshot"+day),
		"fedora":              d.latest,
		"alpine":              d.latest,
	}[d.family]
}

func (d *distribution) publish(day string, image []byte) {
	dated := d.datedPath(day)
	dir, name := path.Split(d.latest)
	datedDir, datedName := path.Split(dated)
	sum, other := hex256(image), hex256(nil)
	put := func(at, text string) { d.put(at, []byte(text)) }
	grow := func(at, text string) string {
		d.pages[at] += text
		put(at, d.pages[at])
		return d.pages[at]
	}
	tagged := func(name string) string { return fmt.Sprintf("# %s: 1 bytes\nSHA256 (%[1]s) = %s\n", name, sum) }
	d.put(d.latest, image)
	d.put(dated, image)
	switch d.family {
	case "ubuntu":
		put(dir+"SHA256SUMS", other+" *"+name+".manifest\n"+sum+" *"+name+"\n")
		index := path.Join(dir, "../../streams/v1/com.ubuntu.cloud:released:download.json")
		versions := grow(index, fmt.Sprintf(`,%q: {"items": {"disk1.img": {"path": %q, "sha256": %q, "size": 1}}}`, day, "server"+dated, sum))
		put(index, `{"products": {"com.ubuntu.cloud:server": {"versions": {`+versions[1:]+`}}}}`)
	case "debian":
		put(dir+"SHA512SUMS", hex512(nil)+"  x"+name+"\n"+hex512(image)+"  "+name+"\n")
		put(datedDir+"SHA512SUMS", hex512(image)+"  "+datedName+"\n")
		put(strings.TrimSuffix(d.latest, "qcow2")+"json",
			`{"items": [{"kind": "Upload", "metadata": {"labels": {"cloud.debian.org/version": "`+day+`-2537"}}}]}`)
		grow(path.Join(dir, "..")+"/", `<a href="latest/">x</a> <a href="`+day+`-2537/">x</a>`)
	case "fedora":
		put(dir+strings.NewReplacer("Base-Generic-", "", ".x86_64.qcow2", "-x86_64-CHECKSUM", ".aarch64.qcow2", "-aarch64-CHECKSUM").Replace(name),
			"-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\nSHA256 (UKI-"+name+") = "+other+"\n"+tagged(name)+
				"-----BEGIN PGP SIGNATURE-----\n\niQIzBAEBCAAdFiEE\n=abcd\n-----END PGP SIGNATURE-----\n")
	case "rocky", "centos-stream":
		put(d.latest+map[string]string{"rocky": ".CHECKSUM", "centos-stream": ".SHA256SUM"}[d.family], tagged(name)+tagged(name))
		grow(dir+"CHECKSUM", tagged(datedName))
	case "almalinux":
		put(dir+"CHECKSUM", grow(dir+"CHECKSUM", sum+"  "+datedName+"\n")+other+"  ext4-"+name+"\n"+sum+"  "+name+"\n")
	case "opensuse-leap", "opensuse-tumbleweed":
		put(d.latest+".sha256", sum+" "+name+"\n")
		put(dated+".sha256", sum+"  "+datedName+"\n")
		grow(dir, `<a href="./`+name+`">x</a> <a href="./`+datedName+`">x</a> <a href="./`+datedName+`.sha256">x</a>`)
	case "arch":
		put(d.latest+".SHA256", sum+"  "+name+"\n")
		put(dir+datedName+".SHA256", sum+"  "+datedName+"\n")
		put(dir, `<a href="`+name+`">x</a> <a href="`+datedName+`">x</a>`)
	case "alpine":
		put(d.latest+".sha512", hex512(image)+"\n")
	}
}

// team is the users of one project. Their catalog is the built-in one, with each server moved to a path on loopback.
type team struct {
	*distribution
	t   *testing.T
	ref Ref
	dir string
}

func newTeam(t *testing.T, name, arch string) team {
	image := must(NewStore(newUser(t).home).resolve(Ref{Source: name, Arch: arch}))
	latest, secure := strings.CutPrefix(image.origin, "https:/")
	equal(t, secure && strings.HasPrefix(image.checksum, "https://"), true)
	d := &distribution{newUpstream(t), strings.Split(name, "/")[0], latest, map[string]string{}}
	return team{d, t, Ref{Source: name, Arch: arch}, t.TempDir()}
}

func (team team) newcomer() *user {
	u := newUser(team.t)
	text := regexp.MustCompile(`(?s)box "` + team.ref.Source + `" \{.*?\n\}`).FindString(boxes.Catalog)
	u.setCatalog(strings.ReplaceAll(text, "https://", team.URL+"/"))
	u.enter(team.dir)
	return u
}

func eachCatalogImage(t *testing.T, test func(*testing.T, team)) {
	for _, entry := range must(newUser(t).Search("")) {
		for _, arch := range entry.Archs {
			t.Run(entry.Name+"/"+arch, func(t *testing.T) { test(t, newTeam(t, entry.Name, arch)) })
		}
	}
}

func TestEveryPinOutlivesTheNextBuild(t *testing.T) {
	eachCatalogImage(t, func(t *testing.T, team team) {
		team.publish("20261101", disk("november"))
		first, dated := team.newcomer(), team.datedPath("20261101")
		equal(t, first.Probe(t.Context(), first.task, team.ref), nil)
		img := first.gets(team.ref, disk("november"))
		equal(t, img.Arch, team.ref.Arch)
		equal(t, img.Firmware == "uefi" || img.Firmware == "bios" && img.Arch == "amd64", true)
		equal(t, must(first.lock.find(team.ref.Source, team.ref.Arch)).URL, team.URL+dated)
		equal(t, strings.Contains(first.said.String(), "note:"), false)
		if dated == team.latest {
			return
		}

		pinned, asked := first.lockText(), team.requests(team.latest)
		team.publish("20261201", disk("december"))
		second := team.newcomer()
		second.gets(team.ref, disk("november"))
		equal(t, second.lockText(), pinned)
		second.enter(t.TempDir())
		second.gets(team.ref, disk("november")) // a new project takes the stored one

		team.handle(dated, status(404))
		third := team.newcomer()
		third.refuses(team.ref, "moved on", "404", "devbox box update")
		equal(t, must(third.Update(t.Context(), third.task, team.ref, third.lock)), true)
		team.publish("20270101", disk("january"))
		team.newcomer().gets(team.ref, disk("december"))
		equal(t, team.requests(team.latest), asked)
	})
}

// Earlier releases of devbox pinned the "latest" address.
func TestPinOfALatestAddressFindsItsBuild(t *testing.T) {
	for _, name := range []string{
		"debian/11", "ubuntu/20.04", "almalinux/8", "rocky/8", "centos-stream/9", "arch", "opensuse-tumbleweed", "fedora/44",
	} {
		team := newTeam(t, name, "amd64")
		team.publish("20261101", disk("november"))
		first, dated := team.newcomer(), team.datedPath("20261101")
		first.gets(team.ref, disk("november"))
		pinned := first.lockText()
		old := strings.Replace(pinned, dated, team.latest, 1)
		first.file(LockFileName, []byte(old))
		team.newcomer().gets(team.ref, disk("november"))
		equal(t, first.lockText(), old)
		equal(t, must(first.Update(t.Context(), first.task, team.ref, first.lock)), false)
		equal(t, first.lockText(), pinned)

		if dated != team.latest && team.family != "arch" { // whose listing has only the current build
			first.file(LockFileName, []byte(old))
			team.publish("20261201", disk("december"))
			team.newcomer().gets(team.ref, disk("november"))
		}
	}
}

func TestPinFollowsAReleaseIntoTheArchive(t *testing.T) {
	for name, archived := range map[string]string{
		"rocky/9":     "/dl.rockylinux.org/vault/rocky/9.8/images/x86_64/",
		"almalinux/9": "/vault.almalinux.org/9.8/cloud/x86_64/images/",
		"fedora/44":   "/archives.fedoraproject.org/pub/archive/fedora/linux/releases/44/Cloud/x86_64/images/",
	} {
		team := newTeam(t, name, "amd64")
		team.publish("20261101", disk("old"))
		team.newcomer().gets(team.ref, disk("old"))
		team.publish("20261201", disk("new"))
		team.handle(team.datedPath("20261101"), status(404))
		team.put(archived+path.Base(team.datedPath("20261101")), disk("old"))
		team.newcomer().gets(team.ref, disk("old"))
	}
}

func TestLatestIsPinnedWhenTheDatedAddressFails(t *testing.T) {
	for _, broken := range []http.HandlerFunc{status(404), status(503), serve([]byte("<html>")), serve(disk("other"))} {
		team := newTeam(t, "debian/13", "amd64")
		team.publish("20261101", disk("a"))
		team.handle(team.datedPath("20261101"), broken)
		u := team.newcomer()
		u.gets(team.ref, disk("a"))
		equal(t, must(u.lock.find("debian/13", "amd64")).URL, team.URL+team.latest)
		equal(t, strings.Contains(u.said.String(), "no permanent URL"), true)
	}
}

func TestMirrorIsAskedFirstForTheDatedBuild(t *testing.T) {
	team, mirror := newTeam(t, "debian/13", "amd64"), newTeam(t, "debian/13", "amd64")
	team.publish("20261101", disk("november"))
	team.newcomer().gets(team.ref, disk("november"))
	asked := team.requests(team.datedPath("20261101"))

	mirror.dir = team.dir
	mirror.publish("20261101", disk("november"))
	mirror.publish("20261201", disk("december"))
	mirror.newcomer().gets(team.ref, disk("november"))
	equal(t, team.requests(team.datedPath("20261101")), asked)
}
