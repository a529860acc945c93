package app

import (
	"context"
	"errors"
	"io"
	"os/exec"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/shell"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/slurm"
)

// ReachWorker returns the stream for a shell session with the agent of a live attempt.
func (a *App) ReachWorker(ctx context.Context, r *store.Run, id record.WorkerID, attempt *record.Attempt) (io.ReadWriteCloser, error) {
	if predatesShells(ctx, r) {
		return nil, errors.New("the run keeps the fedsub that submitted it, which is too old to open shells")
	}
	address := shell.AddressOf(r, id, attempt)
	if address.Mailboxes != "" {
		return shell.Reach(ctx, address)
	}
	if a.Slurm == nil {
		return nil, errors.New(a.Absent[spec.Slurm])
	}
	step := shell.Step{Client: *a.Slurm, Job: slurm.JobID(attempt.JobID), Node: attempt.Host, Program: r.AgentForNodes(), Socket: address.Socket}
	return step.Open(ctx)
}

// predatesShells asks the run's own copy of fedsub. Otherwise an agent that never listens would be waited for.
func predatesShells(ctx context.Context, r *store.Run) bool {
	const usageError = 2
	err := exec.CommandContext(ctx, r.Agent(), "help", shell.BridgeCommand).Run()
	exit, exited := errors.AsType[*exec.ExitError](err)
	return exited && exit.ExitCode() == usageError
}
