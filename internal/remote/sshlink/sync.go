package sshlink

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/fedsub/fedsub/internal/remote/ferry"
	"github.com/fedsub/fedsub/internal/remote/runner"
	"github.com/fedsub/fedsub/internal/remote/transport"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// syncProject mirrors the project's files.
func (e *attemptExecutor) syncProject(ctx context.Context) error {
	if e.options.SharesProject {
		return nil
	}
	e.ferry.Report("syncing")
	tree, err := transport.Gather(e.run.Spec.Dir, e.group.Sync, e.privatePaths())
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

// privatePaths lists what a broad `sync` must not sweep up: the state, with the key to every rental and
// the environment of submit, and the places of the user's SSH and vast keys.
func (e *attemptExecutor) privatePaths() []string {
	paths := []string{e.run.Home.Dir}
	if home := os.Getenv("HOME"); home != "" {
		paths = append(paths, filepath.Join(home, ".ssh"), filepath.Join(home, ".vast_api_key"), filepath.Join(home, ".config", "vastai"))
	}
	if config := os.Getenv("XDG_CONFIG_HOME"); config != "" {
		paths = append(paths, filepath.Join(config, "vastai"))
	}
	return paths
}
