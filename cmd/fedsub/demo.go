package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/internal/manage/demo"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

var _ = register(&cli.Command{
	Name: "demo", Category: categoryRun, Usage: "Train a small network with four workers, with nothing to install",
	Description: `Each worker sees five of the ten handwritten digits; together they learn all ten.
With --backend slurm it is a smoke test of the cluster.

Examples:
  fedsub demo
  fedsub demo --backend slurm --set slurm.partition=debug`,
	Flags: []cli.Flag{
		&cli.StringFlag{Name: "backend", Value: spec.Local, Usage: "`WHERE` to run: local, slurm or ray"},
		setFlag(), &cli.BoolFlag{Name: "json", Usage: "print the final status as JSON"},
	},
	Before: noArguments,
	Action: runDemo,
})

var _ = register(&cli.Command{
	Name: "demo-worker", Hidden: true,
	Action: func(c *cli.Context) error { return demo.Worker(c.Args().First(), os.Getenv) },
})

func runDemo(c *cli.Context) error {
	if name := c.String("backend"); name != spec.Local && name != spec.Slurm && name != spec.Ray && name != spec.Auto {
		return usageError(c, "the demo runs on local, slurm or ray, not %q", name)
	}
	a, err := openApp(c, true)
	if err != nil {
		return err
	}
	// The workers run the home's copy: compute nodes may not see this one, and `go run` deletes it.
	build, err := a.Install()
	if err != nil {
		return err
	}
	options := spec.Options{Defaults: a.Defaults, Set: append([]string{"backend=" + c.String("backend")}, c.StringSlice("set")...)}
	specs, err := unlessInterrupted(c.Context, func() ([]spec.Spec, error) {
		return spec.Parse("demo.yaml", demo.Spec(a.Home.Path("bin", build, "fedsub")), a.Home.Dir, options)
	})
	if err != nil {
		return err
	}
	runs, err := a.Prepare(c.Context, specs[:1])
	if err != nil {
		return err
	}
	a, err = start(c, a, runs, func(*store.Run) error { return nil })
	if err != nil {
		return err
	}
	outcome := follow(c, a, runs, 0)
	status, err := view.Read(runs[0])
	switch {
	case err != nil:
		return err
	case c.Bool("json"):
		err = printJSON(c, status)
	case outcome == nil:
		_, err = fmt.Fprintf(c.App.Writer, "accuracy %.4f on digits that no worker saw, after %d rounds\n", status.Metrics["accuracy"], status.Round)
	}
	return errors.Join(outcome, err)
}
