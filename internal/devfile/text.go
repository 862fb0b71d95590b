package devfile

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"devbox/internal/ui"
)

// ReadFile reads a small file. It refuses a pipe or a device, which could keep it waiting for ever.
func ReadFile(path string) ([]byte, error) {
	switch info, err := os.Stat(path); {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is not a regular file", path)
	case info.Size() > maxFileSize:
		return nil, fmt.Errorf("%s is larger than the limit of %s", filepath.Base(path), ui.Bytes(maxFileSize))
	}
	return os.ReadFile(path)
}

// PlainText undoes what Windows does to a text file: a byte order mark, UTF-16 behind one, and CRLF line ends.
func PlainText(data []byte) (string, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	switch {
	case bytes.ContainsRune(data, 0):
		err = errors.New("it is not text, or is UTF-32, or UTF-16 with no byte order mark; save text as UTF-8")
	case bytes.ContainsRune(data, '\r') && !bytes.ContainsRune(data, '\n'):
		err = errors.New("its lines end in CR alone; save it with LF or CRLF line ends")
	}
	return UnixText(string(data)), err
}

// UnixText returns what file() or a template made of a Windows file, without its byte order mark and CRLF line ends.
func UnixText(text string) string {
	return strings.ReplaceAll(strings.TrimPrefix(text, "\ufeff"), "\r\n", "\n")
}
