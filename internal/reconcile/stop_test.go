package reconcile

import (
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

func TestStoppingJobsAtHome(t *testing.T) {
	// Job 1 is queued for both trainers, and rank 0 runs in job 2.
	overtakenOn := func(backend string) func(*world) {
		return func(w *world) {
			w.queued(spec.Slurm, "main.0", "main.1")
			w.running(backend, "main.0")
		}
	}
	leftAgo := func(d time.Duration, cause record.Cause) func(*world) {
		return func(w *world) {
			w.running(spec.Slurm, "main.0")
			w.last("main.0").Finish(ago(d), cause, "")
		}
	}
	pinned := func(recordedAgo time.Duration) func(*world) {
		return func(w *world) {
			job := w.queued(spec.Slurm, "main.0", "main.1")
			job.Pinned, job.Fits, job.Recorded = true, true, ago(recordedAgo)
		}
	}
	check(t, []row{
		{"another job runs its workers", federated, overtakenOn(spec.Slurm), lines("job 1 stopping: some of its workers have started in another job", "job 2 started", "cancel 1")},
		{"a rental's twin stays queued", federated + "burst: {budget: 9}\n", overtakenOn(spec.Vast), lines("job 1 released", "job 2 started")},
		{"but not for a batch worker", "backend: slurm\nburst: {budget: 9}\n", func(w *world) { w.queued(spec.Slurm, "main.0"); w.running(spec.Vast, "main.0") },
			lines("job 1 stopping: none of its workers needs it", "job 2 started")},
		{"a job whose workers have left may end by itself", batch, leftAgo(15*time.Second, record.Done), lines("job 1 spent")},
		{"for a while", batch, leftAgo(16*time.Second, record.Done), lines("job 1 stopping: none of its workers needs it", "cancel 1")},
		{"one that lost a worker may never", batch, leftAgo(0, record.Lost), lines("job 1 stopping...", "cancel 1")},
		{"a successor waits", federated, func(w *world) {
			w.running(spec.Slurm, "main.0", "main.1")
			w.queued(spec.Slurm, "main.0", "main.1").After = 1
		},
			lines("job 1 started", "job 2 released", "want")},
		{"unless one of its workers is given up on", "backend: slurm\ncount: 2\nretries: 0\nfederate: {rounds: 3, quorum: 1}\n", func(w *world) {
			w.running(spec.Slurm, "main.0", "main.1")
			w.queued(spec.Slurm, "main.0", "main.1").After = 1
			w.leave(record.Failed, "main.1")
		}, lines("job 1 started", "job 2 stopping: some of its workers are no longer in the job that it was to succeed", "want slurm main[0] after 1")},
		{"a pinned job has two polls to start", batch, pinned(2 * time.Minute), lines("job 1 released", "replans")},
		{"and is then planned again", batch, pinned(3 * time.Minute), lines("job 1 stopping: it did not start on the nodes...", "replans main 1", "want slurm main[0 1]")},
		{"unless it has a begin time", batch + "slurm: {begin: '22:00'}\n", pinned(3 * time.Minute), lines("job 1 released")},
	})
}

func TestStoppingRemoteJobs(t *testing.T) {
	const bursting = "backend: slurm\nfederate: {rounds: 3, idle_timeout: 10m}\nburst: {budget: 9}\n"
	homeStarts := func(w *world) { w.list(w.job(spec.Slurm, "main.0"), listing.Seen{Stage: listing.Running}).Start(now) }
	idleFor := func(d time.Duration) func(*world) {
		return func(w *world) { w.running(spec.Vast, "main.0").Remote.Idle = ago(d) }
	}
	left := func(cause record.Cause) func(*world) {
		return func(w *world) { w.running(spec.Vast, "main.0"); w.leave(cause, "main.0") }
	}
	check(t, []row{
		{"a working rental has its ferry seen to", rented, func(w *world) { w.running(spec.Vast, "main.0") }, lines("job 1 started", "start 1", "unrecorded")},
		{"its lease is about to end", rented, func(w *world) { w.running(spec.Vast, "main.0").Remote.Lease = now.Add(3 * time.Minute) },
			lines("job 1 stopping: its lease could not be renewed", "cancel", "unrecorded cancel 1")},
		{"its worker has left", bursting, left(record.Stopped), lines("job 1 stopping: stopped", "faulty", "cancel 1")},
		{"its worker was lost", bursting, left(record.Lost), lines("faulty 1", "ban 7", "unrecorded ban 7", "unrecorded cancel 1")},
		{"its ferry has given up", rented, func(w *world) { w.queued(spec.Vast, "main.0").Remote.Over = true }, lines("job 1 stopping: its worker did not need it")},
		{"it does not boot", rented, func(w *world) { w.queued(spec.Vast, "main.0").Created = ago(time.Hour) },
			lines("job 1 stopping: rental 101 was not ready within boot_timeout...", "faulty 1")},
		{"the cluster is first", bursting, func(w *world) { w.queued(spec.Vast, "main.0"); homeStarts(w) }, lines("job 1 stopping: main.0 no longer needs it", "job 2 started", "faulty")},
		{"a trainer moves back after its task", bursting, func(w *world) { w.running(spec.Vast, "main.0"); homeStarts(w) }, lines("job 1 started", "job 2 started", "drain 1")},
		{"idle for a while", bursting, idleFor(10 * time.Minute), lines("job 1 started", "resting")},
		{"idle too long", bursting, idleFor(11 * time.Minute), lines("job 1 stopping: it had nothing to do for idle_timeout (10m0s)", "resting main [0]")},
	})
}

func TestCancels(t *testing.T) {
	stopped := func(backend string, since time.Duration, change func(*world, *record.Job)) func(*world) {
		return func(w *world) {
			job := w.running(backend, "main.0")
			job.Halt(ago(since), "why")
			if change != nil {
				change(w, job)
			}
		}
	}
	cancelled := func(backend string, since time.Duration, stage listing.Stage) func(*world) {
		return stopped(backend, time.Hour, func(w *world, job *record.Job) { w.list(job, listing.Seen{Stage: stage}).MarkCancelled(ago(since)) })
	}
	check(t, []row{
		{"agents get time to stop", batch, stopped(spec.Slurm, 15*time.Second, nil), lines("cancel")},
		{"and no more", batch, stopped(spec.Slurm, 16*time.Second, nil), lines("cancel 1")},
		{"outputs get time to come home", rented + "outputs: [out]\n", stopped(spec.Vast, time.Minute, nil), lines("cancel")},
		{"but not beyond the lease", rented + "outputs: [out]\n", stopped(spec.Vast, time.Minute, func(_ *world, job *record.Job) { job.Remote.Lease = now.Add(time.Minute) }), lines("cancel 1")},
		{"a controller that is down is not called", batch, stopped(spec.Slurm, time.Hour, func(w *world, _ *record.Job) { w.listed[spec.Slurm].Trouble = "down" }), lines("cancel")},
		{"a provider is, since money is at stake", rented, stopped(spec.Vast, time.Hour, func(w *world, _ *record.Job) { w.listed[spec.Vast].Trouble = "down" }), lines("cancel 1")},
		{"a cancel is not repeated at once", batch, cancelled(spec.Slurm, 10*time.Second, listing.Running), lines("cancel", "start")},
		{"but if the job runs on", batch, cancelled(spec.Slurm, time.Minute, listing.Running), lines("cancel 1")},
		{"a job that is ending is left to it", batch, cancelled(spec.Slurm, time.Minute, listing.Ending), lines("cancel")},
		{"a rental is not", rented, cancelled(spec.Vast, 10*time.Second, listing.Ending), lines("cancel 1", "start")},
		{"a host needs a ferry to clean up", "backend: ssh\n", cancelled(spec.SSH, time.Second, listing.Running), lines("start 1")},
	})
}
