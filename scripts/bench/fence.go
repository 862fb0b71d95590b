package main

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net"
)

const downloadBytes = 256 << 20

const downloadScript = `python3 -c 'import socket, sys
conn, room, size = socket.create_connection(("10.0.2.2", %d)), bytearray(1 << 20), 0
while got := conn.recv_into(room): size += got
sys.exit(size != %d)'`

// fence lets the open and the fenced take turns. The warm image is an open machine's, so each fenced one sets its way out up.
func (b *bench) fence() []row {
	open, fenced := timings("devbox run, open"), timings("devbox run, fenced")
	openDownload, fencedDownload := timings("a download, open"), timings("a download, fenced")
	rows := []row{
		{"`run --offline -- true`", fenced, "With no fence", open, atMost(1.2)},
		{"A download of 256 MiB from this computer", fencedDownload, "With no fence", openDownload, atMost(2)},
	}
	server, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if !b.ok("the server", err) {
		return rows
	}
	defer server.Close()
	go func() {
		for conn, err := server.Accept(); err == nil; conn, err = server.Accept() {
			_, _ = io.CopyN(conn, rand.NewChaCha8([32]byte{}), downloadBytes) // the guest counts
			_ = conn.Close()
		}
	}()
	port := server.Addr().(*net.TCPAddr).Port
	project, err := b.usedDevbox(fmt.Sprintf("machine \"open\" {}\nmachine \"fenced\" {\negress { allow = [\"localhost:%d\"] }\n}", port))
	if !b.ok("devbox's project", err) {
		return rows
	}
	defer b.clear(project)
	for range b.runs * quickRepeats {
		b.time(open, func() error { return project.runPrepared("run", "open", "--", "true") })
		b.time(fenced, func() error { return project.runPrepared("run", "open", "--offline", "--", "true") })
	}
	download := fmt.Sprintf(downloadScript, port, downloadBytes)
	for i, ok := 0, b.ok("devbox up", project.upPrepared()); ok && i < b.runs*quickRepeats; i++ {
		b.time(openDownload, project.step("ssh", "open", "-c", download))
		b.time(fencedDownload, project.step("ssh", "fenced", "-c", download))
	}
	return rows
}
