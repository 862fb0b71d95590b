package agent

import (
	"bufio"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
)

// Client is the host's end of one agent. Any goroutine may use it.
type Client struct {
	ctx context.Context
	end context.CancelCauseFunc

	calling  sync.Mutex
	requests *sender
	replies  chan reply
	notices  [PortsChanged + 1]chan struct{}
}

// Run runs an agent on two streams, until that ends.
type Run func(ctx context.Context, stdin io.Reader, stdout io.Writer) error

var (
	// ErrEnded is the cause of a Client whose agent has ended with no other error.
	ErrEnded = errors.New("the agent in the guest has ended")
	// ErrGarbled marks what no agent of this devbox would say.
	ErrGarbled = errors.New("the agent in the guest talks nonsense")
)

// Start returns once the agent has greeted, or with Run's error. The Client ends with ctx.
func Start(ctx context.Context, run Run) (*Client, error) {
	c := &Client{replies: make(chan reply)}
	c.ctx, c.end = context.WithCancelCause(ctx)
	for _, notice := range []Notice{FilesChanged, PortsChanged} {
		c.notices[notice] = make(chan struct{}, 1)
	}
	stdin, requests := io.Pipe()
	replies, stdout := io.Pipe()
	c.requests = newSender(requests)
	context.AfterFunc(c.ctx, func() { _, _ = requests.Close(), replies.Close() })
	go func() {
		err := run(c.ctx, stdin, stdout)
		if err == nil {
			err = ErrEnded
		}
		c.end(err)
	}()
	limited := &io.LimitedReader{R: replies, N: largestReply}
	input := bufio.NewReaderSize(limited, 64<<10)
	greeting := make([]byte, len(protocol))
	if _, err := io.ReadFull(input, greeting); err != nil || string(greeting) != protocol {
		c.end(fmt.Errorf("%w: it greets with %q", ErrGarbled, greeting))
		return nil, c.Err()
	}
	go c.listen(gob.NewDecoder(input), limited)
	return c, nil
}

func (c *Client) listen(decoder *gob.Decoder, limited *io.LimitedReader) {
	for {
		var r reply
		limited.N = largestReply
		if err := decoder.Decode(&r); err != nil {
			c.end(fmt.Errorf("%w: %w", ErrGarbled, err))
			return
		}
		if r.Notice == FilesChanged || r.Notice == PortsChanged {
			select {
			case c.notices[r.Notice] <- struct{}{}:
			default:
			}
			continue
		}
		select {
		case c.replies <- r:
		case <-c.ctx.Done():
			return
		}
	}
}

// Close hangs up. The agent finishes what it is doing.
func (c *Client) Close() { c.end(ErrEnded) }

// Done is closed once the Client has ended, and Err then says why.
func (c *Client) Done() <-chan struct{} { return c.ctx.Done() }

// Err is nil while the Client works.
func (c *Client) Err() error { return context.Cause(c.ctx) }

// Notices gets a value when there is a notice of that kind.
func (c *Client) Notices(kind Notice) <-chan struct{} { return c.notices[kind] }

// GuestError is the agent's own account of a failure.
type GuestError string

func (e GuestError) Error() string { return string(e) }

// call gives each reply to take, whose error ends the Client.
func (c *Client) call(r request, take func(reply) error) error {
	c.calling.Lock()
	defer c.calling.Unlock()
	if err := send(c.requests, r); err != nil {
		c.end(err)
	}
	for {
		select {
		case <-c.ctx.Done():
			return c.Err()
		case answer := <-c.replies:
			if answer.Error != "" {
				return GuestError(shortText(answer.Error))
			}
			if err := take(answer); err != nil {
				c.end(err)
			} else if !answer.More {
				return nil
			}
		}
	}
}

func (c *Client) ask(r request) (answer reply, err error) {
	err = c.call(r, func(got reply) error {
		answer = got
		if got.More {
			return ErrGarbled
		}
		return nil
	})
	return answer, err
}

// shortText makes a guest's text fit for a message.
func shortText(text string) string {
	return strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' {
			return '?'
		}
		return r
	}, text[:min(len(text), 300)])
}

// SetGit gives git in the guest its settings.
func (c *Client) SetGit(settings GitSettings) error {
	_, err := c.ask(request{Call: callGitSettings, Git: settings})
	return err
}

// Listeners returns what the guest listens on. With watch they have their programs, and PortsChanged follows each change.
func (c *Client) Listeners(watch bool) ([]Listener, error) {
	const longestName = 64
	answer, err := c.ask(request{Call: callListeners, Watch: watch})
	listeners := slices.DeleteFunc(answer.Listeners, func(l Listener) bool {
		return !l.Address.IsValid() || l.Address.Port() == 0 || l.Address.Addr().Zone() != ""
	})
	for i, l := range listeners {
		listeners[i].Program = shortText(l.Program[:min(len(l.Program), longestName)])
	}
	return listeners, err
}
