package checkpoint

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"

	"devbox/internal/state"
	"devbox/internal/ui"
)

// A checkpoint serves any machine whose chain it matches. It stays for as long as one of those wants it.

// User is a machine of a project's folder, or the throw-away copies of it.
type User struct {
	Dir     string `json:"dir"`
	Machine string `json:"machine"`
	Run     bool   `json:"run,omitempty"`
	// Project is the id that the project had, by which it is known if its folder moves.
	Project string `json:"project,omitempty"`
}

// HasLeft reports whether its folder is no longer there.
func (u User) HasLeft() bool {
	_, err := os.Stat(u.Dir)
	return errors.Is(err, fs.ErrNotExist)
}

// SharesFolder is also true if one's folder has been moved to the other's.
func (u User) SharesFolder(other User) bool {
	return u.Dir == other.Dir || u.Project != "" && u.Project == other.Project && (u.HasLeft() || other.HasLeft())
}

func (u User) is(other User) bool {
	return u.Machine == other.Machine && u.Run == other.Run && u.SharesFolder(other)
}

// speaksFor is true of a machine's own copies too. They do not speak for it.
func (u User) speaksFor(other User) bool {
	other.Run = other.Run && u.Run
	return u.is(other)
}

// For leaves out those that a user has doubted, and puts first those that it has had before.
func For(user User, all []*Checkpoint) []*Checkpoint {
	var own, others []*Checkpoint
	for _, c := range all {
		switch {
		case slices.ContainsFunc(c.Doubters, func(doubter User) bool { return doubter.speaksFor(user) }):
		case slices.ContainsFunc(c.Users, user.is):
			own = append(own, c)
		default:
			others = append(others, c)
		}
	}
	return append(own, others...)
}

// Use notes that a user wants a checkpoint, and puts off its eviction.
func (s Store) Use(ctx context.Context, c *Checkpoint, user User) error {
	defer c.Touch()
	if slices.Contains(c.Users, user) {
		return nil
	}
	return c.update(ctx, s.home, s.task, func(current *Checkpoint) {
		current.Users = append(slices.DeleteFunc(current.Users, user.is), user)
	})
}

// Doubt keeps a checkpoint from a user from now on. Its other users still have it.
func (s Store) Doubt(ctx context.Context, c *Checkpoint, user User) error {
	return c.update(ctx, s.home, s.task, func(current *Checkpoint) {
		current.Users = slices.DeleteFunc(current.Users, user.speaksFor)
		current.Doubters = append(slices.DeleteFunc(current.Doubters, user.is), user)
	})
}

// Release takes users off all checkpoints. It returns those that nobody wants any more, whose images the next sweep
// takes, and counts those that stay for others.
func Release(ctx context.Context, home state.Home, task *ui.Task, leaves func(User) bool) (forgotten []*Checkpoint, stay int, err error) {
	all, err := All(home)
	for _, c := range all {
		if !slices.ContainsFunc(c.Users, leaves) {
			continue
		}
		if err := c.update(ctx, home, task, func(current *Checkpoint) { current.Users = slices.DeleteFunc(current.Users, leaves) }); err != nil {
			return nil, 0, err
		}
		if len(c.Users) > 0 {
			stay++
		}
	}
	if err != nil {
		return nil, 0, err
	}
	forgotten, err = forgetWithTheirMoments(all, func(c *Checkpoint) bool { return len(c.Users) == 0 && !c.IsWarmImage() })
	return forgotten, stay, err
}

// Forget drops the checkpoints that unwanted picks, on every hypervisor. The next sweep takes their images.
func Forget(home state.Home, unwanted func(*Checkpoint) bool) (forgotten []*Checkpoint, err error) {
	all, err := All(home)
	if err != nil {
		return nil, err
	}
	return forgetWithTheirMoments(all, unwanted)
}

func forgetWithTheirMoments(all []*Checkpoint, unwanted func(*Checkpoint) bool) ([]*Checkpoint, error) {
	forgotten := withTheirMoments(all, unwanted)
	for _, c := range forgotten {
		if err := c.forget(); err != nil {
			return nil, err
		}
	}
	return forgotten, nil
}

// withTheirMoments adds to those that are picked the ones that were saved with them, which are of no use alone.
func withTheirMoments(all []*Checkpoint, picks func(*Checkpoint) bool) []*Checkpoint {
	picked := slices.DeleteFunc(slices.Clone(all), func(c *Checkpoint) bool { return !picks(c) })
	return slices.DeleteFunc(slices.Clone(all), func(c *Checkpoint) bool {
		return !slices.ContainsFunc(picked, func(p *Checkpoint) bool { return p == c || p.Chain.IsOfLab() && p.Moment == c.Moment })
	})
}
