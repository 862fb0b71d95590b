package agent

import (
	"context"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestListenersFollowTheKernel(t *testing.T) {
	client, err := Start(t.Context(), func(ctx context.Context, in io.Reader, out io.Writer) error {
		return (&Server{Root: "/"}).Serve(ctx, in, out)
	})
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	program := filepath.Base(os.Args[0])
	await := func(want Listener, listed bool) {
		for {
			listeners, err := client.Listeners(true)
			if err != nil {
				t.Fatal(err)
			}
			if slices.Contains(listeners, want) == listed {
				return
			}
			<-client.Notices(PortsChanged)
		}
	}
	for _, address := range []string{"127.0.0.1:0", "[::1]:0"} {
		server, err := net.Listen("tcp", address)
		if err != nil {
			t.Fatal(err)
		}
		want := Listener{server.Addr().(*net.TCPAddr).AddrPort(), os.Getuid(), program[:min(15, len(program))]}
		await(want, true)
		_ = server.Close()
		await(want, false)
	}
}

func TestAnAgentOfAnotherProtocolIsRefused(t *testing.T) {
	_, err := Start(t.Context(), func(ctx context.Context, _ io.Reader, out io.Writer) error {
		_, err := io.WriteString(out, "devbox agent 2\n")
		<-ctx.Done()
		return err
	})
	if err == nil {
		t.Error("it was accepted")
	}
}
