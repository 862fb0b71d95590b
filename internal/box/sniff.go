package box

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"os"
	"strings"

	"devbox/internal/ui"
)

// content is what a file's first bytes say it is. Names and Content-Types are never trusted.
type content int

const (
	unknownContent content = iota
	qcow2Content
	rawContent
	tarContent
	zipContent
	gzipContent
	bzip2Content
	xzContent
	zstdContent
)

const headSize = 512

func sniff(head []byte) content {
	for _, m := range []struct {
		offset int
		magic  string
		is     content
	}{
		{0, "QFI\xfb", qcow2Content},
		{0, "\x1f\x8b\x08", gzipContent},
		{0, "\xfd7zXZ\x00", xzContent},
		{0, "\x28\xb5\x2f\xfd", zstdContent},
		{1, "\x2a\x4d\x18", zstdContent}, // pzstd begins with a skippable frame
		{257, "ustar", tarContent},
		{0, "BZh", bzip2Content},
		{0, "PK\x03\x04", zipContent},
		{510, "\x55\xaa", rawContent}, // an MBR, or the protective one of a GPT
	} {
		if len(head) > m.offset && bytes.HasPrefix(head[m.offset:], []byte(m.magic)) {
			return m.is
		}
	}
	return unknownContent
}

func readHead(file io.ReaderAt) ([]byte, error) {
	head := make([]byte, headSize)
	n, err := file.ReadAt(head, 0)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return head[:n], err
}

func isWebPage(head []byte) bool {
	kind := http.DetectContentType(bytes.TrimPrefix(head, []byte(byteOrderMark)))
	return strings.HasPrefix(kind, "text/html") || strings.HasPrefix(kind, "text/xml")
}

// describe completes "it is " for a file that is no image.
func describe(head []byte) string {
	starts := func(prefix string) bool { return bytes.HasPrefix(head, []byte(prefix)) }
	switch {
	case len(head) == 0:
		return "empty, not a disk image"
	case isWebPage(head):
		return "an HTML or XML page, not a disk image"
	case starts("version https://git-lfs"):
		return "a Git LFS pointer, not a disk image"
	case starts("{"):
		return "JSON, but neither a disk image nor Vagrant metadata that leads to one"
	case starts("KDMV"), starts("# Disk DescriptorFile"), starts("vhdxfile"), starts("conectix"), starts("<<< "):
		return "a VMDK, VHD or VDI file, not a disk image in qcow2 or raw format"
	}
	return "not a disk image: it has neither a qcow2 header nor a partition table"
}

func notAnImage(head []byte) error {
	hint := "a box is a qcow2 or raw image, a Vagrant box for libvirt, or an OVA. `qemu-img convert -O qcow2` converts other disks."
	if isWebPage(head) {
		hint = "open the address in a browser: the server or a proxy may be showing an error or a login page."
	}
	return ui.Errorf("it is %s", describe(head)).WithHint("%s", hint)
}

// refuseWebPage gives an error page a better message than a checksum mismatch would.
func refuseWebPage(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	head, err := readHead(file)
	if err == nil && sniff(head) == unknownContent && isWebPage(head) {
		return notAnImage(head)
	}
	return err
}
