package main

import (
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/vast/vasttest"
)

// withMarket returns a user who rents from a stand-in, which has no machines.
func withMarket(t *testing.T) *rig.Rig {
	server, err := vasttest.Start(vasttest.Config{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Close() })
	r := rig.New(t)
	r.Env = append(r.Env, "VAST_URL="+server.URL, "VAST_API_KEY="+server.Key)
	return r
}

func TestAdviceBeforeRenting(t *testing.T) {
	t.Parallel()
	r := withMarket(t)
	r.Write("t.py", "")
	r.Write("job.yaml", "backend: vast\nresources: {gpus: 1}\nburst: {budget: 1}\ncommand: python t.py\n")
	contains(t, r.Expect(0, "submit", "job.yaml", "--dry-run").Stderr, "will lack t.py", "`sync`")
	if advice := r.Expect(0, "offers", "job.yaml", "--set", "burst.gpu.names=[4090]").Stderr; !strings.Contains(advice, "RTX 4090") || strings.Contains(advice, "max_price") {
		t.Errorf("offers said %q", advice)
	}
	contains(t, r.Run("doctor").Stdout, "stand-in")
}

func TestOffersSayWhoIsRentedWhen(t *testing.T) {
	t.Parallel()
	r := withMarket(t)
	r.Write("job.yaml", "count: 4\ncommand: 'true'\nfederate: {rounds: 2, evaluate: {command: 'true'}}\nburst: {budget: 1, after: 10m, max_workers: 3}\n")
	for sets, want := range map[string]string{
		"burst.min_workers=0": "Nothing is rented at once, as burst.min_workers is 0.\nRented only after 10m in the queue (burst.after): up to 3 workers,",
		"burst.min_workers=1": "is 1: the highest rank, main.3.\nRented only after 10m in the queue (burst.after): up to 2 workers,",
		"burst.min_workers=3": "never queued, as burst.min_workers is 3: the highest ranks, main.1-3.\n",
		"backend=vast":        "workers are rented at once, up to 3",

		"burst.min_workers=1;federate.pin={3: [local]}": "the highest ranks that may leave the cluster.",
	} {
		args := []string{"offers", "job.yaml"}
		for set := range strings.SplitSeq(sets, ";") {
			args = append(args, "--set", set)
		}
		result := r.Expect(0, args...)
		contains(t, result.Stdout, want)
		contains(t, result.Stderr, "pretend")
	}
}
