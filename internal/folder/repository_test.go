package folder

import (
	"os"
	"strings"
	"testing"

	"devbox/internal/tree"
)

const repositoryScript = `git init -q -b main; ` + smallTree + `; git add .; git commit -qm first`

// gitState is all that git shows of a repository. It fails if that is damaged.
const gitState = `git fsck --no-dangling --no-progress; git --no-optional-locks status -sb; git log --all --format='%H %d'; git stash list; git ls-files -s`

func (r *rig) wantOneRepository() Result {
	r.t.Helper()
	result := r.sync(Request{})
	if !result.InStep() {
		r.t.Fatalf("%s: %v", summary(result), result.Left)
	}
	equal(r.t, r.inGuest(gitState), r.onHost(gitState))
	return result
}

func TestGitWorksOnEitherSide(t *testing.T) {
	commands := []string{
		`echo two >f; git commit -qam second`,
		`git checkout -qb topic/x; echo n >n; git add n; git commit -qm third; git tag v1`,
		`git checkout -q main; echo wip >keep; git stash -q`,
		`git stash pop -q; git commit -qam fourth`,
		`git checkout -q topic/x; git rebase -q main`,
		`git checkout -q main; git merge -q --no-ff topic/x; git branch -qd topic/x; git branch topic`,
		`git checkout -qb other HEAD~1; echo clash >n; git add n; git commit -qm clash; ! git merge main`,
		`git merge --abort; git gc -q --prune=now`,
		`git update-index --index-version 4; git rm -qr d; git commit -qm removed`,
	}
	for name, sides := range map[string]string{"guest": "g", "host": "h", "in turn": "gh", "the other way": "hg"} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "dash")
			r.share(repositoryScript)
			for i, command := range commands {
				if sides[i%len(sides)] == 'g' {
					r.inGuest(command)
				} else {
					r.onHost(command)
				}
				equal(t, len(r.wantOneRepository().KeptRefs), 0)
			}
			equal(t, r.trash(false), "")
		})
	}
}

func TestARefreshedIndexIsNoChange(t *testing.T) {
	r := newRig(t, "dash")
	r.share(repositoryScript)
	r.inGuest(`git status`)
	r.wantHostKept(func() { r.want("") })
	r.inGuest(`git commit -q --allow-empty -m guest`)
	r.onHost(`touch -t 200101010000 keep; git status; git update-ref refs/remotes/origin/main HEAD`)
	r.wantOneRepository()
	equal(t, r.onHost(`git log -1 --format=%s`), "guest")
}

func TestWhenBothHaveMovedTheGuestsCommitsAreKept(t *testing.T) {
	for name, request := range map[string]Request{"by a sync": {}, "before a destroy": {Save: true}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "dash")
			r.share(repositoryScript)
			r.inGuest(`echo own >n; git add n; git commit -qm guest; echo wip >keep; git stash -q`)
			r.onHost(`echo two >f; git commit -qam host`)
			kept := r.sync(request).KeptRefs
			equal(t, len(kept), 2)
			equal(t, r.onHost(`git log -1 --format=%s main; git log -1 --format=%s `+kept[0]+`; git show `+kept[1]+`:keep`), "host\nguest\nwip")
			r.wantOneRepository()
		})
	}
}

func TestARepositoryWaitsForGitsLock(t *testing.T) {
	r := newRig(t, "dash")
	r.share(repositoryScript)
	r.inGuest(`git commit -q --allow-empty -m guest; echo own >n`)
	r.onHost(`touch .git/index.lock`)
	r.want("fetched 1, left .git")
	equal(t, r.onHost(`git log -1 --format=%s`), "first")
	// One that a killed sync has left is removed.
	must(t, os.WriteFile(r.Host+"/.git/index.lock", []byte(tree.LockText), 0o644))
	r.wantOneRepository()
	equal(t, r.onHost(`git log -1 --format=%s`), "guest")
}

func TestACommitDuringAMoveIsNotHalved(t *testing.T) {
	r := newRig(t, "dash")
	r.share(repositoryScript)
	r.onHost(`echo two >f; git commit -qam host`)
	r.once("index.lock", func() { r.inGuest(`echo own >n; git add n; git commit -qm guest`) })
	kept := r.wantOneRepository().KeptRefs
	equal(t, r.onHost(`git log -1 --format=%s `+strings.Join(kept, " ")), "guest")
}

func TestNothingThatGitRunsComesFromAGuest(t *testing.T) {
	const evil = `printf '#!/bin/sh\ntouch ran\n' >`
	for name, c := range map[string]struct{ host, guest string }{
		"config":            {``, `git config core.fsmonitor 'touch ran'`},
		"a hook":            {``, evil + `.git/hooks/pre-commit`},
		"attributes":        {``, `echo '* filter=x' >.git/info/attributes`},
		"alternates":        {``, `echo /etc >.git/objects/info/alternates`},
		"commondir":         {``, `echo ../d >.git/commondir`},
		"a rebase's list":   {``, `mkdir .git/rebase-merge; echo exec touch ran >.git/rebase-merge/git-rebase-todo`},
		"a link as a ref":   {``, `ln -s ../../config .git/refs/heads/x`},
		"hooksPath":         {`git config core.hooksPath tools/hooks; mkdir -p tools/hooks`, evil + `tools/hooks/pre-commit`},
		"a missing one":     {`git config core.hooksPath .githooks`, `mkdir .githooks; ` + evil + `.githooks/pre-commit`},
		"a link above it":   {`git config core.hooksPath tools/hooks`, `ln -s d tools`},
		"husky":             {`git config core.hooksPath .husky/_; mkdir -p .husky/_`, evil + `.husky/pre-commit`},
		"a linked hook":     {`ln -s ../../f .git/hooks/pre-commit`, evil + `f`},
		"a hook's script":   {`echo 'exec ./check.sh' >.git/hooks/pre-push; touch check.sh`, evil + `check.sh`},
		"an include":        {`git config include.path ../shared.gitconfig`, `echo '[core]' >shared.gitconfig`},
		"a filter's script": {`git config filter.x.clean ./keep; chmod +x keep`, evil + `keep`},
		"a nested one":      {`git init -q d; git -C d config core.hooksPath hooks; mkdir d/hooks`, evil + `d/hooks/pre-commit`},
		"a bare one":        {`git init -q --bare remote`, `echo '[core]' >>remote/config; ` + evil + `remote/hooks/update`},
		"a new bare one":    {`mkdir -p d/objects; touch d/config`, `mkdir d/refs; echo 'ref: refs/heads/x' >d/HEAD`},
		"an index":          {`mkdir .gxt; touch .gxt/config; git add .gxt`, `sed -i s/.gxt/.git/ .git/index`},
		"an object":         {``, `for f in .git/objects/??/*; do rm -f $f; echo junk >$f; done`},
		"no objects":        {``, `rm -rf .git/objects/??`},
		"no repository":     {``, `rm -rf .git`},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "dash")
			r.share(repositoryScript + "; " + c.host)
			r.inGuest(c.guest)
			r.wantHostKept(func() { r.sync(Request{}) })
		})
	}
}

func TestACloneOfTheGuestsComesAndGoes(t *testing.T) {
	r := newRig(t, "dash")
	r.share(repositoryScript)
	r.inGuest(`git clone -q . vendor/lib`)
	equal(t, r.sync(Request{}).InStep(), true)
	equal(t, r.onHost(`cd vendor/lib; git status -s; git log --format=%s; ls .git/config 2>/dev/null || :`), "first")
	r.inGuest(`rm -rf vendor`)
	r.want("removed 3")
	equal(t, r.onHost(`ls | xargs`), "d f keep")
}

func TestASubmoduleMovesLikeARepository(t *testing.T) {
	r := newRig(t, "dash")
	r.share(`git init -q ../lib; git -C ../lib commit -q --allow-empty -m lib; ` + repositoryScript +
		`; git -c protocol.file.allow=always submodule -q add ../lib deps/lib; git commit -qm sub`)
	r.inGuest(`cd deps/lib; echo own >n; git add n; git commit -qm inner`)
	r.wantOneRepository()
	equal(t, r.onHost(`cd deps/lib; git status -s; git log -1 --format=%s`), "inner")
}

func TestACheckoutIsNoMassDeletion(t *testing.T) {
	r := newRig(t, "dash")
	r.share(repositoryScript + `; git checkout -qb many; touch $(seq 30); git add .; git commit -qm many`)
	r.inGuest(`git checkout -q main`)
	equal(t, r.wantOneRepository().DeletedOnHost, 30)
}

func TestTheGuestGetsTheUsersName(t *testing.T) {
	r := newRig(t, "dash")
	r.share(`git init -q; git config user.name 'A "quoted" \ name'; git config user.email a@example.test`)
	settings := r.base + "/run/devbox/gitconfig"
	if os.Getuid() != 0 {
		settings = r.home + "/" + tree.GuestState + "/gitconfig"
	}
	equal(t, r.onHost(`git config -f `+settings+` user.name; git config -f `+settings+` user.email`), "A \"quoted\" \\ name\na@example.test")
}
