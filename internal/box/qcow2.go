package box

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"

	"devbox/internal/ui"
)

// qcow2Header is the start of a qcow2 file, as QEMU's docs/interop/qcow2 lays it out.
type qcow2Header struct {
	Magic, Version   uint32
	BackingOffset    uint64
	BackingSize      uint32
	ClusterBits      uint32
	Size             uint64
	Encryption       uint32
	L1Entries        uint32
	L1Offset         uint64
	RefcountOffset   uint64
	RefcountClusters uint32
	Snapshots        uint32
	SnapshotsOffset  uint64
	Incompatible     uint64 // from version 3
}

const (
	featureCorrupt    = 1 << 1
	featureDataFile   = 1 << 2
	featureExtendedL2 = 1 << 4
	knownFeatures     = 1<<5 - 1

	offsetMask     = 0x00ff_ffff_ffff_fe00
	flagZero       = 1 << 0
	flagCompressed = 1 << 62

	maxTable       = 32 << 20 // QEMU's own limit on an L1 table
	maxVirtualSize = 1 << 56
)

func damagedQCOW2(how string) error {
	return ui.Errorf("the qcow2 image is damaged: %s", how).WithHint(damagedHint)
}

// checkQCOW2 returns the virtual size of an image that is whole and stands
// alone. One that names another file would have the hypervisor give that file to the guest.
func checkQCOW2(ctx context.Context, file io.ReaderAt, size int64) (int64, error) {
	q := qcow2{file: file, size: uint64(size)}
	head, err := q.read(nil, 0, uint64(binary.Size(q.header)), "its header does")
	if err != nil {
		return 0, err
	}
	if err := binary.Read(bytes.NewReader(head), binary.BigEndian, &q.header); err != nil {
		return 0, err
	}
	if q.header.Version == 2 {
		q.header.Incompatible = 0
	}
	if err := q.header.check(); err != nil {
		return 0, err
	}
	q.cluster = 1 << q.header.ClusterBits
	if err := q.checkRefcounts(); err != nil {
		return 0, err
	}
	return int64(q.header.Size), q.checkClusters(ctx)
}

func (h qcow2Header) check() error {
	const flatten = "make it stand alone with `qemu-img convert -O qcow2 OLD NEW`, if you trust it."
	switch {
	case h.Version != 2 && h.Version != 3:
		return ui.Errorf("it is a qcow image of version %d, not 2 or 3", h.Version).WithHint("convert it with `qemu-img convert -O qcow2 OLD NEW`.")
	case h.BackingOffset != 0:
		return ui.Errorf("the image names a backing file").WithHint(flatten)
	case h.Incompatible&featureDataFile != 0:
		return ui.Errorf("the image names an external data file").WithHint(flatten)
	case h.Encryption != 0:
		return ui.Errorf("the image is encrypted").WithHint("write a plain copy with `qemu-img convert`.")
	case h.Incompatible&featureCorrupt != 0:
		return damagedQCOW2("QEMU has marked it as corrupt")
	case h.Incompatible&^knownFeatures != 0:
		return ui.Errorf("the image uses qcow2 features that devbox does not know").WithHint("upgrade devbox.")
	case h.ClusterBits < 9 || h.ClusterBits > 21 || h.Size == 0 || h.Size > maxVirtualSize ||
		h.L1Entries > maxTable/8 || uint64(h.RefcountClusters)<<h.ClusterBits > maxTable:
		return damagedQCOW2("its header holds impossible sizes")
	}
	return nil
}

type qcow2 struct {
	file    io.ReaderAt
	size    uint64
	header  qcow2Header
	cluster uint64
}

// read returns length bytes of the file, in buffer if they fit.
func (q qcow2) read(buffer []byte, offset, length uint64, what string) ([]byte, error) {
	if offset > q.size || length > q.size-offset {
		return nil, truncated(what)
	}
	if uint64(cap(buffer)) < length {
		buffer = make([]byte, length)
	}
	n, err := q.file.ReadAt(buffer[:length], int64(offset))
	if uint64(n) == length && errors.Is(err, io.EOF) {
		err = nil
	}
	return buffer[:length], err
}

// walk calls visit for each 8-byte entry of a table, reading a piece at a time.
func (q qcow2) walk(offset, entries uint64, what string, visit func(i, entry uint64) error) error {
	const piece = 8192
	var table []byte
	for i := range entries {
		if i%piece == 0 {
			var err error
			if table, err = q.read(table, offset+i*8, min(piece, entries-i)*8, what); err != nil {
				return err
			}
		}
		if err := visit(i, binary.BigEndian.Uint64(table[i%piece*8:])); err != nil {
			return err
		}
	}
	return nil
}

func (q qcow2) checkRefcounts() error {
	const what = "its reference counts do"
	if q.header.Snapshots > 0 && q.header.SnapshotsOffset >= q.size {
		return truncated("its snapshots")
	}
	return q.walk(q.header.RefcountOffset, uint64(q.header.RefcountClusters)*q.cluster/8, what, func(_, block uint64) error {
		if block&^(sector-1) >= q.size {
			return truncated(what)
		}
		return nil
	})
}

// checkClusters follows the L1 and L2 tables to every cluster of data.
func (q qcow2) checkClusters(ctx context.Context) error {
	entrySize := uint64(8)
	if q.header.Incompatible&featureExtendedL2 != 0 {
		entrySize = 16
	}
	perTable := q.cluster / entrySize
	if uint64(q.header.L1Entries) < (q.header.Size-1)/(perTable*q.cluster)+1 {
		return damagedQCOW2("its L1 table is too small for its size")
	}
	var table []byte
	var tables uint64
	return q.walk(q.header.L1Offset, uint64(q.header.L1Entries), "its L1 table does", func(i, entry uint64) (err error) {
		if entry&offsetMask == 0 {
			return nil
		}
		if table, err = q.read(table, entry&offsetMask, q.cluster, "its L2 tables do"); err != nil {
			return err
		}
		if tables++; tables*q.cluster > q.size {
			return damagedQCOW2("its L2 tables overlap")
		}
		for j := range perTable {
			if q.dataEnd(binary.BigEndian.Uint64(table[j*entrySize:]), (i*perTable+j)*q.cluster) > q.size {
				return truncated("its data does")
			}
		}
		return ctx.Err()
	})
}

// dataEnd is the least size of a file that holds an L2 entry's data.
func (q qcow2) dataEnd(entry, guestOffset uint64) uint64 {
	offset := entry & offsetMask
	switch {
	case entry&flagCompressed != 0:
		// The length is in sectors, and the last of them may be part full.
		offsetBits := 62 - (q.header.ClusterBits - 8)
		offset = entry & (1<<offsetBits - 1)
		more := entry & (flagCompressed - 1) >> offsetBits
		return max(offset, offset&^(sector-1)+more*sector) + 1
	case offset == 0 || entry&flagZero != 0 || guestOffset >= q.header.Size:
		return 0
	case q.header.Incompatible&featureExtendedL2 != 0:
		return offset // only some of its subclusters may have been written
	}
	return offset + min(q.cluster, q.header.Size-guestOffset)
}
