package provision

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"devbox/internal/build"
	"devbox/internal/devfile"
	"devbox/internal/lazy"
	"devbox/internal/trace"
	"devbox/internal/ui"
)

// This file says what of a step a shared cache may hold. The Devfile has been read in a mirror of the files that git tracks.

// PrivateFile names a file that the step is known beforehand to read, and that git does not track. Otherwise it returns "".
func (w Watcher) PrivateFile(f *devfile.File) string {
	named := w
	if playbook, ok := w.step.(*ansible); ok {
		named.step = nil
		for _, path := range []string{playbook.playbook, playbook.vaultPasswordFile, playbook.configFile} {
			if path != "" && f.IsPrivate(path) {
				return path
			}
		}
	}
	files, _ := named.readAll()
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if path := build.HostPath(w.dir, name); f.IsPrivate(path) {
			return path
		}
	}
	return ""
}

var (
	// installed matches the files that come with Ansible and the system, or that ansible-galaxy has installed.
	installed = lazy.Regexp(`^/usr/|-packages/|/ansible_collections/|^~/\.ansible/(roles|plugins)/|` +
		`^/etc/ansible/roles/|^(~/\.|/etc/ansible/)ansible\.cfg$|^/etc/(localtime|os-release|mime\.types|ssl/certs/|python)`)
	// startUp matches the folders that Ansible makes at its first run.
	startUp          = lazy.Regexp(`^~/\.ansible(/tmp|/cp)?$`)
	ordinaryVariable = lazy.Regexp(`^(HOME|LANG|LC_[A-Z]+|TZ)$`)
)

// ShareableReads names what a playbook has read as any clone would, or fails for something that may be private.
func ShareableReads(f *devfile.File, reads []build.Read) (shareable []build.Read, err error) {
	for _, r := range reads {
		switch path := build.HostPath(f.Dir, r.Name); {
		case r.Source == build.InEnvironment && r.Digest != "" && !ordinaryVariable().MatchString(r.Name):
			return nil, fmt.Errorf("it reads $%s, which may be private", ui.Printable(r.Name))
		case r.Source == build.WithAnsible && r.Name == build.AnsibleWrapper && r.Digest != "":
			return nil, errors.New("the ansible-playbook in PATH is a wrapper, and what it adds may be private")
		case r.Source != build.OnHost:
		case strings.HasPrefix(path, f.Mirror()+"/"):
			r.Name, _ = filepath.Rel(f.Dir, path) // both are absolute
			err = requireTracked(f, path, r.Name)
		case !filepath.IsAbs(r.Name):
			continue // it is there under its whole path too
		default:
			if rest, inHome := strings.CutPrefix(path, strings.TrimSuffix(os.Getenv("HOME"), "/")+"/"); inHome && len(rest) < len(path)-1 {
				r.Name = "~/" + rest
			}
			if startUp().MatchString(r.Name) && r.Use < trace.Opened {
				continue
			}
			if !installed().MatchString(r.Name) {
				err = requireTracked(f, path, r.Name)
			}
		}
		if err != nil {
			return nil, err
		}
		shareable = append(shareable, r)
	}
	return shareable, nil
}

func requireTracked(f *devfile.File, path, name string) error {
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && f.IsPrivate(path) {
		return fmt.Errorf("it reads %s, which git does not track", ui.Printable(name))
	}
	return nil
}
