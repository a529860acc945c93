package closing

import (
	"cmp"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

var now = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

// round is the truth about an open round of four clients with a quorum of two.
type round struct {
	reported, empty int
	owed            Owed
	// quorumAge is how long ago it reached its quorum.
	quorumAge time.Duration
	grace     *spec.Duration
	first     bool
	// age is how long ago it opened, or opened again. Zero stands for an hour.
	age time.Duration
}

func seconds(n time.Duration) *spec.Duration { return new(spec.Duration(n * time.Second)) }

// decide gives Decide the facts that it asks for, and describes the result.
func (r round) decide() string {
	facts := Facts{
		Spec:   &spec.Spec{Federate: &spec.Federate{Quorum: 2, Grace: r.grace, IdleTimeout: *seconds(900)}},
		Rounds: &record.Rounds{First: r.first, Opened: now.Add(-cmp.Or(r.age, time.Hour))}, Reported: r.reported, Selected: 4,
	}
	for {
		switch decision := Decide(facts, now); {
		case decision.Needs == FactOwed:
			facts.Owed = &r.owed
		case decision.Needs == FactQuorumSince:
			facts.QuorumSince = new(now.Add(-r.quorumAge))
		case decision.Needs == FactUpdates:
			facts.Updates = new(r.reported - r.empty)
		case decision.Due:
			return "due"
		case decision.Again.IsZero():
			return "open"
		default:
			return "due in " + decision.Again.Sub(now).String()
		}
	}
}

func TestWhenARoundIsDue(t *testing.T) {
	for name, c := range map[string]struct {
		round
		want string
	}{
		"all have reported":                {round{reported: 4}, "due"},
		"never below the quorum":           {round{reported: 1, grace: seconds(0)}, "open"},
		"nobody else will come":            {round{reported: 2, grace: seconds(60)}, "due"},
		"a live worker is waited for":      {round{reported: 2, owed: ByLiveWorker, quorumAge: time.Minute}, "open"},
		"for the grace":                    {round{reported: 2, owed: ByLiveWorker, quorumAge: 5 * time.Second, grace: seconds(60)}, "due in 55s"},
		"and no longer":                    {round{reported: 2, owed: ByLiveWorker, quorumAge: time.Minute, grace: seconds(60)}, "due"},
		"a queued worker is not":           {round{reported: 2, owed: ByQueuedWorker, grace: seconds(60)}, "due"},
		"but in the first round it is":     {round{reported: 2, owed: ByQueuedWorker, first: true}, "due in 30s"},
		"for no longer than half a minute": {round{reported: 2, owed: ByQueuedWorker, first: true, grace: seconds(60)}, "due in 30s"},
		"nor than the grace":               {round{reported: 2, owed: ByQueuedWorker, first: true, grace: seconds(5)}, "due in 5s"},

		"an empty report makes no quorum":       {round{reported: 2, empty: 1, owed: ByLiveWorker, grace: seconds(0)}, "open"},
		"nor does it hold one up":               {round{reported: 3, empty: 1, owed: ByLiveWorker, grace: seconds(0)}, "due"},
		"a queued worker may make it up":        {round{reported: 2, empty: 1, owed: ByQueuedWorker, first: true, age: time.Minute}, "due in 14m0s"},
		"for idle_timeout":                      {round{reported: 2, empty: 1, owed: ByQueuedWorker, first: true}, "due"},
		"in a later round it is not waited for": {round{reported: 2, empty: 1, owed: ByQueuedWorker, age: time.Minute}, "due"},
		"unless there is nothing to average":    {round{reported: 2, empty: 2, owed: ByQueuedWorker, age: time.Minute}, "due in 14m0s"},
		"if nobody can, what there is must do":  {round{reported: 2, empty: 1}, "due"},
		"a resume starts the grace again":       {round{reported: 2, owed: ByLiveWorker, quorumAge: time.Hour, age: time.Second, grace: seconds(20)}, "due in 19s"},
	} {
		if got := c.decide(); got != c.want {
			t.Errorf("%s: %s", name, got)
		}
	}
}
