package folder

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"devbox/internal/agent"
	"devbox/internal/lazy"
	"devbox/internal/ui"
)

// This file has what devbox asks the host's git about its settings.

// repositoryVariables are set for a git hook, and would point git away from the folder.
var repositoryVariables = []string{
	"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_PREFIX",
}

func git(ctx context.Context, dir, input string, args ...string) (string, error) {
	var stderr bytes.Buffer
	command := exec.CommandContext(ctx, "git", args...)
	command.Dir, command.Stdin, command.Stderr = dir, strings.NewReader(input), &stderr
	command.Env = slices.DeleteFunc(command.Environ(), func(setting string) bool {
		name, _, _ := strings.Cut(setting, "=")
		return slices.Contains(repositoryVariables, name)
	})
	output, err := command.Output()
	if err != nil {
		return "", ui.Errorf("git fails in %s: %w", dir, err).WithDetail(stderr.String())
	}
	return string(output), nil
}

// gitSettingsOf returns the settings that hold in a folder. Without git there are none.
func gitSettingsOf(ctx context.Context, dir string) (settings []gitConfigLine) {
	// A repository of another user is read too, since that user's git will act on it.
	list, _ := git(ctx, dir, "", "-c", "safe.directory=*", "config", "--list", "--show-origin", "--null")
	for pair := range slices.Chunk(strings.Split(list, "\x00"), 2) {
		if len(pair) == 2 {
			key, value, _ := strings.Cut(pair[1], "\n")
			settings = append(settings, gitConfigLine{strings.TrimPrefix(pair[0], "file:"), key, value})
		}
	}
	return settings
}

type gitConfigLine struct{ file, key, value string }

// worktreeOf returns the top of the repository that holds a folder, or "".
func worktreeOf(dir string) string {
	for ; ; dir = filepath.Dir(dir) {
		if _, err := os.Lstat(filepath.Join(dir, ".git")); err == nil {
			return dir
		}
		if dir == "/" {
			return ""
		}
	}
}

var (
	// commandSetting matches the keys whose values git runs.
	commandSetting = lazy.Regexp(`^(alias\.|pager\.|hook\.)|\.(fsmonitor|editor|pager|askpass|program|helper|driver|textconv|` +
		`external|clean|smudge|process|cmd|uploadpack|receivepack|gitproxy|\w*command)$`)
	shellWord = lazy.Regexp(`[\w./~+@-]+`)
	// hookSettings matches the files in which hook managers keep their commands.
	hookSettings = lazy.Regexp(`(pre-commit-config|lefthook|overcommit).*\.(ya?ml|toml|json)$|\.(sh|bash|py|rb|pl)$`)
)

// protectPrograms adds all that the host's git, run in a folder, would run or take settings from.
func (g guard) protectPrograms(ctx context.Context, dir string) {
	top := worktreeOf(dir)
	if top == "" {
		return
	}
	resolve := func(from, path string) string {
		if rest, inHome := strings.CutPrefix(path, "~/"); inHome {
			return filepath.Join(os.Getenv("HOME"), rest)
		}
		return absolute(from, path)
	}
	hooks := filepath.Join(top, ".git/hooks")
	for _, setting := range gitSettingsOf(ctx, top) {
		file := absolute(top, setting.file)
		g.protectProgram(file)
		switch key := setting.key; {
		case key == "core.hookspath" && setting.value != "":
			hooks = resolve(top, setting.value)
		case strings.HasPrefix(key, "include") && strings.HasSuffix(key, ".path"):
			g.protectProgram(resolve(filepath.Dir(file), setting.value))
		case commandSetting().MatchString(key):
			g.protectNamed(top, setting.value)
		}
	}
	g.protectProgram(hooks)
	if filepath.Base(hooks) == "_" { // husky's hooks run those of the folder above
		g.protectProgram(filepath.Dir(hooks))
	}
	entries, _ := os.ReadDir(hooks) // it may be missing
	for _, entry := range entries {
		hook := filepath.Join(hooks, entry.Name())
		if info, err := os.Stat(hook); strings.HasSuffix(hook, ".sample") || err == nil && (!info.Mode().IsRegular() || info.Size() > 1<<20) {
			continue
		}
		g.protectProgram(hook)
		text, _ := os.ReadFile(hook)
		g.protectNamed(top, string(text))
		if bytes.Contains(text, []byte("lefthook")) {
			g.protectNamed(top, "lefthook.yml lefthook.yaml .lefthook.yml lefthook-local.yml")
		}
	}
}

// protectNamed adds the scripts that some shell text names.
func (g guard) protectNamed(top, text string) {
	for _, word := range shellWord().FindAllString(text, -1) {
		// A path may follow a variable that holds the top folder.
		for _, path := range []string{absolute(top, word), filepath.Join(top, word)} {
			info, err := os.Stat(path)
			if hookSettings().MatchString(word) || err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
				g.protectProgram(path)
			}
		}
	}
}

func (g guard) protectProgram(path string) {
	for _, place := range linksAndEnd(path) {
		if name, inside := strings.CutPrefix(place, g.root+"/"); inside {
			g.programs[fold(name)] = true
		} else if place == g.root {
			g.programs["."] = true
		}
	}
}

// guestGitSettings gives the guest the user's name and address, and lets any user of it work in the folders.
// There git does not repack by itself: the host would give the loose objects back.
func guestGitSettings(ctx context.Context, specs []Spec, anonymous bool) agent.GitSettings {
	quote := func(text string) string {
		return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", " ").Replace(text) + `"`
	}
	var name, address string
	for _, setting := range gitSettingsOf(ctx, specs[0].Host) {
		switch setting.key {
		case "user.name":
			name = setting.value
		case "user.email":
			address = setting.value
		}
	}
	var all strings.Builder
	if name = cmp.Or(os.Getenv("GIT_AUTHOR_NAME"), name); name != "" && !anonymous {
		fmt.Fprintf(&all, "[user]\n\tname = %s\n", quote(name))
	}
	if address = cmp.Or(os.Getenv("GIT_AUTHOR_EMAIL"), address); address != "" && !anonymous {
		fmt.Fprintf(&all, "[user]\n\temail = %s\n", quote(address))
	}
	for _, spec := range specs {
		fmt.Fprintf(&all, "[safe]\n\tdirectory = %s\n\tdirectory = %s\n", quote(spec.Guest), quote(spec.Guest+"/*"))
		fmt.Fprintf(&all, "[includeIf %s]\n\tpath = %s\n", quote("gitdir:"+Literal(spec.Guest)+"/"), agent.SharedGitSettings)
	}
	return agent.GitSettings{All: all.String(), Shared: "[gc]\n\tauto = 0\n[maintenance]\n\tauto = false\n"}
}
