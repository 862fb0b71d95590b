package box

import (
	"bufio"
	"bytes"
	"io"
	"strings"
	"testing"
)

func FuzzChecksumFile(f *testing.F) {
	f.Add(hex256(nil)+" *a\nSHA512 (b) = "+hex512(nil), "b")
	f.Fuzz(func(t *testing.T, text, name string) {
		if d, err := findDigest(text, name, ""); err == nil {
			equal(t, strongDigest().MatchString(string(d)), true)
			equal(t, strings.Contains(strings.ToLower(text), string(d[len("sha256:"):])), true)
		}
	})
}

func FuzzLockFile(f *testing.F) {
	f.Add(fixture("format1/" + LockFileName))
	f.Fuzz(func(t *testing.T, text []byte) {
		if pins, err := parsePins(text); err == nil {
			equal(t, len(must(parsePins(formatPins(pins)))), len(pins))
		}
	})
}

func FuzzCatalog(f *testing.F) {
	f.Add(catalogOf("a", "http://127.0.0.1/a", "sha256:"+hex256(nil)))
	f.Fuzz(func(t *testing.T, text string) {
		all, _ := parseCatalog("fuzz", []byte(text))
		for _, box := range all {
			equal(t, isURL(box.Images[0].URL), true)
		}
	})
}

func FuzzImage(f *testing.F) {
	f.Add(fixture("disk.qcow2"))
	f.Add(patched(rawDisk(1024), 512, "EFI PART"))
	f.Fuzz(func(t *testing.T, data []byte) {
		format, size, err := inspectImage(t.Context(), bytes.NewReader(data), int64(len(data)))
		if err == nil && (size <= 0 || format == QCOW2 && !bytes.Equal(data[8:16], zeros[:8])) {
			t.Errorf("accepted a %s image of size %d", format, size)
		}
	})
}

func FuzzXZGuard(f *testing.F) {
	f.Add(fixture("blocks.xz"))
	f.Add(fixture("wide.xz"))
	f.Fuzz(func(t *testing.T, data []byte) {
		guard := &xzGuard{r: bufio.NewReader(bytes.NewReader(data))}
		guard.next = guard.stream
		passed, err := io.ReadAll(guard)
		equal(t, bytes.HasPrefix(data, passed) && (err != nil || len(passed) == len(data)), true)
	})
}

func FuzzVagrantJSON(f *testing.F) {
	f.Add(`{"versions": [{"version": "1.0a", "providers": [{"name": "libvirt", "url": "a.box", "checksum_type": "md5", "checksum": "00"}]}]}`)
	f.Add(`{"provider": "libvirt", "disks": [{"path": "a"}], "devbox": {"format": 1}}`)
	f.Fuzz(func(t *testing.T, text string) {
		if doc := parseVersions(text); doc != nil {
			b, _ := doc.newest("amd64")
			o, err := b.offer("http://127.0.0.1/m.json")
			equal(t, isURL(o.url), err == nil)
		}
		if m, err := parseManifest([]byte(text)); err == nil {
			equal(t, len(m.Disks) > 0, true)
		}
	})
}
