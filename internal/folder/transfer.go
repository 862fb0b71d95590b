package folder

import (
	"archive/tar"
	"bufio"
	"crypto/rand"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/klauspost/compress/gzip"
)

// batchSize bounds the room that the spool takes in the guest, and the work that an interruption loses.
const batchSize = 32 << 20

const (
	compressFrom     = 128 << 10
	compressionLevel = 2
)

// memberCost is about what tar adds to a file's size.
const memberCost = 1 << 10

// transfer sends files in batches. Each is spooled in the guest and unpacked
// only when whole, so a host that dies leaves no file half written.
type transfer struct {
	*plan
	sh       *shell
	compress bool
	spool    *bufio.Writer
	gzip     *gzip.Writer // nil unless compress is set
	archive  *tar.Writer  // nil until the batch has a file
	size     int64
	batch    []change
	files    []string // those in the archive
}

// Write appends to the guest's spool.
func (t *transfer) Write(data []byte) (int, error) {
	if err := t.sh.appendTo("spool", data); err != nil {
		return 0, err
	}
	return len(data), nil
}

func (t *transfer) writer() *tar.Writer {
	if t.archive == nil {
		t.spool = bufio.NewWriterSize(t, chunkSize)
		t.archive = tar.NewWriter(t.spool)
		if t.compress {
			t.gzip, _ = gzip.NewWriterLevel(t.spool, compressionLevel) // The level is valid.
			t.archive = tar.NewWriter(t.gzip)
		}
	}
	return t.archive
}

// worthCompressing reports whether the plan sends enough to pay for starting gzip in the guest.
func (p *plan) worthCompressing() bool {
	size := int64(len(p.dirs)) * memberCost
	for _, name := range p.send {
		size += p.tree.entries[name].size + memberCost
	}
	return size >= compressFrom
}

// deliver sends the plan's files and folders, and brings the record up to date.
func (p *plan) deliver(sh *shell) error {
	t := &transfer{plan: p, sh: sh, batch: p.notes, compress: sh.gzip && p.worthCompressing()}
	for _, dir := range p.dirs {
		if p.guest[dir.name].kind != directory {
			dir.mode |= 0o700
			t.batch = append(t.batch, dir)
			if err := t.addFolder(dir); err != nil {
				return err
			}
		}
	}
	links := false
	for _, name := range p.send {
		// Exact times double a small file's bytes. They matter where two versions could share a second.
		exact := p.guest[name].kind == regular
		sent, err := packFile(t.writer(), p.tree.path(name), name, exact)
		if err != nil {
			return err
		}
		if sent.kind == absent {
			continue
		}
		p.result.Copied++
		links = links || sent.kind == symlink
		t.batch, t.files = append(t.batch, change{name, sent}), append(t.files, name)
		if t.size += sent.size + memberCost; t.size >= batchSize {
			if err := t.commit(); err != nil {
				return err
			}
		}
	}
	return p.finishFolders(t, links)
}

// finishFolders gives folders their time and mode. It comes last, as writing
// into a folder changes the one, and the other may forbid it.
func (p *plan) finishFolders(t *transfer, afterLinks bool) error {
	var changes []change
	chmods := map[int64][]string{}
	for i, dir := range p.dirs {
		have := p.guest[dir.name]
		switch {
		case have.kind != directory:
			have.mode = dir.mode
			changes = append(changes, dir)
		case !dir.looksLike(p.record.entries[dir.name]), len(p.record.doubts[dir.name]) > 0:
			changes = append(changes, dir)
		case !p.Force:
			dir.mode = have.mode // The host's has not changed, so a chmod in the guest stands.
			p.dirs[i] = dir
		}
		if !dir.samePermissions(have.entry) || dir.mode&0o700 != 0o700 {
			chmods[dir.mode] = append(chmods[dir.mode], dir.name)
		}
	}
	// BusyBox's tar makes some symlinks only when the archive has ended, and leaves an existing folder's mode alone.
	if len(chmods) > 0 || afterLinks && len(p.dirs) > 0 {
		if err := t.commit(); err != nil {
			return err
		}
	}
	for mode, names := range chmods {
		if _, err := t.sh.each(fmt.Sprintf(`chmod %o "$@"`, mode), names); err != nil {
			return err
		}
	}
	for _, dir := range slices.Backward(p.dirs) {
		if err := t.addFolder(dir); err != nil {
			return err
		}
	}
	t.batch = append(t.batch, changes...)
	return t.commit()
}

func (t *transfer) addFolder(dir change) error {
	t.size += memberCost
	return t.writer().WriteHeader(header(dir.name, dir.entry))
}

// begin adds a batch to the guest's record, unfinished.
func (t *transfer) begin(batch []change) error {
	if err := t.pairing.advance(t.sh); err != nil {
		return err
	}
	t.record.token = ""
	if err := t.sh.do("void"); err != nil {
		return err
	}
	if t.record.lines == 0 || t.record.lines > 2*t.record.size()+1000 {
		if err := t.rewrite(); err != nil {
			return err
		}
	}
	t.record.lines += len(batch) + 3
	text := encodeBatch(batch)
	t.cache.add(text)
	return t.sh.appendTo("record", text)
}

// rewrite replaces the guest's journal with a short one.
func (t *transfer) rewrite() error {
	if err := t.sh.do(`: >"$state/draft"`); err != nil {
		return err
	}
	if err := t.sh.appendTo("draft", t.record.encode()); err != nil {
		return err
	}
	t.record.lines = t.record.size() + 3
	t.cache.outdate()
	return t.sh.do(`mv -f "$state/draft" "$state/record"`)
}

// finishSpool sends the rest of the archive, and returns the option with which tar reads it.
func (t *transfer) finishSpool() (option string, err error) {
	// BusyBox refuses an archive with no members, as when every file has vanished meanwhile.
	if t.size == 0 {
		return "", nil
	}
	if err := t.archive.Close(); err != nil {
		return "", err
	}
	if t.compress {
		option = "z"
		if err := t.gzip.Close(); err != nil {
			return "", err
		}
	}
	return option, t.spool.Flush()
}

func (t *transfer) commit() error {
	if t.archive == nil && len(t.batch) == 0 {
		return nil
	}
	option, err := t.finishSpool()
	if err != nil {
		return err
	}
	if err := t.lookAgain(); err != nil {
		return err
	}
	if err := t.begin(t.batch); err != nil {
		return err
	}
	token := rand.Text()
	if err := t.sh.do("commit " + token + " " + option); err != nil {
		return err
	}
	t.cache.add([]byte("done\n"))
	t.record.apply(t.batch)
	t.record.token = token
	files := t.files
	t.archive, t.size, t.batch, t.files = nil, 0, nil, nil
	return t.stampFiles(files)
}

// staleAfter is the age at which a look at the guest is repeated before files are replaced there.
const staleAfter = 250 * time.Millisecond

// lookAgain keeps a long transfer from overwriting what was edited in the guest meanwhile.
func (t *transfer) lookAgain() error {
	if !t.TwoWay || time.Since(t.inspected) < staleAfter {
		return nil
	}
	names := slices.DeleteFunc(slices.Clone(t.files), func(name string) bool {
		return t.hostWins(name) || t.guest[path.Dir(name)].kind != directory
	})
	if len(names) == 0 {
		return nil
	}
	now, err := t.sh.stat(names)
	for _, name := range names {
		if now[name].kind != absent && !now[name].sameFile(t.guest[name]) {
			return errChanging
		}
	}
	return err
}

// stampFiles records how files that were just sent look in the guest, so that no later pass has to read them there.
func (t *transfer) stampFiles(names []string) error {
	if !t.TwoWay || len(names) == 0 {
		return nil
	}
	now, err := t.sh.stat(names)
	if err != nil {
		return err
	}
	for _, name := range names {
		have, sent := now[name], t.record.entries[name]
		// An edit gives a file the same mtime and ctime.
		asSent := have.size == sent.size && have.samePermissions(sent) && have.sameSecond(sent) && have.mtime != have.ctime
		if have.kind == regular && have.seen != 0 && asSent {
			t.batch = append(t.batch, change{name, entry{kind: restamped, seen: have.seen}})
		}
	}
	return t.commit()
}
