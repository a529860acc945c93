package reconcile

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

// array adds a released array with an element for each rank, all listed as queued in one row.
func (w *world) array(ranks ...int) (jobs []*record.Job) {
	for i, rank := range ranks {
		job := w.job(spec.Slurm, fmt.Sprint("main.", rank))
		jobs = append(jobs, job)
		job.Array, job.Element, job.Slot = jobs[0].N, i, w.Run.Spec.Groups[0].Slots
		job.ID = job.OwnID("900")
	}
	l := w.listed[spec.Slurm]
	l.Scopes = append(l.Scopes, listing.WithScripts)
	l.Jobs = append(l.Jobs, listing.Seen{ID: fmt.Sprintf("900_[0-%d%%9]", len(ranks)-1), Name: record.JobName("home", "run", jobs[0].N), Stage: listing.Queued})
	return jobs
}

func (w *world) listElement(job *record.Job, seen listing.Seen) {
	l := w.listed[spec.Slurm]
	seen.ID, seen.Name = job.ID, record.JobName("home", "run", job.Array)
	l.Jobs = append(slices.DeleteFunc(l.Jobs, func(other listing.Seen) bool { return other.ID == job.ID }), seen)
}

// takes starts an element, and gives it an attempt at each rank. All but the last have finished.
func (w *world) takes(job *record.Job, ranks ...int) {
	w.listElement(job, listing.Seen{Stage: listing.Running})
	job.Start(ago(time.Minute))
	w.State.Started = job.Started
	for i, rank := range ranks {
		attempt := &record.Attempt{N: 1, Job: job.N, Backend: spec.Slurm, Host: "node", Beat: ago(time.Second)}
		if i < len(ranks)-1 {
			attempt.Finish(ago(10*time.Second), record.Done, "")
		}
		w.Workers[record.WorkerID{Group: "main", Rank: rank}].Attempts = []*record.Attempt{attempt}
	}
}

func inSlots(given func(w *world)) func(w *world) {
	return func(w *world) {
		w.Run.Spec.ChooseSlots(0)
		if given != nil {
			given(w)
		}
	}
}

func TestSlots(t *testing.T) {
	const four = "backend: slurm\ncount: 4\n"
	check(t, []row{
		{"each rank may get one", four, inSlots(nil), lines("want slurm main[0 1 2 3] slots")},
		{"none is wanted twice", four, inSlots(func(w *world) { w.array(0, 1, 2) }), lines("want slurm main[3] slots")},
		{"queued slots serve for ranks that are not their own", four, inSlots(func(w *world) { w.takes(w.array(0, 1, 2)[0], 0, 1) }), lines("want", "cancel")},
		{"with no rank left they are cancelled in one call", four, inSlots(func(w *world) { w.takes(w.array(0, 1, 2)[0], 0, 1, 2, 3) }),
			lines("want", "cancel 2 3", "job 1 started", "job 2 stopping: none of its workers needs it", "job 3 stopping...")},
		{"one that is between two ranks is not spent", four, inSlots(func(w *world) { w.takes(w.array(0, 1, 2)[0], 0); w.leave(record.Done, "main.0") }),
			lines("job 1 started", "job 2 released", "job 3 released")},
		{"until it says so", four, inSlots(func(w *world) {
			job := w.array(0)[0]
			w.takes(job, 0)
			w.leave(record.Done, "main.0")
			job.Left = []int{0}
		}), lines("job 1 spent", "want slurm main[1 2 3] slots")},
		{"one whose worker went silent is stopped", four, inSlots(func(w *world) { w.takes(w.array(0)[0], 0, 1); w.leave(record.Lost, "main.1") }),
			lines("job 1 stopping...", "want slurm main[1]", "want slurm main[2 3] slots")},
		{"a rank that started late outlives the limit", four, inSlots(func(w *world) {
			w.takes(w.array(0)[0], 0, 1, 2, 3)
			w.leave(record.Limit, "main.3")
			w.last("main.3").ShortOfTime = true
		}), lines("want slurm main[3] after 1", "group")},
		{"one that had all its time does not", four, inSlots(func(w *world) { w.takes(w.array(0)[0], 0, 1); w.leave(record.Limit, "main.1") }),
			lines("phase errored: main.1 reached its time limit...")},
		{"a scancel between two ranks stands", four, inSlots(func(w *world) {
			job := w.array(0)[0]
			w.takes(job, 0)
			w.leave(record.Done, "main.0")
			w.listElement(job, listing.Seen{Stage: listing.Ended, Cause: record.Cancelled})
		}), lines("phase aborted: Slurm job 900_0 was cancelled outside fedsub")},
		{"elements that die together are one false start", four, inSlots(func(w *world) {
			for _, job := range w.array(0, 1, 2, 3) {
				w.listElement(job, listing.Seen{Stage: listing.Ended})
			}
		}), lines("false-starts main map[slurm:1]", "want slurm main[0 1 2 3] slots")},
		{"an array is released once", four, inSlots(func(w *world) {
			for _, job := range w.array(0, 1, 2, 3) {
				job.Released = false
				w.listElement(job, listing.Seen{Stage: listing.Held})
			}
		}), lines("start 1")},
	})
}

func TestThrottles(t *testing.T) {
	const throttled = "backend: slurm\ncount: 6\nmax_parallel: 2\n"
	check(t, []row{
		{"the backend throttles one array", throttled, inSlots(nil), lines("want slurm main[0 1 2 3 4 5] slots")},
		{"but not two", throttled, inSlots(func(w *world) { w.takes(w.array(0)[0], 0) }), lines("want slurm main[1] slots")},
		{"nor this machine", "backend: local\ncount: 6\nmax_parallel: 2\n", inSlots(nil), lines("want local main[0 1] slots")},
		{"nor rentals", rented + "count: 6\nmax_parallel: 2\n", inSlots(nil), lines("want elsewhere main[4 5]")},
		{"a full group waits", throttled, inSlots(func(w *world) { w.array(0, 1) }), lines("want")},
		{"a ceiling holds", "backend: slurm\ncount: 6\n", inSlots(func(w *world) {
			w.array(0, 1)
			w.State.Groups["main"].Ceiling = record.Ceiling{Jobs: 3, Until: now.Add(time.Second)}
		}), lines("want slurm main[2] slots")},
	})
	w := newWorld(t, "backend: slurm\ncount: 5000\n")
	w.Run.Spec.ChooseSlots(0)
	if ranks := Decide(w.snapshot(), now).State.Wants[0].Parts[0].Ranks; len(ranks) != mostQueued {
		t.Errorf("%d slots are wanted", len(ranks))
	}
}

func TestAScriptsArray(t *testing.T) {
	const three = "backend: slurm\ncount: 3\non_failure: continue\n"
	ofScript := func(given func(w *world, jobs []*record.Job)) func(w *world) {
		return func(w *world) {
			w.Run.Spec.Groups[0].Script = &spec.Script{Array: "0-2"}
			given(w, w.array(0, 1, 2))
		}
	}
	cancelled := listing.Seen{Stage: listing.Ended, Cause: record.Cancelled}
	check(t, []row{
		{"the others outlive a cancelled element", three, ofScript(func(w *world, jobs []*record.Job) { w.listElement(jobs[1], cancelled) }),
			lines("job 1 released", "job 3 released", "want", "group")},
		{"and then the run is aborted", three, ofScript(func(w *world, jobs []*record.Job) {
			w.takes(jobs[0], 0)
			w.leave(record.Done, "main.0")
			w.listElement(jobs[1], cancelled)
			w.listElement(jobs[2], cancelled)
		}), lines("phase aborted: 2 of 3 elements of main were cancelled outside fedsub")},
		{"an older build's listing does not speak for it", three, ofScript(func(w *world, _ []*record.Job) {
			*w.listed[spec.Slurm] = listing.Listing{Began: ago(time.Second), Scopes: []string{""}}
		}), lines("dropped", "group")},
	})
}

func TestAnswersForAnArray(t *testing.T) {
	tooMany := Answer{Failure: errors.New("no"), Refusal: TooMany}
	for name, c := range map[string]struct {
		elements int
		answer   Answer
		want     []string
	}{
		"each element gets its id": {2, Answer{ID: "9;far"}, lines("job 1 accepted", "job 2 accepted", "log submitted Slurm job 9;far, an array of 2, for main.0-1")},
		"too many are halved":      {4, tooMany, lines("job 1 requested", "job 2 requested", "hold")},
		"one cannot be":            {1, tooMany, lines("job", "hold slurm 1m0s final=false: no")},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, "backend: slurm\ncount: 4\n")
			for _, job := range w.array([]int{0, 1, 2, 3}[:c.elements]...) {
				job.ID, job.Released = "", false
			}
			compare(t, describeState(RecordAnswer(w.Run, w.State, 1, c.answer, w.Config, now), w.State), c.want)
		})
	}
}
