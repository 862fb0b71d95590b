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
	answerLimit = 1 << 30
)

var errHungUp = errors.New("the guest's shell ended early")

// shell is a conversation with sync.sh, within one Run.
type shell struct {
	in     *io.PipeWriter
	out    *bufio.Reader
	marker string
}

// converse starts sync.sh and hands it to talk, whose first move is to read the greeting.
func converse(ctx context.Context, r guest.Runner, folder string, talk func(*shell) error) error {
	running, cancel := context.WithCancel(ctx)
	defer cancel()
	inR, inW := io.Pipe()
	outR, outW := io.Pipe()
	sh := &shell{in: inW, out: bufio.NewReaderSize(outR, 64<<10), marker: rand.Text()}
	ended := make(chan error, 1)
	go func() {
		ended <- r.Run(running, guest.Command{
			Script: syncScript, Args: []string{folder, recordName(folder), sh.marker},
			Stdin: inR, Stdout: outW,
		})
		inR.CloseWithError(errHungUp)
		outW.CloseWithError(errHungUp)
	}()
	err := talk(sh)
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

// answer reads the output of one command.
func (s *shell) answer() ([]byte, error) {
	var output []byte
	for start := 0; len(output) < answerLimit; {
		part, err := s.out.ReadSlice('\n')
		output = append(output, part...)
		if errors.Is(err, bufio.ErrBufferFull) {
			continue
		}
		if err != nil {
			return nil, err
		}
		if start > 0 && bytes.HasPrefix(output[start:], []byte(s.marker)) {
			return output[:start-1], nil
		}
		start = len(output)
	}
	return nil, errors.New("the guest's answer has no end")
}

// ask runs one line of sh, which must succeed, with data as its input.
func (s *shell) ask(line string, data ...byte) ([]byte, error) {
	// A shell that is failing may print before it has read all, so reading cannot wait for writing.
	written := make(chan error, 1)
	request := append([]byte(line+"\n"), data...)
	go func() {
		_, err := s.in.Write(request)
		written <- err
	}()
	output, err := s.answer()
	if err != nil {
		return nil, err
	}
	return output, <-written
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
	args := make([]string, len(names))
	for i, name := range names {
		args[i] = dotted(name)
	}
	if words, ok := inline(args); ok {
		return s.ask("set --" + words + "; " + command)
	}
	// Piped straight to xargs, a list cut short would end in some other file's name.
	if err := s.do(`: >"$state/list"`); err != nil {
		return nil, err
	}
	if err := s.appendTo("list", []byte(strings.Join(args, "\x00")+"\x00")); err != nil {
		return nil, err
	}
	return s.ask(`xargs -0 sh -c ` + guest.Quote(command) + ` sh <"$state/list"`)
}

// try is each for a command that may fail for some names, such as missing
// ones. A program that is itself missing, or is killed, remains a fault.
func (s *shell) try(command string, names []string) ([]byte, error) {
	program, _, _ := strings.Cut(command, " ")
	return s.each(fmt.Sprintf(`%s 2>/dev/null || [ $? -le 2 ] || { echo "cannot run %s" >&2; false; }`, command, program), names)
}

// inline quotes words for a command line, if they are few and plain enough for any shell's read.
func inline(words []string) (string, bool) {
	var line strings.Builder
	for _, word := range words {
		if line.Len()+len(word) > inlineLimit || strings.ContainsFunc(word, func(r rune) bool { return r < ' ' || r > '~' }) {
			return "", false
		}
		line.WriteString(" " + guest.Quote(word))
	}
	return line.String(), true
}

// dotted keeps a relative name from being read as an option.
func dotted(name string) string {
	if name == "." {
		return name
	}
	return "./" + name
}
