package agent

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"devbox/internal/tree"
)

// folder is one that the host has opened.
type folder struct {
	tree  *tree.Tree
	state *folderState
}

func (f *folder) close() {
	f.tree.Close()
	f.state.close()
}

func (f *folder) answer(r request) (answer reply, err error) {
	switch r.Call {
	case callChanges:
		answer.Items, err = f.tree.Changes(r.Deep)
	case callLook:
		answer.Items, err = f.tree.Look(r.Names, r.Deep)
	case callSkip:
		err = f.tree.Skip(r.Names)
	case callSums:
		answer.Outcomes, err = f.tree.Sums(r.Names)
	case callRead:
		answer.Outcomes, err = f.tree.Read(r.Parts)
	case callApply:
		answer.Outcomes, err = f.tree.Apply(r.Batch)
	case callReown:
		err = f.tree.Reown(r.Owner)
	case callHasWriters:
		answer.Yes = f.tree.HasWriters()
	case callRemember:
		err = f.state.remember(r.Memo)
	case callRecall:
		answer.Data, err = f.state.recall(r.Recall)
	default:
		err = fmt.Errorf("there is no call %d", r.Call)
	}
	return answer, err
}

func (s *Server) open(guestPath string, o Opening) (opened Opened, err error) {
	path := filepath.Join(s.Root, guestPath)
	stateDir := filepath.Join(s.Root, s.Home, tree.GuestState, "sync", o.Key)
	opened.Owner, opened.Unknown = s.ownerOf(o)
	if opened.Owner != s.User && os.Geteuid() != 0 {
		return Opened{Refusal: NeedsRoot}, nil
	}
	made, refusal, err := s.claim(path, opened.Owner, hasState(stateDir))
	if errors.Is(err, fs.ErrPermission) {
		refusal, err = NeedsRoot, nil
	}
	if refusal != 0 || err != nil {
		return Opened{Refusal: refusal}, err
	}
	filter, err := tree.NewFilter(o.Exclude)
	if err != nil {
		return opened, err
	}
	filter.Skip(o.Skip)
	f := &folder{}
	options := tree.Options{Filter: filter, Writer: o.Key, Owner: &opened.Owner, HideMounts: true, InPlace: true}
	if f.tree, err = tree.Open(path, options); err != nil {
		return opened, err
	}
	if f.state, err = s.openState(stateDir, f.tree); err != nil {
		f.tree.Close()
		return opened, err
	}
	if o.Watch {
		f.tree.Watch(func() { s.notify(FilesChanged) })
	}
	s.folders[guestPath] = f
	opened.Mark, opened.Exchanged = f.state.found(made)
	return opened, nil
}

func (s *Server) ownerOf(o Opening) (owner tree.Owner, unknown string) {
	owner = s.User
	if o.Owner != "" {
		if id, err := strconv.Atoi(o.Owner); err == nil {
			owner.User = id
		} else if u, err := user.Lookup(o.Owner); err == nil {
			owner = OwnerOf(u)
		} else {
			unknown = o.Owner
		}
	}
	if o.Group != "" {
		if id, err := strconv.Atoi(o.Group); err == nil {
			owner.Group = id
		} else if g, err := user.LookupGroup(o.Group); err == nil {
			owner.Group, _ = strconv.Atoi(g.Gid)
		} else {
			unknown = cmp.Or(unknown, o.Group)
		}
	}
	return owner, unknown
}

// OwnerOf returns a user's ids.
func OwnerOf(u *user.User) (owner tree.Owner) {
	owner.User, _ = strconv.Atoi(u.Uid) // they are numbers on Linux
	owner.Group, _ = strconv.Atoi(u.Gid)
	return owner
}

// claim makes a folder, or takes over an empty one. One with someone else's files may be /etc, and is refused.
func (s *Server) claim(path string, owner tree.Owner, known bool) (made bool, refusal Refusal, err error) {
	var st unix.Stat_t
	switch err := unix.Stat(path, &st); {
	case errors.Is(err, unix.ENOENT):
		if err := s.makeFolders(path, 0o755); err != nil {
			return false, 0, err
		}
		return true, 0, os.Chown(path, owner.User, owner.Group)
	case errors.Is(err, unix.ENOTDIR), err == nil && st.Mode&unix.S_IFMT != unix.S_IFDIR:
		return false, NotAFolder, nil
	case err != nil:
		return false, 0, &fs.PathError{Op: "stat", Path: path, Err: err}
	case known || int(st.Uid) == owner.User || st.Mode&unix.S_IWOTH != 0:
		return false, 0, nil
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return false, 0, err
	}
	if !slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() != "lost+found" }) {
		return false, 0, os.Chown(path, owner.User, owner.Group)
	}
	if int(st.Uid) != s.User.User && (st.Mode&unix.S_IWGRP == 0 || !s.isInGroup(int(st.Gid))) {
		return false, NotTheUsers, nil
	}
	return false, 0, nil
}

func (s *Server) isInGroup(group int) bool {
	u, err := user.LookupId(strconv.Itoa(s.User.User))
	if err != nil {
		return false
	}
	groups, _ := u.GroupIds()
	return slices.Contains(groups, strconv.Itoa(group))
}

// makeFolders gives the SSH user those that it makes in a folder of that user's.
func (s *Server) makeFolders(path string, mode fs.FileMode) error {
	var above unix.Stat_t
	if unix.Stat(path, &above) == nil {
		return nil
	}
	if err := s.makeFolders(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := os.Mkdir(path, mode); err != nil {
		return err
	}
	if unix.Stat(filepath.Dir(path), &above) == nil && int(above.Uid) == s.User.User {
		return os.Chown(path, s.User.User, s.User.Group)
	}
	return nil
}
