package sshlink

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/dustin/go-humanize"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/remote/ferry"
	"github.com/fedsub/fedsub/internal/remote/runner"
	"github.com/fedsub/fedsub/internal/remote/transport"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// leastRoom is the free space below which a disk counts as full.
const leastRoom = 1 << 20

// unfit is the error of a machine that cannot take the worker, through no fault of the spec.
func (e *attemptExecutor) unfit(what string, cause error) error {
	return &executor.Fault{Cause: record.Unfit, Err: fmt.Errorf("%s %s: %w", e.ferry.Agent.Host, what, cause)}
}

// blameFullDisk returns the error for a step that has failed because the machine's disk is full, or nil if
// that is not why. The step needed room for so many bytes.
func (e *attemptExecutor) blameFullDisk(ctx context.Context, failure error, needed int64) error {
	if ctx.Err() != nil || errors.Is(failure, executor.ErrStopped) {
		return nil
	}
	if !errors.Is(failure, transport.ErrFull) && e.farRoom(ctx) >= needed+leastRoom {
		return nil
	}
	if e.isBilled() {
		// The next rental would be no larger, and this one is not to be banned.
		size := humanize.IBytes(uint64(e.run.Burst().DiskGB * (1 << 30)))
		err := fmt.Errorf("the rental's disk of %s is full, so raise burst.disk: %s", size, ferry.Sanitize(failure.Error()))
		return &executor.Fault{Cause: record.Failed, Err: err}
	}
	e.takeBackSync(ctx)
	e.ferry.NoteFullDisk(e.farRoom(ctx))
	return e.unfit(record.HasFullDisk, errors.New(ferry.Sanitize(failure.Error())))
}

// farRoom returns the free bytes on the machine's disk, or plenty if it does not say.
func (e *attemptExecutor) farRoom(ctx context.Context) int64 {
	ctx, cancel := context.WithTimeout(ctx, e.cleanUpTimeout())
	defer cancel()
	var room int64
	if e.connection.call(ctx, runner.MethodRoom, struct{}{}, &room) != nil {
		return math.MaxInt64 / 2
	}
	return room
}

// takeBackSync removes what sync has sent for a worker that never started, so as not to leave a host's disk full.
func (e *attemptExecutor) takeBackSync(ctx context.Context) {
	if e.started.Load() || e.options.SharesProject {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, e.cleanUpTimeout())
	defer cancel()
	_ = e.connection.do(ctx, func(conn *transport.Conn) error { return conn.Mirror(ctx, transport.NewTree(), e.codeDir, nil) })
}
