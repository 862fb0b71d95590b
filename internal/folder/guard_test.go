package folder

import (
	"bytes"
	"context"
	"encoding/gob"
	"io"
	"os"
	"testing"

	"devbox/internal/agent"
	"devbox/internal/tree"
)

func (r *rig) wantHostKept(do func()) {
	r.t.Helper()
	before := describe(r.Host, false)
	do()
	if after := describe(r.Host, false); after != before {
		r.t.Fatalf("the host has gained\n%s\nand lost\n%s", without(after, before), without(before, after))
	}
}

func TestGuestCannotWriteWhatIsProtected(t *testing.T) {
	const project = `mkdir -p .devbox conf store sub; echo one >.devbox/id; echo one >f
		echo one >Devfile.hcl; echo one >conf/real; ln -s conf via; ln -s via/real Devfile.local.hcl
		ln -s not-yet Devfile.lock.hcl; echo one >store/key`
	for name, c := range map[string]struct{ guest, did string }{
		"git as a link":        {`ln -s sub .git`, "noted .git"},
		"git as a file":        {`echo gitdir: ../conf >sub/.git`, "noted sub/.git"},
		"devbox":               {`mkdir .devbox sub/.devbox; echo own >.devbox/id; echo own >sub/.devbox/id`, "left sub/.devbox sub/.devbox/id"},
		"Devfiles":             {`echo own >Devfile.hcl; echo own >sub/Devfile.hcl`, "left Devfile.hcl sub/Devfile.hcl"},
		"Devfile deleted":      {`rm Devfile.hcl`, "copied 1"},
		"Devfile's mode":       {`chmod 777 Devfile.hcl`, ""},
		"what a Devfile names": {`echo own >conf/real; echo own >not-yet; ln -sfn sub via`, "left conf/real not-yet via"},
		"devbox's data":        {`test ! -e store; mkdir store STORE; echo own | tee store/key STORE/key`, "left STORE STORE/key"},
		"other case":           {`mkdir .GIT; echo own >.GIT/config; echo own >DEVFILE.HCL`, "left .GIT .GIT/config DEVFILE.HCL"},
		"links out":            {`ln -s /etc/passwd a; ln -s ../x b; ln -s ../../x sub/c; ln -s sub/../.. d; ln -s .git/config e`, "left a b d e sub/c"},
		"link for a folder":    {`rm -r sub; ln -s /tmp sub`, "left sub"},
		"pipes":                {`mkfifo new; rm f; mkfifo f`, "left f"},
		"huge":                 {`truncate -s 1T big; truncate -s 3G f`, "left big f"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "dash")
			r.host.Private = []string{r.Host + "/store"}
			r.share(project)
			r.inGuest(c.guest)
			r.wantHostKept(func() { r.want(c.did) })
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

func TestNothingIsWrittenThroughAHostSymlink(t *testing.T) {
	const outside = `mkdir ../outside; echo one | tee ../outside/f ../outside/g; `
	t.Run("that was synced", func(t *testing.T) {
		r := newRig(t, "dash")
		r.share(outside + `ln -s ../outside d; ln -s ../outside/f l`)
		r.inGuest(`rm d l; mkdir d; echo own >d/f; echo own >l`)
		r.want("fetched 2, removed 1")
		wantFile(t, r.base+"/outside/f", "one")
	})
	t.Run("that appears during the pass", func(t *testing.T) {
		r := newRig(t, "dash")
		r.share(outside + smallTree + `; echo one >d/g`)
		r.inGuest(`echo longer >d/f; echo own >d/n; rm d/g`)
		r.once("d/n", func() { r.onHost(`rm -r d; ln -s ../outside d`) })
		before := describe(r.base+"/outside", false)
		r.sync(Request{})
		equal(t, describe(r.base+"/outside", false), before)
	})
}

func TestGuestsFileGetsNoSetuidBit(t *testing.T) {
	r := newRig(t, "dash")
	r.share(smallTree)
	r.inGuest(`echo own >n; chmod 6755 n f`)
	r.want("fetched 2")
	equal(t, r.onHost("stat -c %a n f | xargs"), "755 755")
}

// lie has the fields of an agent's reply that the host reads.
type lie struct {
	More     bool
	Items    []tree.Item
	Outcomes []tree.Outcome
	Data     []byte
}

// The agent is the guest's own, and may answer anything.
func TestGuestThatLies(t *testing.T) {
	file := func(name string) tree.Item {
		return tree.Item{Name: name, Entry: tree.Entry{Kind: tree.File, Size: 1, Stamp: 2}}
	}
	content := []tree.Outcome{{Entry: file("").Entry, Data: []byte("x")}}
	for name, answer := range map[string]lie{
		"a name outside":        {Items: []tree.Item{file("../escaped")}, Outcomes: content},
		"an absolute name":      {Items: []tree.Item{file("/tmp/escaped")}, Outcomes: content},
		"a name below a file":   {Items: []tree.Item{file("f/x")}, Outcomes: content},
		"an excluded name":      {Items: []tree.Item{file("secret")}, Outcomes: content},
		"more than it declared": {Items: []tree.Item{file("new")}, Outcomes: []tree.Outcome{{Entry: file("").Entry, Data: make([]byte, 999)}}},
		"a link for a file":     {Items: []tree.Item{file("new")}, Outcomes: []tree.Outcome{{Entry: tree.Entry{Kind: tree.Link}, Data: []byte("/")}}},
		"too few outcomes":      {Items: []tree.Item{file("new")}},
		"a negative size":       {Items: []tree.Item{{Name: "new", Entry: tree.Entry{Kind: tree.File, Size: -1}}}, Outcomes: content},
		"a huge reply":          {Data: make([]byte, 20<<20)},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "dash")
			r.TwoWay, r.Exclude = true, []string{"secret"}
			r.onHost(smallTree + "; echo one >secret")
			client, err := agent.Start(t.Context(), func(_ context.Context, in io.Reader, out io.Writer) error {
				_, err := io.WriteString(out, "devbox agent 1\n")
				for requests, replies, count := gob.NewDecoder(in), gob.NewEncoder(out), 0; err == nil; count++ {
					var request struct{ Names []string }
					if err = requests.Decode(&request); err == nil && count < 5 { // it starts out empty
						err = replies.Encode(lie{})
					} else if err == nil {
						err = replies.Encode(answer)
					}
				}
				return err
			})
			must(t, err)
			set := &Set{Store: r.store, Host: r.host}
			set.Open(client, false)
			defer set.Close()
			r.wantHostKept(func() {
				for range 3 {
					_, _ = set.Sync(t.Context(), Request{Specs: []Spec{r.Spec}, Declared: true})
				}
			})
			if _, err := os.Lstat(r.base + "/escaped"); err == nil {
				t.Error("a file was written outside")
			}
		})
	}
}

func TestAForgedBaseGivesAGuestNoSay(t *testing.T) {
	r := newRig(t, "dash")
	r.share(smallTree)
	state := r.stateDir()
	mark, err := os.ReadFile(state + "/mark")
	must(t, err)
	must(t, os.WriteFile(state+"/mark", bytes.Replace(mark, []byte("1 "), []byte("1 X"), 1), 0o600))
	r.inGuest(`echo own >f; rm d/f`)
	r.wantHostKept(func() { r.want("copied 2, rescued f") })
}

func TestRoom(t *testing.T) {
	free, err := roomAt(t.TempDir())
	must(t, err)
	if half := int64(free) / 2; !free.take(half) || free.take(half) || !free.take(0) {
		t.Errorf("%d bytes are left after two halves", free)
	}
}
