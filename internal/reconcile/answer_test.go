package reconcile

import (
	"errors"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

func TestAnswers(t *testing.T) {
	failure := errors.New("no")
	refused := func(refusal Refusal) Answer { return Answer{Failure: failure, Refusal: refusal} }
	for _, c := range []struct {
		name, backend string
		change        func(*record.Job)
		answer        Answer
		want          []string
	}{
		{"a job", spec.Slurm, nil, Answer{ID: "9"}, lines("job 1 accepted", "log submitted Slurm job 9 for main.0")},
		{"a rental", spec.Vast, nil, Answer{ID: "9"}, lines("log rented 9 for main.0: 1 x A100 at $1.00 an hour")},
		{"a host", spec.SSH, nil, Answer{ID: "box/0"}, lines("job 1 accepted", "log")},
		{"it was found meanwhile", spec.Slurm, func(job *record.Job) { job.ID = "8" }, refused(Never), lines("job 1 accepted", "phase initializing...")},
		{"no clear answer", spec.Slurm, nil, Answer{Failure: failure}, lines("job 1 unanswered")},
		{"a rental despite an error", spec.Vast, nil, Answer{ID: "9", Failure: failure}, lines("job 1 stopping: rental 9 was refused, and created all the same: no", "faulty 1")},
		{"a job despite an error", spec.Slurm, nil, Answer{ID: "9", Failure: failure}, lines("job 1 stopping: Slurm job 9 was refused, and created all the same: no", "faulty")},
		{"later, where there is no poll interval", spec.Local, nil, refused(TryLater), lines("hold local 30s final=false: no")},
		{"later", spec.Slurm, nil, refused(TryLater), lines("job", "hold slurm 1m0s final=false: no")},
		{"never", spec.Slurm, nil, refused(Never), lines("job", "phase errored: the job for main.0 was not accepted: no")},
		{"never, for a successor", spec.Slurm, func(job *record.Job) { job.After = 7 }, refused(Never), lines("hold slurm 1m0s final=false: no", "phase initializing...")},
		{"no credit", spec.Vast, nil, refused(Never), lines("hold vast 1h0m0s final=true: no", "phase initializing...")},
		{"a key that may not rent", spec.Vast, nil, refused(Unauthorized), lines("hold vast 5m0s final=false: no")},
		{"a taken offer", spec.Vast, nil, refused(OfferTaken), lines("job", "hold", "want elsewhere main[0]")},
	} {
		t.Run(c.name, func(t *testing.T) {
			w := newWorld(t, batch)
			job := w.requested(c.backend, now, time.Time{})
			if c.change != nil {
				c.change(job)
			}
			compare(t, describeState(RecordAnswer(w.Run, w.State, job.N, c.answer, w.Config, now), w.State), c.want)
		})
	}
}
