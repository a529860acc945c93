package main

import (
	"cmp"
	"context"
	"errors"

	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/internal/app"
	"github.com/fedsub/fedsub/internal/control"
	"github.com/fedsub/fedsub/internal/show/metrics"
)

var _ = register(&cli.Command{
	Name: "tick", Category: categoryRun, Usage: "Drive every active run one step",
	Description: `This is what cron runs. It prints nothing unless something is wrong, and exits at once
if another tick is in mid-pass.

Examples:
  fedsub tick
  fedsub tick --log-level debug`,
	Flags:  []cli.Flag{&cli.StringFlag{Name: "metrics-file", Usage: "then write Prometheus metrics to this `FILE`", DefaultText: "metrics_file"}},
	Before: noArguments,
	Action: func(c *cli.Context) error {
		a, err := openApp(c, false)
		if err != nil {
			return err
		}
		return tick(c.Context, a, cmp.Or(c.String("metrics-file"), a.Config.MetricsFile))
	},
})

func tick(ctx context.Context, a *app.App, metricsFile string) error {
	err := a.Exclusive(ctx, control.Scope{})
	if metricsFile != "" {
		err = errors.Join(err, metrics.WriteFile(a.Home, metricsFile))
	}
	return err
}
