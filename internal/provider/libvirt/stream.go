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

// finishingConn ends streams cleanly.
//
// go-libvirt leaves a stream at its first sign of an end, and deadlocks if the
// daemon says anything more about it, which it may. So whatever follows is
// dropped here. Nor does it confirm a download's end, without which the daemon
// keeps the file open; that is done here too.
type finishingConn struct {
	net.Conn
	pending bytes.Buffer
	ended   map[uint32]bool // by serial
}

func finishing(conn net.Conn) *finishingConn {
	return &finishingConn{Conn: conn, ended: map[uint32]bool{}}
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
	body, serial := int64(length-packetHeaderSize), field(serialAt)
	if c.ended[serial] {
		_, err := io.CopyN(io.Discard, c.Conn, body)
		return err
	}
	c.pending.Write(header[:])
	if _, err := io.CopyN(&c.pending, c.Conn, body); err != nil {
		return err
	}
	isStream, status := field(typeAt) == socket.Stream, field(statusAt)
	lastOfDownload := isStream && status == socket.StatusContinue && body == 0
	if lastOfDownload || status == socket.StatusError || isStream && status == socket.StatusOK {
		c.ended[serial] = true
	}
	if !lastOfDownload {
		return nil
	}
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
