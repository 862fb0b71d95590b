package folder

import (
	"strings"

	"devbox/internal/lazy"
	"devbox/internal/tree"
)

// gitRole is what a name in a repository's own folder is for. Only the first three can come from a guest.
type gitRole uint8

const (
	gitObject    gitRole = iota + 1 // named by its content
	gitCheckout                     // HEAD, the index, branches, tags and their logs
	gitTracking                     // what is known of other repositories
	gitOperation                    // a rebase's or a cherry-pick's list of commands
	gitSetting                      // config, hooks, and all that is not known
	gitLock                         // git is at work
	gitScratch                      // each side has its own
)

// gitName is a name in a repository's own folder, or that folder. Any other name has no dir.
type gitName struct {
	dir, rest string
	role      gitRole
}

var (
	gitObjects = lazy.Regexp(`^(objects(/(pack|info|[0-9a-f]{2}))?|objects/[0-9a-f]{2}/[0-9a-f]{38,62}|` +
		`objects/pack/pack-[0-9a-f]{40,64}\.(pack|idx|rev|bitmap|mtimes|promisor)|` +
		`lfs|lfs/objects(/[0-9a-f]{2}){0,2}|lfs/objects(/[0-9a-f]{2}){2}/[0-9a-f]{64})$`)
	gitTrackings = lazy.Regexp(`^(FETCH_HEAD|(logs/)?refs/(remotes|prefetch|devbox)(/.*)?)$`)
	gitCheckouts = lazy.Regexp(`^(HEAD|index|sharedindex\.[0-9a-f]+|packed-refs|shallow|(ORIG|MERGE|CHERRY_PICK|REVERT|REBASE)_HEAD|` +
		`MERGE_(MSG|MODE|AUTOSTASH)|AUTO_MERGE|SQUASH_MSG|COMMIT_EDITMSG|logs|logs/HEAD|(logs/)?refs(/.*)?|` +
		`reftable|reftable/(tables\.list|[0-9a-fx-]+\.(ref|log)))$`)
	gitOperations = lazy.Regexp(`^(rebase-merge|rebase-apply|sequencer)(/|$)`)
	gitScratches  = lazy.Regexp(`^(gc\.(pid|log)|index\.stash\..*|next-index-.*|.*\.new|fsmonitor--daemon.*|lfs/(tmp|cache|incomplete)(/.*)?|` +
		`objects/(tmp_|incoming-|maintenance\.lock|info/(packs|commit-graph)|pack/(multi-pack-index|\.tmp-|.*\.keep$)|[^/]+/tmp_).*|info/refs)$`)
	gitTemplates = lazy.Regexp(`^(description|branches|hooks|hooks/.*\.sample|info)$`)
)

// gitNameOf needs the host's index, since only the host says where a submodule has its repository.
func gitNameOf(name string, host tree.Index[tree.Entry]) (git gitName) {
	if !strings.Contains(name, ".git") {
		return git
	}
	at := strings.Index("/"+name+"/", "/.git/")
	if at < 0 {
		return git
	}
	git.dir = name[:at+len(".git")]
	for dir := name; strings.HasPrefix(dir, git.dir+"/modules/"); dir = tree.Parent(dir) {
		if host.Get(dir+"/HEAD").Kind == tree.File && host.Get(dir+"/objects").Kind == tree.Dir {
			git.dir = dir
			break
		}
	}
	git.rest = strings.TrimPrefix(name[len(git.dir):], "/")
	switch rest := git.rest; {
	case rest == "" || gitObjects().MatchString(rest):
		git.role = gitObject
	case gitScratches().MatchString(rest) && !strings.Contains(rest, "refs/"):
		git.role = gitScratch
	case strings.HasSuffix(rest, ".lock"):
		git.role = gitLock
	case gitOperations().MatchString(rest):
		git.role = gitOperation
	case IsProtected(rest):
		git.role = gitSetting
	case gitTrackings().MatchString(rest):
		git.role = gitTracking
	case gitCheckouts().MatchString(rest):
		git.role = gitCheckout
	default:
		git.role = gitSetting
	}
	return git
}

func (g gitName) isState() bool { return g.role == gitCheckout || g.role == gitTracking }

// isWork is false of what git makes by itself, and what is of no use elsewhere.
func (g gitName) isWork() bool {
	return g.role != gitLock && g.role != gitScratch && (g.role != gitSetting || !gitTemplates().MatchString(g.rest))
}

// movesWithRefs is also true of an object's removal, which must wait for the pack that replaces it.
func (g gitName) movesWithRefs(c tree.Change) bool {
	return g.isState() || g.role == gitObject && c.New.Kind == tree.Absent
}
