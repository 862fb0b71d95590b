// Package binary carries the agent inside devbox. `make` builds it into the folder "built", for each architecture.
package binary

import (
	"compress/gzip"
	"embed"
	"errors"
	"io"
	"strings"
)

//go:embed all:built
var built embed.FS

// ErrMissing means that devbox was built without make.
var ErrMissing = errors.New("this devbox was built without its guest agent")

// Version changes with any change to the agent.
func Version() string {
	text, _ := built.ReadFile("built/version") // For reports it
	return strings.TrimSpace(string(text))
}

// For returns the program for a GOARCH.
func For(arch string) ([]byte, error) {
	file, err := built.Open("built/" + arch + ".gz")
	if err != nil {
		return nil, ErrMissing
	}
	program, err := gzip.NewReader(file)
	if err != nil {
		return nil, err
	}
	return io.ReadAll(program)
}
