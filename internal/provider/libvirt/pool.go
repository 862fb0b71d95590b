package libvirt

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"os/exec"
	"path"
	"time"

	lv "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"devbox/internal/guest"
	"devbox/internal/ui"
)

// logPool holds console logs, which as volumes can be read through the API. They have their own pool because of
// SELinux: /var/lib/libvirt is open to both virtlogd and virtstoraged, but its images folder only to the second,
// and /var/log/libvirt only to the first. A pool that the first release made there stays in use.
const logPool = "devbox-logs"

// pool is an active storage pool whose volumes are files in one folder.
type pool struct {
	*session
	handle lv.StoragePool
	dir    string
}

// findPool starts the pool if need be. It returns nil if there is none.
func (s *session) findPool(name string) (*pool, error) {
	handle, err := s.lv.StoragePoolLookupByName(name)
	if hasCode(err, lv.ErrNoStoragePool) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	if err := s.startPool(handle); err != nil {
		return nil, ui.Errorf("pool %s cannot be started: %w", name, err).WithHint(doctorHint)
	}
	text, err := s.lv.StoragePoolGetXMLDesc(handle, 0)
	if err != nil {
		return nil, err
	}
	var def libvirtxml.StoragePool
	if err := def.Unmarshal(text); err != nil {
		return nil, err
	}
	if def.Type != "dir" && def.Type != "fs" && def.Type != "netfs" {
		return nil, ui.Errorf("pool %s is of type %s, which cannot hold qcow2 overlays", name, def.Type).
			WithHint("name a pool of type dir, or leave pool out.")
	}
	p := &pool{s, handle, def.Target.Path}
	if _, err := os.Stat(p.dir); !s.uri.remote() && errors.Is(err, fs.ErrNotExist) {
		_ = p.refresh() // what needs the folder will say why it cannot be made
	}
	return p, nil
}

func (s *session) startPool(handle lv.StoragePool) error {
	if active, err := s.lv.StoragePoolIsActive(handle); err != nil || active == 1 {
		return err
	}
	release, err := s.lock("pools").Acquire(s.ctx, s.task)
	if err != nil {
		return err
	}
	defer release()
	err = s.lv.StoragePoolCreate(handle, lv.StoragePoolCreateWithBuild)
	if active, _ := s.lv.StoragePoolIsActive(handle); active == 1 {
		return nil
	}
	return err
}

// ensurePool makes the pool if it is missing.
func (s *session) ensurePool(name string) (*pool, error) {
	if p, err := s.findPool(name); p != nil || err != nil {
		return p, err
	}
	dir, err := s.poolDir(name)
	if err != nil {
		return nil, err
	}
	def := libvirtxml.StoragePool{Type: "dir", Name: name, Target: &libvirtxml.StoragePoolTarget{Path: dir}}
	text, err := def.Marshal()
	if err != nil {
		return nil, err
	}
	handle, err := s.lv.StoragePoolDefineXML(text, 0)
	if err == nil {
		err = s.lv.StoragePoolSetAutostart(handle, 1)
	}
	// If that failed, another command may have made it meanwhile.
	if p, findErr := s.findPool(name); p != nil || findErr != nil {
		return p, findErr
	}
	return nil, ui.Errorf("pool %s cannot be made at %s: %w", name, dir, err).WithHint(doctorHint)
}

func (s *session) poolDir(name string) (string, error) {
	switch {
	case !s.uri.session && name == logPool:
		return "/var/lib/libvirt/" + name, nil
	case !s.uri.session:
		return "/var/lib/libvirt/images/" + name, nil
	case !s.uri.remote():
		return path.Join(s.env.Home.Data, "pools", name), nil
	}
	argv := append(s.uri.ssh(), `echo "$HOME"`)
	home, err := exec.CommandContext(s.ctx, argv[0], argv[1:]...).Output()
	if err != nil {
		return "", fmt.Errorf("asking %s for the home folder: %w", s.uri.host, err)
	}
	return path.Join(ui.LastLines(string(home), 1), ".local/share/devbox/pools", name), nil
}

const refreshLimit = 10 * time.Second

// refresh has libvirt look at the pool's folder. It refuses while any volume is being built, with no code of its own.
// If the folder is gone, libvirt stops the pool, and starting that makes the folder again.
func (p *pool) refresh() error {
	ctx, cancel := context.WithTimeout(p.ctx, refreshLimit)
	defer cancel()
	wait := p.task.Wait("looking at pool " + p.handle.Name)
	defer wait.End()
	for {
		err := p.lv.StoragePoolRefresh(p.handle, 0)
		if hasCode(err, lv.ErrSystemError) {
			return p.startPool(p.handle)
		}
		if !hasCode(err, lv.ErrInternalError) || guest.Sleep(ctx, 50*time.Millisecond) != nil {
			return err
		}
	}
}

// freeSpace asks anew, since libvirt's figure is that of its last look.
func (p *pool) freeSpace() int64 {
	_ = p.refresh() // an older figure will do
	_, _, _, available, err := p.lv.StoragePoolGetInfo(p.handle)
	if err != nil {
		return math.MaxInt64
	}
	return int64(available)
}
