package rentals

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/market"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/toy"
	"github.com/fedsub/fedsub/vast/vasttest"
)

func TestBehindAHungWorkerNothingIsRentedAndTheWorkerIsNamed(t *testing.T) {
	const idleTimeout = 6 * time.Second
	r, gates := newUser(t), t.TempDir()
	server := market.Start(t, r, vasttest.Config{})
	id := r.Submit(fmt.Sprintf(`{count: 2, command: toy, env: {TOY_BEFORE: '[ $FEDSUB_ROUND$FEDSUB_RANK != 40 ] || %s'},
		federate: {rounds: 5, idle_timeout: %s}, burst: {budget: 1, min_workers: 1}}`, until(gates+"/go"), idleTimeout))
	r.Start("wait", id)
	r.Await(id, "the idle rental to go", func(s *view.Status) bool { return s.Round == 3 && len(s.Jobs) == 1 })
	rented := len(server.History())

	// A rest once ended after four idle timeouts, whether or not the rank had work.
	r.Expect(5, "wait", id, "--timeout", (6 * idleTimeout).String())
	status := r.Status(id)
	if more := len(server.History()) - rented; more > 0 || !slices.Equal(status.Overdue, []string{"main.0"}) || status.SecondsLeft != 0 {
		t.Errorf("%d more rentals; %v are overdue, and %v seconds left", more, status.Overdue, status.SecondsLeft)
	}
	rig.Mentions(t, r.Expect(0, "status", id).Stdout, "main.0 is overdue: round 4 has been open for", "once it owes work")

	write(t, gates+"/go", "")
	r.CheckModel(r.Wait(0, id), toy.Everyone(2, 5))
	rig.Equal(t, "the rentals for the last round", 1, len(server.History())-rented)
}
