package reconcile

import (
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

func TestARequeuedScriptHasTimeToStartAgain(t *testing.T) {
	w := newWorld(t, "backend: slurm\n")
	w.Run.Spec.Groups[0].Script = &spec.Script{}
	job := w.running(spec.Slurm, "main.0")
	job.Running = ago(time.Hour)
	w.leave(record.Signalled, "main.0")
	w.last("main.0").End = ago(2 * time.Minute)
	givenUp := func() bool {
		_, found := w.snapshot().Judge(worker("main.0"), w.last("main.0"), now)
		return found
	}

	w.list(job, listing.Seen{Stage: listing.Queued})
	w.State = Decide(w.snapshot(), now).State
	job = w.list(w.State.Job(job.N), listing.Seen{Stage: listing.Running})
	if givenUp() {
		t.Error("it was given up as soon as it ran again")
	}
	job.Running = ago(time.Minute)
	if !givenUp() {
		t.Error("it is waited for, though it has run for a minute without an agent")
	}
}
