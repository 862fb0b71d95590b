package box

import (
	"crypto/md5"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestVagrantV1WithSparseEntries(t *testing.T) {
	u := newUser(t)
	image := patched(make([]byte, 1<<20), 0, string(fixture("disk.qcow2")))
	equal(t, metaOf(u.gets(u.file("a.box", fixture("sparse-v1.box")), image)), Meta{Vagrant: true})
}

func TestVagrantV2AndBackThroughAnArchive(t *testing.T) {
	files := []string{
		"second.img", string(disk("2")), "./sub/first.img", string(disk("1")),
		"Vagrantfile", "config.vm.provider 'libvirt' do |v|\n  v.loader = '/usr/share/OVMF/OVMF_CODE.fd'\nend\n",
		"metadata.json", `{"provider": "libvirt", "architecture": "amd64", "disks": [{"path": "sub/first.img"}, {"path": "second.img"}]}`,
	}
	for _, archive := range [][]byte{tarOf(files...), zipOf(files...), compress("xz", tarOf(files...))} {
		u, colleague := newUser(t), newUser(t)
		ref := u.file("a.box", archive)
		img := u.gets(ref, disk("1"))
		out := filepath.Join(u.dir, "out.box")
		check(u.WriteArchive(t.Context(), u.task, img, out))
		for _, img := range []Image{img, colleague.gets(Ref{Source: out}, disk("1"))} {
			equal(t, metaOf(img), Meta{"uefi", "amd64", true, ""})
			equal(t, len(img.Extra), 1)
			equal(t, string(must(os.ReadFile(img.Extra[0].Path))), string(disk("2")))
		}
		wantError(t, u.WriteArchive(t.Context(), u.task, img, out+".qcow2"), "single qcow2")
		ref.Arch = "arm64"
		u.refuses(ref, "no arm64 image")
	}
}

func TestGuessFirmware(t *testing.T) {
	const libvirt = "c.vm.provider :libvirt do |v|\n"
	for text, want := range map[string]string{
		libvirt + `v.loader = "/usr/share/edk2/x64/CODE.fd"`:                "uefi",
		libvirt + `# v.loader = "/usr/share/OVMF/OVMF_CODE.fd"`:             "",
		libvirt + `v.loader = "/usr/share/seabios/bios.bin"`:                "",
		libvirt + "end\nc.vm.provider :vmware do |v|\nv.firmware = 'efi'\n": "",
	} {
		equal(t, guessFirmware([]byte(text)), want)
	}
}

func TestVagrantMetadataInAFile(t *testing.T) {
	server, data := newUpstream(t), vagrantBox(disk("own"))
	metadata := func(url string, summed []byte) []byte {
		return fmt.Appendf(nil, `{"versions": [{"version": "1", "providers": [{"name": "libvirt", "url": "old.box"}]},
			{"version": "2", "providers": [{"name": "libvirt", "url": %q, "checksum_type": "md5", "checksum": "%x"}]}]}`, url, md5.Sum(summed))
	}
	for _, url := range []string{"own.box", "DIR/boxes/own.box", "file://DIR/boxes/own.box", server.put("/own.box", data)} {
		u := newUser(t)
		u.file("boxes/own.box", data)
		url = strings.Replace(url, "DIR", u.dir, 1)
		u.refuses(u.file("boxes/wrong.json", metadata(url, nil)), "checksum mismatch")
		equal(t, u.gets(u.file("boxes/box.json", metadata(url, data)), disk("own")).Vagrant, true)
		u.gets(Ref{Source: "boxes/box.json", Dir: u.dir}, disk("own"))
		wantError(t, u.Check(u.file("gone.json", metadata("gone.box", data))), `"gone.box", which is not a file`)
	}
	u := newUser(t)
	local := u.file("own.box", data)
	u.refuses(Ref{Source: server.put("/reaching", metadata("file://"+local.Source, data))}, "not the HTTP address")
}

func TestVagrantMetadataURL(t *testing.T) {
	u, server := newUser(t), newUpstream(t)
	amd, arm := vagrantBox(disk("amd")), vagrantBox(disk("arm"))
	server.put("/team/amd.box", amd)
	server.put("/team/arm.box", arm)
	metadata := fmt.Sprintf(`{"versions": [
		{"version": "1.9", "providers": [{"name": "libvirt", "url": "arm.box", "architecture": "arm64", "checksum_type": "none"},
			{"name": "libvirt", "url": "old.box", "architecture": "amd64"}]},
		{"version": "1.10", "providers": [{"name": "libvirt", "url": "amd.box", "architecture": "amd64", "checksum_type": "md5", "checksum": "%x"}]},
		{"version": "1.10.rc1", "providers": [{"name": "libvirt", "url": "rc.box", "architecture": "amd64"}]},
		{"version": "2", "providers": [{"name": "virtualbox", "url": "vb.box"}]}]}`, md5.Sum(amd))
	ref := Ref{Source: server.put("/team/base", []byte(metadata)), Arch: "amd64"}
	equal(t, u.gets(ref, disk("amd")).Vagrant, true)
	u.gets(Ref{Source: ref.Source, Arch: "arm64"}, disk("arm"))
	equal(t, must(u.Update(t.Context(), u.task, ref, u.lock)), false)
	equal(t, server.requests("/team/amd.box"), `[""]`)

	colleague := newUser(t)
	colleague.enter(u.dir)
	server.handle("/team/base", status(404))
	colleague.gets(ref, disk("amd")) // the pin names the box itself
}

func TestBadVagrantMetadata(t *testing.T) {
	u, server := newUser(t), newUpstream(t)
	server.put("/a.box", vagrantBox(disk("a")))
	for build, want := range map[string]string{
		`"name": "virtualbox", "url": "a.box"`:                                                            "no libvirt box",
		`"name": "libvirt", "url": "file://` + u.dir + `/a.box"`:                                          "not the HTTP address",
		`"name": "libvirt", "url": "m.json"`:                                                              "not the HTTP address",
		`"name": "libvirt", "url": "a.box", "checksum_type": "crc", "checksum": "00"`:                     "malformed checksum",
		`"name": "libvirt", "url": "a.box", "checksum_type": "sha256", "checksum": "` + hex256(nil) + `"`: "checksum mismatch",
	} {
		u.refuses(Ref{Source: server.put("/m.json", []byte(`{"versions": [{"version": "1", "providers": [{`+build+`}]}]}`))}, want)
	}
}

func TestBoxInVagrantHome(t *testing.T) {
	u := newUser(t)
	install := func(dir string) {
		write(inVagrantHome("boxes/"+dir+"/metadata.json"), []byte(`{"provider": "libvirt"}`))
		write(inVagrantHome("boxes/"+dir+"/box.img"), disk(dir))
	}
	const old, newer = "team-VAGRANTSLASH-base/9.0/libvirt", "team-VAGRANTSLASH-base/10.0/amd64/libvirt"
	ref := Ref{Source: "team/base", Arch: "amd64"}
	install(old)
	equal(t, u.gets(ref, disk(old)).Vagrant, true)
	install(newer)
	u.gets(ref, disk(newer))
	u.gets(Ref{Source: "team/base", Arch: "arm64"}, disk(old))
	equal(t, u.lockText(), "")

	install("other/0/virtualbox")
	u.refuses(Ref{Source: "other"}, "not for libvirt")
	u.refuses(Ref{Source: "team/base", Checksum: "sha256:" + hex256(nil)}, "no checksum can apply")
	equal(t, slices.Contains(u.Names(), "team/base"), true)
	equal(t, slices.Contains(u.Names(), "other"), false)
}

func TestVagrantKeys(t *testing.T) {
	home := t.TempDir()
	t.Setenv("VAGRANT_HOME", home)
	write(home+"/insecure_private_keys/vagrant.key.ed25519", []byte("PRIVATE KEY 1"))
	write(home+"/insecure_private_keys/vagrant.key.rsa", []byte("PRIVATE KEY 2"))
	write(home+"/insecure_private_key", []byte("PRIVATE KEY 2\n"))
	own := slices.DeleteFunc(VagrantKeys(), func(path string) bool { return !strings.HasPrefix(path, home) })
	equal(t, strings.ReplaceAll(fmt.Sprint(own), home+"/insecure_private_keys/", ""), "[vagrant.key.ed25519 vagrant.key.rsa]")
}
