package reconcile

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

// FirstState is the state of a run that has just been submitted on host, but for its rounds.
func FirstState(r *record.Run, host string, now time.Time) *record.State {
	s := &record.State{Since: now, Host: host, Groups: map[string]*record.Group{}, Budget: r.Burst().Budget}
	for _, g := range r.Spec.Groups {
		s.Groups[g.Name] = &record.Group{}
	}
	s.Enter(now, record.Initializing, "submitted")
	return s
}

// Cancel returns the state after the user has cancelled a group with the rest of its gang, or with
// an empty group the whole run. signal is what its commands are to get.
func Cancel(r *record.Run, before *record.State, group string, signal int, now time.Time) *record.State {
	s := before.Clone()
	wholeRun := group == ""
	for _, g := range r.Spec.Groups {
		progress := s.Groups[g.Name]
		inGang := !wholeRun && slices.ContainsFunc(r.Gang(group), func(member *spec.Group) bool { return member.Name == g.Name })
		if progress.Ended() || !wholeRun && !inGang {
			continue
		}
		progress.Signal = signal
		if inGang {
			progress.Outcome, progress.Reason = record.Aborted, g.Name+" was cancelled"
			s.Log(now, "group", "%s", progress.Reason)
		}
	}
	if wholeRun {
		s.Enter(now, record.Aborted, "cancelled")
	}
	return s
}

// Resumption is what the user asks of a resume. A zero field leaves the run's own value.
type Resumption struct {
	Rounds int
	Budget float64
	// Host is where the user is, and so where local workers will run.
	Host string
	// Revision, if set, is the record that the new life goes by.
	Revision *record.Run
}

// Resume returns the first state of a run's next life, or why it can have none. What has finished stays finished.
func Resume(r *record.Run, before *record.State, ask Resumption, now time.Time) (*record.State, error) {
	ask = ask.withRevisedTotals(before)
	if err := cmp.Or(resumable(r, before, ask), ask.keepsFinishedWork(r, before)); err != nil {
		return nil, err
	}
	s := before.Clone()
	s.Life++
	if ask.Revision != nil {
		s.Revision = ask.Revision.Revision
		s.Suspects = nil // the spec that they failed with has changed
	}
	s.Phase, s.Reason = record.Initializing, "resumed"
	s.Clean = false
	s.Host = ask.Host
	s.Since, s.Started, s.Ended = now, time.Time{}, time.Time{}
	s.Notices = slices.DeleteFunc(s.Notices, func(n *record.Notice) bool { return n.Done })
	if ask.Budget > 0 {
		s.Budget = ask.Budget
	}
	moreRounds := s.Rounds != nil && ask.Rounds > s.Rounds.Committed()
	if s.Rounds != nil {
		s.Rounds.Target = cmp.Or(ask.Rounds, s.Rounds.Target)
		s.Rounds.First = true
		s.Rounds.Output.Failure = ""
		s.Rounds.Opened = now
	}
	for name, g := range s.Groups {
		if g.Outcome != record.Finished || moreRounds && !r.Batch(name) || ask.addsWork(r, name) {
			s.Groups[name] = &record.Group{}
		}
	}
	s.Log(now, "resumed", "%s", ask.account(r))
	return s, nil
}

func resumable(r *record.Run, s *record.State, ask Resumption) error {
	rounds := ask.Rounds
	modelsRemoved := s.Rounds != nil && s.Rounds.Newest() != nil && s.Rounds.Newest().File == ""
	nothingToDo := s.Phase == record.Finished && rounds == 0 && !ask.addsAnyWork(r)
	switch {
	case !s.Phase.Ended():
		return fmt.Errorf("run %s is still %s", r.ID, s.Phase)
	case !s.Clean:
		return fmt.Errorf("run %s is still being cleaned up; try again when `fedsub wait` returns", r.ID)
	case s.Packer != "":
		return fmt.Errorf("run %s has just been packed by `fedsub gc`; try again, or first run `fedsub gc --unpack %[1]s`", r.ID)
	case modelsRemoved:
		return fmt.Errorf("`fedsub gc --models` has removed the models of run %s, so there is nothing to continue from", r.ID)
	case rounds > 0 && s.Rounds == nil:
		return fmt.Errorf("run %s has no rounds", r.ID)
	case rounds > 0 && rounds <= s.Rounds.Committed():
		return fmt.Errorf("run %s has done %d rounds, and --rounds is the new total, so it must be more", r.ID, s.Rounds.Committed())
	case nothingToDo && s.Rounds != nil:
		return fmt.Errorf("run %s has finished; --rounds %d would extend it", r.ID, 2*s.Rounds.Committed())
	case nothingToDo:
		return fmt.Errorf("run %s has finished, so there is nothing to run again", r.ID)
	}
	return nil
}
