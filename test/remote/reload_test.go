package remote

import (
	"strings"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/box"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
	"github.com/fedsub/fedsub/vast/vasttest"
)

func TestALowerDailyBudgetReachesALiveFerry(t *testing.T) {
	slow(t)
	r := rig.New(t)
	const config = "stop_grace: 1s\nvast: {poll_interval: 300ms, lease: 20s"
	r.Configure(config + "}")
	market(t, r, vasttest.Config{Offers: []vasttest.Offer{{Price: 36}}})
	id := r.Submit("{backend: vast, command: 'sleep 600', burst: {budget: 50}}")
	r.Await(id, "the command to start", runningOn("vast", 1))
	r.Configure(config + ", daily_budget: 0.01}")
	r.Await(id, "the ferry to give the rental up", func(s *view.Status) bool {
		return strings.Contains(s.Workers[0].Attempts[0].Reason, "daily_budget of $0.01")
	})
	r.Wait(3, id)
}

func TestANewHostReachesALiveWait(t *testing.T) {
	slow(t)
	r := rig.New(t)
	b := host(t, r, box.Options{})
	config := rig.Quick + listed(r, 1, b)
	// The waiter starts with the options that reach the host, and without the host.
	r.Configure(strings.Replace(config, "slots: 1", "slots: 1, name: other", 1))
	id := r.Submit("{backend: ssh, command: toy, federate: {rounds: 1, pin: {0: [late]}}}")
	planned := func() time.Time {
		v, err := r.Open(id).State().Read()
		if err != nil || len(v.Value.Wants) == 0 {
			return time.Time{}
		}
		return v.Value.Wants[0].Planned
	}
	first := planned()
	r.Start("wait", id)
	testenv.Await(t, "the waiter to tick", func() bool { return planned().After(first) })
	r.Configure(strings.Replace(config, "slots: 1", "slots: 1, name: late", 1))
	if status := r.Await(id, "the end", rig.Ended); status.State != record.Finished {
		t.Errorf("the run has %s: %s", status.State, status.Reason)
	}
}
