package round

import (
	"errors"
	"io/fs"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round/clients"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

// queuedGrace is how long after its quorum the first round of a life waits for workers that have
// not started yet.
const queuedGrace = 30 * time.Second

// due reports whether the round may close now. If only time stands in the way, again says when to ask next.
func (in *Inbox) due(s *record.State) (due bool, again time.Time, err error) {
	reported, selected := in.Progress()
	if reported == selected || reported < clients.Quorum(&in.run.Spec, selected) {
		return reported == selected, again, nil
	}
	live, queued, err := in.owed(s)
	if err != nil {
		return false, again, err
	}
	grace := in.run.Spec.Federate.Grace
	switch {
	case !live && (!queued || !s.Rounds.First):
		return true, again, nil
	case !live && (grace == nil || grace.D() > queuedGrace):
		grace = new(spec.Duration(queuedGrace))
	case grace == nil:
		return false, again, nil
	}
	since, err := in.quorateSince()
	again = since.Add(grace.D())
	return err == nil && !in.run.Home.Now().Before(again), again, err
}

// owed reports whether a live worker still owes an update, and if not, whether a queued one does.
// It stops at the first live one, so that it seldom reads more than one worker.
func (in *Inbox) owed(s *record.State) (live, queued bool, err error) {
	r, owing := in.run, in.Owing()
	ranks := owing
	if clients.Pooled(&r.Spec) {
		ranks = make([]int, r.Spec.Group(r.Spec.Federate.Group).Count)
		for i := range ranks {
			ranks[i] = i
		}
	}
	for _, rank := range ranks {
		w, err := in.worker(rank)
		if err != nil {
			return false, false, err
		}
		switch phase, _ := r.Standing(s, record.WorkerID{Group: r.Spec.Federate.Group, Rank: rank}, w.Value); phase {
		case record.Pending:
			queued = true
		case record.Running:
			for _, client := range owing {
				if (clients.Pooled(&r.Spec) || client == rank) && clients.Allowed(&r.Spec, client, clients.PlaceOf(w.Value.Last())) {
					return true, false, nil
				}
			}
		}
	}
	return false, queued, nil
}

func (in *Inbox) quorateSince() (since time.Time, err error) {
	if !in.quorum {
		since = in.run.Home.Now()
		if err := in.publish("quorum", since); !errors.Is(err, fs.ErrExist) {
			return since, err
		}
	}
	err = in.read("quorum", &since)
	if errors.Is(err, store.ErrDamaged) {
		return time.Time{}, nil
	}
	return since, err
}
