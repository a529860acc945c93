package sshlink

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/fedsub/fedsub/internal/remote/courier"
	"github.com/fedsub/fedsub/internal/remote/ferry"
	"github.com/fedsub/fedsub/internal/remote/runner"
	"github.com/fedsub/fedsub/internal/remote/transport"
	"github.com/fedsub/fedsub/internal/sys"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// These bound what a remote machine may put on this side's disk.
const (
	maxResult      = 1<<20 + 1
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

// pushedModel is the model that was sent last.
type pushedModel struct {
	// largest is its largest file, by which it is known again through another link.
	largest fs.FileInfo
	size    int64
}

func (m pushedModel) is(other pushedModel) bool {
	return m.largest != nil && os.SameFile(m.largest, other.largest) && m.largest.ModTime().Equal(other.largest.ModTime())
}

// listModel returns the paths in a model's folder, or one empty path for a file.
func listModel(local string) (names []string, sizes []int64, model pushedModel, err error) {
	err = filepath.Walk(local, func(file string, info fs.FileInfo, err error) error {
		if err != nil || info.IsDir() {
			return err
		}
		names, sizes = append(names, strings.TrimPrefix(file, local)), append(sizes, info.Size())
		model.size += info.Size()
		if model.largest == nil || info.Size() > model.largest.Size() {
			model.largest = info
		}
		return nil
	})
	return names, sizes, model, err
}

// pushModel sends a model's files, or its stream. What is there already is not sent again.
func (e *attemptExecutor) pushModel(ctx context.Context, local, far string) error {
	names, sizes, model, err := listModel(local)
	if err != nil {
		return err
	}
	if !e.pushedModel.is(model) {
		if err := e.ferry.Reserve(ctx, ferry.Traffic{Sent: model.size}); err != nil {
			return err
		}
		e.pushedModel = model
	}
	report, sent := e.reportProgress("syncing the model,"), int64(0)
	for i, name := range names {
		err := e.connection.do(ctx, func(conn *transport.Conn) error {
			return conn.Push(ctx, local+name, far+name, func(done, _ int64) { report(sent+done, model.size) })
		})
		if err != nil {
			return err
		}
		sent += sizes[i]
	}
	return nil
}

// pullTaskFiles brings a task's output and result home. A failure is the command's doing, and an error is not.
func (e *attemptExecutor) pullTaskFiles(ctx context.Context, task, farTask executor.Task, reply runner.Reply) (failure string, err error) {
	update := courier.Update{
		Attempt: e.far, Task: farTask, Local: task.Output, Size: reply.OutputSize, Limit: e.maxOutput(), IsFolder: reply.OutputIsFolder,
	}
	if task.Params != "" {
		modelSize, _, err := executor.SizeOf(task.Params)
		if err != nil {
			return "", err
		}
		update.Limit = maxGrowth*modelSize + 1<<20
	}
	if update.Size > update.Limit {
		return fmt.Sprintf("wrote a model of %s, and at most %s is fetched", humanize.Bytes(uint64(update.Size)), humanize.Bytes(uint64(update.Limit))), nil
	}
	// The result comes first, since it names the buffers, which must not be quantized.
	if task.Result != "" {
		err = e.pullIfPresent(ctx, farTask.Result, task.Result, maxResult, nil)
		e.noteBuffers(task.Result)
	}
	wroteOutput := task.Output != "" && update.Size >= 0
	if err == nil && wroteOutput {
		err = e.courier.Fetch(ctx, update)
	}
	if err == nil && task.Out != "" && reply.Outcome.HandedIn {
		err = e.pullHandedIn(ctx, farTask.Out, task.Out, reply.HandedInSize)
	}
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

// pullFolder fetches a model's folder, which has the same name on both sides.
func (e *attemptExecutor) pullFolder(ctx context.Context, far, local string, limit int64) error {
	limits := &transport.Limits{Bytes: limit, Files: courier.MaxFiles}
	return e.retryWhileDiskIsFull(ctx, func(conn *transport.Conn) error {
		_, err := conn.PullTree(ctx, path.Dir(far), []string{path.Base(far)}, filepath.Dir(local), limits)
		return err
	})
}

// retryWhileDiskIsFull repeats a fetch while this side's disk is full, which is no fault of the machine's.
func (e *attemptExecutor) retryWhileDiskIsFull(ctx context.Context, fetch func(*transport.Conn) error) error {
	defer e.waitsForRoom.Store(false)
	defer e.ferry.ReportTrouble("")
	for {
		err := e.connection.do(ctx, fetch)
		if !sys.Full(err) {
			return err
		}
		e.waitsForRoom.Store(true)
		e.ferry.ReportTrouble(fmt.Sprintf("%s cannot deliver its update, since the disk of %s is full", e.worker, e.run.Data()))
		e.ferry.Report(ferry.WaitingForRoom)
		if e.run.Home.Clock.Sleep(ctx, min(e.config.Beat(), 5*time.Second)) != nil {
			return err
		}
	}
}
