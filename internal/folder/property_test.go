package folder

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// story is a random history of one two-way folder. Each write has a content of its own, so a content can be traced.
type story struct {
	*rig
	random *rand.Rand
	writes int
	// precious holds the contents that the user has not overwritten or deleted on either side, nor discarded by a restore.
	precious    map[string]bool
	hasSnapshot bool
	// guestIsNew lasts from a restore or rebuild until a sync has ended.
	guestIsNew bool
	log        []string
}

// TestTwoWayLosesNothing runs seeded stories. `-run 'LosesNothing/^17$'` repeats one, and FOLDER_SEEDS=N runs more.
func TestTwoWayLosesNothing(t *testing.T) {
	seeds := 16
	if n, err := strconv.Atoi(os.Getenv("FOLDER_SEEDS")); err == nil {
		seeds = n
	}
	for seed := range seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			s := &story{rig: newRig(t, []string{"dash", "busybox"}[seed%2]), random: rand.New(rand.NewPCG(uint64(seed), 0)), precious: map[string]bool{}}
			t.Cleanup(func() {
				if t.Failed() {
					t.Log(strings.Join(s.log, "\n"))
				}
			})
			s.twoWay(`:`)
			for range 120 {
				s.step()
			}
			s.settle()
		})
	}
}

func (s *story) notef(format string, args ...any) {
	s.log = append(s.log, fmt.Sprintf(format, args...))
}

func (s *story) step() {
	switch n := s.random.IntN(100); {
	case n < 35:
		s.edit("host", s.Host)
	case n < 70:
		s.edit("guest", s.Guest)
	case n < 80:
		s.syncAndCheck("sync")
	case n < 90:
		if n%2 == 0 {
			s.cutAt = 1 + s.random.Int64N(1<<(7+s.random.IntN(7)))
		} else {
			s.cutOutputAt = 1 + s.random.Int64N(1<<(7+s.random.IntN(7)))
		}
		s.syncAndCheck(fmt.Sprintf("sync, killed after %d bytes in or %d out", s.cutAt, s.cutOutputAt))
		s.cutAt, s.cutOutputAt = 0, 0
	case n < 92:
		s.Force = true
		s.syncAndCheck("sync -f")
		s.Force = false
	case n < 95:
		s.notef("snapshot")
		s.snapshot()
		s.hasSnapshot = true
	case n < 98 && s.hasSnapshot:
		s.notef("restore")
		s.forget()
		s.byTheUser(s.Guest, s.restore, false)
		s.guestIsNew = true
	case n >= 98:
		s.Last = true
		s.syncAndCheck("last sync")
		s.Last = false
		s.notef("rebuild")
		s.onHost(`rm -rf ../cache ../home/.local ../home/guest*`)
		s.inGuest(`:`)
		s.hasSnapshot, s.guestIsNew = false, true
		s.check()
	}
}

func (s *story) name(root string) string {
	for range 1 + s.random.IntN(3) {
		root += "/" + string(rune('a'+s.random.IntN(3)))
		if info, err := os.Lstat(root); err == nil && info.Mode()&fs.ModeSymlink != 0 {
			break
		}
	}
	return root
}

// edit does one thing that a user might. Many fail, as a file is where a folder is needed.
func (s *story) edit(side, root string) {
	a, b := s.name(root), s.name(root)
	s.writes++
	content := fmt.Sprintf("%s%06d", side[:1], s.writes) // One size for all gives a sync no easy sign.
	what := []string{"write", "write", "write", "write", "write", "replace", "rename", "rename", "delete", "link", "chmod"}[s.random.IntN(11)]
	s.notef("%s: %s %s %s (%s)", side, what, a[len(root):], b[len(root):], content)
	s.byTheUser(root, func() {
		_ = os.MkdirAll(filepath.Dir(a), 0o755)
		info, err := os.Lstat(a)
		isFile := err == nil && info.Mode().IsRegular()
		switch {
		case what == "write" && (isFile || err != nil), what == "replace" && os.RemoveAll(a) == nil:
			if os.WriteFile(a, []byte(content), 0o644) == nil {
				s.precious[content] = true
			}
		case what == "rename":
			_ = os.Rename(a, b)
		case what == "delete":
			_ = os.RemoveAll(a)
		case what == "link":
			_ = os.Symlink(content, a)
		case what == "chmod" && isFile:
			_ = os.Chmod(a, info.Mode()^0o111)
		}
	}, true)
	if root == s.Guest {
		must(s.t, ownLike(root, s.home))
	}
}

// byTheUser gives up the contents that work takes from a side. Unless it is meant for both, the other side must keep its own.
func (s *story) byTheUser(root string, work func(), forBoth bool) {
	before := holds(root)
	work()
	after := holds(root)
	if !forBoth {
		after = holds(s.Host, s.Guest, s.RescueDir)
	}
	maps.DeleteFunc(s.precious, func(content string, _ bool) bool { return before[content] && !after[content] })
	if !forBoth {
		// A rename that the restore has undone may leave a content only where the host has deleted it.
		onHost := holds(s.Host, s.RescueDir)
		maps.DeleteFunc(s.precious, func(content string, _ bool) bool { return !onHost[content] })
	}
}

func (s *story) syncAndCheck(what string) {
	hostBefore := describe(s.Host, false)
	result, err := s.Sync.Run(s.t.Context(), s.rig)
	s.notef("%s: %s (%v)", what, summary(result), err)
	mass, stopped := errors.AsType[*MassDeletion](err)
	if err != nil && !stopped && s.cutAt+s.cutOutputAt == 0 {
		s.t.Fatal(err)
	}
	if (s.guestIsNew || stopped) && describe(s.Host, false) != hostBefore {
		s.t.Fatal("the host was changed")
	}
	// A kill may come after the last thing that a pass had to do.
	s.guestIsNew = s.guestIsNew && err != nil && s.cutAt+s.cutOutputAt > 0 && s.isUnpaired()
	s.check()
	if stopped && s.random.IntN(2) == 0 {
		s.MayDelete = mass.Files
		s.syncAndCheck("sync, agreed")
		s.MayDelete = 0
	}
}

func (s *story) isUnpaired() bool {
	pairs, err := ReadPairs(s.CacheDir)
	must(s.t, err)
	return len(pairs.files) == 0 || len(pairs.files[0].IDs) == 0
}

func (s *story) check() {
	kept := holds(s.Host, s.Guest, s.RescueDir)
	for content := range s.precious {
		if !kept[content] {
			s.t.Fatalf("%s is lost", content)
		}
	}
}

// settle requires that `sync -f` ends all conflicts, and leaves the guest with all that the host has.
func (s *story) settle() {
	s.Force = true
	s.syncAndCheck("sync -f")
	s.syncAndCheck("sync -f")
	s.Force = false
	result := s.want("")
	host, guest := describeContents(s.Host), describeContents(s.Guest)
	if missing := without(host, guest); missing != "" || host != guest && !result.HasHeld {
		s.t.Fatalf("the host holds\n%s\nthe guest holds\n%s", host, guest)
	}
}

// describeContents is describe without times, which do not follow a rename of equal files.
func describeContents(root string) string {
	var text strings.Builder
	for line := range strings.Lines(describe(root, false)) {
		if f := strings.Fields(line); len(f) == 4 {
			line = fmt.Sprintln(f[0], f[1], f[3])
		}
		text.WriteString(line)
	}
	return text.String()
}
