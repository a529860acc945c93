package main

import (
	"os"
	"os/signal"
	"strconv"
	"syscall"

	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/internal/app"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys/orphans"
	"github.com/fedsub/fedsub/internal/worker/launch"
)

// These are what jobs run. A run starts only its own copy of fedsub, so they may change freely.

var _ = register(&cli.Command{
	Name: "agent", Hidden: true, ArgsUsage: "HOME RUN JOB [ELEMENT | OFFSET TASK]",
	Action: func(c *cli.Context) error {
		a, r, job, err := openJob(c, false)
		if err != nil {
			return err
		}
		element, task := app.NoElement, -1
		switch c.NArg() {
		case 4:
			element = number(c, 3)
		case 5:
			task = number(c, 3) + number(c, 4)
		}
		code, err := a.Supervise(c.Context, r, job, element, task)
		if code != 0 {
			return exitError{code: code}
		}
		return err
	},
})

var _ = register(&cli.Command{
	Name: "worker", Hidden: true, ArgsUsage: "HOME RUN JOB GROUP RANK RESTARTED",
	Action: func(c *cli.Context) error {
		guard := launch.NewGuard()
		orphans.Adopt()
		a, r, job, err := openJob(c, false)
		if err != nil {
			return err
		}
		id := record.WorkerID{Group: c.Args().Get(3), Rank: number(c, 4)}
		failure, err := a.Work(c.Context, r, job, id, c.Args().Get(5) == "true", guard)
		if failure != "" {
			return exitError{launch.ExitWorkFailed, failure}
		}
		return err
	},
})

func openJob(c *cli.Context, remote bool) (*app.App, *store.Run, int, error) {
	if c.NArg() < 3 {
		return nil, nil, 0, usageError(c, "fedsub starts this command by itself")
	}
	stampLog()
	// Users send these with scancel, to their commands. Ignoring them would be inherited.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGHUP)
	a, r, err := app.OpenRun(c.Context, log, c.Args().Get(0), c.Args().Get(1), remote)
	if err != nil {
		return nil, nil, 0, err
	}
	job := number(c, 2)
	return a, app.RevisionOfJob(c.Context, r, job), job, nil
}

func number(c *cli.Context, position int) int {
	n, _ := strconv.Atoi(c.Args().Get(position))
	return n
}
