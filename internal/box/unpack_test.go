package box

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func metaOf(img Image) Meta { return Meta{img.Firmware, img.Arch, img.Vagrant, img.LoginKey} }

func zipOf(pairs ...string) []byte {
	var out bytes.Buffer
	w := zip.NewWriter(&out)
	for i := 0; i < len(pairs); i += 2 {
		must(io.WriteString(must(w.Create(pairs[i])), pairs[i+1]))
	}
	check(w.Close())
	return out.Bytes()
}

// noisyDisk has a stretch that does not compress, one that does, and zeros.
func noisyDisk() []byte {
	data := rawDisk(3 << 20)
	must(rand.NewChaCha8([32]byte{}).Read(data[4096 : 200<<10]))
	copy(data[2<<20:], strings.Repeat("some text ", 30000))
	return data
}

func TestFormatsAreToldByContent(t *testing.T) {
	qcow, raw := fixture("disk.qcow2"), noisyDisk()
	ova := tarOf("a.ovf", "<Envelope/>", "a.vmdk", "KDMV")
	for name, c := range map[string]struct {
		file, image []byte
		format      Format
		virtualSize int
	}{
		"qcow2":     {qcow, qcow, QCOW2, 1 << 20},
		"raw":       {raw, raw, Raw, len(raw)},
		"gzip":      {compress("gzip", qcow), qcow, QCOW2, 1 << 20},
		"bzip2":     {fixture("disk.qcow2.bz2"), qcow, QCOW2, 1 << 20},
		"xz":        {compress("xz", raw), raw, Raw, len(raw)},
		"xz blocks": {fixture("blocks.xz"), qcow, QCOW2, 1 << 20},
		"zstd":      {compress("zstd", raw), raw, Raw, len(raw)},
		"tar":       {compress("zstd", tarOf("README", "hello", "disk.raw", string(raw))), raw, Raw, len(raw)},
		"zip":       {zipOf("a.qcow2", string(qcow)), qcow, QCOW2, 1 << 20},
		"ova":       {ova, ova, OVA, 0},
	} {
		t.Run(name, func(t *testing.T) {
			for _, remote := range []bool{false, true} {
				u := newUser(t)
				ref := u.file("misnamed.gz", c.file)
				if ref.Checksum = "sha256:" + hex256(c.file); remote {
					ref.Source = newUpstream(t).put("/misnamed.gz", c.file)
				}
				img := u.gets(ref, c.image)
				equal(t, img.Format, c.format)
				equal(t, img.VirtualSize, int64(c.virtualSize))
				equal(t, metaOf(img), Meta{})
			}
		})
	}
}

func TestBadFiles(t *testing.T) {
	qcow, raw := disk("a"), rawDisk(64<<10)
	const libvirt = `{"provider": "libvirt"}`
	half := func(data []byte) []byte { return data[:len(data)/2] }
	box := vagrantBox(qcow)
	var crowd []string
	for i := range maxMembers + 1 {
		crowd = append(crowd, fmt.Sprint(i), "")
	}
	for name, c := range map[string]struct {
		file []byte
		want string
	}{
		"empty":           {nil, "empty"},
		"text":            {[]byte("hello"), "not a disk image"},
		"gzipped page":    {compress("gzip", []byte("<html>")), "HTML"},
		"vmdk":            {[]byte("KDMV"), "qemu-img convert"},
		"iso":             {patched(raw, 0x8001, "CD001"), "ISO"},
		"short MBR":       {patched(raw, 450, "\x83\x00\x00\x00\x00\x08\x00\x00\x00\x08"), "truncated"},
		"short GPT":       {patched(patched(raw, 512, "EFI PART"), 544, "\x80"), "truncated"},
		"backing file":    {patched(qcow, 15, "\x80"), "backing file"},
		"data file":       {patched(qcow, 79, "\x04"), "data file"},
		"encrypted":       {patched(qcow, 35, "\x02"), "encrypted"},
		"corrupt":         {patched(qcow, 79, "\x02"), "corrupt"},
		"huge L1":         {patched(qcow, 36, "\x7f"), "impossible"},
		"short gzip":      {half(box), "truncated"},
		"short xz":        {half(compress("xz", qcow)), "truncated"},
		"short zstd":      {half(compress("zstd", qcow)), "truncated"},
		"short bzip2":     {half(fixture("disk.qcow2.bz2")), "truncated"},
		"short ova":       {half(tarOf("a.ovf", "", "a.vmdk", string(raw))), "truncated"},
		"gzip's checksum": {patched(box, len(box)-8, "oops"), "damaged"},
		"wide xz":         {fixture("wide.xz"), "limit of 64MiB"},
		"wide later xz":   {append(compress("xz", qcow), fixture("wide.xz")...), "limit of 64MiB"},
		"wide zstd":       {fixture("wide.zst"), "limit of 64MiB"},
		"bomb":            {compress("zstd", rawDisk(2<<20)), "limit of 1MiB"},
		"bomb in parts":   {compress("gzip", tarOf("a", string(rawDisk(600<<10)), "b", string(rawDisk(600<<10)))), "limit of 1MiB"},
		"dots":            {compress("gzip", tarOf("a/../../b", "x")), "leaves the archive"},
		"absolute":        {tarOf("/b", "x"), "leaves the archive"},
		"dots in zip":     {zipOf("../b", "x"), "leaves the archive"},
		"dots in disks":   {tarOf("metadata.json", `{"disks": [{"path": "../a"}]}`), "leaves the archive"},
		"link":            {tarOf("metadata.json", libvirt, "box.img", "-> ../a"), "link"},
		"crowd":           {tarOf(crowd...), "1000 files"},
		"no disk":         {tarOf("metadata.json", libvirt), `lacks the disk "box.img"`},
		"two images":      {tarOf("a", string(qcow), "b", string(qcow)), "2 disk images"},
		"backed box":      {vagrantBox(patched(qcow, 15, "\x80")), "backing file"},
		"virtualbox":      {tarOf("box.ovf", "", "metadata.json", `{"provider": "virtualbox"}`), "not for libvirt"},
		"newer archive":   {tarOf("metadata.json", `{"disks": 1, "devbox": {"format": 2}}`), "newer devbox"},
		"swapped disk":    {tarOf("metadata.json", `{"devbox": {"format": 1}}`, "box.img", string(qcow)), "checksum mismatch"},
	} {
		t.Run(name, func(t *testing.T) {
			u := newUser(t)
			u.limit = func() (int64, error) { return 1 << 20, nil }
			u.refuses(u.file("bad.img", c.file), "bad.img", c.want)
		})
	}
}

func TestImagesFromQEMU(t *testing.T) {
	dir := t.TempDir()
	write(filepath.Join(dir, "raw"), noisyDisk()[:3<<20-512])
	qemuImg := func(args string) []byte {
		cmd := exec.CommandContext(t.Context(), "qemu-img", strings.Fields(args)...)
		cmd.Dir = dir
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("qemu-img %s: %v: %s", args, err, out)
		}
		return must(os.ReadFile(filepath.Join(dir, "out")))
	}
	inspect := func(data []byte) (int64, error) {
		return checkQCOW2(t.Context(), bytes.NewReader(data), int64(len(data)))
	}
	for _, options := range []string{
		"", "-c", "-c -o compression_type=zstd", "-o compat=0.10", "-o cluster_size=512", "-o cluster_size=2M",
		"-o extended_l2=on", "-o preallocation=metadata", "-o lazy_refcounts=on",
	} {
		data := qemuImg("convert -f raw -O qcow2 " + options + " raw out")
		if size, err := inspect(data); err != nil || size != 3<<20-512 {
			t.Errorf("%q gave %d, %v", options, size, err)
		}
		for _, keep := range []int{10, len(data) / 2, len(data) * 7 / 8} {
			if strings.Contains(options, "2M") && keep > len(data)/2 {
				continue // that much is the last cluster's padding
			}
			_, err := inspect(data[:keep])
			wantError(t, err, "truncated")
		}
	}
	equal(t, must(inspect(qemuImg("create -f qcow2 out 20G"))), 20<<30)
	equal(t, must(inspect(qemuImg("snapshot -c first out"))), 20<<30)
	_, err := inspect(qemuImg("create -f qcow2 -b raw -F raw out"))
	wantError(t, err, "backing file")
	_, err = inspect(qemuImg("create -f qcow2 -o data_file=data out 1M"))
	wantError(t, err, "data file")
}

func TestSizeLimitVariable(t *testing.T) {
	t.Setenv(limitVariable, "200")
	equal(t, must(sizeLimit()), 200<<30)
	t.Setenv(limitVariable, "lots")
	u := newUser(t)
	u.refuses(u.file("a", disk("a")), limitVariable)
}
