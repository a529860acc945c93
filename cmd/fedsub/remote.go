package main

import (
	"context"
	"errors"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/internal/remote/runner"
	"github.com/fedsub/fedsub/internal/sys/orphans"
	"github.com/fedsub/fedsub/vast"
)

// These are the processes at the two ends of an SSH connection. fedsub starts them by itself.

var _ = register(&cli.Command{
	Name: "ferry", Hidden: true, ArgsUsage: "HOME RUN JOB",
	Action: func(c *cli.Context) error {
		a, r, job, err := openJob(c, true)
		if err != nil {
			return err
		}
		return a.Ferry(c.Context, r, job)
	},
})

var _ = register(&cli.Command{
	Name: "far", Hidden: true,
	Action: func(c *cli.Context) error {
		outliveHangUp()
		return (&runner.Server{Root: farRoot()}).Serve(c.Context, os.Stdin, os.Stdout)
	},
})

var _ = register(&cli.Command{
	Name: "runner", Hidden: true, ArgsUsage: "DIR",
	Action: func(c *cli.Context) error {
		orphans.Adopt()
		return runner.Run(c.Context, c.Args().First())
	},
})

// A rental's watchdog calls this where the image has no HTTP client.
var _ = register(&cli.Command{
	Name: "self-destroy", Hidden: true, Flags: []cli.Flag{&cli.BoolFlag{Name: "check"}},
	Action: func(c *cli.Context) error {
		id, err := strconv.ParseInt(os.Getenv("CONTAINER_ID"), 10, 64)
		if err != nil || os.Getenv("VAST_URL") == "" {
			return errors.New("this is not a rental")
		}
		client := vast.New(os.Getenv("VAST_URL"), os.Getenv("CONTAINER_API_KEY"))
		if !c.Bool("check") {
			return client.Destroy(c.Context, vast.InstanceID(id))
		}
		return checkOwnKey(c.Context, client, vast.InstanceID(id))
	},
})

// checkOwnKey fails with status 1 if a rental could not destroy itself, and with another if vast is too busy to tell.
func checkOwnKey(ctx context.Context, client *vast.Client, id vast.InstanceID) error {
	const exitTryAgain = 75
	client.Pace = 0.25 // the watchdog asks again by itself, and counts the lease meanwhile
	_, found, err := client.Show(ctx, id)
	failure, _ := errors.AsType[*vast.Error](err)
	switch {
	case errors.Is(err, vast.ErrRateLimited), failure != nil && failure.Status >= http.StatusInternalServerError:
		return exitError{exitTryAgain, err.Error()}
	case err == nil && !found:
		return errors.New("vast does not know this instance")
	}
	return err
}

// farRoot is fedsub's own folder on a remote machine.
func farRoot() string { return filepath.Join(os.Getenv("HOME"), ".fedsub") }

// outliveHangUp turns a closed connection into errors, so that the process can leave in order.
func outliveHangUp() { signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE, syscall.SIGHUP) }
