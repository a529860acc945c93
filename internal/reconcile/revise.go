package reconcile

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

// SpecAsItStands is a run's spec with the totals that earlier resumes have put in its state alone.
func SpecAsItStands(r *record.Run, s *record.State) spec.Spec {
	current := r.Spec
	if current.Federate != nil {
		current.Federate = new(*current.Federate)
		current.Federate.Rounds = s.Rounds.Target
	}
	if current.Burst != nil {
		current.Burst = new(*current.Burst)
		current.Burst.Budget = s.Budget
	}
	return current
}

// withRevisedTotals takes the rounds and the budget from the revision, unless their flags give them.
func (ask Resumption) withRevisedTotals(s *record.State) Resumption {
	if ask.Revision == nil {
		return ask
	}
	if f := ask.Revision.Spec.Federate; f != nil && f.Rounds != s.Rounds.Target {
		ask.Rounds = cmp.Or(ask.Rounds, f.Rounds)
	}
	ask.Budget = cmp.Or(ask.Budget, ask.Revision.Burst().Budget)
	return ask
}

// addsWork reports that the revision gives a batch group more workers. The group is then no longer finished.
func (ask Resumption) addsWork(r *record.Run, group string) bool {
	return ask.Revision != nil && r.Batch(group) && ask.Revision.Spec.Group(group).Count > r.Spec.Group(group).Count
}

func (ask Resumption) addsAnyWork(r *record.Run) bool {
	return slices.ContainsFunc(r.Spec.Groups, func(g spec.Group) bool { return ask.addsWork(r, g.Name) })
}

// keepsFinishedWork refuses new workers whose results finished work would have needed.
func (ask Resumption) keepsFinishedWork(r *record.Run, s *record.State) error {
	for _, g := range r.Spec.Groups {
		if s.Groups[g.Name].Outcome != record.Finished {
			continue
		}
		if g.Gang != "" && ask.addsWork(r, g.Name) {
			return fmt.Errorf("count: the gang %s has finished, and its workers run only together; submit anew", g.Gang)
		}
		for _, earlier := range r.Before(g.Name) {
			if ask.addsWork(r, earlier) {
				return fmt.Errorf("count: %s comes after %s, and has finished without its new workers; submit anew", g.Name, earlier)
			}
		}
	}
	return nil
}

// account is the journal's entry for the resume.
func (ask Resumption) account(r *record.Run) string {
	const plain = "what has not finished runs again"
	if ask.Revision == nil {
		return plain
	}
	return plain + "; changed " + record.DescribeChanges(ask.Revision.Changes[len(r.Changes):])
}
