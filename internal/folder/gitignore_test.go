package folder

import (
	"io/fs"
	"os"
	"strings"
	"testing"
)

// guestFiles lists the guest's files, outside of .git.
func (r *rig) guestFiles() string {
	var names []string
	must(r.t, fs.WalkDir(os.DirFS(r.Guest), ".", func(name string, d fs.DirEntry, err error) error {
		if err == nil && !d.IsDir() && !strings.Contains(name, ".git") {
			names = append(names, name)
		}
		return err
	}))
	return strings.Join(names, " ")
}

func TestGitIgnore(t *testing.T) {
	const files = `mkdir -p out sub/deep; touch a a.env out/x sub/b sub/b.env sub/deep/c.tmp; printf '*.env\nout\n' >.gitignore; echo '*.tmp' >sub/.gitignore; `
	for name, c := range map[string]struct{ script, want string }{
		"no repository":       {files, "a sub/b"},
		"tracked but ignored": {files + `git init -q; git add -f a.env`, "a a.env sub/b"},
		"nested repository":   {files + `git init -q; git init -q sub`, "a sub/b sub/b.env"},
		"repository above":    {files + `git init -q ..; echo a >../.gitignore`, "sub/b"},
		"ignored from above":  {files + `git init -q ..; echo '*' >../.gitignore`, "a sub/b"},
		"only in a subfolder": {files + `rm .gitignore`, "a a.env out/x sub/b sub/b.env"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "dash")
			r.GitIgnore = true
			r.onHost(c.script)
			t.Setenv("GIT_DIR", "/no/such")
			must(t, r.sync(Request{}).Err())
			if got := r.guestFiles(); got != c.want {
				t.Errorf("the guest holds %s, want %s", got, c.want)
			}
		})
	}
}

func TestGitIgnoreSendsNothingWithoutGit(t *testing.T) {
	r := newRig(t, "dash")
	r.GitIgnore = true
	r.onHost(`echo secret >.gitignore; touch secret`)
	t.Run("no git", func(t *testing.T) {
		t.Setenv("PATH", "/no/such")
		wantError(t, r.sync(Request{}).Err(), "git fails")
	})
	if sent, _ := os.ReadDir(r.Guest); len(sent) > 0 {
		t.Errorf("the guest holds %v", sent)
	}
}

func TestGitIgnoreInATwoWayFolder(t *testing.T) {
	r := newRig(t, "dash")
	r.GitIgnore = true
	r.share(`git init -q; printf '.env\nbuild/\nlogs/*\n!logs/.keep\n' >.gitignore; echo secret >.env; echo one >f`)
	r.inGuest(`mkdir build logs; echo own | tee build/x logs/today logs/.keep .env new`)
	r.want("fetched 2")
	equal(t, r.onHost(`cat .env; find . -name .git -prune -o -type f -print | sort | xargs`), "secret\n./.env ./.gitignore ./f ./logs/.keep ./new")

	// A guest cannot ask for the secret, but the host can give it.
	r.inGuest(`rm .env; sed -i /env/d .gitignore`)
	r.want("fetched 1")
	r.want("")
	equal(t, r.inGuest("ls .env 2>/dev/null || echo none"), "none")
	r.onHost(`echo '# now shared' >>.gitignore`)
	r.want("copied 2")
	wantFile(t, r.Guest+"/.env", "secret")
}
