package box

import (
	"bytes"
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/opencontainers/image-spec/specs-go"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
	"oras.land/oras-go/v2"
	"oras.land/oras-go/v2/registry/remote"

	"devbox/internal/registry"
	"devbox/internal/registry/registrytest"
	"devbox/internal/ui"
)

func newRegistry(t *testing.T) (r *registrytest.Registry, address string) {
	r = must(registrytest.Start(t.TempDir(), false))
	t.Cleanup(r.Stop)
	return r, "oci://" + r.Host + "/team/base"
}

func (u *user) push(data []byte, arch, address string) string {
	img := must(u.try(u.file("pushed-"+hex256(data), data)))
	img.Arch, img.Firmware = arch, "uefi"
	return must(u.Push(u.t.Context(), ui.Discard().Task("test"), img, must(registry.ParseAddress(address))))
}

func TestABoxInARegistryIsPinnedByItsDigest(t *testing.T) {
	r, address := newRegistry(t)
	pusher, u := newUser(t), newUser(t)
	pusher.push(disk("arm"), "arm64", address+":13")
	first := pusher.push(disk("one"), "amd64", address+":13")
	ref := Ref{Source: address + ":13", Arch: "amd64"}
	equal(t, u.gets(ref, disk("one")).Firmware, "uefi")
	u.gets(Ref{Source: ref.Source, Arch: "arm64"}, disk("arm"))
	equal(t, strings.Count(u.lockText(), first), 2)

	second := pusher.push(disk("two"), "amd64", address+":13")
	teammate := newUser(t)
	teammate.lock = u.lock
	teammate.gets(ref, disk("one"))
	teammate.gets(Ref{Source: address + "@" + second, Arch: "amd64"}, disk("two"))
	equal(t, must(u.Update(t.Context(), ui.Discard().Task("test"), ref, u.lock)), true)
	u.gets(ref, disk("two"))

	pusher.push(disk("one"), "amd64", address+":alone")
	u.refuses(Ref{Source: address + ":alone", Arch: "arm64"}, "no arm64 image, only amd64")
	u.refuses(Ref{Source: address + ":14"}, "no such image")
	u.refuses(Ref{Source: ref.Source, Checksum: first}, "takes no checksum")
	u.refuses(Ref{Source: "oci://" + r.Host + "/Team"}, "lower case")
	r.Stop()
	u.gets(ref, disk("two"))
}

// pushImage pushes an ordinary image for each architecture, and an index of them.
func pushImage(t *testing.T, address string, layers map[string][][]byte) {
	repo := must(remote.NewRepository(strings.TrimPrefix(address, "oci://")))
	repo.PlainHTTP = true
	push := func(mediaType string, data []byte) oci.Descriptor {
		return must(oras.PushBytes(t.Context(), repo, mediaType, data))
	}
	index := oci.Index{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: oci.MediaTypeImageIndex}
	for arch, blobs := range layers {
		platform := oci.Platform{OS: "linux", Architecture: arch}
		m := oci.Manifest{Versioned: index.Versioned, MediaType: oci.MediaTypeImageManifest}
		m.Config = push(oci.MediaTypeImageConfig, must(json.Marshal(platform)))
		for _, blob := range blobs {
			m.Layers = append(m.Layers, push(oci.MediaTypeImageLayerGzip, blob))
		}
		entry := push(m.MediaType, must(json.Marshal(m)))
		entry.Platform = &platform
		index.Manifests = append(index.Manifests, entry)
	}
	must(oras.TagBytes(t.Context(), repo, index.MediaType, must(json.Marshal(index)), repo.Reference.Reference))
}

func TestContainerDisks(t *testing.T) {
	r, address := newRegistry(t)
	u := newUser(t)
	layer := func(pairs ...string) []byte { return compress("gz", tarOf(pairs...)) }
	pushImage(t, address+":both", map[string][][]byte{
		"s390x": {layer("disk/disk.img", string(disk("s390x")))},
		"amd64": {layer("../etc/motd", "x", "disk/old.img", string(disk("old"))), layer("disk/.wh.old.img", "", "./disk/new.img", string(disk("new")))},
		"arm64": {tarOf("disk/disk.img", string(disk("arm")))},
	})
	u.gets(Ref{Source: address + ":both", Arch: "amd64"}, disk("new"))
	equal(t, u.gets(Ref{Source: address + ":both", Arch: "arm64"}, disk("arm")).Arch, "arm64")

	for tag, c := range map[string]struct {
		layer []byte
		says  string
	}{
		"container": {layer("bin/sh", "x"), "has 0 files in /disk"},
		"backed":    {layer("disk/a", string(patched(disk("x"), 15, "\xff"))), "names a backing file"},
	} {
		pushImage(t, address+":"+tag, map[string][][]byte{"amd64": {c.layer}})
		u.refuses(Ref{Source: address + ":" + tag, Arch: "amd64"}, c.says)
	}

	honest := layer("disk/a", string(disk("honest")))
	pushImage(t, address+":forged", map[string][][]byte{"amd64": {honest}})
	for _, path := range r.Blobs() {
		if bytes.Equal(must(os.ReadFile(path)), honest) {
			write(path, patched(honest, 4, "time"))
		}
	}
	u.refuses(Ref{Source: address + ":forged", Arch: "amd64"}, "does not match its digest")
}
