package main

import (
	"slices"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/internal/app"
	"github.com/fedsub/fedsub/vast/vasttest"
)

var _ = register(&cli.Command{
	Name: "rehearse", Category: categorySetUp, Usage: "Serve a stand-in for vast.ai, to try a burst for free",
	Description: `Prints a line to paste into another shell, where fedsub then rents from the stand-in. Each rental
is an SSH server on this machine that cannot see the state folder. It has this machine's programs in
place of the image, and a pretend GPU. Ctrl-C ends it and prints the pretend bill.
It needs Linux, sshd and user namespaces.

Examples:
  fedsub rehearse
  fedsub rehearse --boot 30s --credit 2`,
	Flags: []cli.Flag{
		&cli.IntFlag{Name: "port", DefaultText: "a free one", Usage: "the `PORT` on 127.0.0.1"},
		&cli.DurationFlag{Name: "boot", Value: time.Second, Usage: "how `LONG` a rental takes to start"},
		&cli.Float64Flag{Name: "credit", Value: 1000, Usage: "the account's pretend `DOLLARS`"},
	},
	Before: noArguments,
	Action: rehearse,
})

func rehearse(c *cli.Context) error {
	if port := c.Int("port"); port < 0 || port > 65535 {
		return usageError(c, "--port is at most 65535, not %d", port)
	} else if !(c.Float64("credit") > 0) || c.Duration("boot") < 0 {
		return usageError(c, "--credit must be above zero, and --boot not below it")
	}
	a, err := app.Open(log, true) // only a folder that exists can be hidden
	if err != nil {
		return err
	}
	log.Info("paste the next line into the shell that you submit from; Ctrl-C ends the rehearsal")
	return vasttest.Serve(c.Context, vasttest.Config{
		Port: c.Int("port"), Boot: c.Duration("boot"), Credit: c.Float64("credit"), Machines: true,
		Hide: slices.DeleteFunc([]string{a.Home.Dir, a.Config.Storage}, func(dir string) bool { return dir == "" }),
	}, c.App.Writer)
}
