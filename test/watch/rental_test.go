package watch_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/backend/rental/money"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
	"github.com/fedsub/fedsub/vast/vasttest"
	"github.com/fedsub/fedsub/vast/vasttest/machine"
)

func TestARentalShowsInNoticesReportsAndMetrics(t *testing.T) {
	if err := machine.Check(); err != nil {
		testenv.Missing(t, err.Error())
	}
	t.Parallel()
	r := rig.New(t)
	market, err := vasttest.Start(vasttest.Config{Machines: true, Hide: []string{r.Root}, Env: []string{"PATH=" + rig.Bin(t) + ":/usr/bin:/bin"}})
	rig.Must(t, err)
	t.Cleanup(func() { _ = market.Close() })
	r.Env = append(r.Env, "VAST_URL="+market.URL, "VAST_API_KEY="+market.Key)
	r.Configure(rig.Quick + "notify: {command: 'echo $FEDSUB_EVENT$VAST_API_KEY >>told; cat >>messages'}\n")
	id := r.Submit("{count: 2, command: toy, federate: {rounds: 3}, burst: {budget: 1, min_workers: 1}}")
	status := r.Wait(0, id)
	testenv.Await(t, "two notices", func() bool { return len(r.Read("told")) >= len("renting\nended\n") })
	if told := r.Read("told"); told != "renting\nended\n" && told != "ended\nrenting\n" {
		t.Errorf("the command was told %q", told)
	}

	testenv.Await(t, "their messages", func() bool { return strings.Count(r.Read("messages"), "\n") == 2 })
	contains(t, "the messages", r.Read("messages"), "an hour (a rehearsal, with pretend money)", `"pretend":true`)

	var run struct {
		Pretend bool
		Cost    float64 `json:"cost_usd"`
		Workers []struct{ Seconds map[string]float64 }
	}
	rig.Must(t, json.Unmarshal([]byte(r.Expect(0, "report", id, "--format", "json", "-o", "-").Stdout), &run))
	here, rented := run.Workers[0].Seconds, run.Workers[1].Seconds
	if !run.Pretend || run.Cost <= 0 || run.Cost != status.Cost || here["transferring"] != 0 || rented["transferring"] <= 0 || rented["booting"] <= 0 {
		t.Errorf("the report has %+v, and status the cost %g", run, status.Cost)
	}
	contains(t, "the page", r.Expect(0, "report", id, "-o", "-").Stdout, money.Dollars(status.Cost), "left of $1.00", "Pretend cost")
	r.Expect(0, "tick", "--metrics-file", "fedsub.prom")
	contains(t, "the metrics file", r.Read("fedsub.prom"), fmt.Sprintf("fedsub_run_cost_dollars{run=%q} %g\n", id, status.Cost),
		fmt.Sprintf("fedsub_run_pretend{run=%q} 1\n", id))
}
