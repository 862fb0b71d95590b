// Package state keeps what devbox must remember between commands: versioned
// records, keys and locks. All of it lives under the user's XDG folders.
package state

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"devbox/internal/ui"
)

// Home is where one installation of devbox keeps its data. Its folders are made when first written to.
type Home struct {
	Data   string // records, keys and boxes: what cannot be made again
	Cache  string // what can
	Config string // what the user writes
}

// FindHome follows DEVBOX_HOME, else the XDG variables.
func FindHome() (Home, error) {
	if dir := os.Getenv("DEVBOX_HOME"); dir != "" {
		dir, err := filepath.Abs(dir)
		return HomeAt(dir), err
	}
	user, err := os.UserHomeDir()
	if err != nil {
		return Home{}, ui.Errorf("no folder for devbox's data: %w", err).WithHint("set HOME or DEVBOX_HOME.")
	}
	xdg := func(variable, fallback string) string {
		if dir := os.Getenv(variable); filepath.IsAbs(dir) {
			return filepath.Join(dir, "devbox")
		}
		return filepath.Join(user, fallback, "devbox")
	}
	return Home{
		Data:   xdg("XDG_DATA_HOME", ".local/share"),
		Cache:  xdg("XDG_CACHE_HOME", ".cache"),
		Config: xdg("XDG_CONFIG_HOME", ".config"),
	}, nil
}

// HomeAt returns the Home that keeps everything under dir.
func HomeAt(dir string) Home {
	return Home{Data: dir, Cache: filepath.Join(dir, "cache"), Config: dir}
}

// NewID returns a random id, short enough for a volume's name.
func NewID() string {
	var b [5]byte
	_, _ = rand.Read(b[:]) // never fails
	return hex.EncodeToString(b[:])
}

type installation struct {
	Versioned
	ID string `json:"id"`
}

// Installation returns the id that stamps everything this Home creates, making it on first use.
func (h Home) Installation() (string, error) {
	path := filepath.Join(h.Data, "installation.json")
	var saved installation
	err := Read(path, &saved)
	if errors.Is(err, fs.ErrNotExist) {
		if err = createOnce(path, marshal(&installation{ID: NewID()})); err == nil {
			err = Read(path, &saved)
		}
	}
	if err == nil && !idPattern.MatchString(saved.ID) {
		err = fmt.Errorf("%s is %w: it holds no id", path, ErrDamaged)
	}
	return saved.ID, err
}

// SocketDir returns a private folder whose path is short and plain enough for
// Unix sockets, however long the user's home is.
func SocketDir() (string, error) {
	// Generated files name this folder, so it depends on no variable that differs between shells.
	dir := "/tmp/devbox-" + strconv.Itoa(os.Getuid())
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	info, err := os.Lstat(dir)
	if err != nil {
		return "", err
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); !ok || !info.IsDir() || int(stat.Uid) != os.Getuid() || info.Mode().Perm() != 0o700 {
		return "", fmt.Errorf("%s is not a folder private to this user; remove it", dir)
	}
	return dir, nil
}
