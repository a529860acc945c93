package sshlink

import (
	"context"
	"fmt"
	"path"
	"path/filepath"

	"github.com/dustin/go-humanize"

	"github.com/fedsub/fedsub/internal/remote/ferry"
	"github.com/fedsub/fedsub/internal/remote/transport"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// pushInputs sends what a task gets beside its model, if anything.
func (e *attemptExecutor) pushInputs(ctx context.Context, local, far string) error {
	if local == "" {
		return nil
	}
	names, _, all, err := listModel(local)
	if err != nil {
		return err
	}
	if err := e.ferry.Reserve(ctx, ferry.Traffic{Sent: all.size}); err != nil {
		return err
	}
	for _, name := range names {
		err := e.connection.do(ctx, func(conn *transport.Conn) error { return conn.Push(ctx, local+name, far+name, nil) })
		if err != nil {
			return err
		}
	}
	return nil
}

// pullHandedIn fetches what a task has handed in beside its model. The folder has the same name on both sides.
func (e *attemptExecutor) pullHandedIn(ctx context.Context, far, local string, size int64) error {
	if size < 0 || size > e.maxOutput() {
		return fmt.Errorf("its state and extras take %s, and burst.max_output allows %s: %w",
			humanize.Bytes(uint64(max(size, 0))), humanize.Bytes(uint64(e.maxOutput())), transport.ErrTooLarge)
	}
	if err := e.ferry.Reserve(ctx, ferry.Traffic{Received: size}); err != nil {
		return err
	}
	return e.retryWhileDiskIsFull(ctx, func(conn *transport.Conn) error {
		limits := &transport.Limits{Bytes: size, Files: 2 * executor.MaxHandedInFiles} // folders count too
		_, err := conn.PullTree(ctx, path.Dir(far), []string{path.Base(far)}, filepath.Dir(local), limits)
		return err
	})
}
