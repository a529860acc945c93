package sim

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/backend/backendtest"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

// subject is a world without faults, which runs whenever the test's own process waits.
func subject(t *testing.T, kind string) (*world, backendtest.Subject) {
	w := newWorld(1, Options{})
	t.Cleanup(w.shutDown)
	// The suite is the only tick, and it takes a job through its life by hand.
	w.weather, w.check = weather{calm: true, queue: time.Second}, func() {}
	const day = spec.Duration(24 * time.Hour)
	w.config.HeartbeatTimeout, w.config.Vast.PollInterval, w.config.Vast.Lease = day, day, day
	w.build()
	a := w.newProcess(w.login, "test").open(true)
	specs, err := spec.Parse("job.yaml", []byte("{command: work, count: 2, burst: {budget: 1}}"), "/", spec.Options{})
	if err != nil {
		t.Fatal(err)
	}
	r := &store.Run{Run: record.Run{ID: "contract", Spec: specs[0], Config: w.config}}
	r.Spec.Backend = kind
	if err := a.Add(t.Context(), r, nil); err != nil {
		t.Fatal(err)
	}
	w.runs = []*run{{Run: &store.Run{Home: w.home, Run: record.Run{ID: r.ID, Spec: r.Spec}}, pace: 100 * time.Hour}}
	return w, backendtest.Subject{Backend: a.Backends[kind], Kind: kind, Run: r, Held: kind != spec.Local, Working: func(job *record.Job) bool {
		return slices.ContainsFunc(w.processes, func(p *process) bool { return strings.HasSuffix(p.role, fmt.Sprint("/job", job.N)) })
	}}
}

func during(until *time.Duration) func() {
	*until = never
	return func() { *until = 0 }
}

func loseAnswer(w *world) func() func() {
	return func() func() {
		w.weather.mishaps, w.weather.unclear, w.weather.arrives = 1, 1, 1
		return func() {}
	}
}

func TestSlurmStandIn(t *testing.T) {
	backendtest.Run(t, func(t *testing.T) backendtest.Subject {
		w, s := subject(t, spec.Slurm)
		s.Outage = func() func() {
			w.cluster.downUntil = w.now + time.Minute
			return func() {}
		}
		s.LoseAnswer = loseAnswer(w)
		s.Refusals = map[error]func(*record.Job) func(){backend.ErrLater: func(*record.Job) func() { return during(&w.cluster.fullUntil) }}
		return s
	})
}

func TestVastStandIn(t *testing.T) {
	backendtest.Run(t, func(t *testing.T) backendtest.Subject {
		w, s := subject(t, spec.Vast)
		offers := int64(0)
		s.Offer = func() record.Remote { offers++; return record.Remote{Offer: offers, Rate: 1} }
		s.Outage, s.LoseAnswer = func() func() { return during(&w.market.downUntil) }, loseAnswer(w)
		s.Refusals = map[error]func(*record.Job) func(){backend.ErrTaken: func(*record.Job) func() {
			w.weather.takenOffers = 1
			return func() {}
		}}
		return s
	})
}

func TestLocalStandIn(t *testing.T) {
	backendtest.Run(t, func(t *testing.T) backendtest.Subject {
		_, s := subject(t, spec.Local)
		return s
	})
}

func TestHostsStandIn(t *testing.T) {
	backendtest.Run(t, func(t *testing.T) backendtest.Subject {
		_, s := subject(t, spec.SSH)
		slot := 0
		s.Offer = func() record.Remote { slot++; return record.Remote{Host: ownHost, Slot: slot} }
		s.Leave = func(job *record.Job) { job.Remote.Over = true }
		return s
	})
}
