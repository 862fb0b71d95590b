package libvirt

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"sync/atomic"

	"github.com/digitalocean/go-libvirt/socket"
)

// A packet of libvirt's protocol starts with its length, program, version, procedure, type, serial and status.
const (
	packetHeaderSize           = 28
	typeAt, serialAt, statusAt = 16, 20, 24
	maxPacketSize              = 64 << 20
)

// orderlyConn hands go-libvirt a stream's packets in the one order that it can take.
//
// The daemon may send a download's first data before its reply to the call, and
// go-libvirt then loses that data. It leaves a stream at the first sign of an
// end, and deadlocks if anything follows. Nor does it confirm a download's end,
// without which the daemon keeps the file open.
//
// go-libvirt sees a download's end only once the daemon has answered that
// confirmation. A daemon can deadlock if its client hangs up on an open stream.
type orderlyConn struct {
	net.Conn
	pending bytes.Buffer
	early   [][]byte // stream packets whose call has no reply yet
	calls   map[uint32]callPhase
	// closing cuts downloads short.
	closing atomic.Bool
}

type callPhase byte

const (
	unanswered callPhase = iota
	answered
	ending // the daemon has been told that the download is over
	ended
)

func orderly(conn net.Conn) *orderlyConn {
	return &orderlyConn{Conn: conn, calls: map[uint32]callPhase{}}
}

func (c *orderlyConn) Read(p []byte) (int, error) {
	for c.pending.Len() == 0 {
		packet, err := readPacket(c.Conn)
		if err == nil {
			err = c.take(packet)
		}
		if err != nil {
			return 0, err
		}
	}
	return c.pending.Read(p)
}

func readPacket(r io.Reader) ([]byte, error) {
	var header [packetHeaderSize]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return nil, err
	}
	length := binary.BigEndian.Uint32(header[:])
	if length < packetHeaderSize || length > maxPacketSize {
		return nil, fmt.Errorf("the other end does not speak libvirt's protocol; it said %q", header)
	}
	packet := append(make([]byte, 0, length), header[:]...)[:length]
	_, err := io.ReadFull(r, packet[packetHeaderSize:])
	return packet, err
}

func (c *orderlyConn) take(packet []byte) error {
	field := func(at int) uint32 { return binary.BigEndian.Uint32(packet[at:]) }
	serial, status, isStream := field(serialAt), field(statusAt), field(typeAt) == socket.Stream
	more := isStream && status == socket.StatusContinue
	switch phase := c.calls[serial]; {
	case phase == ended, phase == ending && more:
		return nil
	case phase == unanswered && isStream:
		c.early = append(c.early, packet)
		return nil
	case more && len(packet) == packetHeaderSize:
		return c.endDownload(serial, packet, socket.StatusOK)
	case more && c.closing.Load():
		return c.endDownload(serial, packet, socket.StatusError)
	}
	c.pending.Write(packet)
	c.calls[serial] = answered
	if status == socket.StatusError || isStream && status == socket.StatusOK {
		c.calls[serial] = ended
	}
	early := c.early
	c.early = nil
	for _, held := range early {
		if err := c.take(held); err != nil {
			return err
		}
	}
	return nil
}

// endDownload answers one of the stream's packets with an empty one.
func (c *orderlyConn) endDownload(serial uint32, packet []byte, status uint32) error {
	c.calls[serial] = ending
	binary.BigEndian.PutUint32(packet, packetHeaderSize)
	binary.BigEndian.PutUint32(packet[statusAt:], status)
	_, err := c.Write(packet[:packetHeaderSize])
	return err
}

// patientWriter keeps its first error to itself, since go-libvirt can deadlock when a download's writer fails.
type patientWriter struct {
	w   io.Writer
	err error
}

func (p *patientWriter) Write(data []byte) (int, error) {
	if p.err == nil {
		_, p.err = p.w.Write(data)
	}
	return len(data), nil
}
