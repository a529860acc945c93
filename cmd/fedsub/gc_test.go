package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/toy"
	"github.com/fedsub/fedsub/vast/vasttest"
)

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

func TestResumeAfterGC(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	// With no momentum fedavgm is fedavg, but has a state. Rank 1 holds round 3 open until the gate is.
	id := r.Submit(`
count: 2
command: toy
env: {TOY_BEFORE: 'until [ $FEDSUB_ROUND.$FEDSUB_RANK != 3.1 -o -e gate ]; do sleep 0.05; done; echo x > $FEDSUB_STATE/f'}
federate: {rounds: 4, strategy: {name: fedavgm, momentum: 0}}`)
	r.Await(id, "half of round 3", func(s *view.Status) bool { return s.Round == 2 && s.Reported == 1 })
	r.Expect(0, "cancel", id)
	models := func() int {
		names, _ := filepath.Glob(r.Open(id).Models("*round*"))
		return len(names)
	}
	contains(t, r.Expect(0, "gc", id, "--dry-run").Stdout, "1 old model", "would train all of round 3 again", "would free")
	if models() != 2 {
		t.Fatalf("a dry run left %d models", models())
	}
	contains(t, r.Expect(0, "gc").Stderr, "keeps what a resume needs")
	contains(t, r.Expect(0, "gc", id).Stdout, "unused updates", "freed")
	if models() != 1 {
		t.Fatalf("%d models are left", models())
	}

	r.Write("gate", "")
	r.Expect(0, "resume", id)
	status := r.Wait(0, id)
	r.CheckModel(status, toy.Everyone(2, 4))

	r.Expect(2, "gc", "--models")
	r.Expect(2, "gc", "--all")
	r.CheckModel(r.Status(id), toy.Everyone(2, 4))
	contains(t, r.Expect(0, "gc", "--models", "--yes").Stdout, "every model", "FEDSUB_STATE", "can no longer be resumed")
	if after := r.Status(id); models() != 0 || after.Model != "" || after.Round != 4 {
		t.Errorf("after --models: %d models, %q, round %d", models(), after.Model, after.Round)
	}
	contains(t, r.Expect(2, "resume", id, "--rounds", "9").Stderr, "gc --models")
	contains(t, r.Expect(0, "logs", id).Stdout, "round 4 client 1")

	r.Expect(0, "gc", "--all", "--older-than", "1d")
	contains(t, r.Expect(0, "status", id).Stdout, "removed by fedsub gc")
	r.Expect(0, "gc", "--all", "--yes")
	if left, _ := os.ReadDir(filepath.Join(r.Home, "runs")); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
}

func TestGCDestroysOnlyItsOwnStrayRentals(t *testing.T) {
	t.Parallel()
	server, err := vasttest.Start(vasttest.Config{})
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	r := rig.New(t)
	id := r.Submit("command: 'true'")
	r.Wait(0, id)
	server.AddForeign(r.Open(id).Home.JobName("deleted-abcde", 1))
	foreign := server.AddForeign("someone-elses")
	r.Env = append(r.Env, "VAST_URL="+server.URL, "VAST_API_KEY="+server.Key)
	r.Expect(0, "gc", "--dry-run")
	if len(server.Instances()) != 2 {
		t.Fatal("a dry run destroyed a rental")
	}
	contains(t, r.Expect(0, "gc").Stderr, "belonged to no run")
	if left := server.Instances(); len(left) != 1 || left[0].ID != foreign {
		t.Errorf("%+v is left", left)
	}
}
