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

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
)

var _ = register(&cli.Command{
	Name: "cancel", Category: categoryRun, Usage: "Stop runs, and confirm that their jobs are gone", ArgsUsage: "RUN...",
	Description: `Commands get a signal, then stop_grace to end, then SIGKILL. Models and logs stay,
and "fedsub resume" continues the run. A name means its newest run, also in a sweep.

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
	name := strings.ToUpper(c.String("signal"))
	signal := unix.SignalNum("SIG" + strings.TrimPrefix(name, "SIG"))
	if n, err := strconv.Atoi(name); err == nil && unix.SignalName(syscall.Signal(n)) != "" {
		signal = syscall.Signal(n)
	}
	if signal == 0 {
		return usageError(c, "there is no signal %q; try TERM, INT, USR1 or KILL", c.String("signal"))
	}
	group := c.String("group")
	if c.IsSet("group") && group == "" {
		return usageError(c, "--group is empty; leave it out to cancel the whole run")
	}
	a, runs, err := openSweeps(c)
	if err != nil {
		return err
	}
	for _, r := range runs {
		if group != "" && r.Spec.Group(group) == nil {
			return noSuchGroup(c, r, group)
		}
	}
	problems := noProblems()
	var ended, cancelled []*store.Run
	for _, r := range runs {
		if v, err := r.State().Read(); err == nil && v.Value.Phase.Ended() {
			log.Infof("%s has already %s", r.ID, v.Value.Phase)
			ended = append(ended, r) // its jobs may not be gone yet
		} else if outcome := groupOutcome(v.Value, group); outcome != "" {
			log.Infof("%s of %s has already %s", group, r.ID, outcome)
			ended = append(ended, r)
		} else if err := a.Cancel(c.Context, r, group, int(signal)); err != nil {
			problems = multierror.Append(problems, err)
		} else {
			cancelled = append(cancelled, r)
		}
	}
	ctx, stop := context.WithTimeout(c.Context, a.Config.StopGrace.D()+90*time.Second)
	defer stop()
	err = a.Drive(ctx, slices.Concat(ended, cancelled), func(s *record.State) bool {
		return s.Clean || !s.Phase.Ended() && !slices.ContainsFunc(s.Jobs, func(job *record.Job) bool {
			return slices.ContainsFunc(job.Parts, func(part record.Part) bool { return part.Group == group })
		})
	})
	for _, r := range cancelled {
		if err == nil {
			log.Infof("cancelled %s; its jobs are gone", strings.TrimPrefix(group+" of "+r.ID, " of "))
		}
	}
	if errors.Is(err, context.DeadlineExceeded) {
		err = errors.New("the cancel is recorded, but not every job is confirmed gone; ticks keep at it, and `fedsub status` says what is left")
	}
	return multierror.Append(problems, err).ErrorOrNil()
}
