package reconcile

import (
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

func TestVerdicts(t *testing.T) {
	silentFor := func(d time.Duration, doubted time.Time) func(*world) {
		return func(w *world) {
			w.running(spec.Slurm, "main.0")
			w.last("main.0").Beat, w.last("main.0").Doubted = ago(d), doubted
		}
	}
	signalled := func(then func(*world, *record.Job)) func(*world) {
		return func(w *world) {
			job := w.running(spec.Slurm, "main.0")
			w.leave(record.Signalled, "main.0")
			then(w, job)
		}
	}
	ferrySilentFor := func(d time.Duration) func(*world) {
		return func(w *world) {
			w.running(spec.Vast, "main.0").Remote.Beat = ago(d)
			w.last("main.0").Beat = ago(d)
		}
	}
	check(t, []row{
		{"a heartbeat that is a little late", batch, silentFor(119*time.Second, time.Time{}), lines("verdict")},
		{"a long silence is first only doubted", batch, silentFor(time.Hour, time.Time{}), lines("verdict main.0 doubted")},
		{"a doubted agent has time to answer", batch, silentFor(time.Hour, ago(59*time.Second)), lines("verdict")},
		{"a doubted agent that stays silent is lost", batch, silentFor(3*time.Minute, ago(time.Minute)),
			lines("verdict main.0 lost: no heartbeat from node for 3m0s", "job 1 started")},
		{"a suspended job cannot beat", batch, func(w *world) {
			silentFor(time.Hour, ago(time.Hour))(w)
			w.list(w.State.Job(1), listing.Seen{Stage: listing.Suspended})
		}, lines("verdict", "trouble Slurm job 101 is suspended, and goes on when Slurm lets it")},
		{"a batch command waits for a new ferry", rented, ferrySilentFor(29 * time.Minute), lines("verdict")},
		{"but not for ever", rented, ferrySilentFor(30 * time.Minute), lines("verdict main.0 doubted")},
		{"an attempt whose job is no longer on record", batch, func(w *world) { w.State.Drop(w.running(spec.Slurm, "main.0").N) },
			lines("verdict main.0 lost: its job is gone")},
		{"an attempt of a job that is newer than the state", batch, func(w *world) {
			w.State.Drop(w.running(spec.Slurm, "main.0").N)
			w.State.LastJob = 0
		}, lines("verdict")},
		{"a job that completes is no success, and stays until the verdict is recorded", batch,
			func(w *world) { w.ended(w.running(spec.Slurm, "main.0"), record.Done) },
			lines("verdict main.0 lost: Slurm job 101 ended while the worker ran", "dropped")},
		{"a job that ends near its limit", batch, func(w *world) {
			job := w.running(spec.Slurm, "main.0")
			job.Time = spec.Duration(4 * time.Minute)
			w.ended(job, "")
		}, lines("verdict main.0 limit: Slurm job 101 ended at its time limit")},
		{"a dead rental", rented, func(w *world) {
			w.list(w.running(spec.Vast, "main.0"), listing.Seen{Stage: listing.Ending, Cause: record.Lost, Detail: "is dead"})
		}, lines("verdict main.0 lost: rental 101 is dead", "job 1 stopping: rental 101 is dead", "faulty 1", "ban 7")},
		{"a lost bid", rented, func(w *world) {
			w.list(w.running(spec.Vast, "main.0"), listing.Seen{Stage: listing.Ending, Cause: record.Preempted, Detail: "is dead"})
		}, lines("verdict main.0 preempted: rental 101 is dead", "job 1 stopping: rental 101 is dead", "ban")},
		{"a faulty machine loses its worker", "backend: ssh\n", func(w *world) {
			job := w.running(spec.SSH, "main.0")
			job.Halt(now, "it is broken")
			job.BlameMachine()
			w.ended(job, "")
		}, lines("verdict main.0 lost: it is broken")},
		{"a signal that nothing explains yet keeps the rank shut", batch, signalled(func(*world, *record.Job) {}),
			lines("verdict", "job 1 spent", "want slurm main[1]")},
		{"a signal by preemption", batch, signalled(func(w *world, job *record.Job) { w.ended(job, record.Preempted) }),
			lines("verdict main.0 preempted: Slurm job 101 ended")},
		{"a signal by fedsub", batch, signalled(func(_ *world, job *record.Job) { job.Halt(now, "not needed") }),
			lines("verdict main.0 stopped: not needed")},
		{"a signal to the agent alone", batch, signalled(func(w *world, _ *record.Job) { w.last("main.0").End = ago(time.Minute) }),
			lines("verdict main.0 lost: its agent was sent SIGTERM while its job went on")},
		{"a signal in a job that Slurm has forgotten", batch, signalled(func(w *world, job *record.Job) { w.list(job, listing.Seen{}) }),
			lines("verdict main.0 cancelled: it was sent SIGTERM from outside fedsub...")},
		{"a signal in a job that accounting remembers", batch, signalled(func(w *world, job *record.Job) {
			w.list(job, listing.Seen{})
			w.Recalled = map[int]listing.Seen{1: {Stage: listing.Ended, Cause: record.Limit, Detail: "timed out"}}
		}), lines("verdict main.0 limit: Slurm job 101 timed out")},
		{"a job that beats after the listing that lacks it", batch, func(w *world) {
			w.list(w.running(spec.Slurm, "main.0"), listing.Seen{})
			w.listed[spec.Slurm].Began = ago(time.Minute)
		}, lines("verdict")},
	})
}

func TestApplyingAVerdict(t *testing.T) {
	a := &record.Attempt{}
	Verdict{}.Apply(a, now)
	if !a.Live() || !a.Doubted.Equal(now) {
		t.Errorf("after a doubt: %+v", a)
	}
	Verdict{Cause: record.Lost, Reason: "why"}.Apply(a, now)
	if a.Cause != record.Lost || a.Reason != "why" || !a.End.Equal(now) {
		t.Errorf("after its end: %+v", a)
	}
}
