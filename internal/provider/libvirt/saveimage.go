package libvirt

import (
	"bytes"
	"encoding/binary"
	"errors"
)

// A libvirt save image starts with a fixed header, then the domain's XML and a
// cookie, each ending in NUL, then padding. The format is libvirt's own, so all of it is checked.
const (
	saveMagic      = "LibvirtQemudSave"
	saveHeaderSize = 92
	maxSaveData    = 1 << 20

	versionAt, dataLengthAt, compressionAt, cookieOffsetAt = 16, 20, 28, 32

	// streamMagic starts the memory itself, as QEMU has written it.
	streamMagic = "QEVM"
)

var errSaveImage = errors.New("libvirt's save image is not in a format that devbox knows")

// saveHeader is the part of a save image that comes before the memory.
type saveHeader struct {
	Fixed  []byte `json:"fixed"`
	XML    string `json:"xml"`
	Cookie string `json:"cookie"`
}

func parseSaveHeader(image []byte) (saveHeader, error) {
	if len(image) < saveHeaderSize || string(image[:len(saveMagic)]) != saveMagic || binary.LittleEndian.Uint32(image[versionAt:]) != 2 {
		return saveHeader{}, errSaveImage
	}
	h := saveHeader{Fixed: bytes.Clone(image[:saveHeaderSize])}
	if h.room() > len(image)-saveHeaderSize {
		return saveHeader{}, errSaveImage
	}
	parts := bytes.SplitN(image[saveHeaderSize:saveHeaderSize+h.room()], []byte{0}, 3)
	if len(parts) < 3 {
		return saveHeader{}, errSaveImage
	}
	h.XML = string(parts[0])
	if binary.LittleEndian.Uint32(image[cookieOffsetAt:]) != 0 {
		h.Cookie = string(parts[1])
	}
	return h, nil
}

// blankSaveHeader describes no domain, and has room for any.
func blankSaveHeader() saveHeader {
	h := saveHeader{Fixed: make([]byte, saveHeaderSize)}
	copy(h.Fixed, saveMagic)
	binary.LittleEndian.PutUint32(h.Fixed[versionAt:], 2)
	binary.LittleEndian.PutUint32(h.Fixed[dataLengthAt:], 128<<10-saveHeaderSize)
	return h
}

func (h saveHeader) isCompressed() bool {
	return binary.LittleEndian.Uint32(h.Fixed[compressionAt:]) != 0
}

func (h saveHeader) room() int { return int(binary.LittleEndian.Uint32(h.Fixed[dataLengthAt:])) }

// with returns the header for another domain. It has the same length, so it can be written over the old one.
func (h saveHeader) with(xml string) ([]byte, error) {
	if len(h.Fixed) != saveHeaderSize || h.room() > maxSaveData || len(xml)+len(h.Cookie)+2 > h.room() {
		return nil, errSaveImage
	}
	image := make([]byte, saveHeaderSize+h.room())
	copy(image, h.Fixed)
	copy(image[saveHeaderSize:], xml+"\x00"+h.Cookie)
	if h.Cookie != "" {
		binary.LittleEndian.PutUint32(image[cookieOffsetAt:], uint32(len(xml)+1))
	}
	return image, nil
}
