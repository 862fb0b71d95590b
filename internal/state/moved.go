package state

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// searchLimit is how many folders are looked into for a project that has moved. That takes about a second.
const searchLimit = 50_000

// MovedTo returns the folder that the project has been renamed or moved to, or "" if it finds none.
// It looks around the current folder and the old one, the nearest folders first.
func (p *Project) MovedTo() string {
	var queue []string
	if here, err := os.Getwd(); err == nil {
		queue = append(queue, here)
	}
	queue = append(queue, p.Dir)
	seen := map[string]bool{}
	for ; len(queue) > 0 && len(seen) < searchLimit; queue = queue[1:] {
		dir := queue[0]
		if seen[dir] {
			continue
		}
		seen[dir] = true
		queue = append(queue, filepath.Dir(dir))
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			switch path := filepath.Join(dir, entry.Name()); {
			case entry.Name() == LocalDir:
				if id, _ := markedID(dir); id == p.ID && !sameFolder(dir, p.Dir) {
					return dir
				}
			case entry.IsDir() && mayHoldProjects(path):
				queue = append(queue, path)
			}
		}
	}
	return ""
}

// mayHoldProjects leaves out hidden folders too, since the trash is one.
func mayHoldProjects(dir string) bool {
	name := filepath.Base(dir)
	system := []string{"/proc", "/sys", "/dev", "/run", "/usr", "/etc", "/snap", "/nix"}
	return !strings.HasPrefix(name, ".") && name != "node_modules" && !slices.Contains(system, dir)
}
