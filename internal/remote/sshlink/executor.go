package sshlink

import (
	"context"
	"errors"
	"fmt"
	"path"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/remote/courier"
	"github.com/fedsub/fedsub/internal/remote/ferry"
	"github.com/fedsub/fedsub/internal/remote/runner"
	"github.com/fedsub/fedsub/internal/shell"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// attemptExecutor is the executor.Executor of one attempt on the far machine.
type attemptExecutor struct {
	*Link
	attempt *record.Attempt
	group   *spec.Group
	far     runner.Attempt
	// codeDir is the far folder that stands for the project's.
	codeDir string
	// earlierOutputsFetched means that the attempt before, in this job, has had its outputs fetched.
	earlierOutputsFetched bool

	// started means that the attempt has a runner, and fetched that its outputs are home.
	started atomic.Bool
	fetched atomic.Bool
	warned  atomic.Bool
	// interruptCall ends the present wait for an order, so that a warning is passed on at once.
	interruptCall atomic.Pointer[context.CancelFunc]
	// pushedModel is the model, or the stream, that was sent last.
	pushedModel pushedModel
	courier     *courier.Courier
	// syncedClients are those whose shards were sent before a task.
	syncedClients map[int]bool
	// waitsForRoom means that a fetch is held up by this side's disk.
	waitsForRoom atomic.Bool

	// shells takes the sessions of `fedsub shell`, from Check until Close.
	shells *shell.Listener

	usage usageCopy

	copyingLog sync.Mutex
	// logReserved is the offset up to which the log's traffic is reserved.
	logReserved int64
	// logEnd is the size that a long log had when its end was last copied.
	logEnd int64
}

func (l *Link) newExecutor(attempt *record.Attempt) *attemptExecutor {
	earlier := l.current.Load()
	e := &attemptExecutor{
		Link:                  l,
		attempt:               attempt,
		group:                 l.run.Spec.Group(l.worker.Group),
		far:                   runner.Attempt{Slot: l.slotDir(), Name: fmt.Sprint(l.run.ID, ".", l.worker, ".", attempt.N)},
		codeDir:               path.Join(l.slotDir(), fmt.Sprintf("code-%x", xxh3.HashString(l.run.Spec.Dir))),
		syncedClients:         map[int]bool{},
		earlierOutputsFetched: earlier != nil && earlier.fetched.Load(),
	}
	e.courier = courier.New(courierLink{e}, l.run.Spec.Federate, l.run.Scratch(l.worker, attempt.N))
	return e
}

// graceAfterStop is how long a stopped attempt still waits for its machine.
func (e *attemptExecutor) graceAfterStop() time.Duration {
	return min(2*e.config.Beat(), 15*time.Second)
}

// Warn implements executor.Executor.
func (e *attemptExecutor) Warn() {
	e.warned.Store(true)
	if interrupt := e.interruptCall.Load(); interrupt != nil {
		(*interrupt)()
	}
}

// Close implements executor.Executor.
func (e *attemptExecutor) Close(ctx context.Context) error {
	defer e.shells.Close()
	e.courier.Close()
	if !e.started.Load() || detached(ctx) {
		return nil
	}
	err := e.withinBootTimeout(ctx, func(ctx context.Context) error {
		_, err := e.order(ctx, executor.Task{Key: runner.KeyClose})
		return err
	})
	if errors.Is(err, executor.ErrDetached) {
		return err
	}
	// The log and outputs of a failed or stopped attempt are still worth a short wait.
	untilStopped := ctx
	ctx, cancel := withGrace(ctx, max(e.graceAfterStop(), e.run.FetchTime(e.group.Name)))
	defer cancel()
	defer e.ferry.Report(ferry.Idle)
	var wg sync.WaitGroup
	wg.Go(func() { e.copyWholeLog(ctx) })
	wg.Go(func() { e.copyLastUsage(ctx) })
	err = e.fetchOutputs(ctx, untilStopped)
	wg.Wait()
	if detached(ctx) {
		return executor.ErrDetached // The next ferry fetches the rest.
	}
	return err
}
