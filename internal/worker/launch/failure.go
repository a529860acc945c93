package launch

import (
	"fmt"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
)

// FailedWork returns an error if the work of one of the slots failed in that job, so that Slurm
// records the job as FAILED. A failure that a retry in the same job made good does not count.
func FailedWork(r *store.Run, job int, slots []Slot) error {
	for _, slot := range slots {
		w, err := r.Worker(slot.ID).Read()
		if err != nil {
			continue // the run may have been deleted
		}
		attempt := w.Value.In(job)
		if attempt == nil {
			continue
		}
		continuesInNextJob := !r.Batch(slot.ID.Group) || r.Spec.Group(slot.ID.Group).Checkpoint
		ranOutOfTime := attempt.Cause == record.Limit && !continuesInNextJob
		if attempt.Cause == record.Failed || attempt.Cause == record.Unfit || ranOutOfTime {
			return fmt.Errorf("%s failed: %s", slot.ID, attempt.Reason)
		}
	}
	return nil
}
