package libvirt

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net"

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
type orderlyConn struct {
	net.Conn
	pending bytes.Buffer
	early   [][]byte // stream packets whose call has no reply yet
	calls   map[uint32]callPhase
}

type callPhase byte

const (
	unanswered callPhase = iota
	answered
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
	switch phase := c.calls[serial]; {
	case phase == ended:
		return nil
	case phase == unanswered && isStream:
		c.early = append(c.early, packet)
		return nil
	}
	c.pending.Write(packet)
	c.calls[serial] = answered
	lastOfDownload := isStream && status == socket.StatusContinue && len(packet) == packetHeaderSize
	if lastOfDownload || status == socket.StatusError || isStream && status == socket.StatusOK {
		c.calls[serial] = ended
	}
	if lastOfDownload {
		binary.BigEndian.PutUint32(packet[statusAt:], socket.StatusOK)
		_, err := c.Write(packet)
		return err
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
