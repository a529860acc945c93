package main

import (
	"context"
	"errors"

	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/internal/manage/doctor"
	"github.com/fedsub/fedsub/internal/spec"
)

var _ = register(&cli.Command{
	Name: "doctor", Category: categorySetUp, Usage: "Check this machine and cluster, and say how to fix what is wrong",
	Description: `Looks at the configuration, the binary, Slurm, Ray, the state folder with its space and locks, cron
and ssh. If there is a vast.ai key, it asks for the credit. It exits 1 if something is broken.

Examples:
  fedsub doctor
  fedsub doctor --submit --set slurm.partition=debug
  fedsub doctor --host box1`,
	Flags: []cli.Flag{
		&cli.BoolFlag{Name: "submit", Usage: "prove with a tiny job that compute nodes see the state folder and can run the agent"},
		&cli.StringSliceFlag{Name: "host", Usage: "train one tiny round on this `HOST` of yours; may be repeated"},
		&cli.StringFlag{Name: "timeout", Value: "5m", DefaultText: "5m", Usage: "how `LONG` to wait for each of those"},
		&cli.StringSliceFlag{Name: "set", KeepSpace: true, Usage: "override a key of the tiny job's spec, as `KEY=VALUE`; may be repeated"},
		jsonFlag(),
	},
	Before: noArguments,
	Action: runDoctor,
})

var _ = register(&cli.Command{
	Name: "probe", Hidden: true,
	Action: func(c *cli.Context) error { return doctor.Probe(c.Context, c.App.Writer, c.Args().Slice()) },
})

func runDoctor(c *cli.Context) error {
	timeout, err := parsed(c, "timeout", spec.ParseDuration)
	if err != nil {
		return err
	} else if timeout == 0 {
		return usageError(c, "--timeout must be above zero")
	} else if c.IsSet("set") && !c.Bool("submit") {
		return usageError(c, "--set is for the job of --submit")
	}
	var all []doctor.Finding
	// A trial may wait in the queue, so what is known is printed first.
	add := func(findings ...doctor.Finding) {
		all = append(all, findings...)
		if !c.Bool("json") && c.Err() == nil {
			_ = doctor.Print(c.App.Writer, findings)
		}
	}
	trial := func(run func(context.Context) []doctor.Finding) {
		ctx, cancel := context.WithTimeout(c.Context, timeout)
		defer cancel()
		if c.Err() == nil {
			add(run(ctx)...)
		}
	}
	if a, err := openApp(c, c.Bool("submit") || c.IsSet("host")); err != nil {
		add(doctor.Unopened(err))
	} else {
		add(doctor.Examine(c.Context, a, c.Bool("submit"))...)
		if c.Bool("submit") {
			trial(func(ctx context.Context) []doctor.Finding { return doctor.Submit(ctx, a, c.StringSlice("set")) })
		}
		for _, host := range c.StringSlice("host") {
			trial(func(ctx context.Context) []doctor.Finding { return doctor.Trial(ctx, a, host) })
		}
	}
	if c.Err() != nil {
		return context.Cause(c.Context)
	} else if c.Bool("json") {
		return errors.Join(printJSON(c, map[string]any{"ok": doctor.Verdict(all) == nil, "findings": all}), doctor.Verdict(all))
	}
	return doctor.Verdict(all)
}
