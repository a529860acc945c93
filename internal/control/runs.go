package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// ErrMisuse means that what the user asked for makes no sense as things stand.
var ErrMisuse = errors.New("nothing was changed")

func firstState(r *store.Run, now time.Time) record.State {
	s := record.State{Since: now, Host: r.Home.Self.Host, Groups: map[string]*record.Group{}, Budget: r.Burst().Budget}
	for _, g := range r.Spec.Groups {
		s.Groups[g.Name] = &record.Group{}
	}
	s.Enter(now, record.Initializing, "submitted")
	return s
}

// Add records a run, with its first model if the spec names one. The next tick starts it.
func (c *Controller) Add(ctx context.Context, r *store.Run, env []string) error {
	if err := errors.Join(c.Home.Sync(), c.makeLockDir()); err != nil {
		return err
	}
	r.Home, r.Created, r.Host = c.Home, c.Home.Now(), c.Home.Self.Host
	return c.Home.Add(r, env, func(s *record.State) (err error) {
		*s = firstState(r, r.Created)
		if r.Spec.Federate != nil {
			s.Rounds, err = c.closer(r).Begin(ctx)
		}
		return err
	})
}

// Cancel aborts a run, or one of its groups with its gang. Ticks then see to it that the jobs end.
func (c *Controller) Cancel(ctx context.Context, r *store.Run, group string, signal int) error {
	if group != "" && r.Spec.Group(group) == nil {
		return fmt.Errorf("run %s has no group %q; %w", r.ID, group, ErrMisuse)
	}
	_ = c.Home.Sync() // only the stamps are at stake
	s, err := r.Change(func(s *record.State) error {
		now := c.Home.Now()
		for _, g := range r.Spec.Groups {
			gs := s.Groups[g.Name]
			named := group != "" && slices.ContainsFunc(r.Gang(group), func(member *spec.Group) bool { return member.Name == g.Name })
			if gs.Outcome == "" && (named || group == "") {
				gs.Signal = signal
			}
			if gs.Outcome == "" && named {
				gs.Outcome, gs.Reason = record.Aborted, g.Name+" was cancelled"
				s.Log(now, "group", "%s", gs.Reason)
			}
		}
		if group == "" {
			s.Enter(now, record.Aborted, "cancelled")
		}
		return nil
	})
	if !sys.Full(err) || group != "" {
		return err
	}
	// There is no room to say so, but the jobs can still be ended. A later tick sees that as a scancel.
	for _, job := range s.Jobs {
		if b := c.backendFor(r, job.Backend); b != nil && job.ID != "" {
			err = errors.Join(err, b.Cancel(ctx, r, job))
		}
	}
	return fmt.Errorf("its jobs were told to end, but that could not be recorded; cancel again when there is room: %w", err)
}

// Resume starts a new life of a run that has ended and been cleaned up. What has finished stays
// finished. rounds and budget, if not zero, replace the run's.
func (c *Controller) Resume(r *store.Run, rounds int, budget float64) error {
	if err := c.Home.Sync(); err != nil {
		return err
	}
	before, err := r.State().Read()
	if err != nil {
		return err
	}
	if err := resumable(r, before.Value, rounds); err != nil {
		return fmt.Errorf("%w; %w", err, ErrMisuse)
	}
	life := before.Value.Life + 1
	if err := c.Home.Activate(r.ID, life); err != nil {
		return err
	}
	_, err = r.Change(func(s *record.State) error {
		if s.Life >= life {
			return nil // someone else has just resumed it
		} else if err := resumable(r, s, rounds); err != nil {
			return err
		}
		now := c.Home.Now()
		s.Life, s.Phase, s.Reason, s.Clean = life, record.Initializing, "resumed", false
		s.Host, s.Since, s.Started, s.Ended = c.Home.Self.Host, now, time.Time{}, time.Time{}
		s.Notices = slices.DeleteFunc(s.Notices, func(n *record.Notice) bool { return n.Done })
		if budget > 0 {
			s.Budget = budget
		}
		extended := false
		if s.Rounds != nil {
			extended = rounds > s.Rounds.Committed()
			s.Rounds.Target, s.Rounds.First, s.Rounds.Opened = cmp.Or(rounds, s.Rounds.Target), true, now
		}
		for name, g := range s.Groups {
			if g.Outcome != record.Finished || extended && !r.Batch(name) {
				s.Groups[name] = &record.Group{}
			}
		}
		s.Log(now, "resumed", "what has not finished runs again")
		return nil
	})
	return err
}

func resumable(r *store.Run, s *record.State, rounds int) error {
	switch {
	case !s.Phase.Ended():
		return fmt.Errorf("run %s is still %s", r.ID, s.Phase)
	case !s.Clean:
		return fmt.Errorf("run %s is still being cleaned up; try again when `fedsub wait` returns", r.ID)
	case s.Rounds != nil && s.Rounds.Newest() != nil && s.Rounds.Newest().File == "":
		return fmt.Errorf("`fedsub gc --models` has removed the models of run %s, so there is nothing to continue from", r.ID)
	case rounds > 0 && s.Rounds == nil:
		return fmt.Errorf("run %s has no rounds", r.ID)
	case rounds > 0 && rounds <= s.Rounds.Committed():
		return fmt.Errorf("run %s has done %d rounds, and --rounds is the new total, so it must be more", r.ID, s.Rounds.Committed())
	case s.Phase == record.Finished && rounds == 0 && s.Rounds != nil:
		return fmt.Errorf("run %s has finished; --rounds %d would extend it", r.ID, 2*s.Rounds.Committed())
	case s.Phase == record.Finished && rounds == 0:
		return fmt.Errorf("run %s has finished, so there is nothing to run again", r.ID)
	}
	return nil
}
