package state

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Drive is the file system that holds a project's folder. It tells a deleted folder from one that is not mounted.
type Drive struct {
	MountPoint string `json:"mount_point"`
	// ID is empty where no other drive can take this one's place.
	ID string `json:"id,omitempty"`
}

// driveOf returns the drive of a folder, or of the nearest one above it that exists.
func driveOf(dir string) Drive {
	type mount struct {
		id           uint64
		major, minor uint32
	}
	mountOf := func(path string) mount {
		var stat unix.Statx_t
		_ = unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_MNT_ID, &stat) // a failure looks like another drive
		return mount{stat.Mnt_id, stat.Dev_major, stat.Dev_minor}
	}
	point, err := filepath.EvalSymlinks(dir)
	if err != nil && dir != filepath.Dir(dir) {
		return driveOf(filepath.Dir(dir))
	}
	for own := mountOf(point); point != filepath.Dir(point) && mountOf(filepath.Dir(point)) == own; {
		point = filepath.Dir(point)
	}
	var stat unix.Statfs_t
	if point == "/" || unix.Statfs(point, &stat) != nil || stat.Type == unix.TMPFS_MAGIC {
		return Drive{MountPoint: point}
	}
	return Drive{point, fmt.Sprintf("%x", stat.Fsid.Val)}
}

// DriveIsMounted reports whether the drive that the project was last used on is where it was.
func (p *Project) DriveIsMounted() bool {
	if p.Drive == (Drive{}) { // an earlier release has not noted it. A mount point with no drive is empty.
		beside, _ := os.ReadDir(filepath.Dir(p.Dir))
		return len(beside) > 0
	}
	return driveOf(p.Dir) == p.Drive
}
