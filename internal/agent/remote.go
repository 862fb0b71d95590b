package agent

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"devbox/internal/tree"
)

const (
	// MostNames is how many files and folders a guest's folder may have, and mostNameBytes how long they may be in all.
	MostNames     = 2_000_000
	mostNameBytes = 256 << 20
	// largestState is far above the base of such a folder.
	largestState = 1 << 30
)

// ErrTooMany is the error for a folder that is larger.
var ErrTooMany = fmt.Errorf("the guest has more than %d files and folders in it", MostNames)

// Folder is a guest's folder. It has the methods of a tree.Tree, and its index holds only names that are valid,
// that the filter lets pass, and that have a folder above them. Only one goroutine may use it at a time.
type Folder struct {
	Opened
	client *Client
	path   string
	filter *tree.Filter
	index  tree.Index[tree.Entry]
}

// Open needs the filter that the opening's patterns make.
func (c *Client) Open(path string, o Opening, filter *tree.Filter) (*Folder, error) {
	answer, err := c.ask(request{Call: callOpen, Folder: path, Opening: o})
	answer.Opened.Unknown = shortText(answer.Opened.Unknown)
	return &Folder{answer.Opened, c, path, filter, tree.Index[tree.Entry]{}}, err
}

func (f *Folder) ask(r request) (reply, error) {
	r.Folder = f.path
	answer, err := f.client.ask(r)
	return answer, recognize(err)
}

func recognize(err error) error {
	if err == GuestError(tree.Exchanged) { //nolint:errorlint // It comes bare.
		return tree.Exchanged
	}
	return err
}

// Close ends the guest's watch.
func (f *Folder) Close() { _, _ = f.ask(request{Call: callClose}) }

// Index is as for a tree.Tree, and so are the methods that follow.
func (f *Folder) Index() tree.Index[tree.Entry] { return f.index }

func (f *Folder) Changes(thorough bool) ([]tree.Item, error) {
	return f.scan(request{Call: callChanges, Deep: thorough})
}

func (f *Folder) Look(names []string, deep bool) ([]tree.Item, error) {
	if len(names) == 0 {
		return nil, nil
	}
	return f.scan(request{Call: callLook, Names: names, Deep: deep})
}

func (f *Folder) scan(r request) (found []tree.Item, err error) {
	r.Folder = f.path
	nameBytes, count := 0, 0
	err = f.client.call(r, func(answer reply) error {
		for _, item := range answer.Items {
			nameBytes, count = nameBytes+len(item.Name), count+1
			if !tree.ValidName(item.Name) || !isSane(item.Entry) {
				return ErrGarbled
			}
			if count > 2*MostNames || nameBytes > mostNameBytes {
				return ErrTooMany
			}
			if item.Kind == tree.Absent || !f.filter.Hides(item.Name, item.Kind) {
				found = append(found, f.set(item)...)
			}
		}
		return nil
	})
	if err == nil && len(found) > 0 && f.index.Len() > MostNames {
		err = ErrTooMany
	}
	return found, recognize(err)
}

func isSane(e tree.Entry) bool {
	return e.Kind <= tree.Unreadable && e.Size >= 0 && (e.Sum == "" || len(e.Sum) == sha256.Size) &&
		(e.Kind != tree.Absent || e == tree.Entry{})
}

// set returns what has changed by it.
func (f *Folder) set(item tree.Item) (changed []tree.Item) {
	if parent := tree.Parent(item.Name); parent != "." && f.index.Get(parent).Kind != tree.Dir {
		return nil
	}
	if item.Kind != tree.Dir && len(f.index[item.Name]) > 0 {
		for below := range f.index.Below(item.Name) {
			f.index.Set(below, tree.Entry{})
			changed = append(changed, tree.Item{Name: below})
		}
	}
	f.index.Set(item.Name, item.Entry)
	return append(changed, item)
}

func (f *Folder) Skip(names []string) error {
	f.filter.Skip(names)
	tree.Forget(f.index, names)
	_, err := f.ask(request{Call: callSkip, Names: names})
	return err
}

func (f *Folder) Sums(names []string) (all []tree.Outcome, err error) {
	for some := range slices.Chunk(names, NameLimit) {
		outcomes, err := f.outcomes(request{Call: callSums, Names: some}, len(some), func(i int) (string, tree.Kind) {
			return some[i], f.index.Get(some[i]).Kind
		})
		if err != nil {
			return nil, err
		}
		all = append(all, outcomes...)
	}
	return all, nil
}

// Read must keep to ReadLimit and NameLimit.
func (f *Folder) Read(parts []tree.Part) ([]tree.Outcome, error) {
	return f.outcomes(request{Call: callRead, Parts: parts}, len(parts), func(i int) (string, tree.Kind) {
		return parts[i].Name, f.index.Get(parts[i].Name).Kind
	})
}

func (f *Folder) Apply(batch tree.Batch) ([]tree.Outcome, error) {
	return f.outcomes(request{Call: callApply, Batch: batch}, len(batch.Changes), func(i int) (string, tree.Kind) {
		c := batch.Changes[i]
		if c.Op == tree.Stage || c.Op == tree.Check {
			return "", 0
		}
		return c.Name, c.New.Kind
	})
}

// outcomes notes each success under the name that expect gives, if any, and requires it to be of that kind.
func (f *Folder) outcomes(r request, count int, expect func(i int) (string, tree.Kind)) ([]tree.Outcome, error) {
	answer, err := f.ask(r)
	if err != nil {
		return nil, err
	}
	if len(answer.Outcomes) != count {
		return nil, ErrGarbled
	}
	for i, outcome := range answer.Outcomes {
		answer.Outcomes[i].Fault = tree.Fault(shortText(string(outcome.Fault)))
		name, kind := expect(i)
		if outcome.Fault != "" || name == "" {
			continue
		}
		if outcome.Kind != kind || !isSane(outcome.Entry) {
			return nil, ErrGarbled
		}
		f.set(tree.Item{Name: name, Entry: outcome.Entry})
	}
	return answer.Outcomes, nil
}

// Reown must come before the first look.
func (f *Folder) Reown(former tree.Owner) error {
	_, err := f.ask(request{Call: callReown, Owner: former})
	return err
}

func (f *Folder) HasWriters() (bool, error) {
	answer, err := f.ask(request{Call: callHasWriters})
	return answer.Yes, err
}

// Remember adds to the guest's copy of the base, and moves its mark.
func (f *Folder) Remember(memo Memo) error {
	for len(memo.Data) > ReadLimit {
		if _, err := f.ask(request{Call: callRemember, Memo: Memo{Data: memo.Data[:ReadLimit], Restart: memo.Restart}}); err != nil {
			return err
		}
		memo.Data, memo.Restart = memo.Data[ReadLimit:], false
	}
	_, err := f.ask(request{Call: callRemember, Memo: memo})
	return err
}

// Recall returns nothing for a file that is missing.
func (f *Folder) Recall(file StateFile) (data []byte, err error) {
	for len(data) < largestState {
		answer, err := f.ask(request{Call: callRecall, Recall: Recall{file, int64(len(data))}})
		data = append(data, answer.Data...)
		if err != nil || len(answer.Data) < ReadLimit {
			return data, err
		}
	}
	return nil, ErrTooMany
}
