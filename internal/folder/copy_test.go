package folder

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"testing"

	"devbox/internal/guest"
)

func TestCopyFolderBothWays(t *testing.T) {
	onEachGuest(t, func(t *testing.T, r *rig) {
		r.onHost(variedTree + "; ln a hard")
		r.writeAwkward()
		if r.path != systemPath {
			// BusyBox keeps neither a read-only folder's mode, nor the time of one with a symlink that it makes last.
			r.onHost(`chmod 755 locked; mv src/up src/dangling d/..x/..x@ .`)
		}
		// A folder that lost its time must not pass for being made in the same second.
		r.onHost(`find . -type d -exec touch -t 200102030405.06 {} +`)
		must(t, r.upload(r.Host, "copy"))
		wantSame(t, r.Host, r.home+"/copy", true)
		must(t, r.upload(r.Host+"/src/", ""))
		wantSame(t, r.Host+"/src", r.home+"/src", true)
		must(t, r.upload(r.Host+"/empty/.", "~"))
		must(t, r.upload(r.Host+"/private/.", "~"))
		wantFile(t, r.home+"/key", "key")

		r.asUser(`ln -f ../copy/a ../copy/hard`)
		must(t, r.download("~/copy", r.base+"/back"))
		wantSame(t, r.Host, r.base+"/back", true)
		for range 2 {
			must(t, r.download(r.home+"/copy/", r.base+"/back"))
			wantSame(t, r.Host, r.base+"/back/copy", true)
		}
	})
}

func TestCopyFileBothWays(t *testing.T) {
	onEachGuest(t, func(t *testing.T, r *rig) {
		r.writeAwkward()
		must(t, os.Mkdir(r.base+"/back", 0o755))
		for _, name := range awkwardNames {
			must(t, r.upload(r.Host+"/"+name, name))
			must(t, r.download(name, r.base+"/back"))
			wantSame(t, r.Host+"/"+name, r.base+"/back/"+name, true)
		}
		// A symlink that is named is followed, on either side.
		r.onHost(`echo two >f; ln -s f link; echo old >old; ln -s old to-old`)
		r.asUser(`echo old >../real; ln -s real ../link`)
		must(t, r.upload(r.Host+"/link", "link"))
		wantFile(t, r.home+"/real", "two")
		must(t, r.download("link", r.Host+"/to-old"))
		wantFile(t, r.Host+"/old", "two")
	})
}

func TestCopyRefusals(t *testing.T) {
	onEachGuest(t, func(t *testing.T, r *rig) {
		r.onHost(`echo one >f; mkdir d; mkfifo pipe`)
		r.asUser(`cd; echo own >f; mkdir locked secret; : >secret/f; chmod 555 locked; chmod 0 secret/f; mkfifo pipe`)
		wantError(t, r.upload(r.Host+"/none", ""), "no file or folder")
		wantError(t, r.upload(r.Host+"/f", "no/where"), "no folder to hold")
		wantError(t, r.upload(r.Host+"/f", "none/"), "no folder to hold")
		wantError(t, r.upload(r.Host+"/d", "f"), "can replace")
		wantError(t, r.upload(r.Host+"/f", "pipe"), "can replace")
		wantError(t, r.upload(r.Host+"/f", "locked"), "cannot write")
		wantError(t, r.download("none", r.Host), "no file or folder")
		wantError(t, r.download("f", r.Host+"/no/where"), "no folder to hold")
		wantError(t, r.download("f", r.Host+"/none/"), "no folder to hold")
		wantError(t, r.download("locked", r.Host+"/f"), "can replace")
		wantError(t, r.download("f", r.Host+"/pipe"), "can replace")
		wantError(t, r.download("secret", r.Host), "cannot read")
		wantFile(t, r.Host+"/f", "one")
		wantFile(t, r.home+"/f", "own")
	})
}

// cannedGuest answers any command with the same bytes, as no honest tar would.
type cannedGuest []byte

func (g cannedGuest) Run(_ context.Context, c guest.Command) error {
	_, err := c.Stdout.Write(g)
	return err
}

func archiveOf(t *testing.T, members ...tar.Header) cannedGuest {
	var data bytes.Buffer
	archive := tar.NewWriter(&data)
	for _, h := range members {
		must(t, archive.WriteHeader(&h))
		_, err := archive.Write(make([]byte, h.Size))
		must(t, err)
	}
	must(t, archive.Close())
	return data.Bytes()
}

func TestDownloadStaysInsideTheCopy(t *testing.T) {
	top := tar.Header{Name: "./", Typeflag: tar.TypeDir, Mode: 0o755}
	up := tar.Header{Name: "up", Typeflag: tar.TypeSymlink, Linkname: ".."}
	for name, members := range map[string][]tar.Header{
		"dot dot":             {top, {Name: "../keep"}},
		"through a symlink":   {top, up, {Name: "up/keep"}},
		"folder over symlink": {top, up, {Name: "up", Typeflag: tar.TypeDir}},
		"hard link":           {top, {Name: "h", Typeflag: tar.TypeLink, Linkname: "../keep"}},
		"symlink as the copy": {up},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			must(t, os.WriteFile(dir+"/keep", []byte("mine"), 0o644))
			if hostIn(t.TempDir()).Download(t.Context(), archiveOf(t, members...), "copy", dir, false, &Copied{}) == nil {
				t.Error("the archive was accepted")
			}
			wantFile(t, dir+"/keep", "mine")
		})
	}
}

func TestDownloadTamesWhatItGets(t *testing.T) {
	dir := t.TempDir()
	must(t, hostIn(t.TempDir()).Download(t.Context(), archiveOf(t,
		tar.Header{Name: "./", Typeflag: tar.TypeDir, Mode: 0o755},
		tar.Header{Name: "device", Typeflag: tar.TypeChar},
		tar.Header{Name: "suid", Mode: 0o6755}), "d", dir, false, &Copied{}))
	if info, err := os.Stat(dir + "/d/suid"); err != nil || info.Mode() != 0o755 {
		t.Errorf("got %v, %v", info, err)
	}
	if _, err := os.Lstat(dir + "/d/device"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the device was made: %v", err)
	}

	// The user names a file, not the guest; and half of one replaces nothing.
	must(t, os.WriteFile(dir+"/keep", []byte("mine"), 0o644))
	file := archiveOf(t, tar.Header{Name: "keep", Size: 5000})
	must(t, hostIn(t.TempDir()).Download(t.Context(), file, "asked", dir, false, &Copied{}))
	wantError(t, hostIn(t.TempDir()).Download(t.Context(), file[:2000], "keep", dir, false, &Copied{}), "ended early")
	wantFile(t, dir+"/keep", "mine")
	if left, _ := os.ReadDir(dir); len(left) != 3 {
		t.Errorf("the folder holds %v", left)
	}
}

func TestPack(t *testing.T) {
	r := newRig(t, "dash")
	r.onHost(variedTree + "; mkdir ../out")
	r.writeAwkward()
	var data bytes.Buffer
	must(t, Pack(&data, r.Host))
	for archive := tar.NewReader(bytes.NewReader(data.Bytes())); ; {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if must(t, err); h.Uid != 0 || h.Gid != 0 || h.Uname != "" {
			t.Errorf("%s belongs to %d:%d", h.Name, h.Uid, h.Gid)
		}
	}
	untar := exec.Command("tar", "-xpf", "-")
	untar.Dir, untar.Stdin = r.base+"/out", &data
	must(t, untar.Run())
	wantSame(t, r.Host, untar.Dir, true)
	wantError(t, Pack(io.Discard, r.Host+"/a"), "no folder")
}

func TestCopySeveralSources(t *testing.T) {
	onEachGuest(t, func(t *testing.T, r *rig) {
		r.onHost(`echo one >f; mkdir d; echo two >d/g`)
		r.asUser(`cd; mkdir into; echo own >file`)
		ctx, both := t.Context(), []string{r.Host + "/f", r.Host + "/d"}
		wantError(t, UploadAll(ctx, r, both, "file", anywhere), "need a folder")
		wantError(t, UploadAll(ctx, r, both, "new", anywhere), "need a folder")
		wantError(t, UploadAll(ctx, r, append(both, r.Host+"/none"), "into", anywhere), "no file or folder")
		if left, _ := os.ReadDir(r.home + "/into"); len(left) > 0 {
			t.Errorf("a refused copy left %v", left)
		}
		must(t, UploadAll(ctx, r, both, "into", anywhere))
		wantFile(t, r.home+"/into/f", "one")
		wantFile(t, r.home+"/into/d/g", "two")
		wantFile(t, r.home+"/file", "own")
	})
}

func TestDownloadKeepsACopyOfWhatItReplaces(t *testing.T) {
	onEachGuest(t, func(t *testing.T, r *rig) {
		r.asUser(`cd; mkdir p p/d; cd p; for f in d/edited same stale; do echo guest >$f; done; touch -t 202001010000 d/* same stale; ln -s same link`)
		r.onHost(`mkdir d; echo mine >d/edited; echo guest >same; echo old >stale; touch -t 201001010000 stale; echo mine >link; touch -t 209901010000 link`)
		var copied Copied
		must(t, r.host.Download(t.Context(), r, "p/.", r.Host, true, &copied))
		equal(t, r.onHost("cat d/edited link stale"), "mine\nmine\nguest")
		equal(t, slices.Contains(copied.Kept, r.Host+"/d/edited"), true)
		equal(t, r.trash(true), "stale=old")

		noTrash := r.host
		noTrash.Trash.Dir = os.DevNull
		wantError(t, noTrash.Download(t.Context(), r, "p/d/edited", r.Host+"/d", false, &copied), "no copy of the host's version can be kept")
		wantFile(t, r.Host+"/d/edited", "mine")

		must(t, r.download("p/.", r.Host))
		wantFile(t, r.Host+"/d/edited", "guest")
		equal(t, r.trash(true), "d/edited=mine link=mine stale=old")
	})
}

func anywhere(string) error { return nil }

func (r *rig) upload(hostPath, guestPath string) error {
	return Upload(context.Background(), r, hostPath, guestPath, anywhere)
}
