package box

import (
	"context"
	"encoding/binary"
	"io"

	"devbox/internal/ui"
)

const (
	sector      = 512
	damagedHint = "fetch or copy the file again, or ask its publisher for a whole one."
)

func truncated(what string) error {
	return ui.Errorf("the image is truncated: it ends before %s", what).WithHint(damagedHint)
}

// inspect checks the file at d.Path, and fills in its format and sizes.
func inspect(ctx context.Context, d Disk) (Disk, error) {
	file, size, err := openSized(d.Path)
	if err != nil {
		return d, err
	}
	defer func() { _ = file.Close() }()
	d.Size = size
	d.Format, d.VirtualSize, err = inspectImage(ctx, file, size)
	return d, err
}

func inspectImage(ctx context.Context, file io.ReaderAt, size int64) (_ Format, virtualSize int64, err error) {
	head, err := readHead(file)
	if err != nil {
		return "", 0, err
	}
	switch sniff(head) {
	case qcow2Content:
		virtualSize, err = checkQCOW2(ctx, file, size)
		return QCOW2, virtualSize, err
	case rawContent:
		return Raw, size, checkRaw(file, head, size)
	default:
		return "", 0, notAnImage(head)
	}
}

// checkRaw refuses an installer's ISO, and a disk that is shorter than its partition table says.
func checkRaw(file io.ReaderAt, mbr []byte, size int64) error {
	const (
		isoMagicAt    = 0x8001
		mbrTableAt    = 446
		protectiveMBR = 0xee
	)
	var iso [5]byte
	if _, err := file.ReadAt(iso[:], isoMagicAt); err == nil && string(iso[:]) == "CD001" {
		return ui.Errorf("it is an ISO, not a disk image").WithHint("use the distribution's cloud image, not its installer.")
	}
	sectors := uint64(size / sector)
	var gpt [40]byte
	if _, err := file.ReadAt(gpt[:], sector); err == nil && string(gpt[:8]) == "EFI PART" {
		if binary.LittleEndian.Uint64(gpt[32:]) >= sectors {
			return truncated("its backup partition table")
		}
		return nil
	}
	for i := range 4 {
		entry := mbr[mbrTableAt+16*i:]
		end := uint64(binary.LittleEndian.Uint32(entry[8:])) + uint64(binary.LittleEndian.Uint32(entry[12:]))
		if entry[0]&0x7f == 0 && entry[4] != 0 && entry[4] != protectiveMBR && end > sectors {
			return truncated("its partitions do")
		}
	}
	return nil
}
