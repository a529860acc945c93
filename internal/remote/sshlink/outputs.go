package sshlink

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/dustin/go-humanize"

	"github.com/fedsub/fedsub/internal/backend/rental/money"
	"github.com/fedsub/fedsub/internal/codesnapshot"
	"github.com/fedsub/fedsub/internal/remote/ferry"
	"github.com/fedsub/fedsub/internal/remote/runner"
	"github.com/fedsub/fedsub/internal/remote/transport"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// outputsFetch is the state of bringing one attempt's outputs home.
type outputsFetch struct {
	*attemptExecutor
	limits *transport.Limits
	// paid has, for each folder that is fetched, the bytes that are reserved.
	paid map[string]int64
	// overBudget means that some files were left because their traffic could not be paid for.
	overBudget bool
	// pulled is what the last try found, and target where it put the files.
	pulled transport.Pulled
	target string
}

// fetchOutputs brings the spec's outputs home, verified. Their far copies go only after that. untilStopped
// ends when the attempt is stopped, and ctx a little later.
func (e *attemptExecutor) fetchOutputs(ctx, untilStopped context.Context) error {
	if e.options.SharesProject {
		return codesnapshot.DeliverOutputs(ctx, &e.run.Spec, e.group)
	}
	if len(e.group.Outputs) == 0 {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		defer cancel()
		e.waitUntilGivenUp(ctx)
	}()
	f := &outputsFetch{attemptExecutor: e, limits: e.outputLimits(e.maxOutput(), maxOutputFiles), paid: map[string]int64{}}
	err := f.fetchToProjectOrStorage(ctx)
	if f.canBeRescued(err) {
		err = f.offerRescue(ctx, untilStopped, err)
	}
	if err != nil {
		return err
	}
	e.logOutputs("job", "left nothing to fetch at", f.pulled.Missing)
	e.logOutputs("trouble", "left links, devices or unprintable names, which are not fetched:", f.pulled.Skipped)
	if len(f.pulled.Barred) > 0 {
		return fmt.Errorf("%s lies behind a link that leads out of its output; add that link to `outputs` to have it followed", ferry.Sanitize(f.pulled.Barred[0]))
	}
	e.fetched.Store(true)
	return nil
}

func (e *attemptExecutor) outputLimits(bytes int64, files int) *transport.Limits {
	return &transport.Limits{Bytes: bytes, Files: files, Writer: fmt.Sprint(e.run.ID, ".", e.worker)}
}

// farOutputs names the outputs to the runner. fetched means that it may delete them.
func (e *attemptExecutor) farOutputs(fetched bool) runner.Clear {
	return runner.Clear{Slot: e.far.Slot, Code: e.codeDir, Paths: e.group.Outputs, Fetched: fetched}
}

// cannotWrite reports an error of this side's folders. One from the machine never has a number.
func cannotWrite(err error) bool { return errors.As(err, new(syscall.Errno)) }

// fetchToProjectOrStorage fetches what fits, into the run's own storage if the project cannot take it.
func (f *outputsFetch) fetchToProjectOrStorage(ctx context.Context) error {
	projectErr := f.fetchTo(ctx, f.run.Spec.Dir)
	if !cannotWrite(projectErr) {
		return projectErr
	}
	storage := f.run.Data("outputs", f.worker.String())
	// This makes no folder of a run that has been deleted.
	if err := os.Mkdir(filepath.Dir(storage), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return projectErr
	}
	err := f.fetchTo(ctx, storage)
	if cannotWrite(err) {
		return fmt.Errorf("neither the project nor %s can take them: %w", storage, projectErr)
	}
	if err == nil || errors.Is(err, transport.ErrTooLarge) {
		f.ferry.LogEvent("trouble", "the outputs of %s are in %s, since the project cannot take them (%s); move them before you remove the run",
			f.worker, storage, ferry.Sanitize(projectErr.Error()))
	}
	return err
}

// fetchTo fetches what fits into a folder that stands for the project. If files are left, the error is an ErrTooLarge.
func (f *outputsFetch) fetchTo(ctx context.Context, target string) error {
	const activity = "uploading its outputs"
	f.ferry.Report(activity)
	f.target, f.pulled, f.overBudget = target, transport.Pulled{}, false
	err := f.whileMoving(ctx, activity, new(transport.Meter), func(ctx context.Context) error {
		if err := f.connection.call(ctx, runner.MethodDropUnchanged, f.far, nil); err != nil {
			return err
		}
		folders := groupByLink(target, f.group.Outputs)
		for _, folder := range slices.Sorted(maps.Keys(folders)) {
			if err := f.pullFolder(ctx, folders, folder); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil || len(f.pulled.Left) == 0 {
		return err
	}
	return f.describeLeft()
}

// pullFolder fetches the outputs that lie behind one link, and notes what it left out, by its name in the project.
func (f *outputsFetch) pullFolder(ctx context.Context, folders map[string][]string, folder string) error {
	f.limits.Choose = func(sizes []int64) (int, error) { return f.payFor(ctx, folder, sizes) }
	var pulled transport.Pulled
	err := f.connection.do(ctx, func(conn *transport.Conn) (err error) {
		if err := f.checkStillWanted(ctx); err != nil {
			return err
		}
		pulled, err = conn.PullTree(ctx, path.Join(f.codeDir, folder), folders[folder], filepath.Join(f.target, folder), f.limits)
		return err
	})
	if err != nil && !errors.Is(err, transport.ErrBarred) {
		return err
	}
	inProject := func(names []string) []string {
		for i, name := range names {
			names[i] = path.Join(folder, name)
		}
		return names
	}
	isFetchedLater := func(name string) bool { return fetchedThroughDeeperLink(folders, folder, name) }
	all := &f.pulled
	all.Missing = append(all.Missing, inProject(pulled.Missing)...)
	all.Skipped = append(all.Skipped, inProject(pulled.Skipped)...)
	all.Barred = append(all.Barred, slices.DeleteFunc(inProject(pulled.Barred), isFetchedLater)...)
	all.Left = append(all.Left, inProject(pulled.Left)...)
	all.LeftBytes = max(all.LeftBytes+pulled.LeftBytes, all.LeftBytes)
	return nil
}

// payFor reserves the traffic of as many of the files as the budget allows, and returns their number.
func (f *outputsFetch) payFor(ctx context.Context, folder string, sizes []int64) (count int, err error) {
	var total int64
	for _, size := range sizes {
		total += size
	}
	for count = len(sizes); total > f.paid[folder]; {
		err := f.ferry.Reserve(ctx, ferry.Traffic{Received: total - f.paid[folder]})
		if err == nil {
			f.paid[folder] = total
			break
		}
		if !errors.Is(err, money.ErrSpent) {
			return 0, err
		}
		f.overBudget = true
		for half := total / 2; total > half; count-- {
			total -= sizes[count-1]
		}
	}
	return count, nil
}

// describeLeft returns the error for outputs of which a part was left on the machine.
func (f *outputsFetch) describeLeft() error {
	const mostNamed = 3
	left := f.pulled.Left
	names := ferry.Sanitize(strings.Join(left[:min(len(left), mostNamed)], ", "))
	if len(left) > mostNamed {
		names += fmt.Sprintf(" and %d more", len(left)-mostNamed)
	}
	limit := fmt.Sprintf("burst.max_output (%s) and %d files", spec.FormatSize(f.run.Burst().MaxOutputMiB), f.limits.Files)
	if f.overBudget {
		limit = "the budget"
	}
	return fmt.Errorf("the smaller files are in %s, but with %s (%s) they are %w of %s",
		f.target, names, humanize.Bytes(uint64(f.pulled.LeftBytes)), transport.ErrTooLarge, limit)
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
