package companion

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"

	"devbox/internal/folder"
	"devbox/internal/forward"
)

// A connection carries one question and its answer. Protocol changes whenever their meaning does.
const protocol = 1

type verb uint8

const (
	describe verb = iota + 1
	syncFolders
	letGo
)

type question struct {
	Protocol int
	Verb     verb
	Request  folder.Request
}

type answer struct {
	Protocol    int
	Description Description
	Results     []folder.Result
}

// Description is what a companion says of itself once it has reached its guest.
type Description struct {
	Settings
	// Foreground means that it is a watch.
	Foreground bool
	Forwards   []forward.Forward
}

// ErrAbsent means that no companion has answered. The caller may take the Folders lock, and do the work itself.
var ErrAbsent = errors.New("no companion answers")

// atSocket gives the socket an address that is short enough, however long its path is.
func (p Place) atSocket(use func(address *net.UnixAddr) error) error {
	dir, err := os.Open(p.Dir)
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	return use(&net.UnixAddr{Net: "unix", Name: fmt.Sprintf("/proc/self/fd/%d/companion.socket", dir.Fd())})
}

func (p Place) dial() (conn net.Conn, err error) {
	err = p.atSocket(func(address *net.UnixAddr) (err error) {
		conn, err = net.Dial(address.Net, address.Name)
		return err
	})
	return conn, err
}

func (p Place) ask(ctx context.Context, q question) (a answer, err error) {
	conn, err := p.dial()
	if err != nil {
		return a, ErrAbsent
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	q.Protocol = protocol
	if err = gob.NewEncoder(conn).Encode(q); err == nil {
		err = gob.NewDecoder(conn).Decode(&a)
	}
	switch {
	case ctx.Err() != nil:
		return a, context.Cause(ctx)
	case err != nil:
		return a, ErrAbsent
	case a.Protocol != protocol:
		return a, errors.New("another version of devbox is keeping its folders; end that `devbox watch`, or reload the machine")
	}
	return a, nil
}

// Describe gives ErrAbsent unless a companion has reached the guest.
func (p Place) Describe(ctx context.Context) (Description, error) {
	a, err := p.ask(ctx, question{Verb: describe})
	return a.Description, err
}

// Sync has the companion finish a sync, which spares a scan of both sides.
func (p Place) Sync(ctx context.Context, r folder.Request) ([]folder.Result, error) {
	a, err := p.ask(ctx, question{Verb: syncFolders, Request: r})
	return a.Results, err
}

// Keeper is the companion's side. An error leaves the question unanswered.
type Keeper interface {
	Describe(context.Context) (Description, error)
	Sync(context.Context, folder.Request) ([]folder.Result, error)
	LetGo()
}

// Listen answers questions until stop is called. The caller holds the Folders lock.
func (p Place) Listen(ctx context.Context, keeper Keeper) (stop func(), err error) {
	var listener *net.UnixListener
	err = p.atSocket(func(address *net.UnixAddr) (err error) {
		_ = os.Remove(address.Name) // a killed companion has left it
		listener, err = net.ListenUnix(address.Net, address)
		return err
	})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false) // its address no longer leads there
	ctx, cancel := context.WithCancel(ctx)
	var all sync.WaitGroup
	all.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			all.Go(func() {
				defer func() { _ = conn.Close() }()
				defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
				serve(ctx, conn, keeper)
			})
		}
	})
	return func() {
		cancel()
		_ = listener.Close()
		all.Wait()
	}, nil
}

func serve(ctx context.Context, conn io.ReadWriter, keeper Keeper) {
	var q question
	err := gob.NewDecoder(conn).Decode(&q)
	a := answer{Protocol: protocol}
	switch {
	case err != nil || q.Protocol != protocol:
	case q.Verb == describe:
		a.Description, err = keeper.Describe(ctx)
	case q.Verb == syncFolders:
		a.Results, err = keeper.Sync(ctx, q.Request)
	case q.Verb == letGo:
		keeper.LetGo()
	}
	if err == nil {
		_ = gob.NewEncoder(conn).Encode(a) // the asker may have been interrupted
	}
}
