package sshlink

import (
	"context"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"strings"

	"github.com/fedsub/fedsub/internal/codesnapshot"
	"github.com/fedsub/fedsub/internal/remote/ferry"
	"github.com/fedsub/fedsub/internal/remote/runner"
	"github.com/fedsub/fedsub/internal/remote/transport"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// fetchOutputs brings the spec's outputs home, verified. Their far copies go only after that.
func (e *attemptExecutor) fetchOutputs(ctx context.Context) error {
	if e.options.SharesProject {
		return codesnapshot.DeliverOutputs(ctx, &e.run.Spec, e.group)
	}
	if len(e.group.Outputs) == 0 {
		return nil
	}
	e.ferry.Report("uploading its outputs")
	if err := e.connection.call(ctx, runner.MethodDropUnchanged, e.far, nil); err != nil {
		return err
	}
	limits, err := e.reserveOutputs(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		defer cancel()
		e.waitUntilGivenUp(ctx)
	}()
	pulled, err := e.pullOutputs(ctx, limits)
	if err != nil {
		return err
	}
	e.logOutputs("job", "left nothing to fetch at", pulled.Missing)
	e.logOutputs("trouble", "left links, devices or unprintable names, which are not fetched:", pulled.Skipped)
	if len(pulled.Barred) > 0 {
		return fmt.Errorf("%s lies behind a link that leads out of its output; add that link to `outputs` to have it followed", ferry.Sanitize(pulled.Barred[0]))
	}
	e.fetched.Store(true)
	return nil
}

// farOutputs names the outputs to the runner. fetched means that it may delete them.
func (e *attemptExecutor) farOutputs(fetched bool) runner.Clear {
	return runner.Clear{Slot: e.far.Slot, Code: e.codeDir, Paths: e.group.Outputs, Fetched: fetched}
}

// reserveOutputs pays for the outputs' traffic, and returns how much the machine may send.
func (e *attemptExecutor) reserveOutputs(ctx context.Context) (*transport.Limits, error) {
	limits := &transport.Limits{Bytes: e.maxOutput(), Files: maxOutputFiles, Writer: fmt.Sprint(e.run.ID, ".", e.worker)}
	if e.ferry.Job().Remote.UpCost <= 0 {
		return limits, nil
	}
	var size int64
	if err := e.connection.call(ctx, runner.MethodMeasure, e.farOutputs(false), &size); err != nil {
		return nil, err
	}
	// Whatever size the machine claims, it may send only what is paid for.
	limits.Bytes = min(max(size, 0), limits.Bytes)
	return limits, e.ferry.Reserve(ctx, ferry.Traffic{Received: limits.Bytes})
}

// pullOutputs fetches the outputs, and returns what it left out, by its name in the project.
func (e *attemptExecutor) pullOutputs(ctx context.Context, limits *transport.Limits) (transport.Pulled, error) {
	var all transport.Pulled
	folders := groupByLink(e.run.Spec.Dir, e.group.Outputs)
	for folder, names := range folders {
		var pulled transport.Pulled
		err := e.retryWhileDiskIsFull(ctx, func(conn *transport.Conn) (err error) {
			if err := e.checkStillWanted(ctx); err != nil {
				return err
			}
			pulled, err = conn.PullTree(ctx, path.Join(e.codeDir, folder), names, filepath.Join(e.run.Spec.Dir, folder), limits)
			return err
		})
		if errors.Is(err, transport.ErrTooLarge) {
			return all, fmt.Errorf("%w; burst.max_output raises it", err)
		}
		if err != nil && !errors.Is(err, transport.ErrBarred) {
			return all, err
		}
		for _, name := range pulled.Missing {
			all.Missing = append(all.Missing, path.Join(folder, name))
		}
		for _, name := range pulled.Skipped {
			all.Skipped = append(all.Skipped, path.Join(folder, name))
		}
		for _, name := range pulled.Barred {
			name = path.Join(folder, name)
			if !fetchedThroughDeeperLink(folders, folder, name) {
				all.Barred = append(all.Barred, name)
			}
		}
	}
	return all, nil
}

// logOutputs puts an event about these outputs, if there are any, in the run's journal.
func (e *attemptExecutor) logOutputs(kind, text string, names []string) {
	if len(names) > 0 {
		e.ferry.LogEvent(kind, "%s %s %s", e.worker, text, ferry.Sanitize(strings.Join(names, ", ")))
	}
}

// waitUntilGivenUp returns when the attempt has been given up on, or ctx ends.
func (e *attemptExecutor) waitUntilGivenUp(ctx context.Context) {
	for e.run.Home.Clock.Sleep(ctx, e.ferry.Pace()) == nil {
		if errors.Is(e.checkStillWanted(ctx), executor.ErrStopped) {
			return
		}
	}
}

// checkStillWanted fails if the machine has been away for so long that another may have done the work since.
func (e *attemptExecutor) checkStillWanted(ctx context.Context) error {
	recorded, err := e.ferry.LastAttempt(ctx)
	if err != nil {
		return err
	}
	if !recorded.Live() || recorded.N != e.attempt.N {
		return fmt.Errorf("%w: it was given up on, so its outputs stay there", executor.ErrStopped)
	}
	return nil
}
