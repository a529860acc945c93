package reconcile

import (
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

// requested adds a job that has no id. unanswered is when its request was known to be over, or zero.
func (w *world) requested(backend string, created, unanswered time.Time) *record.Job {
	job := w.job(backend, "main.0")
	job.ID, job.Released, job.Created, job.Unclear = "", false, created, unanswered
	return job
}

func TestFollowingRequests(t *testing.T) {
	request := func(backend string, age, unansweredFor time.Duration, change func(*world, *record.Job)) func(*world) {
		return func(w *world) {
			job := w.requested(backend, ago(age), time.Time{})
			if unansweredFor > 0 {
				job.MarkUnanswered(ago(unansweredFor))
			}
			if change != nil {
				change(w, job)
			}
		}
	}
	const one = "backend: slurm\n"
	check(t, []row{
		{"a request under way covers its worker", one, request(spec.Slurm, time.Second, 0, nil), lines("job 1 requested", "want")},
		{"its requester died", one, request(spec.Slurm, time.Second, 0, func(w *world, _ *record.Job) { w.RequesterDied = map[int]bool{1: true} }),
			lines("job 1 unanswered", "want")},
		{"it is too old to be under way", one, request(spec.Slurm, 4*time.Minute, 0, nil), lines("job 1 unanswered")},
		{"it is found by its name, and released", one, request(spec.Slurm, time.Hour, time.Minute, func(w *world, job *record.Job) {
			w.list(job, listing.Seen{Stage: listing.Held})
		}), lines("job 1 accepted", "log found Slurm job 101 by its name", "start 1")},
		{"a listing from before its end says nothing", one, request(spec.Slurm, time.Hour, time.Second, nil), lines("job 1 unanswered", "want")},
		{"a later listing lacks it", one, request(spec.Slurm, time.Hour, time.Minute, nil),
			lines("job", "log slurm request 1 never arrived", "want slurm main[0]")},
		{"but it is kept until a sweep would find its job", one, request(spec.Slurm, time.Hour, time.Minute, func(w *world, _ *record.Job) {
			w.Unwatched = map[int]bool{1: true}
		}), lines("job 1 unanswered")},
		{"one listing without a rental proves nothing", rented, request(spec.Vast, 4*time.Minute, time.Minute, nil), lines("job 1 unanswered", "want")},
		{"two do", rented, request(spec.Vast, 4*time.Minute, time.Minute, func(_ *world, job *record.Job) { job.Missing = ago(10 * time.Second) }),
			lines("job", "want elsewhere main[0]")},
		{"unless it has had no time to show", rented, request(spec.Vast, 4*time.Minute, 20*time.Second, func(_ *world, job *record.Job) {
			job.Missing = ago(10 * time.Second)
		}), lines("job 1 unanswered")},
	})
}

func TestFollowingJobs(t *testing.T) {
	endsUnstarted := func(seen listing.Seen, falseStarts int) func(*world) {
		return func(w *world) {
			w.list(w.job(spec.Slurm, "main.0", "main.1"), seen)
			for range falseStarts {
				w.State.Groups["main"].AddFalseStart(spec.Slurm)
			}
		}
	}
	crashed := listing.Seen{Stage: listing.Ended, Detail: "crashed"}
	check(t, []row{
		{"a queued job says why it waits", batch, endsUnstarted(listing.Seen{Stage: listing.Queued, Detail: "others are ahead"}, 0),
			lines("job 1 released: others are ahead", "phase scheduling", "start")},
		{"a job that can never start", batch, endsUnstarted(listing.Seen{Stage: listing.Queued, Fatal: true, Detail: "too long"}, 0),
			lines("phase errored: Slurm job 101 will never start: too long", "cancel 1")},
		{"a successor that can never start, once it is the only job", batch, func(w *world) {
			w.list(w.job(spec.Slurm, "main.0", "main.1"), listing.Seen{Stage: listing.Queued, Fatal: true}).After = 9
		}, lines("phase errored: Slurm job 101 will never start")},
		{"a scancel", batch, endsUnstarted(listing.Seen{Stage: listing.Ended, Cause: record.Cancelled}, 0),
			lines("phase aborted: Slurm job 101 was cancelled outside fedsub", "want", "clean up")},
		{"a failed launch looks like one", batch, func(w *world) {
			w.ended(w.job(spec.Slurm, "main.0", "main.1"), record.Cancelled)
			w.FailedNodes = map[int][]string{1: {"node"}}
		}, lines("log Slurm job 101 could not be launched on node", "want slurm main[0 1]", "false-starts main map[slurm:1]")},
		{"unless the job did run on that node", batch, func(w *world) {
			w.ended(w.running(spec.Slurm, "main.0"), record.Cancelled)
			w.leave(record.Signalled, "main.0")
			w.FailedNodes = map[int][]string{1: {"node"}}
		}, lines("verdict main.0 cancelled...")},
		{"a scancel that Slurm has forgotten", batch, endsUnstarted(listing.Seen{}, 0), lines("phase aborted: Slurm job 101 left the queue without starting...")},
		{"accounting that fails is waited for", batch, func(w *world) {
			w.job(spec.Slurm, "main.0", "main.1").Missing = ago(5 * time.Minute)
			w.AccountingSilent = true
		}, lines("job 1 released", "phase scheduling...")},
		{"for five polls", batch, func(w *world) {
			w.job(spec.Slurm, "main.0", "main.1").Missing = ago(6 * time.Minute)
			w.AccountingSilent = true
		}, lines("phase aborted...")},
		{"and not for a job whose work is done", batch, func(w *world) {
			w.list(w.running(spec.Slurm, "main.0", "main.1"), listing.Seen{})
			w.leave(record.Done, "main.0", "main.1")
			w.AccountingSilent = true
		}, lines("dropped 1", "clean up")},
		{"a deadline", batch, endsUnstarted(listing.Seen{Stage: listing.Ended, Fatal: true, Detail: "ended"}, 0),
			lines("phase errored: Slurm job 101 ended: it could not be run before slurm.deadline")},
		{"a false start is tried again", batch, endsUnstarted(crashed, 1), lines("false-starts main map[slurm:2]", "want slurm main[0 1]")},
		{"three are too many", batch, endsUnstarted(crashed, 2), lines("phase errored: 3 jobs in a row ended before a worker started; the last, Slurm job 101, crashed. Its output is in job.log...")},
		{"preemption is no false start", batch, endsUnstarted(listing.Seen{Stage: listing.Ended, Cause: record.Preempted}, 2),
			lines("false-starts main map[slurm:2]", "want slurm main[0 1]")},
		{"a job that had workers ends the count", batch, func(w *world) {
			w.ended(w.running(spec.Slurm, "main.0"), record.Lost)
			w.leave(record.Lost, "main.0")
			w.State.Groups["main"].AddFalseStart(spec.Slurm)
		}, lines("false-starts", "dropped 1", "phase restarting...")},
		{"a worker that was cancelled aborts the run", batch, func(w *world) {
			w.ended(w.running(spec.Slurm, "main.0"), "")
			w.leave(record.Cancelled, "main.0")
		}, lines("phase aborted: cancelled")},
		{"a listing of other clusters says nothing", batch, func(w *world) { w.job(spec.Slurm, "main.0", "main.1").ID = "101;other" }, lines("job 1 released", "dropped")},
		{"but this machine's cluster may go unnamed", batch, func(w *world) {
			w.list(w.job(spec.Slurm, "main.0", "main.1"), listing.Seen{Stage: listing.Queued, Detail: "seen"}).ID = "101;lab"
		}, lines("job 1 released: seen")},
		{"a failed query says nothing, and is shown", batch, func(w *world) {
			w.job(spec.Slurm, "main.0", "main.1").Released = false
			w.listed[spec.Slurm] = &listing.Listing{Trouble: "Slurm is down"}
		}, lines("job 1 accepted", "trouble Slurm is down", "want", "start")},
		{"a trouble ends with the last job", batch, func(w *world) { w.State.Trouble(now, "Slurm", "Slurm is down") }, lines("trouble")},
		{"a busy host leaves no trace", "backend: ssh\n", func(w *world) { w.ended(w.job(spec.SSH, "main.0"), "") },
			lines("log", "remove 1", "false-starts", "want elsewhere main[0]")},
	})
}

func TestFollowingRentals(t *testing.T) {
	destroyed := func(falseStarts int) func(*world) {
		return func(w *world) {
			job := w.job(spec.Vast, "main.0")
			job.Halt(ago(time.Minute), "it never booted")
			job.BlameMachine()
			job.MarkCancelled(ago(time.Minute))
			for range falseStarts {
				w.State.Groups["main"].AddFalseStart(spec.Vast)
			}
		}
	}
	costs := func(rate float64) func(*world) {
		return func(w *world) {
			w.list(w.running(spec.Vast, "main.0"), listing.Seen{Stage: listing.Running, Rate: rate})
		}
	}
	check(t, []row{
		{"missing once", rented, func(w *world) { w.job(spec.Vast, "main.0") }, lines("job 1 released", "cancel")},
		{"missing twice is destroyed, and not yet taken for gone", rented, func(w *world) { w.job(spec.Vast, "main.0").Missing = ago(time.Minute) },
			lines("job 1 stopping: rental 101 is no longer listed", "faulty 1", "cancel 1", "want")},
		{"missing after its destroy is gone", rented, destroyed(0), lines("dropped 1", "log rental 101 is gone: it never booted", "close accounts", "hold")},
		{"eight bad ones in a row", rented, destroyed(7), lines("hold vast 1h0m0s final=true: 8 rentals in a row were of no use...", "phase errored...")},
		{"a price within rounding", rented, costs(1.02), lines("job 1 started")},
		{"a higher price", rented, costs(1.5), lines("job 1 stopping: rental 101 costs $1.50 an hour, not the $1.00 offered", "faulty 1")},
	})
}

func TestWhatAListingShouldSoonShow(t *testing.T) {
	for name, c := range map[string]struct {
		given func(*world)
		want  time.Time
	}{
		"nothing":           {func(w *world) { w.running(spec.Slurm, "main.0") }, time.Time{}},
		"another backend":   {func(w *world) { w.job(spec.Local, "main.0").MarkCancelled(now) }, time.Time{}},
		"a lost answer":     {func(w *world) { w.requested(spec.Slurm, now, ago(3)) }, ago(3)},
		"a cancel":          {func(w *world) { w.job(spec.Slurm, "main.0").MarkCancelled(ago(4)) }, ago(4)},
		"a stop":            {func(w *world) { w.job(spec.Slurm, "main.0").Halt(ago(5), "why") }, ago(5)},
		"the workers' ends": {func(w *world) { w.running(spec.Slurm, "main.0"); w.leave(record.Done, "main.0") }, ago(2 * time.Second)},
		"a successor's start": {func(w *world) {
			first, next := w.running(spec.Slurm, "main.0"), w.job(spec.Slurm, "main.0")
			next.After, next.Started = first.N, ago(6)
		}, ago(6)},
	} {
		w := newWorld(t, batch)
		c.given(w)
		if got := w.snapshot().Awaited(spec.Slurm); !got.Equal(c.want) {
			t.Errorf("%s: %v", name, got)
		}
	}
}

func TestOnlyUnexplainedEndsAreRecalled(t *testing.T) {
	w := newWorld(t, batch)
	w.queued(spec.Slurm, "main.0")
	if w.snapshot().AnyJobEnded() {
		t.Error("a queued job has ended")
	}
	w.job(spec.Slurm, "main.0").Halt(now, "fedsub knows why")
	w.job(spec.Slurm, "main.1")
	if got := w.snapshot().JobsToRecall(); len(got) != 1 || got[0].N != 3 || !w.snapshot().AnyJobEnded() {
		t.Errorf("to recall: %v", got)
	}
}

func TestASnapshotOutlastsACommitButNotAChangeOfJobs(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*record.State)
		same   bool
	}{
		"a round":     {func(s *record.State) { s.Rounds.Serial++ }, true},
		"a new job":   {func(s *record.State) { s.Add(&record.Job{}, now) }, false},
		"a start":     {func(s *record.State) { s.Jobs[0].Start(now) }, false},
		"a new want":  {func(s *record.State) { s.Wants = []*record.Want{{}} }, false},
		"a new phase": {func(s *record.State) { s.Enter(now, record.Aborted, "") }, false},
	} {
		w := newWorld(t, federated)
		w.job(spec.Slurm, "main.0")
		later := w.State.Clone()
		c.change(later)
		if SameJobs(w.State, later) != c.same {
			t.Errorf("after %s the jobs are the same: %t", name, !c.same)
		}
	}
}
