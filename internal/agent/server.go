package agent

import (
	"bufio"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"runtime/debug"
	"time"

	"devbox/internal/trace"
	"devbox/internal/tree"
)

// Server is the guest's side.
type Server struct {
	// Root is the guest's "/".
	Root string
	// Home and User are those of the SSH user.
	Home string
	User tree.Owner
	// StartTracer is as trace.Start.
	StartTracer func(folders []string) (trace.Tracer, error)

	folders map[string]*folder
	ports   *portWatch
	tracing tracing
	notices [PortsChanged + 1]chan struct{}

	out *sender
}

// Serve answers requests until its input or ctx ends. It never stops in the middle of one.
func (s *Server) Serve(ctx context.Context, in io.Reader, out io.Writer) error {
	if _, err := io.WriteString(out, protocol); err != nil {
		return err
	}
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	s.out, s.folders = newSender(out), map[string]*folder{}
	for _, notice := range []Notice{FilesChanged, PortsChanged} {
		s.notices[notice] = make(chan struct{}, 1)
	}
	defer func() {
		s.tracing.close()
		for _, f := range s.folders {
			f.close()
		}
	}()
	requests := make(chan request)
	go func() { end(receive(ctx, in, requests)) }()
	// After much work, memory is given back once there is a pause.
	const manyNames = 500
	tidy := time.AfterFunc(time.Hour, debug.FreeOSMemory)
	defer tidy.Stop()
	// A notice is not repeated until the host has acted on it.
	filesChanged := s.notices[FilesChanged]
	for {
		var answer reply
		select {
		case <-ctx.Done():
			if cause := context.Cause(ctx); !errors.Is(cause, io.EOF) && !errors.Is(cause, context.Canceled) {
				return cause
			}
			return nil
		case <-filesChanged:
			answer.Notice, filesChanged = FilesChanged, nil
		case <-s.notices[PortsChanged]:
			answer.Notice = PortsChanged
		case r := <-requests:
			if r.Call == callChanges {
				filesChanged = s.notices[FilesChanged]
			}
			var err error
			if answer, err = s.answer(ctx, r); err != nil {
				answer = reply{Error: err.Error()}
			}
		}
		if err := s.send(answer); err != nil {
			return err
		}
		if len(answer.Items)+len(answer.Outcomes) >= manyNames {
			tidy.Reset(time.Second)
		}
	}
}

func receive(ctx context.Context, in io.Reader, requests chan<- request) error {
	decoder := gob.NewDecoder(bufio.NewReaderSize(in, 256<<10))
	for {
		var r request
		if err := decoder.Decode(&r); err != nil {
			return err
		}
		select {
		case requests <- r:
		case <-ctx.Done():
			return nil
		}
	}
}

// send splits a long list of items over several replies.
func (s *Server) send(answer reply) error {
	const itemSize = 100
	items, size := answer.Items, 0
	for count := 0; count < len(items); count++ {
		if size += len(items[count].Name) + itemSize; size > largestReply/4 {
			if err := send(s.out, reply{More: true, Items: items[:count]}); err != nil {
				return err
			}
			items, size, count = items[count:], 0, 0
		}
	}
	answer.Items = items
	return send(s.out, answer)
}

func (s *Server) notify(notice Notice) {
	select {
	case s.notices[notice] <- struct{}{}:
	default:
	}
}

func (s *Server) answer(ctx context.Context, r request) (answer reply, err error) {
	switch r.Call {
	case callListeners:
		if s.ports == nil {
			s.ports = &portWatch{proc: filepath.Join(s.Root, "proc")}
			if r.Watch {
				go s.ports.watch(ctx, func() { s.notify(PortsChanged) })
			}
		}
		answer.Listeners = s.ports.list(r.Watch)
		return answer, nil
	case callTrace, callRearm, callTouches:
		return s.trace(r)
	case callGitSettings:
		return answer, s.setGit(r.Git)
	case callOpen, callClose:
		if f := s.folders[r.Folder]; f != nil {
			f.close()
			delete(s.folders, r.Folder)
		}
		if r.Call == callOpen {
			answer.Opened, err = s.open(r.Folder, r.Opening)
		}
		return answer, err
	}
	f := s.folders[r.Folder]
	if f == nil {
		return answer, fmt.Errorf("%s is not open", r.Folder)
	}
	return f.answer(r)
}
