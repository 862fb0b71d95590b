package folder

import (
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"devbox/internal/agent"
	"devbox/internal/state"
	"devbox/internal/tree"
)

// This file reads what releases stored in versions 1 and 2 of the base. That was a journal in the guest, with a cached
// copy in the Store as sync-KEY. A two-way folder also had pair-KEY.json there, and an id in the guest.

type oldPair struct {
	state.Versioned
	Host      string   `json:"host"`
	Guest     string   `json:"guest"`
	Exclude   []string `json:"exclude"`
	IDs       []string `json:"ids"`
	WasOneWay bool     `json:"was_one_way"`
	AtRest    bool     `json:"at_rest"`
}

func (s Store) addOldPairs(pairings []*Pairing) ([]*Pairing, error) {
	names, _ := fs.Glob(os.DirFS(string(s)), "pair-*.json") // the pattern is valid
	for _, name := range names {
		var old oldPair
		err := state.Read(filepath.Join(string(s), name), &old)
		if errors.Is(err, state.ErrNewer) {
			return nil, err
		}
		if err == nil && find(pairings, old.Guest) == nil {
			pairings = append(pairings, &Pairing{
				Spec:   Spec{Host: old.Host, Guest: old.Guest, Exclude: old.Exclude, TwoWay: true},
				AtRest: old.AtRest, OldIDs: old.IDs, Restored: len(old.IDs) == 0 && !old.WasOneWay,
			})
		}
	}
	return pairings, nil
}

func (s Store) wasSyncedBefore(guestPath string) bool {
	_, err := os.Stat(s.path("sync-", guestPath, ""))
	return err == nil
}

func (s Store) removeOld(guestPath string) error {
	return errors.Join(
		removeFile(s.path("pair-", guestPath, ".json")),
		removeFile(s.path("sync-", guestPath, "")),
		removeFile(s.path("sync-", guestPath, ".lock")),
	)
}

// readOldBase returns the guest's old journal. It is current if the guest is as that release's last sync left it.
func (p *pair) readOldBase() (old past, current bool, err error) {
	journal, err := p.guest.Recall(agent.OldRecord)
	if err != nil || len(journal) == 0 {
		return past{}, false, err
	}
	id, err := p.guest.Recall(agent.OldPair)
	word, _, _ := strings.Cut(string(id), " ")
	current = slices.Contains(p.OldIDs, word) || len(p.OldIDs) == 0 && p.set.Store.wasSyncedBefore(p.Guest)
	return parseOldJournal(string(journal)), current, err
}

// parseOldJournal reads batches of these lines, from "begin" to "done":
//
//	put file|dir|link|held MODE SIZE MTIME CTIME SUM "NAME"
//	drop "NAME"
func parseOldJournal(text string) past {
	old := past{records: tree.Index[Record]{}, held: map[string]bool{}}
	kinds := map[string]tree.Kind{"file": tree.File, "dir": tree.Dir, "link": tree.Link}
	var batch []func()
	for line := range strings.Lines(text) {
		head, quoted, _ := strings.Cut(strings.TrimSpace(line), ` "`)
		name, _ := strconv.Unquote(`"` + quoted)
		var e tree.Entry
		words := strings.Fields(head)
		switch {
		case head == "begin":
			batch = nil
			continue
		case head == "done":
			for _, apply := range batch {
				apply()
			}
			continue
		case len(words) == 7 && words[0] == "put":
			mode, _ := strconv.ParseUint(words[2], 0, 16)
			sum, _ := hex.DecodeString(words[6])
			e = tree.Entry{Kind: kinds[words[1]], Mode: uint16(mode), Sum: string(sum)}
			if e.HasContent() {
				e.Size, _ = strconv.ParseInt(words[3], 0, 64)
				e.Time, _ = strconv.ParseInt(words[4], 0, 64)
			}
		case head != "drop":
			continue
		}
		if !tree.ValidName(name) {
			continue
		}
		batch = append(batch, func() {
			old.held[name] = head != "drop" && e.Kind == tree.Absent
			if e.Kind == tree.Absent {
				e = tree.Entry{}
			}
			// The guest's time was set only to the second, so it is left unknown.
			inGuest := e
			inGuest.Time = 0
			old.records.Set(name, Record{Host: e, Guest: inGuest})
		})
	}
	return old
}
