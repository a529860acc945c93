package control

import (
	"context"
	"testing"

	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

func TestARentalThatArrivesAfterItsRunIsSwept(t *testing.T) {
	s := newSite(t)
	r := s.add("run", "backend: vast\nburst: {budget: 9}")
	_, err := r.Change(func(state *record.State) error {
		job := &record.Job{Backend: spec.Vast, Parts: []record.Part{{Group: "main", Ranks: []int{0}}}, Remote: &record.Remote{}}
		state.Add(job, s.Home.Now())
		job.MarkUnanswered(s.Home.Now())
		return nil
	})
	s.must(err)
	s.must(s.tick("run"))
	// The run is gone, the ledger knows of no rental, and the next listing is due.
	s.must(r.Remove())
	s.Config.Vast.PollInterval = 1
	late := &lateRental{name: s.Home.JobName("run", 1)}
	s.Backends[spec.Vast] = late
	s.must(s.Tick(t.Context(), Scope{}))
	if !late.destroyed {
		t.Error("the rental goes on billing")
	}
}

type lateRental struct {
	idleBackend
	name      string
	destroyed bool
}

func (l *lateRental) List(context.Context, backend.Query) ([]listing.Seen, error) {
	return []listing.Seen{{ID: "9", Name: l.name, Stage: listing.Queued}}, nil
}

func (l *lateRental) Cancel(context.Context, *store.Run, *record.Job) error {
	l.destroyed = true
	return nil
}
