package state

import (
	"os"
	"path/filepath"
	"syscall"
)

// A project's record has a hard link to the marker in its folder, where one file system holds both.
// So it is known whether that folder still exists, wherever it has been moved.

func (p *Project) linkPath() string { return filepath.Join(p.home.projectDir(p.ID), "marker") }

func (p *Project) linkMarker() {
	if !sameFile(markerPath(p.Dir), p.linkPath()) {
		_ = os.Remove(p.linkPath())
		_ = os.Link(markerPath(p.Dir), p.linkPath())
	}
}

// MovedTo says where the folder of a project is, if that is no longer at its path but is known to exist. Otherwise it returns "".
func (p *Project) MovedTo() string {
	siblings, _ := os.ReadDir(filepath.Dir(p.Dir))
	for _, sibling := range siblings {
		dir := filepath.Join(filepath.Dir(p.Dir), sibling.Name())
		if id, _ := markedID(dir); id == p.ID && !sameFile(dir, p.Dir) {
			return dir
		}
	}
	var link syscall.Stat_t
	if syscall.Stat(p.linkPath(), &link) == nil && link.Nlink > 1 && !sameFile(markerPath(p.Dir), p.linkPath()) {
		return "another folder"
	}
	return ""
}
