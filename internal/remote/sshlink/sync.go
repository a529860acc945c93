package sshlink

import (
	"context"
	"fmt"

	"github.com/fedsub/fedsub/internal/codesnapshot"
	"github.com/fedsub/fedsub/internal/provenance"
	"github.com/fedsub/fedsub/internal/remote/ferry"
	"github.com/fedsub/fedsub/internal/remote/runner"
	"github.com/fedsub/fedsub/internal/remote/transport"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// syncProject mirrors the project's files.
func (e *attemptExecutor) syncProject(ctx context.Context) error {
	provenance.NoteChange(e.run, e.worker.String())
	if err := codesnapshot.LinkOutputs(&e.run.Spec); err != nil {
		return fmt.Errorf("%w: %w", executor.ErrSync, err)
	}
	if e.options.SharesProject {
		return nil
	}
	e.ferry.Report("syncing")
	tree, err := transport.Gather(e.run.Spec.CodeDir(), e.group.Sync, codesnapshot.PrivatePaths(e.run.Home.Dir))
	if err != nil {
		return fmt.Errorf("%w: %w", executor.ErrSync, err)
	}
	// A retry in the same job finds the files there already.
	isFirstInJob := !e.attempt.Queued.IsZero()
	if isFirstInJob {
		if err := e.ferry.Reserve(ctx, ferry.Traffic{Sent: tree.Size}); err != nil {
			return err
		}
	}
	err = e.connection.call(ctx, runner.MethodClear, e.farOutputs(e.earlierOutputsFetched), nil)
	if err == nil {
		err = e.connection.do(ctx, func(conn *transport.Conn) error { return conn.Mirror(ctx, tree, e.codeDir) })
	}
	if err != nil {
		return fmt.Errorf("%w: %w", executor.ErrSync, err)
	}
	return nil
}
