package box

import (
	"bytes"
	"context"
	"hash"
	"io"
	"os"

	"devbox/internal/ui"
)

const (
	copyBuffer = 1 << 20
	holeSize   = 64 << 10
)

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// watched is a reader that obeys a context and shows its progress.
type watched struct {
	ctx  context.Context
	r    io.Reader
	wait *ui.Wait
}

func (w watched) Read(p []byte) (int, error) {
	if err := w.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := w.r.Read(p)
	_, _ = w.wait.Write(p[:n])
	return n, err
}

// copyFrom returns a function that copies r to a writer.
func copyFrom(r io.Reader) func(io.Writer) error {
	return func(w io.Writer) error {
		// Hiding WriteTo keeps the copy in large pieces.
		_, err := io.CopyBuffer(w, readerFunc(r.Read), make([]byte, copyBuffer))
		return err
	}
}

var zeros [holeSize]byte

// sparseWriter writes a file with holes for its zeros. The caller truncates the file to size.
type sparseWriter struct {
	file  *os.File
	hash  hash.Hash // may be nil
	size  int64
	admit func(n int) error // is asked before each write
}

func (w *sparseWriter) Write(p []byte) (int, error) {
	if err := w.admit(len(p)); err != nil {
		return 0, err
	}
	if w.hash != nil {
		_, _ = w.hash.Write(p)
	}
	for done := 0; done < len(p); {
		piece := p[done:min(len(p), done+holeSize-int(w.size%holeSize))]
		if !bytes.Equal(piece, zeros[:len(piece)]) {
			if _, err := w.file.WriteAt(piece, w.size); err != nil {
				return done, err
			}
		}
		done += len(piece)
		w.size += int64(len(piece))
	}
	return len(p), nil
}
