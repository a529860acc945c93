package main

import (
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/worker/executor"
	"github.com/fedsub/fedsub/vast/vasttest"
)

var _ = register(&cli.Command{
	Name: "rehearse", Category: categorySetUp, Usage: "Serve a stand-in for vast.ai, to try a burst for free",
	Description: `Prints a line to paste into another shell, where fedsub then rents from the stand-in. Each rental
is an SSH server on this machine that cannot see the state folder. It has this machine's programs in
place of the image, and a pretend GPU. Ctrl-C ends it and prints the pretend bill.
Like vast.ai, it limits how often each call may be made, and its cheapest offers are of no use.
It needs Linux, sshd and user namespaces.

Examples:
  fedsub rehearse
  fedsub rehearse --boot 30s --credit 2`,
	Flags: []cli.Flag{
		&cli.IntFlag{Name: "port", DefaultText: "a free one", Usage: "the `PORT` on 127.0.0.1"},
		&cli.StringFlag{Name: "boot", Value: "1s", DefaultText: "1s", Usage: "how `LONG` a rental takes to start"},
		&cli.StringFlag{Name: "credit", Value: "1000", DefaultText: "1000", Usage: "the account's pretend `DOLLARS`"},
		&cli.BoolFlag{Name: "no-rate-limits", Usage: "answer calls however often they come"},
	},
	Before: noArguments,
	Action: rehearse,
})

// pretendImageGB is the traffic that a rehearsal bills for each rental's image.
const pretendImageGB = 4

func rehearse(c *cli.Context) error {
	boot, err := parsed(c, "boot", spec.ParseDuration)
	if err != nil {
		return err
	}
	credit, err := parsed(c, "credit", spec.ParseDollars)
	if err != nil {
		return err
	}
	if port := c.Int("port"); port < 0 || port > 65535 {
		return usageError(c, "--port is at most 65535, not %d", port)
	} else if credit == 0 {
		return usageError(c, "--credit must be above zero")
	}
	a, err := openApp(c, true) // only a folder that exists can be hidden
	if err != nil {
		return err
	}
	pace := 1.0
	if c.Bool("no-rate-limits") {
		pace = 0
	}
	log.Info("paste the next line into the shell that you submit from; Ctrl-C ends the rehearsal")
	return vasttest.Serve(c.Context, vasttest.Config{
		Port: c.Int("port"), Boot: boot, Credit: credit, Machines: true,
		Pace: pace, Offers: vasttest.MixedOffers(), ImageGB: pretendImageGB, Env: []string{executor.PretendGPU},
		Hide: slices.DeleteFunc([]string{a.Home.Dir, a.Config.Storage}, func(dir string) bool { return dir == "" }),
	}, c.App.Writer)
}
