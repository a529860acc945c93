package view

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/worker/usage"
)

func TestAPackedRunHasTheSameStatus(t *testing.T) {
	w := newWorld(t, "count: 2")
	w.attempt(0, record.Attempt{}, "it broke\n")
	w.must(usage.Figures{Seconds: 60, PeakMemoryMiB: 100}.Save(usage.File(w.Run.Log(rank(0), 1))))
	w.clock.now = w.clock.now.Add(time.Minute)
	_, err := w.Worker(rank(0)).Update(func(worker *record.Worker) error {
		worker.Last().Finish(w.clock.now, record.Failed, "exit 1")
		return nil
	})
	w.must(err)
	w.change(func(s *record.State) {
		s.Enter(w.clock.now, record.Errored, "exit 1")
		s.Clean = true
	})
	before, err := Read(w.Run)
	w.must(err)
	if before.Workers[0].Usage == nil || len(before.Failures) != 1 || len(before.Failures[0].Tail) != 1 {
		t.Fatalf("the status lacks its usage or its failure: %+v", before)
	}
	w.must(w.Pack(t.Context(), &record.State{}))
	after, err := Read(w.Run)
	w.must(err)
	if diff := cmp.Diff(before, after); diff != "" {
		t.Error(diff)
	}
}
