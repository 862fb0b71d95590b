package folder

import (
	"bytes"
	"context"
	"io"
	"iter"

	"devbox/internal/agent"
	"devbox/internal/tree"
)

// side is the host's folder or the guest's.
type side interface {
	Index() tree.Index[tree.Entry]
	Changes(thorough bool) ([]tree.Item, error)
	Look(names []string, deep bool) ([]tree.Item, error)
	Sums(names []string) ([]tree.Outcome, error)
	Read(parts []tree.Part) ([]tree.Outcome, error)
	Apply(batch tree.Batch) ([]tree.Outcome, error)
}

// parcel is a change with its data, or one part of a large file.
type parcel struct {
	tree.Change
	// source is the entry that the data was read from, with its sum. Only a file's last part has it.
	source tree.Entry
	// fault means that the change cannot be made. No further part of that file follows.
	fault tree.Fault
}

// parcelsPerBatch keeps a batch of small files short enough to overlap with the reading of the next.
const parcelsPerBatch = 800

// load yields the changes in batches, with the content that they need.
func load(from side, changes []tree.Change) iter.Seq2[[]parcel, error] {
	return func(yield func([]parcel, error) bool) {
		l := loader{from: from}
		var batch []parcel
		var size int64
		send := func() bool {
			loaded, err := l.fill(batch)
			batch, size = nil, 0
			return yield(loaded, err) && err == nil
		}
		for _, c := range changes {
			for more := true; more && l.failed != c.Name; c.Offset += tree.PartSize {
				part := parcel{Change: c}
				if more = needsData(c) && c.New.Size > c.Offset+tree.PartSize; more {
					part.Op = tree.Stage
				}
				batch, size = append(batch, part), size+partSize(part.Change)
				if (size > agent.ReadLimit-tree.PartSize || len(batch) == parcelsPerBatch) && !send() {
					return
				}
			}
		}
		if len(batch) > 0 {
			send()
		}
	}
}

func needsData(c tree.Change) bool {
	return (c.Op == tree.Put || c.Op == tree.Stage) && c.New.HasContent()
}

func partSize(c tree.Change) int64 {
	if !needsData(c) {
		return 0
	}
	return min(tree.PartSize, c.New.Size-c.Offset)
}

// loader holds what is known of the file that a batch has ended in.
type loader struct {
	from   side
	sum    *tree.Summer
	failed string
}

func (l *loader) fill(batch []parcel) (filled []parcel, err error) {
	var parts []tree.Part
	for _, p := range batch {
		if needsData(p.Change) {
			parts = append(parts, tree.Part{Name: p.Name, Offset: p.Offset})
		}
	}
	var outcomes []tree.Outcome
	if len(parts) > 0 {
		if outcomes, err = l.from.Read(parts); err != nil {
			return nil, err
		}
	}
	for _, p := range batch {
		if !needsData(p.Change) {
			p.source = l.from.Index().Get(p.Name)
			filled = append(filled, p)
			continue
		}
		read := outcomes[0]
		if outcomes = outcomes[1:]; l.failed == p.Name {
			continue
		}
		if p.fault = read.Fault; p.fault == "" && int64(len(read.Data)) != partSize(p.Change) {
			p.fault = tree.Changed
		}
		if p.fault != "" {
			l.failed = p.Name
		}
		if p.Offset == 0 {
			l.sum = tree.NewSummer(p.Name)
		}
		p.Data = read.Data
		_, _ = l.sum.Write(p.Data) // never fails
		if p.Op == tree.Put {
			p.New.Sum = l.sum.Sum()
			p.source = read.Entry
			p.source.Sum = p.New.Sum
		}
		filled = append(filled, p)
	}
	return filled, nil
}

// ahead reads the next batch while the caller works on this one. The source side must be left alone meanwhile.
func ahead(ctx context.Context, batches iter.Seq2[[]parcel, error]) iter.Seq2[[]parcel, error] {
	type loaded struct {
		batch []parcel
		err   error
	}
	return func(yield func([]parcel, error) bool) {
		ctx, stop := context.WithCancel(ctx)
		queue := make(chan loaded, 1)
		go func() {
			defer close(queue)
			for batch, err := range batches {
				if queue <- (loaded{batch, err}); ctx.Err() != nil {
					queue <- loaded{err: context.Cause(ctx)}
					return
				}
			}
		}()
		defer func() {
			stop()
			for range queue { //nolint:revive // It waits for the reader.
			}
		}()
		for next := range queue {
			if !yield(next.batch, next.err) {
				return
			}
		}
	}
}

// contentOf reads one file or symlink of a side. A fault is an error of its Read.
func contentOf(from side, name string) io.Reader {
	return &partReader{from: from, Part: tree.Part{Name: name}, size: from.Index().Get(name).Size}
}

type partReader struct {
	tree.Part
	from side
	size int64
	data bytes.Reader
}

func (r *partReader) Read(p []byte) (int, error) {
	if r.data.Len() == 0 && r.Offset < r.size {
		outcomes, err := r.from.Read([]tree.Part{r.Part})
		switch {
		case err != nil:
			return 0, err
		case outcomes[0].Fault != "":
			return 0, outcomes[0].Fault
		case int64(len(outcomes[0].Data)) != min(tree.PartSize, r.size-r.Offset):
			return 0, tree.Changed
		}
		r.Offset += tree.PartSize
		r.data.Reset(outcomes[0].Data)
	}
	return r.data.Read(p)
}
