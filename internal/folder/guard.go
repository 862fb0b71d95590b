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
)

// Why a change is not carried.
const (
	whyProtected  = "only the host may change .git, .devbox and Devfiles"
	whyLink       = "a symlink must stay inside the folder; exclude it"
	whySpecial    = "the guest has a socket, pipe or device there"
	whyUnreadable = "the SSH user cannot read it; chmod or exclude it"
	whyLocked     = "the SSH user cannot write there; chmod or exclude it"
	whyTooLarge   = "it is over 2 GiB; exclude it, or use `devbox cp`"
	whyNoRoom     = "it would fill the host's disk"
	whyTooLong    = "its path is too long for the host"
)

const fileLimit = 2 << 30

// guard decides what a guest may write to the host.
type guard struct {
	root string
	// private holds folded names that are protected because of what they are, not of what they are called.
	private map[string]bool
}

var projectFiles = []string{".git", ownFolder, "Devfile.hcl", "Devfile.local.hcl", "Devfile.lock.hcl"}

// newGuard also protects the places to which a project's own files lead, as symlinks or as git's "gitdir:" files.
func newGuard(root, project string, private []string) guard {
	private = slices.Clone(private)
	for _, dir := range []string{root, project} {
		for _, name := range projectFiles {
			private = append(private, filepath.Join(dir, name))
		}
		text, _ := os.ReadFile(filepath.Join(dir, ".git")) // Mostly it is a folder.
		if target, ok := strings.CutPrefix(strings.TrimSpace(string(text)), "gitdir: "); ok && filepath.IsAbs(target) {
			private = append(private, target)
		} else if ok {
			private = append(private, filepath.Join(dir, target))
		}
	}
	g := guard{root: root, private: map[string]bool{}}
	for _, start := range private {
		for _, place := range linksAndEnd(start) {
			if name, inside := strings.CutPrefix(place, root+"/"); inside {
				g.private[fold(name)] = true
			} else if strings.HasPrefix(root+"/", place+"/") && slices.Contains(projectFiles, filepath.Base(place)) {
				g.private["."] = true
			}
		}
	}
	return g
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
	if strings.ContainsFunc(name, unplain) {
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
		return part == ".git" || part == ownFolder ||
			strings.HasPrefix(part, "devfile.") && strings.HasSuffix(part, ".hcl") ||
			isShort && (short == "git" || short == "devbox" || short == "devfil")
	})
}

func (g guard) protects(name string) bool { return IsProtected(name) || within(g.private, fold(name)) }

// topProtected returns the outermost protected folder that holds a protected name, or else the name.
func (g guard) topProtected(name string) string {
	for path.Dir(name) != "." && g.protects(path.Dir(name)) {
		name = path.Dir(name)
	}
	return name
}

// isGitIndex tells the file that even `git status` rewrites, and its lock. The host's always wins.
func isGitIndex(name string) bool {
	isIndex := strings.TrimSuffix(path.Base(name), ".lock") == "index"
	return isIndex && strings.Contains("/"+name, "/.git/") && !strings.Contains(name, "/refs/")
}

// objection returns why the host does not take what the guest has under a name, or "".
func (g guard) objection(name string, have guestEntry) string {
	switch {
	case g.protects(name):
		return whyProtected
	case len(g.root)+len(name) > unix.PathMax-len(draftPrefix)-32:
		return whyTooLong
	case have.kind == special:
		return whySpecial
	case have.kind == regular && have.size > fileLimit:
		return whyTooLarge
	case have.kind == symlink && have.sum == "":
		return whyUnreadable
	case have.kind == symlink && !g.staysInside(name, have.target):
		return whyLink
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
