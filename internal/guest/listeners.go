package guest

import (
	"bufio"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"devbox/internal/lazy"
	"devbox/internal/ui"
)

// Listener is a TCP socket on which a guest listens.
type Listener struct {
	Address netip.AddrPort
	User    int
	Program string // empty if it is not known
	inode   string
}

const (
	// GlanceEvery is how often a guest is asked whether its number of sockets has changed.
	GlanceEvery = 500 * time.Millisecond
	// lookEvery is after how many glances it reads its tables regardless: one socket may have come as another went.
	lookEvery = 10
	// longestAnswer has room for about ten thousand listeners.
	longestAnswer = 512 << 10
	procDir       = "/proc"
)

func listenersCommand(proc string) Command {
	return Command{Script: newScript("listeners").call("answer_requests", proc).String()}
}

// Listeners returns what the guest listens on now, without the programs' names.
func Listeners(ctx context.Context, r Runner) ([]Listener, error) {
	var out tail
	command := listenersCommand(procDir)
	command.Stdin, command.Stdout = strings.NewReader("look\n"), &out
	if err := r.Run(ctx, command); err != nil {
		return nil, err
	}
	return parseListeners(out.all())
}

// WatchListeners calls seen with what the guest listens on, at once and after each change. It ends only with an error.
func WatchListeners(ctx context.Context, r Runner, seen func([]Listener)) error {
	return watchListeners(ctx, r, procDir, seen)
}

func watchListeners(ctx context.Context, r Runner, proc string, seen func([]Listener)) error {
	// Only root can see which program holds another user's socket.
	command := listenersCommand(proc)
	command.Root = true
	asRoot := &listenerScan{seen: seen}
	err := asRoot.run(ctx, r, command)
	if _, refused := errors.AsType[*ExitError](err); refused && !asRoot.answered {
		asUser := &listenerScan{seen: seen}
		return asUser.run(ctx, r, listenersCommand(proc))
	}
	return err
}

// listenerScan is a conversation with listeners.sh. The guest speaks only when asked, so it cannot flood the host.
type listenerScan struct {
	seen     func([]Listener)
	requests io.Writer
	answers  *bufio.Scanner
	answered bool
	current  []Listener
}

func (s *listenerScan) run(ctx context.Context, r Runner, command Command) error {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	stdin, requests := io.Pipe()
	answers, stdout := io.Pipe()
	command.Stdin, command.Stdout = stdin, stdout
	go func() {
		err := r.Run(ctx, command)
		if err == nil {
			err = errors.New("the guest's shell ended early")
		}
		end(err)
	}()
	context.AfterFunc(ctx, func() { _, _ = stdin.Close(), answers.Close() })
	s.requests, s.answers = requests, bufio.NewScanner(answers)
	s.answers.Buffer(nil, longestAnswer)
	for count := 0; ; count++ {
		request := "glance"
		if count%lookEvery == 0 {
			request = "look"
		}
		if err := s.poll(request); err != nil {
			end(err)
		}
		if err := Sleep(ctx, GlanceEvery); err != nil {
			return err
		}
	}
}

func (s *listenerScan) ask(request string) (string, error) {
	// The answer is read meanwhile, or a guest that prints without reading would block both sides.
	written := make(chan error, 1)
	go func() {
		_, err := io.WriteString(s.requests, request+"\n")
		written <- err
	}()
	if !s.answers.Scan() {
		return "", fmt.Errorf("the guest's list of ports cannot be read: %w", s.answers.Err())
	}
	return s.answers.Text(), <-written
}

func (s *listenerScan) poll(request string) error {
	answer, err := s.ask(request)
	if err != nil || answer == "same" {
		return err
	}
	listeners, err := parseListeners(answer)
	if err == nil {
		err = s.name(listeners)
	}
	if err == nil && (!s.answered || !slices.Equal(listeners, s.current)) {
		s.answered, s.current = true, listeners
		s.seen(listeners)
	}
	return err
}

var ownerItem = lazy.Regexp(`^(\d+),([A-Za-z0-9_.+-]{1,64})$`)

// name fills in the programs. Finding them takes the guest two processes, so it is asked once for each socket.
func (s *listenerScan) name(listeners []Listener) error {
	programs := map[string]string{}
	for _, l := range s.current {
		programs[l.inode] = l.Program
	}
	var unknown []string
	for _, l := range listeners {
		if _, known := programs[l.inode]; !known {
			unknown = append(unknown, l.inode)
		}
	}
	if len(unknown) > 0 {
		answer, err := s.ask("owners " + strings.Join(unknown, " "))
		if err != nil {
			return err
		}
		for item := range strings.FieldsSeq(answer) {
			if fields := ownerItem().FindStringSubmatch(item); fields != nil {
				programs[fields[1]] = fields[2]
			}
		}
	}
	for i, l := range listeners {
		listeners[i].Program = programs[l.inode]
	}
	return nil
}

var listenerItem = lazy.Regexp(`^([0-9A-F]{8}|[0-9A-F]{32}):([0-9A-F]{4}),(\d{1,10}),(\d{1,20})$`)

func parseListeners(answer string) (listeners []Listener, err error) {
	for item := range strings.FieldsSeq(answer) {
		fields := listenerItem().FindStringSubmatch(item)
		if fields == nil || fields[2] == "0000" {
			return nil, fmt.Errorf("the guest's list of ports holds %.60q", ui.Printable(item))
		}
		raw, _ := hex.DecodeString(fields[1])
		for word := range slices.Chunk(raw, 4) {
			slices.Reverse(word) // amd64 and arm64 are little-endian
		}
		address, _ := netip.AddrFromSlice(raw)
		port, _ := strconv.ParseUint(fields[2], 16, 16)
		user, _ := strconv.Atoi(fields[3])
		listeners = append(listeners, Listener{Address: netip.AddrPortFrom(address.Unmap(), uint16(port)), User: user, inode: fields[4]})
	}
	return listeners, nil
}
