package gateway

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"syscall"

	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/link/channel"
	"gvisor.dev/gvisor/pkg/tcpip/stack"

	"devbox/internal/egress"
)

// On the wire, each Ethernet frame follows its length. The guest uses no ARP there, so every packet is for the gateway.

// mostFrame is more than QEMU sends.
const mostFrame = 128 << 10

func receiveFrames(wire io.Reader, link *channel.Endpoint) error {
	in, frame := bufio.NewReaderSize(wire, mostFrame), make([]byte, mostFrame)
	for {
		var length uint32
		err := binary.Read(in, binary.BigEndian, &length)
		if err == nil && length > mostFrame {
			err = errors.New("the wire carries no frames")
		}
		if err == nil {
			_, err = io.ReadFull(in, frame[:length])
		}
		if errors.Is(err, io.EOF) || errors.Is(err, net.ErrClosed) || errors.Is(err, syscall.ECONNRESET) {
			return nil
		} else if err != nil {
			return err
		}
		if protocol, isCarried := protocolOf(frame[:length]); isCarried {
			packet := stack.NewPacketBuffer(stack.PacketBufferOptions{Payload: buffer.MakeWithData(frame[header.EthernetMinimumSize:length])})
			link.InjectInbound(protocol, packet)
			packet.DecRef()
		}
	}
}

// protocolOf picks TCP and UDP. The stack would answer a ping for any address, as if that could be reached.
func protocolOf(frame []byte) (_ tcpip.NetworkProtocolNumber, isCarried bool) {
	if len(frame) < header.EthernetMinimumSize+header.IPv4MinimumSize {
		return 0, false
	}
	var transport uint8
	protocol, packet := header.Ethernet(frame).Type(), frame[header.EthernetMinimumSize:]
	switch {
	case protocol == header.IPv4ProtocolNumber:
		transport = header.IPv4(packet).Protocol()
	case protocol == header.IPv6ProtocolNumber && len(packet) > header.IPv6MinimumSize:
		if transport = header.IPv6(packet).NextHeader(); transport == header.IPv6FragmentHeader {
			transport = packet[header.IPv6MinimumSize]
		}
	}
	return protocol, transport == uint8(header.TCPProtocolNumber) || transport == uint8(header.UDPProtocolNumber)
}

func sendFrames(ctx context.Context, link *channel.Endpoint, wire io.Writer) {
	guest, _ := tcpip.ParseMACAddress(egress.MAC) // it is valid
	out, head := bufio.NewWriterSize(wire, mostFrame), make([]byte, 4+header.EthernetMinimumSize)
	for packet := link.ReadContext(ctx); packet != nil; packet = link.ReadContext(ctx) {
		binary.BigEndian.PutUint32(head, uint32(header.EthernetMinimumSize+packet.Size()))
		header.Ethernet(head[4:]).Encode(&header.EthernetFields{SrcAddr: "\x52\x55\x0a\x00\x02\x02", DstAddr: guest, Type: packet.NetworkProtocolNumber})
		_, _ = out.Write(head) // the receiving side meets the wire's end
		for _, part := range packet.AsSlices() {
			_, _ = out.Write(part)
		}
		packet.DecRef()
		if link.NumQueued() == 0 {
			_ = out.Flush()
		}
	}
}
