package agent

import (
	"io"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"
)

// Relay joins two streams to a TCP server, for a guest whose sshd forwards no ports.
// It does without package net, which would make the agent much larger.
func Relay(address netip.AddrPort, in io.Reader, out io.Writer) error {
	family, port := unix.AF_INET6, int(address.Port())
	var target unix.Sockaddr = &unix.SockaddrInet6{Port: port, Addr: address.Addr().As16()}
	if address.Addr().Is4() {
		family, target = unix.AF_INET, &unix.SockaddrInet4{Port: port, Addr: address.Addr().As4()}
	}
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	server := os.NewFile(uintptr(fd), address.String())
	defer func() { _ = server.Close() }()
	if err := unix.Connect(fd, target); err != nil {
		return os.NewSyscallError("connect", err)
	}
	go func() {
		_, _ = io.Copy(server, in)
		_ = unix.Shutdown(fd, unix.SHUT_WR)
	}()
	_, err = io.Copy(out, server)
	return err
}
