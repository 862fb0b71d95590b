package folder

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"devbox/internal/guest"
)

//go:embed sync.sh
var syncScript string

const (
	// inlineLimit is the most text sent as part of a command. That saves
	// starting a process, but a shell reads it one byte at a time.
	inlineLimit = 2 << 10
	chunkSize   = 4 << 20
	answerLimit = 512 << 20
)

var errHungUp = errors.New("the guest's shell ended early")

// shell is a conversation with sync.sh, within one Run.
type shell struct {
	in     *io.PipeWriter
	out    *bufio.Reader
	marker string
	// beside runs a command in a session of its own.
	beside func(guest.Command) error
	// close ends the conversation. It takes the error that it ended with, and returns the cause of that.
	close func(error) error
	// used means that the first greeting has been read.
	used bool
	// gzip means that the guest can unpack a compressed archive.
	gzip bool
}

// openShell starts sync.sh, whose first output is its greeting.
func openShell(ctx context.Context, r guest.Runner, folder string) *shell {
	running, cancel := context.WithCancel(ctx)
	inR, inW := io.Pipe()
	outR, outW := io.Pipe()
	sh := &shell{in: inW, out: bufio.NewReaderSize(outR, 64<<10), marker: rand.Text()}
	sh.beside = func(c guest.Command) error { return r.Run(ctx, c) }
	ended := make(chan error, 1)
	go func() {
		ended <- r.Run(running, guest.Command{
			Script: syncScript, Args: []string{folder, recordName(folder), sh.marker},
			Stdin: inR, Stdout: outW,
		})
		inR.CloseWithError(errHungUp)
		outW.CloseWithError(errHungUp)
	}()
	sh.close = func(err error) error {
		defer cancel()
		if err != nil {
			cancel()
		}
		_ = inW.Close()
		_ = outR.Close()
		runErr := <-ended
		switch {
		case err != nil && ctx.Err() != nil:
			return ctx.Err()
		case errors.Is(err, errHungUp) && runErr != nil:
			return runErr
		}
		return err
	}
	return sh
}

// output reads what one command prints.
type output struct {
	from  *bufio.Reader
	end   []byte
	clear int // the bytes ahead that are known to come before the end
	ended bool
}

func (s *shell) output() *output { return &output{from: s.out, end: []byte("\n" + s.marker + "\n")} }

func (o *output) Read(p []byte) (int, error) {
	if o.clear == 0 && !o.ended {
		if _, err := o.from.Peek(len(o.end)); err != nil {
			return 0, err
		}
		ahead, _ := o.from.Peek(o.from.Buffered())
		switch o.clear = bytes.Index(ahead, o.end); o.clear {
		case -1:
			o.clear = len(ahead) - len(o.end) + 1
		case 0:
			_, _ = o.from.Discard(len(o.end))
			o.ended = true
		}
	}
	if o.ended {
		return 0, io.EOF
	}
	n, err := o.from.Read(p[:min(len(p), o.clear)])
	o.clear -= n
	return n, err
}

// whole reads an output to its end.
func whole(r io.Reader) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(r, answerLimit))
	if len(text) == answerLimit {
		return nil, errors.New("the guest's answer has no end")
	}
	return text, err
}

// stream runs one line of sh, which must succeed, with data as its input. Read must read its output to the end, or fail.
func (s *shell) stream(line string, data []byte, read func(io.Reader) error) error {
	// A shell that is failing may print before it has read all, so reading cannot wait for writing.
	written := make(chan error, 1)
	request := append([]byte(line+"\n"), data...)
	go func() {
		_, err := s.in.Write(request)
		written <- err
	}()
	if err := read(s.output()); err != nil {
		return err
	}
	return <-written
}

// ask is stream for an output that fits in memory.
func (s *shell) ask(line string, data ...byte) (answer []byte, err error) {
	err = s.stream(line, data, func(r io.Reader) (err error) {
		answer, err = whole(r)
		return err
	})
	return answer, err
}

func (s *shell) do(line string) error {
	_, err := s.ask(line)
	return err
}

// appendTo adds data to a file in the guest's state folder.
func (s *shell) appendTo(file string, data []byte) error {
	if text, ok := bytes.CutSuffix(data, []byte("\n")); ok && len(text) < inlineLimit {
		if words, ok := inline(strings.Split(string(text), "\n")); ok {
			return s.do(fmt.Sprintf(`printf '%%s\n'%s >>"$state/%s"`, words, file))
		}
	}
	for chunk := range slices.Chunk(data, chunkSize) {
		if _, err := s.ask(fmt.Sprintf("receive %s %d", file, len(chunk)), chunk...); err != nil {
			return err
		}
	}
	return nil
}

// each runs a command with the names in "$@", in as few processes as they fit.
// Each name but "." is given as ./name.
func (s *shell) each(command string, names []string) ([]byte, error) {
	if len(names) == 0 {
		return nil, nil
	}
	line, err := s.lineFor(command, names)
	if err != nil {
		return nil, err
	}
	return s.ask(line)
}

// lineFor prepares each's work, and returns the line that does it.
func (s *shell) lineFor(command string, names []string) (string, error) {
	args := make([]string, len(names))
	for i, name := range names {
		args[i] = dotted(name)
	}
	if words, ok := inline(args); ok {
		return "set --" + words + "; " + command, nil
	}
	// Piped straight to xargs, a list cut short would end in some other file's name.
	if err := s.do(`: >"$state/list"`); err != nil {
		return "", err
	}
	err := s.appendTo("list", []byte(strings.Join(args, "\x00")+"\x00"))
	return `xargs -0 sh -c ` + guest.Quote(command) + ` sh <"$state/list"`, err
}

// try is each for a command that may fail for some names, such as missing ones.
func (s *shell) try(command string, names []string) ([]byte, error) {
	return s.each(lenient(command), names)
}

// lenient lets a command fail. A program that is itself missing, or is killed, remains a fault.
func lenient(command string) string {
	program, _, _ := strings.Cut(command, " ")
	return fmt.Sprintf(`%s 2>/dev/null || [ $? -le 2 ] || { echo "cannot run %s" >&2; false; }`, command, program)
}

// inline quotes words for a command line, if they are few and plain enough for any shell's read.
func inline(words []string) (string, bool) {
	var line strings.Builder
	for _, word := range words {
		if line.Len()+len(word) > inlineLimit || strings.ContainsFunc(word, unplain) {
			return "", false
		}
		line.WriteString(" " + guest.Quote(word))
	}
	return line.String(), true
}

func unplain(r rune) bool { return r < ' ' || r > '~' }

// dotted keeps a relative name from being read as an option.
func dotted(name string) string {
	if name == "." {
		return name
	}
	return "./" + name
}
