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

func TestRepeatedEndOfStreamIsConfirmedOnce(t *testing.T) {
	data, end, confirmation := streamPacket(socket.StatusContinue, "data"), streamPacket(socket.StatusContinue, ""), streamPacket(socket.StatusOK, "")
	daemon := &scriptedConn{in: bytes.NewReader(slices.Concat(data, end, end, confirmation))}
	seen, err := io.ReadAll(&finishingConn{Conn: daemon})
	if want := slices.Concat(data, confirmation); err != nil || !bytes.Equal(seen, want) {
		t.Errorf("go-libvirt sees %x, %v; want %x", seen, err, want)
	}
	if !bytes.Equal(daemon.out.Bytes(), confirmation) {
		t.Errorf("the daemon gets %x; want %x", daemon.out.Bytes(), confirmation)
	}
}
