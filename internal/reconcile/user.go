package reconcile

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round/closing"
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

// Finish returns the state after the user has ended training with the newest model, or why that cannot be.
func Finish(r *record.Run, before *record.State, now time.Time) (*record.State, error) {
	switch {
	case before.Rounds == nil:
		return nil, fmt.Errorf("run %s has no rounds; `fedsub cancel %[1]s` stops it", r.ID)
	case before.Phase == record.Finished || before.Rounds.Complete():
		return before, nil
	case before.Phase.Ended():
		return nil, fmt.Errorf("run %s has %s; `fedsub resume %[1]s` and then `fedsub finish %[1]s` run its later stages", r.ID, before.Phase)
	case before.Rounds.Committed() == 0:
		return nil, fmt.Errorf("run %s has not trained a round yet, so it has no model to finish with; wait for one, or use `fedsub cancel %[1]s`", r.ID)
	}
	s := before.Clone()
	closing.Stop(s, r.Spec.Federate, closing.StoppedByUser, now)
	if r.Format == 1 { // its agents know no other end than the last round
		s.Rounds.Stopped, s.Rounds.Target = "", s.Rounds.Committed()
	}
	return s, nil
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
	moreRounds := s.Rounds != nil && (ask.Rounds > s.Rounds.Committed() || finishedEarly(before))
	if moreRounds {
		s.Rounds.Stopped, s.Rounds.Plateau.Length = "", 0
	}
	if s.Rounds != nil {
		s.Rounds.Target = cmp.Or(ask.Rounds, s.Rounds.Target)
		s.Rounds.First = true
		s.Rounds.Output.Failure = ""
		s.Rounds.Strategy = record.StrategyProgress{}
		s.Rounds.Opened = now
		trainersRunAgain := s.Groups[r.Spec.Federate.Group].Outcome != record.Finished
		if trainersRunAgain && lacksLastScores(s.Rounds) {
			s.Rounds.Newest().Unscored = true
		}
	}
	if why := closing.WhyPrivacyIsSpent(s.Rounds, cmp.Or(ask.Revision, r).Spec.Federate); why != "" {
		return nil, fmt.Errorf("%s; to spend more, raise it with --set federate.privacy.max_epsilon=EPSILON", why)
	}
	for name, g := range s.Groups {
		if g.Outcome != record.Finished || moreRounds && !r.Batch(name) || ask.addsWork(r, name) {
			s.Groups[name] = &record.Group{}
		}
	}
	s.Log(now, "resumed", "%s", ask.account(r))
	return s, nil
}

// finishedEarly reports a run that has finished with rounds left. One that failed after its stop,
// as in a later stage, is resumed without more training.
func finishedEarly(s *record.State) bool {
	return s.Phase == record.Finished && s.Rounds != nil && s.Rounds.Stopped != ""
}

func resumable(r *record.Run, s *record.State, ask Resumption) error {
	rounds := ask.Rounds
	modelsRemoved := s.Rounds != nil && s.Rounds.Newest() != nil && s.Rounds.Newest().File == ""
	nothingToDo := s.Phase == record.Finished && rounds == 0 && !ask.addsAnyWork(r) && !finishedEarly(s)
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
