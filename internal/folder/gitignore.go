package folder

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"devbox/internal/ui"
)

// gitIgnores learns from git what it ignores, one repository at a time, as a host folder is read.
type gitIgnores struct {
	ignored map[string]bool // relative names; a folder stands for all that it holds
	asked   map[string]bool // the folders that git was asked about
}

func newGitIgnores() *gitIgnores {
	return &gitIgnores{ignored: map[string]bool{}, asked: map[string]bool{}}
}

// enter asks git about a folder if it begins a repository, or has the first .gitignore outside of one.
func (g *gitIgnores) enter(ctx context.Context, root, name string, children []string) error {
	dir := filepath.Join(root, name)
	inRepository := slices.Contains(children, ".git")
	if name == "." && !inRepository && belowRepository(dir) {
		// A repository that ignores the whole folder, as one of dot files may, has no say in it.
		_, err := git(ctx, dir, "check-ignore", "--quiet", ".")
		inRepository = err != nil
	}
	var options []string
	if !inRepository {
		if !slices.Contains(children, ".gitignore") || g.covers(name) {
			return nil
		}
		empty, err := os.MkdirTemp("", "devbox-git")
		if err != nil {
			return err
		}
		defer func() { _ = os.RemoveAll(empty) }()
		if _, err := git(ctx, empty, "init", "--quiet", "--bare", "--template="); err != nil {
			return err
		}
		options = []string{"--git-dir", empty, "--work-tree", dir}
	}
	list, err := git(ctx, dir, append(options, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")...)
	for ignored := range strings.SplitSeq(list, "\x00") {
		g.ignored[path.Join(name, ignored)] = ignored != ""
	}
	g.asked[name] = true
	return err
}

func (g *gitIgnores) covers(name string) bool {
	for ; name != "."; name = path.Dir(name) {
		if g.asked[path.Dir(name)] {
			return true
		}
	}
	return false
}

func belowRepository(dir string) bool {
	for parent := filepath.Dir(dir); parent != dir; dir, parent = parent, filepath.Dir(parent) {
		if _, err := os.Lstat(filepath.Join(parent, ".git")); err == nil {
			return true
		}
	}
	return false
}

// repositoryVariables are set for a git hook, and would point git away from the folder.
var repositoryVariables = []string{
	"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_PREFIX",
}

func git(ctx context.Context, dir string, args ...string) (string, error) {
	var stderr bytes.Buffer
	command := exec.CommandContext(ctx, "git", args...)
	command.Dir, command.Stderr = dir, &stderr
	command.Env = slices.DeleteFunc(command.Environ(), func(setting string) bool {
		name, _, _ := strings.Cut(setting, "=")
		return slices.Contains(repositoryVariables, name)
	})
	output, err := command.Output()
	if err != nil {
		return "", ui.Errorf("cannot ask git what it ignores in %s: %w", dir, err).WithDetail(stderr.String()).
			WithHint("make `git status` work there. Without git's answer, ignored files such as secrets would be copied.")
	}
	return string(output), nil
}
