package launch

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/fedsub/fedsub/internal/codesnapshot"
	"github.com/fedsub/fedsub/internal/provenance"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// projectExecutor looks after the project's files before and after an attempt on this machine.
type projectExecutor struct {
	executor.Executor
	run    *store.Run
	worker record.WorkerID
}

// addCodeSnapshot lets a container see the copy and what its links lead to. It also makes outputs
// that have yet to reach the project count as saved work.
func addCodeSnapshot(plan *executor.Plan, r *store.Run, group string) {
	snapshot := r.Spec.Snapshot
	if snapshot == nil {
		return
	}
	plan.Mounts = append(plan.Mounts, snapshot.Root, r.Spec.Dir)
	if resolved, err := filepath.EvalSymlinks(r.Spec.Dir); err == nil {
		plan.Mounts = append(plan.Mounts, resolved)
	}
	for _, output := range r.Spec.Group(group).Outputs {
		plan.Outputs = append(plan.Outputs, filepath.Join(snapshot.Dir, output))
	}
}

// Check implements executor.Executor.
func (e projectExecutor) Check(ctx context.Context) error {
	// The first and the last rank speak for a group, which spares the filesystem a look by each.
	if rank := e.worker.Rank; rank == 0 || rank == e.run.Spec.Group(e.worker.Group).Count-1 {
		provenance.NoteChange(e.run, e.worker.String())
	}
	if err := codesnapshot.LinkOutputs(&e.run.Spec); err != nil {
		return fmt.Errorf("%w: %w", executor.ErrSync, err)
	}
	return e.Executor.Check(ctx)
}

// Close implements executor.Executor. The outputs of a failed or stopped command are delivered too.
func (e projectExecutor) Close(ctx context.Context) error {
	err := e.Executor.Close(ctx)
	group := e.run.Spec.Group(e.worker.Group)
	return errors.Join(err, codesnapshot.DeliverOutputs(context.WithoutCancel(ctx), &e.run.Spec, group))
}
