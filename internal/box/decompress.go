package box

import (
	"bufio"
	"compress/bzip2"
	"encoding/binary"
	"errors"
	"io"
	"runtime"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"devbox/internal/ui"
)

// maxWindow bounds a decoder's memory. It admits xz -9 and zstd -19.
const maxWindow = 64 << 20

var errWindow = errors.New("window too large")

// decompress returns the content of r, which is compressed as kind says. The caller must call done.
func (u *unpacker) decompress(kind content, r *bufio.Reader) (_ io.Reader, done func(), err error) {
	done = func() {}
	if kind == xzContent || kind == zstdContent {
		select {
		case u.store.decoding <- struct{}{}:
		case <-u.ctx.Done():
			return nil, done, u.ctx.Err()
		}
		done = func() {
			runtime.GC() // so that the next window takes this one's place
			<-u.store.decoding
		}
	}
	var plain io.Reader
	switch kind {
	case gzipContent:
		plain, err = gzip.NewReader(r)
	case bzip2Content:
		plain = bzip2.NewReader(r)
	case xzContent:
		guard := &xzGuard{r: r}
		guard.next = guard.stream
		plain, err = xz.NewReader(guard)
	default:
		// With a concurrency of one, the decoder starts no goroutine and needs no Close.
		plain, err = zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true), zstd.WithDecoderMaxWindow(maxWindow))
	}
	if err != nil {
		return nil, done, unreadable(err)
	}
	return explained(plain), done, nil
}

// explained is r with its faults in the user's words.
func explained(r io.Reader) io.Reader {
	return readerFunc(func(p []byte) (int, error) {
		n, err := r.Read(p)
		if err != nil && err != io.EOF { //nolint:errorlint // Only the bare EOF is a proper end.
			err = unreadable(err)
		}
		return n, err
	})
}

// unreadable explains a fault of a decompressor or an archive reader.
func unreadable(err error) error {
	if _, done := errors.AsType[*ui.Error](err); done {
		return err
	}
	switch {
	case errors.Is(err, errWindow) || errors.Is(err, zstd.ErrWindowSizeExceeded) || errors.Is(err, zstd.ErrDecoderSizeExceeded):
		return ui.Errorf("it is compressed with a window over the limit of %s", ui.Bytes(maxWindow)).WithHint("decompress it yourself, and use the result.")
	case errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF):
		return ui.Errorf("the file is truncated").WithHint(damagedHint)
	}
	return ui.Errorf("the file is damaged: %w", err).WithHint(damagedHint)
}

// xzGuard passes an xz file through unchanged, and follows its framing to
// refuse a block with a dictionary over maxWindow. The xz package has no such
// limit: it allocates what each block asks for, up to 4GiB.
type xzGuard struct {
	r         *bufio.Reader
	pass      int          // bytes left of the present piece
	next      func() error // looks at the piece that follows, and sets pass and next
	offset    int64        // in the file, once the present piece has passed
	checkSize int
	numbers   uint64 // left in the index
}

func (g *xzGuard) Read(p []byte) (int, error) {
	for g.pass == 0 {
		if err := g.next(); err != nil {
			return 0, err
		}
	}
	n, err := g.r.Read(p[:min(len(p), g.pass)])
	g.pass -= n
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

func (g *xzGuard) then(pass int, next func() error) error {
	g.pass, g.next = pass, next
	g.offset += int64(pass)
	return nil
}

// peek looks at n bytes. A whole file has them: a stream ends in a 12-byte footer.
func (g *xzGuard) peek(n int) ([]byte, error) {
	head, err := g.r.Peek(n)
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return head, err
}

// padding is the distance to the next multiple of four, after n more bytes.
func (g *xzGuard) padding(n int) int { return int(-(g.offset + int64(n)) & 3) }

func (g *xzGuard) stream() error {
	if head, err := g.r.Peek(1); err != nil {
		return err
	} else if head[0] == 0 {
		return g.then(4, g.stream)
	}
	head, err := g.peek(12)
	if err != nil {
		return err
	}
	g.checkSize = 0
	if check := int(head[7] & 0x0f); check != 0 {
		g.checkSize = 4 << ((check - 1) / 3)
	}
	return g.then(12, g.block)
}

func (g *xzGuard) block() error {
	head, err := g.peek(1 + binary.MaxVarintLen64)
	if err != nil {
		return err
	}
	if head[0] == 0 {
		records, n := binary.Uvarint(head[1:])
		g.numbers = 2 * records
		return g.then(1+max(n, 0), g.index)
	}
	if head, err = g.peek((int(head[0]) + 1) * 4); err != nil {
		return err
	}
	filter := head[2:]
	for _, hasSize := range []byte{0x40, 0x80} {
		if _, n := binary.Uvarint(filter); head[1]&hasSize != 0 {
			filter = filter[max(n, 0):]
		}
	}
	const lzma2 = 0x21
	if head[1]&3 != 0 || len(filter) < 3 || filter[0] != lzma2 || filter[1] != 1 {
		return errors.New("an xz block has a filter other than LZMA2")
	}
	switch code := filter[2]; {
	case code > 40 || uint64(2|code&1)<<(code/2+11) > maxWindow:
		return errWindow
	case code > 22: // over 8MiB: free the last block's dictionary before this one's is made
		runtime.GC()
	}
	return g.then(len(head), g.chunk)
}

func (g *xzGuard) chunk() error {
	head, err := g.peek(5)
	switch {
	case err != nil:
		return err
	case head[0] == 0: // the block's end
		return g.then(1+g.padding(1)+g.checkSize, g.block)
	case head[0] < 0x80: // stored
		return g.then(3+int(binary.BigEndian.Uint16(head[1:]))+1, g.chunk)
	case head[0] < 0xc0:
		return g.then(5+int(binary.BigEndian.Uint16(head[3:]))+1, g.chunk)
	}
	return g.then(6+int(binary.BigEndian.Uint16(head[3:]))+1, g.chunk) // with new properties
}

func (g *xzGuard) index() error {
	if g.numbers == 0 {
		return g.then(g.padding(0)+4+12, g.stream) // the index's CRC and the footer
	}
	head, err := g.peek(binary.MaxVarintLen64)
	if err != nil {
		return err
	}
	_, n := binary.Uvarint(head)
	g.numbers--
	return g.then(max(n, 1), g.index)
}
