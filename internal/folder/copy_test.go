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
	"testing"

	"devbox/internal/guest"
)

func TestCopyFolderBothWays(t *testing.T) {
	onEachGuest(t, func(t *testing.T, r *rig) {
		r.onHost(variedTree + "; ln a hard")
		r.writeAwkward("one")
		if r.path != systemPath {
			// BusyBox keeps neither a read-only folder's mode, nor the time of one with a symlink that it makes last.
			r.onHost(`chmod 755 locked; mv src/up src/dangling d/..x/..x@ .`)
		}
		// A folder that lost its time must not pass for being made in the same second.
		r.onHost(`find . -type d -exec touch -t 200102030405.06 {} +`)
		must(t, Upload(t.Context(), r, r.Host, "copy"))
		wantSame(t, r.Host, r.home+"/copy", true)
		must(t, Upload(t.Context(), r, r.Host+"/src/", ""))
		wantSame(t, r.Host+"/src", r.home+"/src", true)
		must(t, Upload(t.Context(), r, r.Host+"/empty/.", "~"))
		must(t, Upload(t.Context(), r, r.Host+"/private/.", "~"))
		wantFile(t, r.home+"/key", "key")

		r.inGuest(`ln -f ../copy/a ../copy/hard`)
		must(t, Download(t.Context(), r, "~/copy", r.base+"/back"))
		wantSame(t, r.Host, r.base+"/back", true)
		for range 2 {
			must(t, Download(t.Context(), r, r.home+"/copy/", r.base+"/back"))
			wantSame(t, r.Host, r.base+"/back/copy", true)
		}
	})
}

func TestCopyFileBothWays(t *testing.T) {
	onEachGuest(t, func(t *testing.T, r *rig) {
		r.writeAwkward("one")
		must(t, os.Mkdir(r.base+"/back", 0o755))
		for _, name := range awkwardNames {
			must(t, Upload(t.Context(), r, r.Host+"/"+name, name))
			must(t, Download(t.Context(), r, name, r.base+"/back"))
			wantSame(t, r.Host+"/"+name, r.base+"/back/"+name, true)
		}
		// A symlink that is named is followed, on either side.
		r.onHost(`echo two >f; ln -s f link; echo old >old; ln -s old to-old`)
		r.inGuest(`echo old >../real; ln -s real ../link`)
		must(t, Upload(t.Context(), r, r.Host+"/link", "link"))
		wantFile(t, r.home+"/real", "two")
		must(t, Download(t.Context(), r, "link", r.Host+"/to-old"))
		wantFile(t, r.Host+"/old", "two")
	})
}

func TestCopyRefusals(t *testing.T) {
	onEachGuest(t, func(t *testing.T, r *rig) {
		r.onHost(`echo one >f; mkdir d; mkfifo pipe`)
		r.inGuest(`cd; echo own >f; mkdir locked secret; : >secret/f; chmod 555 locked; chmod 0 secret/f; mkfifo pipe`)
		ctx := t.Context()
		wantError(t, Upload(ctx, r, r.Host+"/none", ""), "no file or folder")
		wantError(t, Upload(ctx, r, r.Host+"/f", "no/where"), "no folder to hold")
		wantError(t, Upload(ctx, r, r.Host+"/f", "none/"), "no folder to hold")
		wantError(t, Upload(ctx, r, r.Host+"/d", "f"), "can replace")
		wantError(t, Upload(ctx, r, r.Host+"/f", "pipe"), "can replace")
		wantError(t, Upload(ctx, r, r.Host+"/f", "locked"), "cannot write")
		wantError(t, Download(ctx, r, "none", r.Host), "no file or folder")
		wantError(t, Download(ctx, r, "f", r.Host+"/no/where"), "no folder to hold")
		wantError(t, Download(ctx, r, "f", r.Host+"/none/"), "no folder to hold")
		wantError(t, Download(ctx, r, "locked", r.Host+"/f"), "can replace")
		wantError(t, Download(ctx, r, "f", r.Host+"/pipe"), "can replace")
		wantError(t, Download(ctx, r, "secret", r.Host), "cannot read")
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
			if Download(t.Context(), archiveOf(t, members...), "copy", dir) == nil {
				t.Error("the archive was accepted")
			}
			wantFile(t, dir+"/keep", "mine")
		})
	}
}

func TestDownloadTamesWhatItGets(t *testing.T) {
	dir := t.TempDir()
	must(t, Download(t.Context(), archiveOf(t,
		tar.Header{Name: "./", Typeflag: tar.TypeDir, Mode: 0o755},
		tar.Header{Name: "device", Typeflag: tar.TypeChar},
		tar.Header{Name: "suid", Mode: 0o6755}), "d", dir))
	if info, err := os.Stat(dir + "/d/suid"); err != nil || info.Mode() != 0o755 {
		t.Errorf("got %v, %v", info, err)
	}
	if _, err := os.Lstat(dir + "/d/device"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the device was made: %v", err)
	}

	// The user names a file, not the guest; and half of one replaces nothing.
	must(t, os.WriteFile(dir+"/keep", []byte("mine"), 0o644))
	file := archiveOf(t, tar.Header{Name: "keep", Size: 5000})
	must(t, Download(t.Context(), file, "asked", dir))
	wantError(t, Download(t.Context(), file[:2000], "keep", dir), "ended early")
	wantFile(t, dir+"/keep", "mine")
	if left, _ := os.ReadDir(dir); len(left) != 3 {
		t.Errorf("the folder holds %v", left)
	}
}

func TestPack(t *testing.T) {
	r := newRig(t, "dash")
	r.onHost(variedTree + "; mkdir ../out")
	r.writeAwkward("one")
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
