package folder

import (
	"archive/tar"
	"bufio"
	"crypto/rand"
	"fmt"
	"slices"
)

// batchSize bounds the room that the spool takes in the guest, and the work that an interruption loses.
const batchSize = 32 << 20

// memberCost is about what tar adds to a file's size.
const memberCost = 1 << 10

// transfer sends files in batches. Each is spooled in the guest and unpacked
// only when whole, so a host that dies leaves no file half written.
type transfer struct {
	sh      *shell
	record  *record
	spool   *bufio.Writer
	archive *tar.Writer // nil until the batch has a file
	size    int64
	batch   []change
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
	}
	return t.archive
}

// deliver sends the plan's files and folders, and brings the record up to date.
func (p *plan) deliver(sh *shell) error {
	t := &transfer{sh: sh, record: p.record, batch: p.notes}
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
		t.batch = append(t.batch, change{name, sent})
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
	t.record.token = ""
	if err := t.sh.do("void"); err != nil {
		return err
	}
	if t.record.lines == 0 || t.record.lines > 2*len(t.record.entries)+2*len(t.record.doubts)+1000 {
		if err := t.rewrite(); err != nil {
			return err
		}
	}
	t.record.lines += len(batch) + 3
	return t.sh.appendTo("record", encodeBatch(batch))
}

// rewrite replaces the guest's journal with a short one.
func (t *transfer) rewrite() error {
	if err := t.sh.do(`: >"$state/draft"`); err != nil {
		return err
	}
	if err := t.sh.appendTo("draft", t.record.encode()); err != nil {
		return err
	}
	t.record.lines = len(t.record.entries) + len(t.record.doubts) + 3
	return t.sh.do(`mv -f "$state/draft" "$state/record"`)
}

func (t *transfer) commit() error {
	if t.archive == nil && len(t.batch) == 0 {
		return nil
	}
	// BusyBox refuses an archive with no members, as when every file has vanished meanwhile.
	if t.size > 0 {
		if err := t.archive.Close(); err != nil {
			return err
		}
		if err := t.spool.Flush(); err != nil {
			return err
		}
	}
	if err := t.begin(t.batch); err != nil {
		return err
	}
	token := rand.Text()
	if err := t.sh.do("commit " + token); err != nil {
		return err
	}
	t.record.apply(t.batch)
	t.record.token = token
	t.archive, t.size, t.batch = nil, 0, nil
	return nil
}
