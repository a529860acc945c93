package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/internal/app"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/tty"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

var _ = register(&cli.Command{
	Name: "wait", Category: categoryRun, Usage: "Drive runs and show their progress until they end", ArgsUsage: "RUN...",
	Description: `Exits 0 if all finished, 3 if one errored, 4 if one was aborted, and 5 after --timeout.
Ctrl-C leaves the runs going. Progress goes to standard error: a live view on a terminal,
and one line for each event elsewhere.

Examples:
  fedsub wait digits
  fedsub wait digits --sweep --timeout 2h`,
	Flags: []cli.Flag{&cli.StringFlag{Name: "timeout", Usage: "give up after this `DURATION`, such as 90s or 2h", DefaultText: "never"}, sweepFlag()},
	Action: func(c *cli.Context) error {
		timeout, err := parsed(c, "timeout", spec.ParseDuration)
		if err != nil {
			return err
		}
		a, runs, err := openSweeps(c)
		if err != nil {
			return err
		}
		return follow(c, a, runs, timeout)
	},
})

// follow drives runs until nothing is left of them, shows their progress on standard error, and
// turns their endings into an exit code.
func follow(c *cli.Context, a *app.App, runs []*store.Run, timeout time.Duration) error {
	ctx := c.Context
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	display := view.NewDisplay(runs, c.App.ErrWriter)
	// Progress is a remark like any other: it heeds --log-level and --log-format.
	if _, forPeople := log.Formatter.(remarkFormatter); !forPeople || !log.IsLevelEnabled(logrus.InfoLevel) {
		display.Screen, display.Tell = nil, func(item view.Item) {
			log.WithFields(logrus.Fields{"run": item.Run, "kind": item.Kind}).WithTime(item.Time).Info(item.Text)
		}
	}
	if display.Screen != nil {
		log.SetOutput(display.Screen)
		defer log.SetOutput(c.App.ErrWriter)
	}
	// A tick can block on Slurm for a long time, and the display goes on meanwhile.
	driven := make(chan error, 1)
	go func() { driven <- a.Drive(ctx, runs, app.Clean) }()
	var err error
	for driving := true; driving; {
		_ = display.Show() // Drive reports a run that stays unreadable
		select {
		case err = <-driven:
			driving = false
		case <-time.After(display.Pause()):
		}
	}
	unread := display.Show()
	conclude(display, tty.Detect(c.App.ErrWriter))
	switch {
	case err != nil && c.Err() != nil:
		return exitError{exitInterrupted, "the run goes on; `fedsub cancel` stops it"}
	case errors.Is(err, context.DeadlineExceeded):
		return exitError{exitTimeout, fmt.Sprintf("still not done after %s; the run goes on", timeout)}
	case err != nil || unread != nil:
		return cmp.Or(err, unread)
	}
	for _, ending := range []struct {
		phase record.Phase
		code  int
	}{{record.Errored, exitErrored}, {record.Aborted, exitAborted}} {
		if slices.ContainsFunc(display.Statuses, func(s *view.Status) bool { return s.State == ending.phase }) {
			return exitError{code: ending.code}
		}
	}
	return nil
}

// conclude says where the runs stand, and what failed.
func conclude(display *view.Display, style tty.Style) {
	if display.Screen != nil {
		_ = display.Leave(display.Page(style))
		return
	}
	if _, forPeople := log.Formatter.(remarkFormatter); forPeople && log.IsLevelEnabled(logrus.WarnLevel) {
		_ = display.Leave(display.Failures(style))
	}
	for _, s := range display.Statuses {
		level, state := logrus.InfoLevel, string(s.State)
		if s.State == record.Errored {
			level = logrus.ErrorLevel
		} else if !s.State.Ended() {
			state = "is " + state
		}
		log.Log(level, strings.TrimSuffix(s.ID+" "+state+": "+tty.Clean(s.Reason), ": "))
		if advice := s.Advice(); advice != "" {
			log.Info(advice)
		}
		if s.Model != "" {
			log.Info("model: " + cmp.Or(s.Output, s.Model))
		}
		if s.BestModel != "" && s.BestModel != s.Model {
			log.Info("best model: " + s.BestModel)
		}
	}
}
