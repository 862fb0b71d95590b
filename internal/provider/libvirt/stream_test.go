package libvirt

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"testing"

	"github.com/digitalocean/go-libvirt/socket"
)

func streamPacket(status uint32, payload string) (packet []byte) {
	for _, field := range []uint32{uint32(packetHeaderSize + len(payload)), 0x20008086, 1, 209, socket.Stream, 7, status} {
		packet = binary.BigEndian.AppendUint32(packet, field)
	}
	return append(packet, payload...)
}

type scriptedConn struct {
	net.Conn
	in  io.Reader
	out bytes.Buffer
}

func (c *scriptedConn) Read(p []byte) (int, error)  { return c.in.Read(p) }
func (c *scriptedConn) Write(p []byte) (int, error) { return c.out.Write(p) }

func TestStreamsArriveInOrder(t *testing.T) {
	data, end := streamPacket(socket.StatusContinue, "data"), streamPacket(socket.StatusContinue, "")
	done, failure := streamPacket(socket.StatusOK, ""), streamPacket(socket.StatusError, "why")
	reply := streamPacket(socket.StatusOK, "")
	binary.BigEndian.PutUint32(reply[typeAt:], socket.Reply)
	for name, c := range map[string]struct{ sent, seen, answered []byte }{
		"download":        {slices.Concat(reply, data, end, end, data, done, failure), slices.Concat(reply, data, done), done},
		"end unanswered":  {slices.Concat(reply, data, end), slices.Concat(reply, data), done},
		"end refused":     {slices.Concat(reply, data, end, failure, done), slices.Concat(reply, data, failure), done},
		"late reply":      {slices.Concat(data, reply, end, done), slices.Concat(reply, data, done), done},
		"reply last":      {slices.Concat(data, data, end, reply, done), slices.Concat(reply, data, data, done), done},
		"failed download": {slices.Concat(reply, data, failure, end), slices.Concat(reply, data, failure), nil},
		"upload":          {slices.Concat(reply, done, failure), slices.Concat(reply, done), nil},
	} {
		daemon := &scriptedConn{in: bytes.NewReader(c.sent)}
		if seen, err := io.ReadAll(orderly(daemon)); err != nil || !bytes.Equal(seen, c.seen) {
			t.Errorf("%s: go-libvirt sees %x, %v; want %x", name, seen, err, c.seen)
		}
		if !bytes.Equal(daemon.out.Bytes(), c.answered) {
			t.Errorf("%s: the daemon gets %x; want %x", name, daemon.out.Bytes(), c.answered)
		}
	}
}

func TestAClosingConnectionAbortsItsDownload(t *testing.T) {
	data, done := streamPacket(socket.StatusContinue, "data"), streamPacket(socket.StatusOK, "")
	reply := streamPacket(socket.StatusOK, "")
	binary.BigEndian.PutUint32(reply[typeAt:], socket.Reply)
	daemon := &scriptedConn{in: bytes.NewReader(slices.Concat(reply, data, data, done))}
	conn := orderly(daemon)
	conn.closing.Store(true)
	if seen, err := io.ReadAll(conn); err != nil || !bytes.Equal(seen, slices.Concat(reply, done)) {
		t.Errorf("go-libvirt sees %x, %v; want the reply and the end", seen, err)
	}
	if abort := streamPacket(socket.StatusError, ""); !bytes.Equal(daemon.out.Bytes(), abort) {
		t.Errorf("the daemon gets %x; want %x", daemon.out.Bytes(), abort)
	}
}
