package folder

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"devbox/internal/tree"
	"devbox/internal/ui"
)

// ignoredByGit returns the outermost of some names, of either side, that the host's git ignores.
func ignoredByGit(ctx context.Context, root string, s State, names []string) (ignored []string, err error) {
	byRepository := map[string][]string{}
	for _, name := range names {
		if gitNameOf(name, s.Host).dir != "" || isBelowFile(s.Host, name) {
			continue
		}
		top := tree.Parent(name)
		for top != "." && s.Host.Get(top+"/.git/HEAD").Kind == tree.Absent && !s.Host.Get(top+"/.git").HasContent() {
			top = tree.Parent(top)
		}
		word := "./" + strings.TrimPrefix(name, top+"/")
		if s.Guest.Get(name).Kind == tree.Dir && s.Host.Get(name).Kind == tree.Absent {
			word += "/" // git cannot see that it is a folder
		}
		byRepository[top] = append(byRepository[top], word)
	}
	found := map[string]bool{}
	for top, words := range byRepository {
		below, err := askIgnored(ctx, filepath.Join(root, top), words)
		if err != nil {
			return nil, ui.Errorf("%w", err).
				WithHint("make `git status` work there. Without git's answer, ignored files such as secrets would be copied.")
		}
		for _, name := range below {
			found[tree.Join(top, name)] = true
		}
	}
	for name := range found {
		if !tree.Covers(found, tree.Parent(name)) {
			ignored = append(ignored, name)
		}
	}
	slices.Sort(ignored)
	return ignored, nil
}

func isBelowFile(index tree.Index[tree.Entry], name string) bool {
	for name = tree.Parent(name); name != "."; name = tree.Parent(name) {
		if kind := index.Get(name).Kind; kind != tree.Absent {
			return kind != tree.Dir
		}
	}
	return false
}

// askIgnored asks about names below one folder. Outside a repository, .gitignore files count all the same.
func askIgnored(ctx context.Context, dir string, words []string) (ignored []string, err error) {
	top, options := worktreeOf(dir), []string{"-c", "core.fsmonitor=false"}
	if top != "" && top != dir {
		// A repository that ignores the whole folder, as one of dot files may, has no say in it.
		if _, err := git(ctx, dir, "", "check-ignore", "--quiet", "."); err == nil {
			top = ""
		}
	}
	if top == "" {
		if _, err := exec.LookPath("git"); err != nil && !slices.ContainsFunc(words, isGitIgnore) {
			return nil, nil
		}
		empty, err := os.MkdirTemp("", "devbox-git")
		if err != nil {
			return nil, err
		}
		defer func() { _ = os.RemoveAll(empty) }()
		if _, err := git(ctx, empty, "", "init", "--quiet", "--bare", "--template="); err != nil {
			return nil, err
		}
		options = append(options, "--git-dir", empty, "--work-tree", dir)
	}
	// With the index, check-ignore would take quadratic time. So what is tracked is taken out afterwards.
	arguments := slices.Concat(options, []string{"check-ignore", "--no-index", "--verbose", "-z", "--stdin"})
	matches, err := git(ctx, dir, strings.Join(words, "\x00"), arguments...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == 1 { // it has found none
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	list, err := git(ctx, dir, "", append(options, "ls-files", "-z")...)
	tracked := map[string]bool{}
	for name := range strings.SplitSeq(list, "\x00") {
		for ; name != "." && !tracked[name]; name = tree.Parent(name) {
			tracked[name] = true
		}
	}
	for match := range slices.Chunk(strings.Split(strings.TrimSuffix(matches, "\x00"), "\x00"), 4) {
		pattern, word := match[len(match)-2], match[len(match)-1]
		name, hadSlash := strings.CutSuffix(strings.TrimPrefix(word, "./"), "/")
		// "logs/*" matches "logs/" too, but only means what that holds.
		if !strings.HasPrefix(pattern, "!") && !tracked[name] && (!hadSlash || !strings.HasSuffix(pattern, "*")) {
			ignored = append(ignored, name)
		}
	}
	return ignored, err
}

func isGitIgnore(name string) bool { return filepath.Base(name) == ".gitignore" }
