package state

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// unsearched are the file systems that hold no user's folders, or are on other computers and may have no end.
var unsearched = []string{
	"proc", "sysfs", "devtmpfs", "squashfs", "erofs", "iso9660", "autofs",
	"nfs", "nfs4", "cifs", "smb3", "ceph", "afs", "lustre", "fuse",
}

// SearchFolders looks through the disks below root for the folders that claim these projects, and maps each id to one.
// Of the network's file systems it takes only those that hold the user's home or a project's old place.
func SearchFolders(ctx context.Context, root string, projects []*Project) (map[string]string, error) {
	wanted, usual := map[string]*Project{}, []string{os.Getenv("HOME")}
	for _, p := range projects {
		wanted[p.ID], usual = p, append(usual, p.Dir)
	}
	mounts, err := mountinfo.GetMounts(nil)
	if err != nil {
		return nil, err
	}
	skipped := map[string]bool{}
	for _, m := range mounts {
		kind, _, _ := strings.Cut(m.FSType, ".")
		isUsual := slices.ContainsFunc(usual, func(dir string) bool { return strings.HasPrefix(dir+"/", m.Mountpoint+"/") })
		skipped[m.Mountpoint] = slices.Contains(unsearched, kind) && !isUsual
	}
	found := map[string]string{}
	err = filepath.WalkDir(root, func(path string, entry fs.DirEntry, unreadable error) error {
		switch {
		case len(found) == len(wanted):
			return fs.SkipAll
		case unreadable != nil || !entry.IsDir():
			return nil //nolint:nilerr // where the user cannot look, devbox cannot be run either
		case path != root && skipped[path], entry.Name() == ".git", entry.Name() == "node_modules":
			return fs.SkipDir
		case entry.Name() == LocalDir:
			dir := filepath.Dir(path)
			if id, _ := markedID(dir); wanted[id] != nil {
				found[id] = dir
			}
		}
		return ctx.Err()
	})
	return found, err
}
