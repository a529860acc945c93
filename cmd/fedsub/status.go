package main

import (
	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/internal/app"
	"github.com/fedsub/fedsub/internal/show/tty"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

var _ = register(&cli.Command{
	Name: "status", Category: categoryLook, Usage: "Show a run: its progress, workers, cost and failures", ArgsUsage: "RUN",
	Description: `RUN is an id, the start of one, or a name (its newest run). --watch only looks;
"fedsub wait" shows the same and drives the run too.

Examples:
  fedsub status digits
  fedsub status digits --watch
  fedsub status digits --json | jq -r .model`,
	Flags: []cli.Flag{jsonFlag(), &cli.BoolFlag{Name: "watch", Aliases: []string{"w"}, Usage: "keep showing the run until it ends"}},
	Action: func(c *cli.Context) error {
		if c.Bool("watch") && c.Bool("json") {
			return usageError(c, "give --watch or --json, not both")
		}
		a, runs, err := openRuns(c, 1)
		if err != nil {
			return err
		}
		if c.Bool("watch") {
			return watchStatus(c, a, runs)
		}
		a.Confirm(c.Context, runs)
		status, err := view.Read(runs[0])
		if err != nil {
			return err
		}
		status.FindWritten()
		remarkIfPacked(runs[0])
		if c.Bool("json") {
			return printJSON(c, status)
		}
		style := tty.Detect(c.App.Writer)
		return style.Print(c.App.Writer, status.Page(style, a.Home.Now())...)
	},
})

func watchStatus(c *cli.Context, a *app.App, runs []*store.Run) error {
	display := view.NewDisplay(runs, c.App.Writer)
	for {
		// A run that was removed meanwhile does not come back, whereas a filesystem's fault may pass.
		err := display.Show()
		mayPass := sys.Transient(err) && !sys.MaybeStale(err)
		if err != nil && !mayPass {
			return err
		}
		if len(display.Statuses) > 0 && display.Statuses[0].State.Ended() {
			break
		}
		if err := a.Home.Clock.Sleep(c.Context, display.Pause()); err != nil {
			return err
		}
	}
	a.Confirm(c.Context, runs)
	if err := display.Show(); err != nil {
		return err
	}
	return display.Leave(display.Page(tty.Detect(c.App.Writer)))
}
