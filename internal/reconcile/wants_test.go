package reconcile

import (
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

func TestWantsAtHome(t *testing.T) {
	startedAgo := func(backend string, d time.Duration) func(*world) {
		return func(w *world) { w.running(backend, "main.0", "main.1").Started = ago(d) }
	}
	neverClaimed := func(d time.Duration) func(*world) {
		return func(w *world) {
			job := w.running(spec.Slurm, "main.0", "main.1")
			job.Started, job.Running = ago(d), ago(d)
			w.Workers[worker("main.1")].Attempts = nil
		}
	}
	check(t, []row{
		{"a want keeps what planning found", batch, func(w *world) {
			w.State.Wants = []*record.Want{{Backend: spec.Slurm, Parts: []record.Part{{Group: "main", Ranks: []int{0, 1}}}, Reason: "full"}}
		}, lines("want slurm main[0 1]: full")},
		{"a hold runs out", batch, func(w *world) { w.State.Pause(now, spec.Slurm, record.Hold{Until: now, Reason: "later"}) }, lines("hold")},
		{"a worker has time to start in its job", batch, neverClaimed(6 * time.Minute), lines("want")},
		{"and then needs another", batch, neverClaimed(7 * time.Minute), lines("want slurm main[1]")},
		{"a young job gets no successor", federated, startedAgo(spec.Slurm, 59*time.Second), lines("want")},
		{"an older one does", federated, startedAgo(spec.Slurm, time.Minute), lines("want slurm main[0 1] after 1")},
		{"a short one sooner", federated + "time: 2m\n", startedAgo(spec.Slurm, 30*time.Second), lines("want slurm main[0 1] after 1")},
		{"a backend without them has none", "backend: local\ncount: 2\nfederate: {rounds: 3}\n", startedAgo(spec.Local, time.Hour), lines("want")},
		{"a lost trainer does not wait for the successor", federated, func(w *world) {
			w.running(spec.Slurm, "main.0", "main.1")
			w.queued(spec.Slurm, "main.0", "main.1").After = 1
			w.leave(record.Lost, "main.1")
		}, lines("want slurm main[1]", "phase resizing...")},
		{"trainers that are leaving are queued together", federated, func(w *world) {
			w.running(spec.Slurm, "main.0", "main.1")
			w.leave(record.Preempted, "main.1")
		}, lines("want")},
		{"a retry waits until its job's signal is explained", "backend: slurm\ncount: 2\nretries: 1\n", func(w *world) {
			w.running(spec.Slurm, "main.0", "main.1")
			w.leave(record.Signalled, "main.0")
			w.leave(record.Failed, "main.1")
		}, lines("want")},
		{"after a time limit the next job is a successor", batch + "checkpoint: true\n", func(w *world) {
			w.ran(record.Lost, "main.0")
			w.running(spec.Slurm, "main.1")
			w.leave(record.Limit, "main.1")
		}, lines("want slurm main[0]", "want slurm main[1] after 2")},
		{"but not once that job is gone", batch + "checkpoint: true\n", ran(record.Limit, "main.0", "main.1"), lines("want slurm main[0 1]")},
		{"a node that failed the GPU check", batch, ran(record.Unfit, "main.0"), lines("want slurm main[0 1] unfit [node]")},
		{"one job's losses do not make a node suspect", batch, ran(record.Lost, "main.0", "main.1"), lines("want slurm main[0 1]")},
		{"two jobs' do", batch, func(w *world) { w.ran(record.Lost, "main.0"); w.ran(record.Lost, "main.1") }, lines("want slurm main[0 1] suspect [node]")},
	})
}

func TestWantsElsewhere(t *testing.T) {
	const three = "backend: slurm\ncount: 3\n"
	const trainers = three + "federate: {rounds: 3}\n"
	queuedAll := func(w *world) { w.queued(spec.Slurm, "main.0", "main.1", "main.2") }
	check(t, []row{
		{"nobody leaves before burst.after", three + "burst: {budget: 9, after: 2h}\n", queuedAll, lines("want")},
		{"then the highest ranks do", three + "burst: {budget: 9, after: 1h, max_workers: 2}\n", queuedAll, lines("want elsewhere main[1 2]")},
		{"rentals count against max_workers", three + "burst: {budget: 9, after: 1h, max_workers: 2}\n", func(w *world) { queuedAll(w); w.queued(spec.Vast, "main.2") },
			lines("want elsewhere main[1]")},
		{"min_workers are never queued", three + "burst: {budget: 9, min_workers: 1, max_workers: 1}\n", nil, lines("want slurm main[0 1]", "want elsewhere main[2]")},
		{"until the money is gone", three + "burst: {budget: 9, min_workers: 1, max_workers: 1}\n", (*world).runOutOfMoney, lines("want slurm main[0 1 2]")},
		{"a checkpoint at home keeps its worker there", "backend: slurm\ncheckpoint: true\nburst: {budget: 9, after: 0s}\n", func(w *world) {
			w.ran(record.Limit, "main.0")
			w.last("main.0").Progress = true
		}, lines("want slurm main[0]")},
		{"a run that only rents keeps to max_workers", "backend: vast\ncount: 3\nburst: {budget: 9, max_workers: 2}\n", nil, lines("want elsewhere main[1 2]")},
		{"a quorum is rented whole", trainers + "burst: {budget: 9, after: 1h, max_workers: 3}\n", queuedAll, lines("want elsewhere main[0 1 2] min 3")},
		{"or not at all", trainers + "burst: {budget: 9, after: 1h, max_workers: 2}\n", queuedAll, lines("want")},
		{"a job at home may count on those that can burst", trainers + "burst: {budget: 9, max_workers: 1}\n", nil, lines("want slurm main[0 1 2] min 2")},
		{"a rented trainer keeps its place in the queue", "backend: slurm\nfederate: {rounds: 3}\nburst: {budget: 9}\n", func(w *world) { w.running(spec.Vast, "main.0") },
			lines("want slurm main[0]")},
		{"min_workers go though the rest are queued", trainers + "burst: {budget: 9, min_workers: 1, max_workers: 1}\n", nil,
			lines("want slurm main[0 1] min 2", "want elsewhere main[2]")},
		{"but not once they have sat idle", trainers + "burst: {budget: 9, min_workers: 1, max_workers: 1}\n", func(w *world) { w.State.Groups["main"].Whole = true },
			lines("want slurm main[0 1] min 2 whole")},
		{"pins", three + "federate: {rounds: 3, quorum: 1, pin: {0: [box], 2: [slurm]}}\nburst: {to: [hosts], after: 0s, max_workers: 3}\n", nil,
			lines("want slurm main[1 2]", "want elsewhere main[0 1]")},
	})
}
