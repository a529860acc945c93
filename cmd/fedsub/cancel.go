package main

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/hashicorp/go-multierror"
	"github.com/urfave/cli/v2"
	"golang.org/x/sys/unix"

	"github.com/fedsub/fedsub/internal/app"
	"github.com/fedsub/fedsub/internal/manage/salvage"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
)

var _ = register(&cli.Command{
	Name: "cancel", Category: categoryRun, Usage: "Stop runs, and confirm that their jobs are gone", ArgsUsage: "RUN...",
	Description: `Commands get a signal, then stop_grace to end, then SIGKILL. Models and logs stay,
and "fedsub resume" continues the run. A name means its newest run, also in a sweep.
A run whose records are damaged is stopped by the names of its jobs.

Examples:
  fedsub cancel digits
  fedsub cancel digits --sweep
  fedsub cancel digits --group evaluate
  fedsub cancel digits --signal INT`,
	Flags: []cli.Flag{
		&cli.StringFlag{Name: "group", Usage: "stop only this `GROUP`, with the rest of its gang"},
		&cli.StringFlag{Name: "signal", Value: "TERM", Usage: "the `SIGNAL` to send first"},
		sweepFlag(),
	},
	Action: cancelRuns,
})

// groupOutcome is empty unless the state could be read, and says that the group has ended.
func groupOutcome(s *record.State, group string) record.Phase {
	if s == nil || s.Groups[group] == nil {
		return ""
	}
	return s.Groups[group].Outcome
}

func cancelRuns(c *cli.Context) error {
	signal, err := signalFlag(c)
	if err != nil {
		return err
	}
	group := c.String("group")
	if c.IsSet("group") && group == "" {
		return usageError(c, "--group is empty; leave it out to cancel the whole run")
	}
	a, runs, unrecorded, err := openEvenDamaged(c, 0)
	if err != nil {
		return err
	}
	runs, err = withSweeps(c, a.Home, runs)
	if err != nil {
		return err
	}
	for _, r := range runs {
		if group != "" && r.Spec.Group(group) == nil {
			return noSuchGroup(c, r, group)
		}
	}
	whole, damaged, unread := partByDamage(a, runs, unrecorded)
	if group != "" && len(damaged) > 0 {
		return usageError(c, "%s; such a run can be cancelled only as a whole, so leave out --group", damaged[0].Problem())
	}
	// The whole runs' cancels are recorded first, so that their agents leave in the meantime.
	ended, cancelled, unrecordable := recordCancels(c, a, whole, group, signal)
	problems := multierror.Append(noProblems(), unread, unrecordable)
	for _, remains := range damaged {
		problems = multierror.Append(problems, cancelDamaged(c, a, remains, signal))
	}
	err = awaitJobsGone(c.Context, a, slices.Concat(ended, cancelled), group)
	if err == nil {
		for _, r := range cancelled {
			log.Infof("cancelled %s; its jobs are gone", strings.TrimPrefix(group+" of "+r.ID, " of "))
		}
	}
	return multierror.Append(problems, err).ErrorOrNil()
}

func signalFlag(c *cli.Context) (syscall.Signal, error) {
	name := strings.ToUpper(c.String("signal"))
	if n, err := strconv.Atoi(name); err == nil && unix.SignalName(syscall.Signal(n)) != "" {
		return syscall.Signal(n), nil
	}
	signal := unix.SignalNum("SIG" + strings.TrimPrefix(name, "SIG"))
	if signal == 0 {
		return 0, usageError(c, "there is no signal %q; try TERM, INT, USR1 or KILL", c.String("signal"))
	}
	return signal, nil
}

// partByDamage tells the runs that ticks can end from those that they cannot. A run that cannot
// be examined at present counts as whole, so that its cancel is at least tried.
func partByDamage(a *app.App, runs []*store.Run, unrecorded []string) (whole []*store.Run, damaged []*salvage.Remains, problem error) {
	for _, r := range runs {
		remains, err := salvage.Examine(a.Home, r.ID, a.Config.Storage)
		if err == nil && (remains.NeedsStop() || !remains.Resumable()) {
			damaged = append(damaged, remains)
		} else {
			whole = append(whole, r)
		}
	}
	for _, id := range unrecorded {
		remains, err := salvage.Examine(a.Home, id, a.Config.Storage)
		if err == nil {
			damaged = append(damaged, remains)
		}
		problem = errors.Join(problem, err)
	}
	return whole, damaged, problem
}

func cancelDamaged(c *cli.Context, a *app.App, remains *salvage.Remains, signal syscall.Signal) error {
	if !remains.NeedsStop() {
		log.Infof("%s has already %s", remains.Run.ID, remains.State.Phase)
	}
	if err := stopDamaged(c, a, remains, signal); err != nil {
		return err
	}
	log.Info(remains.NextStep())
	return nil
}

// recordCancels returns the runs that had ended already, whose jobs may not be gone yet, and those that it cancelled.
func recordCancels(c *cli.Context, a *app.App, runs []*store.Run, group string, signal syscall.Signal) (ended, cancelled []*store.Run, problem error) {
	for _, r := range runs {
		v, err := r.State().Read()
		if err == nil && v.Value.Phase.Ended() {
			log.Infof("%s has already %s", r.ID, v.Value.Phase)
			ended = append(ended, r)
			continue
		}
		if outcome := groupOutcome(v.Value, group); outcome != "" {
			log.Infof("%s of %s has already %s", group, r.ID, outcome)
			ended = append(ended, r)
			continue
		}
		err = a.Cancel(c.Context, r, group, int(signal))
		if err == nil {
			cancelled = append(cancelled, r)
		}
		problem = errors.Join(problem, err)
	}
	return ended, cancelled, problem
}

// awaitJobsGone ticks until nothing is left of the runs, or of the group in those that go on.
func awaitJobsGone(ctx context.Context, a *app.App, runs []*store.Run, group string) error {
	ctx, stop := context.WithTimeout(ctx, a.Config.StopGrace.D()+90*time.Second)
	defer stop()
	holdsGroup := func(job *record.Job) bool {
		return slices.ContainsFunc(job.Parts, func(part record.Part) bool { return part.Group == group })
	}
	err := a.Drive(ctx, runs, func(s *record.State) bool {
		goesOnWithoutGroup := !s.Phase.Ended() && !slices.ContainsFunc(s.Jobs, holdsGroup)
		return s.Clean || goesOnWithoutGroup
	})
	if errors.Is(err, context.DeadlineExceeded) {
		return errors.New("the cancel is recorded, but not every job is confirmed gone; ticks keep at it, and `fedsub status` says what is left")
	}
	return err
}
