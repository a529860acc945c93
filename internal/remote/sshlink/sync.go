package sshlink

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strconv"

	"github.com/fedsub/fedsub/internal/codesnapshot"
	"github.com/fedsub/fedsub/internal/provenance"
	"github.com/fedsub/fedsub/internal/remote/ferry"
	"github.com/fedsub/fedsub/internal/remote/runner"
	"github.com/fedsub/fedsub/internal/remote/synced"
	"github.com/fedsub/fedsub/internal/remote/transport"
	"github.com/fedsub/fedsub/internal/round/clients"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

func (e *attemptExecutor) syncedFiles() synced.Files {
	return synced.Files{Spec: &e.run.Spec, Group: e.group, Home: e.run.Home.Dir}
}

// ownClient is the client whose shards the worker needs from its start, if there is one.
func (e *attemptExecutor) ownClient() (client int, has bool) {
	takesAnyClient := e.run.Trains(e.group.Name) && clients.Pooled(&e.run.Spec)
	return e.worker.Rank, !takesAnyClient && !e.run.Evaluates(e.group.Name)
}

// syncProject mirrors the project's files, and the spec's data.
func (e *attemptExecutor) syncProject(ctx context.Context) error {
	provenance.NoteChange(e.run, e.worker.String())
	if err := codesnapshot.LinkOutputs(&e.run.Spec); err != nil {
		return fmt.Errorf("%w: %w", executor.ErrSync, err)
	}
	if e.options.SharesProject {
		return nil
	}
	e.ferry.Report("syncing")
	tree, err := e.syncedFiles().Common()
	if client, has := e.ownClient(); err == nil && has {
		err = e.syncedFiles().AddShards(tree, client)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", executor.ErrSync, err)
	}
	// A retry in the same job finds the files there already.
	isFirstInJob := !e.attempt.Queued.IsZero()
	if isFirstInJob {
		if err := e.ferry.Reserve(ctx, ferry.Traffic{Sent: tree.Size()}); err != nil {
			return err
		}
	}
	return e.whileSyncMoves(ctx, func(ctx context.Context) error {
		if err := e.connection.call(ctx, runner.MethodClear, e.farOutputs(e.earlierOutputsFetched), nil); err != nil {
			return err
		}
		return e.connection.do(ctx, func(conn *transport.Conn) error {
			return conn.Mirror(ctx, tree, e.codeDir, e.reportProgress("syncing"))
		})
	})
}

// syncShards sends the shards of a task's client, unless the machine has them.
func (e *attemptExecutor) syncShards(ctx context.Context, task executor.Task) error {
	client, err := strconv.Atoi(task.Env["FEDSUB_CLIENT"])
	hasClient := err == nil && e.run.Trains(e.group.Name)
	hasShards := slices.ContainsFunc(e.group.Data, func(data spec.Data) bool { return data.Shard != "" })
	own, hasOwn := e.ownClient()
	isThere := e.options.SharesProject || e.syncedClients[client] || hasOwn && client == own
	if !hasClient || !hasShards || isThere {
		return nil
	}
	tree := transport.NewTree()
	if err := e.syncedFiles().AddShards(tree, client); err != nil {
		return fmt.Errorf("%w: %w", executor.ErrSync, err)
	}
	if err := e.ferry.Reserve(ctx, ferry.Traffic{Sent: tree.Size()}); err != nil {
		return err
	}
	progress := e.reportProgress(fmt.Sprintf("syncing the shard of client %d,", client))
	err = e.whileSyncMoves(ctx, func(ctx context.Context) error {
		return e.connection.do(ctx, func(conn *transport.Conn) error { return conn.Extend(ctx, tree, e.codeDir, progress) })
	})
	e.syncedClients[client] = err == nil
	return err
}

// whileSyncMoves runs a step of sync. What goes wrong at this end is the spec's fault.
func (e *attemptExecutor) whileSyncMoves(ctx context.Context, step func(context.Context) error) error {
	return e.whileMoving(ctx, "syncing", new(transport.Meter), func(ctx context.Context) error {
		err := step(ctx)
		switch {
		case err == nil:
			return nil
		case transport.FromFarEnd(err) && !e.isBilled():
			return e.unfit("cannot take the files of `sync`", err)
		}
		return fmt.Errorf("%w: %w", executor.ErrSync, err)
	})
}

// dataVariables returns the far path for each variable that tells where data is.
func (e *attemptExecutor) dataVariables() map[string]string {
	paths := map[string]string{}
	for _, data := range e.group.Data {
		if data.Variable != "" && !e.options.SharesProject {
			paths[data.Variable] = path.Join(e.codeDir, data.To)
		}
	}
	return paths
}
