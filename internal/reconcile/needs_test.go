package reconcile

import (
	"fmt"
	"slices"
	"testing"

	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

const doubling = "resources: {memory: 1G, max_memory: 3G}\n"

func (w *world) failedOn(name string, nodes ...string) {
	for _, node := range nodes {
		w.ran(record.Failed, name)
		w.last(name).Host = node
	}
}

func (w *world) ranOutOf(name string, sizes ...int) {
	for _, mib := range sizes {
		w.ran(record.Failed, name)
		w.last(name).MemoryMiB = mib
		w.last(name).NoteOutOfMemory()
	}
}

func TestLastRetryAvoidsTheNode(t *testing.T) {
	const twoRetries = "backend: slurm\ncount: 2\n"
	check(t, []row{
		{"only the worker that failed there", twoRetries, func(w *world) { w.failedOn("main.1", "a1", "a1") },
			lines("want slurm main[0]", "want slurm main[1] suspect [a1]")},
		{"not before the last retry", twoRetries, func(w *world) { w.failedOn("main.1", "a1") }, lines("want slurm main[0 1]")},
		{"not if it failed elsewhere too", twoRetries, func(w *world) { w.failedOn("main.1", "a2", "a1") }, lines("want slurm main[0 1]")},
		{"also after a preemption of that retry", twoRetries, func(w *world) {
			w.failedOn("main.0", "a1", "a1")
			w.ran(record.Preempted, "main.0")
		}, lines("want slurm main[0] suspect [a1]", "want slurm main[1]")},
		{"a gang moves whole", twoRetries + "gang: g\n", func(w *world) { w.failedOn("main.1", "a1", "a1") },
			lines("want slurm main[0 1] suspect [a1]")},
		{"a trainer's successor may land on the same node", "backend: slurm\nretries: 1\nfederate: {rounds: 3}\n", func(w *world) {
			w.failedOn("main.0", "a1")
			w.queued(spec.Slurm, "main.0").After = w.last("main.0").Job
		}, lines("want slurm main[0] suspect [a1]", "job 2 stopping: none of its workers needs it")},
	})
}

func TestMemoryDoubles(t *testing.T) {
	tests := []struct {
		name, spec string
		given      func(w *world)
		want       []string
	}{
		{"ranks go by their size, and spend no retry", "backend: slurm\ncount: 4\nretries: 0\n" + doubling, func(w *world) {
			w.ranOutOf("main.1", 1024)
			w.ranOutOf("main.2", 1024, 2048)
			w.ranOutOf("main.3", 1024)
		}, lines("[0] 1024", "[1 3] 2048", "[2] 3072")},
		{"at the maximum it is a failure", batch + doubling, func(w *world) { w.ranOutOf("main.0", 1024, 2048, 3072) }, nil},
		{"a retry at the maximum keeps it", "backend: slurm\n" + doubling, func(w *world) { w.ranOutOf("main.0", 2048, 3072) }, lines("[0] 3072")},
		{"a gang shares one size", batch + doubling + "gang: g\n", func(w *world) { w.ranOutOf("main.1", 1024) }, lines("[0 1] 2048")},
		{"a quorum shares one size", federated + doubling, func(w *world) { w.ranOutOf("main.1", 1024) }, lines("[0 1] 2048")},
		{"a queued job that is too small covers only the others", batch + doubling, func(w *world) {
			w.ranOutOf("main.1", 1024)
			w.queued(spec.Slurm, "main.0", "main.1")
		}, lines("[1] 2048")},
		{"a resume starts again", batch + doubling, func(w *world) {
			w.ranOutOf("main.1", 1024)
			w.State.Life++
		}, lines("[0 1] 1024")},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			w := newWorld(t, test.spec)
			test.given(w)
			var got []string
			for _, want := range Decide(w.snapshot(), now).State.Wants {
				got = append(got, fmt.Sprint(want.Parts[0].Ranks, " ", want.Parts[0].Shape(&w.Run.Spec).MemoryMiB))
			}
			if !slices.Equal(got, test.want) {
				t.Errorf("the wants are %q, not %q", got, test.want)
			}
		})
	}
}

func TestJobKilledForMemory(t *testing.T) {
	for cause, logIsRead := range map[record.Cause]bool{"": true, record.Done: true, record.Cancelled: false, record.Limit: false} {
		w := newWorld(t, batch+doubling)
		w.list(w.running(spec.Slurm, "main.0"), listing.Seen{Stage: listing.Ended, Cause: cause})
		if got := len(w.snapshot().JobsEndedAbruptly()) == 1; got != logIsRead {
			t.Errorf("after the cause %q, reading the log is %t", cause, got)
		}
	}
	w := newWorld(t, batch+doubling)
	w.ended(w.running(spec.Slurm, "main.0"), record.Failed) // as for OUT_OF_MEMORY
	attempt := w.last("main.0")
	attempt.MemoryMiB = 1024
	Decide(w.snapshot(), now).Verdicts[0].Apply(attempt, now)
	if needs := w.Run.Needs(w.State, worker("main.0"), w.Workers[worker("main.0")]); needs.MemoryMiB != 2048 {
		t.Errorf("after %q the worker needs %+v", attempt.Reason, needs)
	}
}
