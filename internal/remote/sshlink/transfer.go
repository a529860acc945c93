package sshlink

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/errgroup"

	"github.com/fedsub/fedsub/internal/remote/ferry"
	"github.com/fedsub/fedsub/internal/remote/transport"
	"github.com/fedsub/fedsub/internal/sys"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// These bound what a remote machine may put on this side's disk.
const (
	maxResult      = 1<<20 + 1
	maxLog         = 256 << 20
	maxOutputFiles = 100_000
	// An update may be this many times its model's size, as when 8-bit values come back as float64.
	maxGrowth = 8
)

// reportProgress makes a transfer the ferry's activity.
func (e *attemptExecutor) reportProgress(verb string) transport.Progress {
	e.ferry.Report("%s", verb)
	return func(done, total int64) {
		e.ferry.Report("%s %s of %s", verb, humanize.Bytes(uint64(done)), humanize.Bytes(uint64(total)))
	}
}

// pushModel sends a task's model, if it has one.
func (e *attemptExecutor) pushModel(ctx context.Context, local, far string) error {
	if local == "" {
		return nil
	}
	info, err := os.Stat(local)
	if err != nil {
		return err
	}
	pushedBefore := e.pushedModel != nil && os.SameFile(info, e.pushedModel) && info.ModTime().Equal(e.pushedModel.ModTime())
	if !pushedBefore {
		if err := e.ferry.Reserve(ctx, ferry.Traffic{Sent: info.Size()}); err != nil {
			return err
		}
		e.pushedModel = info
	}
	return e.connection.do(ctx, func(conn *transport.Conn) error {
		return conn.Push(ctx, local, far, e.reportProgress("syncing the model,"))
	})
}

// pullTaskFiles brings a task's output and result home. A failure is the command's doing, and an error is not.
func (e *attemptExecutor) pullTaskFiles(ctx context.Context, task, farTask executor.Task, outputSize int64) (failure string, err error) {
	limit := e.maxOutput()
	if task.Params != "" {
		limit = maxGrowth*e.pushedModel.Size() + 1<<20
	}
	if outputSize > limit {
		return fmt.Sprintf("wrote a model of %s, and at most %s is fetched", humanize.Bytes(uint64(outputSize)), humanize.Bytes(uint64(limit))), nil
	}
	if err := e.ferry.Reserve(ctx, ferry.Traffic{Received: max(outputSize, 0)}); err != nil {
		return "", err
	}
	group, ctx := errgroup.WithContext(ctx)
	wroteOutput := task.Output != "" && outputSize >= 0
	if wroteOutput {
		progress := e.reportProgress("uploading")
		group.Go(func() error { return e.pullIfPresent(ctx, farTask.Output, task.Output, outputSize, progress) })
	}
	if task.Result != "" {
		group.Go(func() error { return e.pullIfPresent(ctx, farTask.Result, task.Result, maxResult, nil) })
	}
	err = group.Wait()
	if errors.Is(err, transport.ErrTooLarge) || errors.Is(err, transport.ErrChanged) {
		return "left files that cannot be fetched: " + err.Error(), nil
	}
	return "", err
}

// maxOutput is burst.max_output, in bytes.
func (e *attemptExecutor) maxOutput() int64 { return int64(e.run.Burst().MaxOutputMiB) << 20 }

// pullIfPresent fetches one file. It leaves it to the agent to say what a missing one means.
func (e *attemptExecutor) pullIfPresent(ctx context.Context, far, local string, limit int64, progress transport.Progress) error {
	return e.retryWhileDiskIsFull(ctx, func(conn *transport.Conn) error {
		err := conn.Pull(ctx, far, local, limit, progress)
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
}

// retryWhileDiskIsFull repeats a fetch while this side's disk is full, which is no fault of the machine's.
func (e *attemptExecutor) retryWhileDiskIsFull(ctx context.Context, fetch func(*transport.Conn) error) error {
	for {
		err := e.connection.do(ctx, fetch)
		if !sys.Full(err) {
			return err
		}
		e.ferry.Report(ferry.WaitingForRoom)
		if e.run.Home.Clock.Sleep(ctx, min(e.config.Beat(), 5*time.Second)) != nil {
			return err
		}
	}
}
