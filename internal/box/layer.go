package box

import (
	"encoding/binary"

	"devbox/internal/ui"
)

// A layer is a qcow2 file that holds the changes to another disk. It travels detached: with a header that names no file.

const (
	layerClusterBits = 16
	// LayerHeaderSize is the first cluster, which holds all of a layer that could name a file.
	LayerHeaderSize = 1 << layerClusterBits

	backingFormatExtension = 0xe2792aca

	layerHint = "devbox pushes no such layer, so find out who has."
)

// layerHeader is the whole header of version 3.
type layerHeader struct {
	Start                 qcow2Header
	Compatible, Autoclear uint64
	RefcountOrder, Length uint32
}

// Backing is the file that a layer is built on. The zero value is none.
type Backing struct{ Path, Format string }

func parseLayerHeader(head []byte) (h layerHeader, err error) {
	if len(head) != LayerHeaderSize || sniff(head) != qcow2Content {
		return h, ui.Errorf("a layer is not a qcow2 image").WithHint(layerHint)
	}
	_, err = binary.Decode(head, binary.BigEndian, &h)
	return h, err
}

// render keeps the fixed fields, and none of the extensions that the header had.
func (h layerHeader) render(under Backing) ([]byte, error) {
	h.Compatible, h.Autoclear, h.Length = 0, 0, uint32(binary.Size(h))
	h.Start.BackingOffset, h.Start.BackingSize = 0, 0
	if err := h.Start.check(); err != nil {
		return nil, err
	}
	if h.Start.Version != 3 || h.Start.ClusterBits != layerClusterBits || h.Start.Snapshots != 0 || h.Start.Incompatible != 0 {
		return nil, ui.Errorf("a layer uses qcow2 features that devbox does not make").WithHint(layerHint)
	}
	head := make([]byte, LayerHeaderSize)
	if under.Path != "" {
		const pathAt = 256
		extension := binary.BigEndian.AppendUint32(nil, backingFormatExtension)
		extension = binary.BigEndian.AppendUint32(extension, uint32(len(under.Format)))
		copy(head[h.Length:], append(extension, under.Format...))
		h.Start.BackingOffset, h.Start.BackingSize = pathAt, uint32(copy(head[pathAt:], under.Path))
	}
	_, err := binary.Encode(head, binary.BigEndian, h)
	return head, err
}

// DetachLayer returns a layer's header without the path of the file under it, and that path.
func DetachLayer(head []byte) (detached []byte, under string, err error) {
	h, err := parseLayerHeader(head)
	if err != nil {
		return nil, "", err
	}
	if at := h.Start.BackingOffset; at < LayerHeaderSize {
		under = string(head[at:min(at+uint64(h.Start.BackingSize), LayerHeaderSize)])
	}
	detached, err = h.render(Backing{})
	return detached, under, err
}

// AttachLayer is the reverse, for a header that came from elsewhere. It also returns the size that a guest sees.
func AttachLayer(head []byte, under Backing) (attached []byte, virtualSize int64, err error) {
	h, err := parseLayerHeader(head)
	if err != nil {
		return nil, 0, err
	}
	if err := h.Start.check(); err != nil {
		return nil, 0, ui.Errorf("a layer is refused: %s", err.Error()).WithHint(layerHint)
	}
	attached, err = h.render(under)
	return attached, int64(h.Start.Size), err
}
