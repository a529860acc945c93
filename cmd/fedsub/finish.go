package main

import (
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/internal/control"
)

var _ = register(&cli.Command{
	Name: "finish", Category: categoryRun, Usage: "End training with the newest model, and run the later stages", ArgsUsage: "RUN",
	Description: `The round that is under way is given up. The newest model is evaluated and exported as a last
one is, and the run ends as finished. "fedsub resume" trains on from there.

Examples:
  fedsub finish digits
  fedsub finish digits --wait`,
	Flags:  []cli.Flag{&cli.BoolFlag{Name: "wait", Usage: "follow the run until it ends"}},
	Action: finishRun,
})

func finishRun(c *cli.Context) error {
	a, runs, err := openRuns(c, 1)
	if err != nil {
		return err
	}
	r := runs[0]
	if err := refuseIfDamaged(a, r); err != nil {
		return err
	}
	s, err := a.Finish(r)
	if err != nil {
		return err
	}
	log.Infof("%s ends its training with the model of round %d", r.ID, s.Rounds.Committed())
	fmt.Fprintln(c.App.Writer, r.ID)
	if c.Bool("wait") {
		return follow(c, a, runs, 0)
	}
	if err := a.Tick(c.Context, control.Scope{Runs: []string{r.ID}, Eager: true}); err != nil {
		log.Warn(err)
	}
	return nil
}
