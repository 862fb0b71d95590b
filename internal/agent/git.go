package agent

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"devbox/internal/tree"
)

// setGit has git read the settings before the user's own, which therefore win. They are kept in memory where root can
// do that, so that they are in no copy of the disk.
func (s *Server) setGit(settings GitSettings) error {
	dir, config := "/run/devbox", "/etc/gitconfig"
	if os.Geteuid() != 0 {
		dir, config = filepath.Join(s.Home, tree.GuestState), filepath.Join(s.Home, ".config/git/config")
	}
	include := []byte("[include]\n\tpath = " + dir + "/gitconfig\n")
	own, err := os.ReadFile(filepath.Join(s.Root, config))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if !bytes.Contains(own, include) {
		own = append(include, own...)
	}
	return errors.Join(
		s.update(filepath.Join(dir, SharedGitSettings), []byte(settings.Shared)),
		s.update(filepath.Join(dir, "gitconfig"), []byte(settings.All)),
		s.update(config, own),
	)
}

func (s *Server) update(path string, text []byte) error {
	path = filepath.Join(s.Root, path)
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, text) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, text, 0o644)
}
