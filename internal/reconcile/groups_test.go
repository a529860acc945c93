package reconcile

import (
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

func ran(cause record.Cause, workers ...string) func(*world) {
	return func(w *world) { w.ran(cause, workers...) }
}

func TestBatchGroups(t *testing.T) {
	const stages = "backend: slurm\nretries: 0\ngroups:\n  last: {after: [first]}\n  first: {on_failure: continue}\n"
	check(t, []row{
		{"a new run wants its workers", batch, nil, lines("phase scheduling...", "want slurm main[0 1]", "tend", "close", "clean")},
		{"all workers are done", batch, ran(record.Done, "main.0", "main.1"), lines("phase finished: all workers finished", "clean up")},
		{"an end is told", batch, func(w *world) { w.ran(record.Done, "main.0", "main.1"); w.Run.Notify = true }, lines("notice run finished: all workers finished")},
		{"a clean run needs nothing", batch, func(w *world) { w.State.Clean, w.Workers = true, nil }, lines("want", "clean")},
		{"a failure stops the rest", batch, func(w *world) { w.ran(record.Failed, "main.0"); w.running(spec.Slurm, "main.1") },
			lines("phase errored: main.0 failed: failed", "job 2 stopping: main.0 failed: failed", "cancel", "clean")},
		{"unless the group continues", batch + "on_failure: continue\n", ran(record.Failed, "main.0"), lines("group", "want slurm main[1]")},
		{"several failures are counted", batch + "on_failure: continue\n", ran(record.Failed, "main.0", "main.1"),
			lines("phase errored: 2 of 2 workers failed; main.0 failed: failed")},
		{"a retry", "backend: slurm\nretries: 1\n", ran(record.Failed, "main.0"), lines("phase restarting...", "want slurm main[0] suspect [node]")},
		{"a later stage waits", stages, nil, lines("want slurm first[0]")},
		{"and starts in the tick that ends the earlier", stages, ran(record.Done, "first.0"), lines("group first finished: first finished", "want slurm last[0]")},
		{"or is aborted, and the worse outcome is the run's", stages, ran(record.Failed, "first.0"),
			lines("group first errored...", "group last aborted: last was not started, because first errored", "phase errored: first.0 failed: failed")},
		{"queue_timeout", batch + "queue_timeout: 59s\n", nil, lines("phase errored: nothing started within queue_timeout (59s)...")},
		{"queue_timeout ends with the first start", batch + "queue_timeout: 59s\n", ran(record.Done, "main.0"), lines("phase running...")},
		{"no money and no rental", rented, (*world).runOutOfMoney, lines("phase errored: no money; `fedsub resume` continues the run, and takes --budget")},
		{"no money, but a rental is at work", rented, func(w *world) { w.running(spec.Vast, "main.0"); w.runOutOfMoney() }, lines("phase running")},
	})
}

func TestGangs(t *testing.T) {
	const gang = "backend: slurm\nretries: 1\ngroups:\n  rest: {gang: all, count: 2}\n  head: {gang: all, leader: true}\n"
	leaves := func(cause record.Cause, workers ...string) func(*world) {
		return func(w *world) {
			w.running(spec.Slurm, "head.0", "rest.0", "rest.1")
			w.leave(cause, workers...)
		}
	}
	check(t, []row{
		{"one want, with the leader first", gang, nil, lines("want slurm head[0] rest[0 1]")},
		{"it ends with its leader", gang, leaves(record.Done, "head.0"),
			lines("group head finished: head finished", "group rest finished: rest ended with its leader, head", "job 1 stopping...")},
		{"another member may finish first", gang, leaves(record.Done, "rest.0"), lines("job 1 started", "group", "want")},
		{"a member that fails stops the job", gang, leaves(record.Failed, "rest.1"), lines("job 1 stopping: rest.1 left the gang, which starts again together", "want")},
		{"one that leaves at the time limit does not", gang + "checkpoint: true\n", leaves(record.Limit, "rest.1"), lines("job 1 started")},
		{"nor one whose signal is unexplained", gang, func(w *world) { leaves(record.Failed, "rest.1")(w); w.leave(record.Signalled, "rest.0") }, lines("job 1 started")},
		{"what finished in an earlier job runs again", gang, func(w *world) { w.ran(record.Done, "rest.0"); w.ran(record.Lost, "head.0", "rest.1") },
			lines("want slurm head[0] rest[0 1]")},
		{"a member out of retries fails them all", gang, func(w *world) { w.ran(record.Failed, "rest.0"); w.ran(record.Failed, "rest.0") },
			lines("phase errored: rest.0 failed 2 times in a row...")},
	})
}

func TestTrainers(t *testing.T) {
	starvedFor := func(d time.Duration, then func(*world)) func(*world) {
		return func(w *world) {
			w.running(spec.Slurm, "main.0")
			w.queued(spec.Slurm, "main.1")
			w.State.Groups["main"].Starved = ago(d)
			if then != nil {
				then(w)
			}
		}
	}
	wantRental := func(w *world) {
		w.State.Wants = []*record.Want{{Backend: record.Elsewhere, Parts: []record.Part{{Group: "main", Ranks: []int{1}}}}}
	}
	const lenient = "backend: slurm\ncount: 2\nretries: 0\nfederate: {rounds: 3, quorum: 1, pin: {0: [slurm]}}\n"
	check(t, []row{
		{"a quorum is wanted in one job", federated, nil, lines("want slurm main[0 1] min 2", "tend")},
		{"a round under way is tended", federated, func(w *world) { w.running(spec.Slurm, "main.0", "main.1") }, lines("tend free=false", "starved")},
		{"pooled clients are freed", "backend: slurm\nfederate: {rounds: 3, clients: 4}\n", func(w *world) { w.running(spec.Slurm, "main.0") }, lines("tend free=true")},
		{"the last round waits for its workers to leave", federated, func(w *world) { w.running(spec.Slurm, "main.0"); w.commitAllRounds() }, lines("group", "want", "tend")},
		{"and then ends the run", federated, (*world).commitAllRounds, lines("phase finished: round 3 of 3 is committed")},
		{"a quorum that is out of reach", federated, ran(record.Failed, "main.0"), lines("phase errored: round 1 cannot reach its quorum: main.0 failed: failed")},
		{"a quorum that is not", lenient, ran(record.Failed, "main.0"), lines("group", "want slurm main[1]")},
		{"a first model that only rank 0 may make", lenient, func(w *world) { w.ran(record.Failed, "main.0"); w.State.Rounds.Models = nil },
			lines("phase errored: round 0 cannot reach its quorum...")},
		{"too few start to starve", federated, func(w *world) { w.running(spec.Slurm, "main.0") }, lines("starved main for 0s")},
		{"and wait for idle_timeout", federated, starvedFor(10*time.Minute, nil), lines("job 1 started", "job 2 released")},
		{"then all jobs stop", federated, starvedFor(11*time.Minute, nil),
			lines("job 1 stopping: 1 of 2 workers could not make a quorum for 10m0s...", "job 2 stopping...", "want", "starved")},
		{"and the group is wanted whole", federated, func(w *world) { w.State.Groups["main"].Whole = true }, lines("want slurm main[0 1] min 2 whole")},
		{"a rental gets its time to boot", federated + "burst: {budget: 9, after: 0s}\n", starvedFor(11*time.Minute, func(w *world) { w.queued(spec.Vast, "main.1") }),
			lines("starved main for 11m0s")},
		{"and cron its turn to rent one", federated + "burst: {budget: 9, min_workers: 1, max_workers: 1}\n", starvedFor(11*time.Minute, wantRental),
			lines("starved main for 11m0s")},
		{"but not for ever", federated + "burst: {budget: 9, min_workers: 1, max_workers: 1}\n", starvedFor(26*time.Minute, wantRental),
			lines("job 1 stopping...", "job 2 stopping...")},
		{"a resting rank counts for the quorum", federated, starvedFor(time.Hour, func(w *world) {
			w.State.Groups["main"].Resting = map[int]record.Rest{1: {Until: now}}
		}), lines("starved", "resting main [1]", "job 1 started", "job 2 released")},
		{"its rest ends with the round", federated, func(w *world) {
			w.State.Groups["main"].Resting = map[int]record.Rest{1: {Serial: -1, Until: now}}
		}, lines("resting")},
		{"rentals alone, and too few", rented + "count: 2\nfederate: {rounds: 3}\n", func(w *world) { w.running(spec.Vast, "main.0"); w.runOutOfMoney() },
			lines("phase errored: no money...")},
	})
}

func TestEvaluator(t *testing.T) {
	const evaluated = "backend: slurm\nretries: 0\nfederate: {rounds: 3, evaluate: {command: score}}\n"
	check(t, []row{
		{"not wanted before there is a model", evaluated, nil, lines("want slurm main[0]")},
		{"wanted for one", evaluated, func(w *world) { w.commitAllRounds(); w.State.Rounds.Newest().Unscored = true }, lines("want slurm evaluate[0]")},
		{"finished with the last score", evaluated, (*world).commitAllRounds, lines("phase finished...")},
		{"its failure lets training go on", evaluated, ran(record.Failed, "evaluate.0"), lines("group evaluate errored...", "want slurm main[0]")},
		{"stopped with the trainers", evaluated, func(w *world) { w.State = Cancel(w.Run, w.State, "main", 15, now) },
			lines("group evaluate aborted: training was stopped", "group main aborted: main was cancelled", "phase aborted...")},
	})
}

func TestAllWantsHasEveryGroup(t *testing.T) {
	w := newWorld(t, "backend: slurm\ngroups:\n  train: {}\n  export: {after: [train]}\nfederate: {group: train, rounds: 3, evaluate: {command: score}}\n")
	compare(t, describeState(AllWants(w.snapshot(), now), w.State), lines("want slurm train[0]", "want slurm export[0]", "want slurm evaluate[0]"))
}
