package main

import (
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/testenv/rig"
	"github.com/fedsub/fedsub/vast/vasttest"
)

func TestAdviceBeforeRenting(t *testing.T) {
	t.Parallel()
	server, err := vasttest.Start(vasttest.Config{})
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	r := rig.New(t)
	r.Env = append(r.Env, "VAST_URL="+server.URL, "VAST_API_KEY="+server.Key)
	r.Write("t.py", "")
	r.Write("job.yaml", "backend: vast\nresources: {gpus: 1}\nburst: {budget: 1}\ncommand: python t.py\n")
	contains(t, r.Expect(0, "submit", "job.yaml", "--dry-run").Stderr, "will lack t.py", "`sync`")
	if advice := r.Expect(0, "offers", "job.yaml", "--set", "burst.gpu.names=[4090]").Stderr; !strings.Contains(advice, "RTX 4090") || strings.Contains(advice, "max_price") {
		t.Errorf("offers said %q", advice)
	}
	contains(t, r.Run("doctor").Stdout, "stand-in")
}
