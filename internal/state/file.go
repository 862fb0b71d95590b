package state

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"devbox/internal/ui"
)

// Versioned is embedded in every stored JSON document.
type Versioned struct {
	Format int `json:"format"`
}

func (v *Versioned) versioned() *Versioned { return v }

func (*Versioned) latestFormat() int { return 1 }

// Document is a struct that embeds Versioned.
type Document interface {
	versioned() *Versioned
	// latestFormat is the version that this build writes, and the newest that it reads.
	latestFormat() int
}

var (
	// ErrDamaged marks a document that cannot be understood.
	ErrDamaged = errors.New("damaged")
	// ErrNewer marks something stored by a later devbox. It must not be rewritten.
	ErrNewer = errors.New("written by a newer devbox")
)

// Newer is the error for something stored in a format that this build does not know.
func Newer(what string, format int) error {
	return ui.Errorf("%s was %w (format %d)", what, ErrNewer, format).WithHint("upgrade devbox. Nothing was changed.")
}

// Read loads a document. A missing one gives fs.ErrNotExist.
func Read(path string, doc Document) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var head Versioned
	if err = json.Unmarshal(data, &head); err == nil {
		switch {
		case head.Format > doc.latestFormat():
			return Newer(path, head.Format)
		case head.Format < 1:
			err = errors.New("it has no format version")
		default:
			err = json.Unmarshal(data, doc)
		}
	}
	if err != nil {
		return fmt.Errorf("%s is %w: %w", path, ErrDamaged, err)
	}
	return nil
}

// Write replaces a document atomically. Only the user can read it.
func Write(path string, doc Document) error { return WriteFile(path, marshal(doc), 0o600) }

func marshal(doc Document) []byte {
	doc.versioned().Format = doc.latestFormat()
	data, err := json.MarshalIndent(doc, "", "  ")
	if err != nil {
		panic(err) // documents are plain structs
	}
	return append(data, '\n')
}

// WriteFile replaces a file atomically and durably, unless it already holds data. One that exists keeps
// its mode, unless it is to be private. Missing folders are made, private if the file is.
func WriteFile(path string, data []byte, mode fs.FileMode) error {
	if info, err := os.Stat(path); err == nil && mode&0o077 == 0 && info.Mode()&0o077 != 0 {
		if err := os.Chmod(path, mode); err != nil {
			return err
		}
	}
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, data) {
		return nil
	}
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, mode|mode&0o444>>2); err != nil {
		return err
	}
	return renameio.WriteFile(path, data, mode, renameio.WithTempDir(dir))
}

// createOnce writes a private file whole, unless another process got there first.
func createOnce(path string, data []byte) error {
	draft := path + "." + NewID()
	if err := WriteFile(draft, data, 0o600); err != nil {
		return err
	}
	defer func() { _ = os.Remove(draft) }()
	if err := os.Link(draft, path); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// A document that is the only link to a machine is kept twice, so that damage to one copy loses nothing.
const spareSuffix = ".spare"

func writeWithSpare(path string, doc Document) error {
	if err := Write(path, doc); err != nil {
		return err
	}
	return Write(path+spareSuffix, doc)
}

func readWithSpare[T any, D interface {
	*T
	Document
}](path string) (D, error) {
	doc := D(new(T))
	err := Read(path, doc)
	if errors.Is(err, ErrDamaged) || errors.Is(err, fs.ErrNotExist) {
		spare := D(new(T))
		switch spareErr := Read(path+spareSuffix, spare); {
		case spareErr == nil:
			return spare, nil
		case errors.Is(spareErr, ErrNewer), errors.Is(err, fs.ErrNotExist):
			err = spareErr
		}
	}
	if err != nil {
		return nil, err
	}
	return doc, nil
}
