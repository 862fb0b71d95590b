package folder

import (
	"archive/tar"
	"bytes"
	"errors"
	"os"
	"strings"
	"testing"
)

func TestGuestCannotWriteWhatIsProtected(t *testing.T) {
	const project = `mkdir -p .git/hooks .devbox conf store sub; echo one >.git/config; echo one >.devbox/id; echo one >f
		echo one >Devfile.hcl; echo one >conf/real; ln -s conf via; ln -s via/real Devfile.local.hcl
		ln -s not-yet Devfile.lock.hcl; echo one >store/key`
	for name, c := range map[string]struct{ guest, did string }{
		"git":                  {`echo own >.git/config; echo own >.git/hooks/pre-commit`, "refused .git"},
		"git deleted":          {`rm -r .git`, "copied 1"},
		"git as a link":        {`rm -r .git; ln -s sub .git`, "refused .git"},
		"nested git":           {`mkdir sub/.git; echo own >sub/.git/config; echo own >conf/.git`, "refused conf/.git sub/.git"},
		"devbox":               {`mkdir .devbox sub/.devbox; echo own >.devbox/id; echo own >sub/.devbox/id`, "refused sub/.devbox"},
		"Devfiles":             {`echo own >Devfile.hcl; echo own >sub/Devfile.hcl; mkdir sub/Devfile.lock.hcl`, "refused Devfile.hcl sub/Devfile.hcl sub/Devfile.lock.hcl"},
		"Devfile deleted":      {`rm Devfile.hcl`, "copied 1"},
		"what a Devfile names": {`echo own >conf/real; echo own >not-yet; ln -sfn sub via`, "refused conf/real not-yet via"},
		"devbox's data":        {`echo own >store/key`, "refused store"},
		"other case":           {`mkdir .GIT; echo own >.GIT/config; echo own >DEVFILE.HCL`, "refused .GIT DEVFILE.HCL"},
		"links out":            {`ln -s /etc/passwd a; ln -s ../x b; ln -s ../../x sub/c; ln -s sub/../.. d; ln -s .git/config e`, "refused a b d e sub/c"},
		"link for a folder":    {`rm -r sub; ln -s /tmp sub`, "refused sub"},
		"pipes":                {`mkfifo new; rm f; mkfifo f`, "refused f"},
		"huge":                 {`dd if=/dev/null of=big bs=1M seek=1000000 2>/dev/null; dd if=/dev/null of=f bs=1M seek=3000 2>/dev/null`, "refused big f"},
	} {
		t.Run(name, func(t *testing.T) {
			onEachGuest(t, func(_ *testing.T, r *rig) {
				r.Private = []string{r.Host + "/store"}
				r.twoWay(project)
				r.inGuest(c.guest)
				r.wantHostKept(func() { r.want(c.did) })
			})
		})
	}
}

func TestIsProtected(t *testing.T) {
	for _, name := range []string{
		".git", "a/.Git/x", ".git./x", ".git /x", ".g\u200cit/x", "\ufeff.git", "GIT~1/config", ".git::$INDEX_ALLOCATION/x", ".gıt",
		".DEVBOX/x", "devfile.hcl", "a/Devfile.local.hcl", "Devﬁle.hcl", "Devfile.loc\u212a.hcl", "DEVFIL~1.HCL",
	} {
		if !IsProtected(name) {
			t.Errorf("%q is not protected", name)
		}
	}
	for _, name := range []string{".gitignore", ".github/x", "git", "a.git/x", "Devfile.hcl.example", "devbox/x", "git~", "...", "\xff"} {
		if IsProtected(name) {
			t.Errorf("%q is protected", name)
		}
	}
}

func TestHostsGitIndexWins(t *testing.T) {
	r := newRig(t, "dash")
	r.twoWay(`mkdir .git; echo one >.git/index`)
	r.inGuest(`echo status >.git/index`)
	r.want("")
	r.onHost(`echo two >.git/index`)
	r.want("copied 1")
}

func TestNothingIsWrittenThroughAHostSymlink(t *testing.T) {
	const outside = `mkdir ../outside; echo one >../outside/f; `
	t.Run("that was synced", func(t *testing.T) {
		r := newRig(t, "dash")
		r.twoWay(outside + `ln -s ../outside d; ln -s ../outside/f l`)
		r.inGuest(`rm d l; mkdir d; echo own >d/f; echo own >l`)
		r.want("fetched 2, removed 1")
		wantFile(t, r.base+"/outside/f", "one")
	})
	t.Run("that appears during the pass", func(t *testing.T) {
		r := newRig(t, "dash")
		r.twoWay(outside + smallTree + `; echo one >d/g; echo one >../outside/g`)
		r.inGuest(`echo own >d/f; echo own >d/n; rm d/g`)
		r.before("pair ", func() { r.onHost(`rm -r d; ln -s ../outside d`) })
		before := describe(r.base+"/outside", false)
		r.pass()
		if after := describe(r.base+"/outside", false); after != before {
			t.Errorf("the folder outside holds %s", after)
		}
	})
}

func TestGuestsFileGetsNoSetuidBit(t *testing.T) {
	r := newRig(t, "dash")
	r.twoWay(smallTree)
	r.inGuest(`echo own >n; chmod 6755 n`)
	r.want("fetched 1")
	if info, err := os.Stat(r.Host + "/n"); err != nil || info.Mode() != 0o755 {
		t.Errorf("got %v, %v", info.Mode(), err)
	}
}

// The guest's programs are its own, and may answer anything.
func TestGuestThatLies(t *testing.T) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, h := range []*tar.Header{
		{Name: "../escaped"}, {Name: "./.git/config"}, {Name: "./keep"}, {Name: "./f", Typeflag: tar.TypeSymlink, Linkname: "/etc/passwd"},
	} {
		must(t, w.WriteHeader(h))
	}
	must(t, w.Close())
	var huge bytes.Buffer
	must(t, tar.NewWriter(&huge).WriteHeader(&tar.Header{Name: "./f", Size: 1 << 40, Format: tar.FormatGNU}))
	for name, c := range map[string]struct{ program, script, data string }{
		"other members":  {"tar", `cat "$0.data"`, archive.String()},
		"a huge member":  {"tar", `cat "$0.data" /dev/zero`, huge.String()},
		"endless output": {"tar", `cat /dev/zero`, ""},
		"no archive":     {"tar", `seq 1000`, ""},
		"names outside":  {"find", `printf 'f 1 1 1.1 %s//\n' ./../escaped /etc/passwd ./a/../../b ./ ./d/. ./f/x`, ""},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "dash")
			r.twoWay(smallTree)
			if c.program == "tar" {
				r.inGuest(`echo own >f`)
			}
			stub := r.base + "/stubs/" + c.program
			must(t, errors.Join(os.WriteFile(stub, []byte("#!/bin/sh\n"+c.script), 0o755), os.WriteFile(stub+".data", []byte(c.data), 0o644)))
			r.wantHostKept(func() { _, _ = r.Sync.Run(t.Context(), r) })
			if _, err := os.Lstat(r.base + "/escaped"); err == nil {
				t.Error("a file was written outside")
			}
		})
	}
	t.Run("a forged record", func(t *testing.T) {
		r := newRig(t, "dash")
		r.Exclude = []string{"secret"}
		r.twoWay(smallTree + `; echo one >secret`)
		r.onHost(`echo two >f`)
		now, err := lstat(r.Host + "/f")
		must(t, err)
		now.sum = sumOf("a guess")
		secret, err := lstat(r.Host + "/secret")
		must(t, err)
		secret.sum = sumOf("one\n")
		record, err := os.ReadFile(r.recordPath())
		must(t, err)
		record = append(append(record, encodeBatch([]change{{"f", now}, {"secret", secret}})...), "done\n"...)
		must(t, errors.Join(os.WriteFile(r.recordPath(), record, 0o644), os.WriteFile(strings.TrimSuffix(r.recordPath(), "record")+"token", []byte("x\n"), 0o644)))
		r.inGuest(`echo own >f`)
		r.wantHostKept(func() { r.pass() })
	})
}

func TestRoom(t *testing.T) {
	free, err := roomAt(t.TempDir())
	must(t, err)
	if half := int64(free) / 2; !free.take(half) || free.take(half) || !free.take(0) {
		t.Errorf("%d bytes are left after two halves", free)
	}
}
