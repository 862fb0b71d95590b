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

// finishingConn ends downloads the way that libvirt's own client does.
//
// go-libvirt leaves at a stream's empty last packet and never confirms it. The
// daemon then keeps the stream open, and sometimes repeats that packet, on
// which go-libvirt deadlocks. So those packets are held back and confirmed
// here, and what go-libvirt sees is the daemon's answer to the confirmation.
type finishingConn struct {
	net.Conn
	pending  bytes.Buffer
	finished uint32 // the serial of the last stream confirmed
}

func (c *finishingConn) Read(p []byte) (int, error) {
	for c.pending.Len() == 0 {
		if err := c.next(); err != nil {
			return 0, err
		}
	}
	return c.pending.Read(p)
}

func (c *finishingConn) next() error {
	var header [packetHeaderSize]byte
	if _, err := io.ReadFull(c.Conn, header[:]); err != nil {
		return err
	}
	field := func(at int) uint32 { return binary.BigEndian.Uint32(header[at:]) }
	length := field(0)
	if length < packetHeaderSize || length > maxPacketSize {
		return fmt.Errorf("the other end does not speak libvirt's protocol; it said %q", header)
	}
	if length > packetHeaderSize || field(typeAt) != socket.Stream || field(statusAt) != socket.StatusContinue {
		c.pending.Write(header[:])
		_, err := io.CopyN(&c.pending, c.Conn, int64(length-packetHeaderSize))
		return err
	}
	if field(serialAt) == c.finished {
		return nil
	}
	c.finished = field(serialAt)
	binary.BigEndian.PutUint32(header[statusAt:], socket.StatusOK)
	_, err := c.Write(header[:])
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
