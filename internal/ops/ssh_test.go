package ops

import (
	"os"
	"path/filepath"
	"testing"

	"devbox/internal/devfile"
)

func TestWorkdirFollowsTheUserIntoASubfolder(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	for _, name := range []string{"app", "lib", "data"} {
		if err == nil {
			err = os.Mkdir(filepath.Join(dir, name), 0o700)
		}
	}
	if err != nil || os.Symlink("app", dir+"/link") != nil {
		t.Fatal("cannot make the folders:", err)
	}
	folders := []devfile.Folder{
		{Host: dir + "/link", Guest: "/project"}, {Host: dir + "/lib", Guest: "/project/vendor"}, {Host: dir + "/data", Guest: "/data"},
	}
	for _, c := range []struct{ workdir, here, want string }{
		{"", "app/src", ""},
		{"/project", "app", "/project"},
		{"/project/", "app/src/a b", "/project/src/a b"},
		{"/project", "app-two/src", "/project"},
		{"/project", ".", "/project"},
		{"/project", "lib/x", "/project/vendor/x"},
		{"/project", "data/x", "/project"},
		{"/project/web", "app/web/css", "/project/web/css"},
		{"/project/web", "app/api", "/project/web"},
		{"/", "app/src", "/"},
		{"/srv", "app/src", "/srv"},
		{"work", "app/src", "work"},
	} {
		m := &devfile.Machine{SSH: devfile.SSH{Workdir: c.workdir}, Folders: folders}
		if got := workdirFor(m, filepath.Join(dir, c.here)); got != c.want {
			t.Errorf("workdir %q, in %s: got %q, want %q", c.workdir, c.here, got, c.want)
		}
	}
}
