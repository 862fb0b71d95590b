package folder

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/sys/unix"
	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"

	"devbox/internal/tree"
)

// Why the host does not take a change.
const (
	whyProtected = "only the host may change Devfiles, .devbox and links to repositories"
	whyGitRuns   = "only the host may change what its git runs"
	whyGitIndex  = "it is no index that git would write"
	whyLink      = "a symlink must stay inside the folder; exclude it"
	whyTooLarge  = "it is over 2 GiB; exclude it, or use `devbox cp`"
	whyNoRoom    = "it would fill the host's disk"
	whyTooLong   = "its path is too long for the host"
)

const fileLimit = 2 << 30

// guard decides what a guest may write to the host.
type guard struct {
	root string
	// private holds folded names that are protected because of what they are, not of what they are called.
	// Programs holds those that the host's git runs or reads its settings from.
	private, programs map[string]bool
}

var projectFiles = []string{".git", tree.OwnFolder, "Devfile.hcl", "Devfile.local.hcl", "Devfile.lock.hcl"}

// newGuard also protects the places to which a project's own files lead, as symlinks or as git's "gitdir:" files.
func newGuard(root, project string, private []string) guard {
	private = slices.Clone(private)
	for _, dir := range []string{root, project} {
		for _, name := range projectFiles {
			private = append(private, filepath.Join(dir, name))
		}
		text, _ := os.ReadFile(filepath.Join(dir, ".git")) // Mostly it is a folder.
		if target, ok := strings.CutPrefix(strings.TrimSpace(string(text)), "gitdir: "); ok {
			private = append(private, absolute(dir, target))
		}
	}
	g := guard{root: root, private: map[string]bool{}, programs: map[string]bool{}}
	for _, start := range private {
		for _, place := range linksAndEnd(start) {
			if name, inside := strings.CutPrefix(place, root+"/"); inside && !IsProtected(name) {
				g.private[fold(name)] = true
			} else if strings.HasPrefix(root+"/", place+"/") && slices.Contains(projectFiles, filepath.Base(place)) {
				g.private["."] = true
			}
		}
	}
	return g
}

func absolute(dir, name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(dir, name)
}

// linksAndEnd returns each symlink on the way along an absolute path, and where that ends, whether or not anything is there.
func linksAndEnd(start string) (places []string) {
	const mostLinks = 40
	if !filepath.IsAbs(start) {
		return nil
	}
	at, ahead := "/", strings.Split(start, "/")
	for len(ahead) > 0 && len(places) < mostLinks {
		next := filepath.Join(at, ahead[0])
		ahead = ahead[1:]
		target, err := os.Readlink(next)
		if err != nil {
			at = next
			continue
		}
		places = append(places, next)
		ahead = append(strings.Split(target, "/"), ahead...)
		if filepath.IsAbs(target) {
			at = "/"
		}
	}
	return append(places, at)
}

// fold gives one spelling to the names that some file system takes for the same: those of macOS
// ignore case and invisible characters, and FAT and NTFS ignore a final dot or space too.
func fold(name string) string {
	if strings.ContainsFunc(name, func(r rune) bool { return r > unicode.MaxASCII }) {
		name = cases.Fold().String(norm.NFKC.String(name))
		name = strings.Map(func(r rune) rune {
			if unicode.Is(unicode.Cf, r) {
				return -1
			}
			return unicode.ToUpper(r)
		}, name)
	}
	parts := strings.Split(strings.ToLower(name), "/")
	for i, part := range parts {
		part, _, _ = strings.Cut(part, ":") // an NTFS stream
		if part = strings.TrimRight(part, ". "); part != "" {
			parts[i] = part
		}
	}
	return strings.Join(parts, "/")
}

// IsProtected reports whether a relative path is, or is inside, a .git, a .devbox or a Devfile, in any spelling.
func IsProtected(name string) bool {
	return slices.ContainsFunc(strings.Split(fold(name), "/"), func(part string) bool {
		short, number, _ := strings.Cut(part, "~") // FAT's second name for a file
		isShort := number != "" && '1' <= number[0] && number[0] <= '9'
		return part == ".git" || part == tree.OwnFolder ||
			strings.HasPrefix(part, "devfile.") && strings.HasSuffix(part, ".hcl") ||
			isShort && (short == "git" || short == "devbox" || short == "devfil")
	})
}

func (g guard) protects(name string) bool { return g.whyProtected(name) != "" }

func (g guard) whyProtected(name string) string {
	folded := fold(name)
	switch {
	case IsProtected(name) || tree.Covers(g.private, folded):
		return whyProtected
	case tree.Covers(g.programs, folded):
		return whyGitRuns
	}
	return ""
}

// objection returns why the host does not take what the guest has under a name, or "". It cannot see the content.
func (g guard) objection(name string, s State) string {
	const draftRoom = 64
	have, git := s.Guest.Get(name), gitNameOf(name, s.Host)
	switch {
	case len(g.root)+len(name) > unix.PathMax-draftRoom:
		return whyTooLong
	case have.Kind == tree.File && have.Size > fileLimit:
		return whyTooLarge
	case git.dir == "" && have.Kind != tree.Absent && startsRepository(name, s):
		return whyGitRuns
	case git.dir == "":
		return g.linkAboveProgram(name, have)
	case have.Kind == tree.Link, git.rest == "" && have.Kind == tree.File:
		return whyProtected
	case have.Kind != tree.Absent && git.role != gitObject && !git.isState():
		return whyGitRuns
	}
	worktree, _, _ := strings.Cut("/"+name+"/", "/.git/")
	return g.whyProtected(path.Clean("./" + worktree))
}

// linkAboveProgram is whyProtected, but also keeps a symlink from leading a protected name to a file of the guest's.
func (g guard) linkAboveProgram(name string, have tree.Entry) string {
	if have.Kind == tree.Link {
		for _, protected := range []map[string]bool{g.private, g.programs} {
			for other := range protected {
				if tree.Within(other, fold(name)) {
					return whyProtected
				}
			}
		}
	}
	return g.whyProtected(name)
}

// startsRepository is true of a name that git would read as a bare repository's settings or hooks. It takes any
// folder with a HEAD for one, as soon as a command or a shell's prompt runs there.
func startsRepository(name string, s State) bool {
	has := func(dir string, wanted ...string) bool {
		for _, index := range []tree.Index[tree.Entry]{s.Host, s.Guest} {
			for base, e := range index[dir] {
				if len(base) < 64 && slices.Contains(wanted, fold(base)) && (e.Kind != tree.Dir || fold(base) != "head") {
					return true
				}
			}
		}
		return false
	}
	settings := []string{"config", "config.worktree", "commondir", "hooks"}
	isRepository := func(dir string) bool { return has(dir, "head") && has(dir, "refs", "commondir") }
	dir, base := tree.Split(name)
	switch base = fold(base); {
	case base == "head" || base == "refs":
		return s.Host.Get(name).Kind == tree.Absent && isRepository(dir) && has(dir, settings...)
	case slices.Contains(settings, base):
		return isRepository(dir)
	}
	return fold(path.Base(dir)) == "hooks" && isRepository(tree.Parent(dir))
}

// looksInside is true of what vet needs to see: a symlink, or a git index.
func (guard) looksInside(c tree.Change) bool {
	git := gitNameOf(c.Name, nil)
	return c.New.Kind == tree.Link || tree.IsGitIndex(c.Name) || git.dir != "" && strings.HasPrefix(path.Base(c.Name), "sharedindex.")
}

// vet returns why the host does not take some content, or "".
func (g guard) vet(c tree.Change, content []byte) string {
	if c.New.Kind == tree.Link {
		if g.staysInside(c.Name, string(content)) {
			return ""
		}
		return whyLink
	}
	// git checks a path when it adds it, and not when it writes the file out again.
	index, ok := tree.ParseGitIndex(content)
	if !ok || slices.ContainsFunc(index.Paths, func(name string) bool {
		return name != "" && (!tree.ValidName(strings.TrimSuffix(name, "/")) || strings.Contains("/"+fold(name)+"/", "/.git/"))
	}) {
		return whyGitIndex
	}
	return ""
}

// staysInside allows ".." only at a target's start. Further on it could follow another link, and climb from there.
func (g guard) staysInside(name, target string) bool {
	rest := strings.TrimPrefix(target, "./")
	for strings.HasPrefix(rest+"/", "../") {
		rest = strings.TrimPrefix(rest[2:], "/")
	}
	leadsTo := path.Join(path.Dir(name), target)
	return !path.IsAbs(target) && !slices.Contains(strings.Split(rest, "/"), "..") && filepath.IsLocal(leadsTo) && !g.protects(leadsTo)
}
