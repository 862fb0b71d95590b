package libvirt

import (
	"bytes"
	"encoding/binary"
	"errors"
	"strings"
	"testing"
)

// saveImage lays out a header as libvirt does, with room bytes for the XML and the cookie.
func saveImage(version, room int, xml, cookie string) []byte {
	cookieOffset := 0
	if cookie != "" {
		cookieOffset = len(xml) + 1
	}
	image := []byte("LibvirtQemudSave")
	for _, field := range []int{version, room, 1, 0, cookieOffset} {
		image = binary.LittleEndian.AppendUint32(image, uint32(field))
	}
	data := make([]byte, room)
	copy(data, xml+"\x00"+cookie)
	return append(append(image, make([]byte, 14*4)...), data...)
}

func TestRewritingASaveHeader(t *testing.T) {
	const room = 64
	for _, cookie := range []string{"", "<cookie/>"} {
		h, err := parseSaveHeader(append(saveImage(2, room, "<domain>old</domain>", cookie), "QEVM"...))
		if err != nil || h.XML != "<domain>old</domain>" || h.Cookie != cookie {
			t.Fatalf("got %+v, %v", h, err)
		}
		longest := strings.Repeat("x", room-len(cookie)-2)
		for _, xml := range []string{"<a/>", longest} {
			if got, err := h.with(xml); err != nil || !bytes.Equal(got, saveImage(2, room, xml, cookie)) {
				t.Errorf("with %s: got %q, %v", xml, got, err)
			}
		}
		if _, err := h.with(longest + "x"); !errors.Is(err, errSaveImage) {
			t.Errorf("XML that would run into the memory: got %v", err)
		}
	}
	if _, err := (saveHeader{}).with("<a/>"); !errors.Is(err, errSaveImage) {
		t.Errorf("a record with no header: got %v", err)
	}
}

func TestRefusedSaveImages(t *testing.T) {
	whole := saveImage(2, 64, "<domain/>", "")
	for name, image := range map[string][]byte{
		"empty":           nil,
		"a later version": saveImage(3, 64, "<domain/>", ""),
		"unfinished":      bytes.Replace(whole, []byte("Save"), []byte("Part"), 1),
		"truncated":       whole[:len(whole)-1],
		"endless XML":     saveImage(2, 4, "<domain/>", ""),
	} {
		if _, err := parseSaveHeader(image); !errors.Is(err, errSaveImage) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func FuzzSaveHeader(f *testing.F) {
	f.Add(saveImage(2, 64, "<domain/>", "<cookie/>"), "<domain>new</domain>")
	f.Add(saveImage(2, 16, "<domain/>", ""), "")
	f.Fuzz(func(t *testing.T, image []byte, xml string) {
		xml = strings.ReplaceAll(xml, "\x00", "") // XML cannot hold it
		h, err := parseSaveHeader(image)
		var rewritten []byte
		if err == nil {
			rewritten, err = h.with(xml)
		}
		if errors.Is(err, errSaveImage) {
			return
		}
		again, err := parseSaveHeader(rewritten)
		if err != nil || again.XML != xml || again.Cookie != h.Cookie || len(rewritten) != saveHeaderSize+h.room() {
			t.Errorf("%+v became %+v (%v)", h, again, err)
		}
	})
}
