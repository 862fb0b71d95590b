package folder

import (
	"errors"
	"fmt"
	"os"

	"devbox/internal/state"
)

// cache is the host's copy of a guest's record, which saves fetching it.
type cache struct {
	path string
	// token and size describe the file as this process last saw it. The token is "" if the file cannot be added to.
	token string
	size  int64
	// pending is what the guest's journal has gained since.
	pending []byte
}

// cachedRecord returns the record that a token names, or nil if the cache holds another.
type cachedRecord func(token string) (*record, error)

// read parses the file, which need not wait for the guest's token.
func (c *cache) read() cachedRecord {
	text, _ := os.ReadFile(c.path) // A copy that cannot be read is no copy.
	rec, err := parseRecord(c.path, string(text))
	size := int64(len(text))
	return func(token string) (*record, error) {
		c.outdate()
		if token == "" {
			return nil, nil
		}
		if err != nil || rec.token != token {
			return nil, err
		}
		c.token, c.size = token, size
		return rec, nil
	}
}

func (c *cache) add(text []byte) {
	if c.token != "" {
		c.pending = append(c.pending, text...)
	}
}

func (c *cache) outdate() { c.token, c.pending = "", nil }

// save brings the file up to date. It only appends if it can, so that a saved file costs the same in a tree of any size.
func (c *cache) save(rec *record) error {
	if rec.token == "" || rec.token == c.token {
		return nil
	}
	end := fmt.Appendf(nil, "cached %d %s\n", rec.lines, rec.token)
	if c.token == "" || c.append(append(c.pending, end...)) != nil {
		text := append(rec.encode(), end...)
		if err := state.WriteFile(c.path, text, 0o600); err != nil {
			return err
		}
		c.size = int64(len(text))
	}
	c.token, c.pending = rec.token, nil
	return nil
}

func (c *cache) append(text []byte) error {
	file, err := os.OpenFile(c.path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if info, err := file.Stat(); err != nil || info.Size() != c.size {
		return errors.New("another command has written it")
	}
	n, err := file.Write(text)
	c.size += int64(n)
	return err
}
