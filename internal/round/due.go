package round

import (
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round/clients"
	"github.com/fedsub/fedsub/internal/round/closing"
	"github.com/fedsub/fedsub/internal/store"
)

// due finds out what package closing needs to know, and returns its decision.
func (in *Inbox) due(s *record.State) (closing.Decision, error) {
	decide := closing.Decide
	if in.scores {
		decide = func(f closing.Facts, now time.Time) closing.Decision { return closing.DecideScoring(f, in.model, now) }
	}
	facts := closing.Facts{Spec: &in.run.Spec, Rounds: s.Rounds}
	facts.Reported, facts.Selected = in.Progress()
	for {
		var err error
		switch decision := decide(facts, in.run.Home.Now()); decision.Needs {
		case closing.FactOwed:
			facts.Owed = new(closing.Owed)
			*facts.Owed, err = in.owed(s)
			if err == nil && in.hasQuorumFile {
				facts.QuorumSince, err = in.quorumSince()
			}
		case closing.FactUpdates:
			facts.Updates = new(int)
			*facts.Updates, err = in.countUpdates(clients.Quorum(facts.Spec, facts.Selected))
		case closing.FactQuorumSince:
			facts.QuorumSince, err = in.quorumSince()
		default:
			return decision, nil
		}
		if err != nil {
			return closing.Decision{}, err
		}
	}
}

// owed stops at the first live worker that owes an update, so that it seldom reads more than one.
func (in *Inbox) owed(s *record.State) (closing.Owed, error) {
	r, owing := in.run, in.Owing()
	pooled := clients.Pooled(&r.Spec)
	owed := closing.ByNobody
	for _, id := range record.Members(r.Spec.Group(r.Spec.Federate.Group)) {
		mayTrain := owing
		if !pooled {
			if _, owes := slices.BinarySearch(owing, id.Rank); !owes {
				continue
			}
			mayTrain = []int{id.Rank}
		}
		worker, err := r.Worker(id).Read()
		if err != nil {
			return owed, err
		}
		switch phase, _ := r.Standing(s, id, worker.Value); phase {
		case record.Pending:
			owed = closing.ByQueuedWorker
		case record.Running:
			place := clients.PlaceOf(worker.Value.Last())
			if slices.ContainsFunc(mayTrain, func(client int) bool { return clients.Allowed(&r.Spec, client, place) }) {
				return closing.ByLiveWorker, nil
			}
		}
	}
	return owed, nil
}

// countUpdates counts the reports that have samples, and stops at enough.
func (in *Inbox) countUpdates(enough int) (count int, err error) {
	for _, client := range in.reported() {
		u, err := in.update(client)
		// A damaged report counts, so that closing goes on to find it and has the client trained again.
		damaged := errors.Is(err, store.ErrDamaged)
		if err != nil && !damaged {
			return 0, err
		}
		if damaged || u.File != "" {
			count++
		}
		if count == enough {
			break
		}
	}
	return count, nil
}

// quorumSince returns the time that the first process to find the quorum wrote down.
func (in *Inbox) quorumSince() (*time.Time, error) {
	since := in.run.Home.Now()
	if !in.hasQuorumFile {
		if err := in.publish("quorum", since); !errors.Is(err, fs.ErrExist) {
			return &since, err
		}
	}
	err := in.read("quorum", &since)
	if errors.Is(err, store.ErrDamaged) {
		return &time.Time{}, nil
	}
	return &since, err
}
