//go:build guests

package e2e

import (
	"bytes"
	encoding "encoding/binary"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
)

// relay stands between devbox and the real libvirtd, to cause what cannot be caused otherwise.
type relay struct {
	dir, daemon string
	// onChange, if set, is called each time a call that changes something has been passed on.
	onChange func()
	// beforeChange, if set, is told what such a call is, and can hold it back.
	beforeChange func(call string)
	// claimVMX makes the host's CPU seem to have virtualization support.
	claimVMX bool
	// frozen, if set, is told of each connection, and nothing is passed on.
	frozen chan struct{}
}

// changes holds the numbers of those calls, from libvirt's remote protocol.
var changes = map[uint32]string{
	9: "domain create", 10: "domain create from XML", 11: "domain define", 12: "domain destroy", 28: "domain resume", 33: "domain shutdown",
	39: "network create", 41: "network define", 42: "network destroy", 49: "network undefine", 54: "domain restore",
	93: "volume create", 94: "volume delete", 125: "volume copy", 182: "managed save", 184: "managed save remove",
	185: "snapshot create", 192: "snapshot revert", 193: "snapshot delete", 208: "volume upload", 231: "domain undefine",
	232: "domain save", 251: "block resize", 260: "volume resize",
}

func newRelay(p *project) *relay {
	t := p.t
	t.Helper()
	r := &relay{dir: filepath.Join(p.tempDir(), "libvirt"), daemon: filepath.Join(p.user.runDir(), "libvirt-sock")}
	check(t, os.Mkdir(r.dir, 0o755))
	listener, err := net.Listen("unix", filepath.Join(r.dir, "virtqemud-sock"))
	check(t, err)
	p.own(r.dir)
	p.virsh("uri") // starts a session's daemon
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go r.serve(client)
		}
	}()
	return r
}

// command runs devbox where the relay's socket is the only one that it can find.
func (r *relay) command(p *project, args ...string) *exec.Cmd {
	if p.user.session() {
		return p.command("env", append([]string{"XDG_RUNTIME_DIR=" + filepath.Dir(r.dir), binary}, args...)...)
	}
	return p.command("unshare", append([]string{"--mount", "sh", "-c", `mount --bind "$0" /run/libvirt && exec "$@"`, r.dir, binary}, args...)...)
}

func (r *relay) serve(client net.Conn) {
	defer func() { _ = client.Close() }()
	if r.frozen != nil {
		r.frozen <- struct{}{}
		_, _ = io.Copy(io.Discard, client)
		return
	}
	daemon, err := net.Dial("unix", r.daemon)
	if err != nil {
		return
	}
	defer func() { _ = daemon.Close() }()
	go eachPacket(daemon, func(packet []byte) {
		if r.claimVMX {
			packet = bytes.ReplaceAll(packet, []byte("name='fpu'"), []byte("name='vmx'"))
		}
		_, _ = client.Write(packet)
	})
	eachPacket(client, func(packet []byte) {
		procedure, isCall := encoding.BigEndian.Uint32(packet[12:]), encoding.BigEndian.Uint32(packet[16:]) == 0
		if r.beforeChange != nil && isCall && changes[procedure] != "" {
			r.beforeChange(changes[procedure])
		}
		_, _ = daemon.Write(packet)
		if r.onChange != nil && isCall && (changes[procedure] != "" || bytes.Contains(packet, []byte("hostfwd_add"))) {
			r.onChange()
		}
	})
}

func eachPacket(from io.Reader, handle func([]byte)) {
	for {
		var length uint32
		if encoding.Read(from, encoding.BigEndian, &length) != nil {
			return
		}
		packet := encoding.BigEndian.AppendUint32(make([]byte, 0, length), length)[:length]
		if _, err := io.ReadFull(from, packet[4:]); err != nil {
			return
		}
		handle(packet)
	}
}
