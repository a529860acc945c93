package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/internal/app"
	"github.com/fedsub/fedsub/internal/manage/cron"
	"github.com/fedsub/fedsub/internal/manage/doctor"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

var _ = register(&cli.Command{
	Name: "cron", Category: categorySetUp, Usage: "Have ticks come while you are logged out",
	Description: `Rentals, other hosts and work in fedsub's own queue need ticks. A plain Slurm run does not.

Examples:
  fedsub cron install
  fedsub cron status
  fedsub cron remove`,
	Action: func(c *cli.Context) error { return usageError(c, "say install, status or remove") },
	Subcommands: []*cli.Command{{
		Name: "install", Usage: "Install this state folder's entry, or bring it up to date",
		Description: `Takes the first way that the site allows: crontab, scrontab, or a small Slurm job that queues
its own successor. It leaves all other entries alone, and is safe to repeat.
If you may rent, it checks that ticks will have the key and a route to vast.ai, and come often enough.

Examples:
  fedsub cron install
  fedsub cron install --every 2m
  fedsub cron install --via job --set slurm.partition=short`,
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "via", Usage: "the `WAY`: crontab, scrontab or job"},
			&cli.StringFlag{Name: "every", Value: "5m", DefaultText: "5m, or as installed", Usage: "the `PERIOD` between ticks"},
			&cli.StringSliceFlag{Name: "set", KeepSpace: true, Usage: "place the ticks' job, as `slurm.KEY=VALUE`; may be repeated"},
			&cli.BoolFlag{Name: "force", Usage: "install even if ticks could not look after the rentals of active runs"},
		},
		Before: noArguments, Action: cronInstall,
	}, {
		Name: "remove", Usage: "Remove this state folder's entry",
		Description: `Runs go on. Those that need ticks then need "fedsub wait".

Examples:
  fedsub cron remove`,
		Before: noArguments, Action: cronRemove,
	}, {
		Name: "status", Usage: "Show what is installed, and whether ticks come",
		Description: `Examples:
  fedsub cron status
  fedsub cron status --json`,
		Flags:  []cli.Flag{jsonFlag()},
		Before: noArguments, Action: cronStatus,
	}, {
		Name: "tick", Hidden: true,
		Action: func(c *cli.Context) error {
			return cron.Tick(c.Context, log, c.Args().First(), func(ctx context.Context, a *app.App) error {
				return tick(ctx, a, a.Config.MetricsFile)
			})
		},
	}},
})

func cronInstall(c *cli.Context) error {
	every, err := parsed(c, "every", spec.ParseDuration)
	if err != nil {
		return err
	}
	ways := cron.Ways
	if via := c.String("via"); slices.Contains(ways, via) {
		ways = []string{via}
	} else if c.IsSet("via") {
		return usageError(c, "--via is crontab, scrontab or job, not %q", via)
	}
	a, err := openApp(c, true)
	if err != nil {
		return err
	}
	// What is not given stays as it was installed.
	old, err := cron.Read(a.Home.Dir)
	if err != nil && !errors.Is(err, store.ErrDamaged) {
		return err
	}
	set := c.StringSlice("set")
	if old != nil && !c.IsSet("set") {
		set = old.Set
	}
	if old != nil && !c.IsSet("via") {
		ways = []string{old.Via}
	}
	if old != nil && !c.IsSet("every") && ways[0] == old.Via {
		every = old.Every
	}
	specs, err := spec.FromCommand([]string{"true"}, "/", spec.Options{Defaults: a.Defaults, Set: set})
	if err != nil {
		return err
	}
	var failures []string
	for _, via := range ways {
		r, err := cron.Plan(a, via, every, specs[0].Groups[0].Slurm)
		if err != nil {
			return usageError(c, "%v", err)
		}
		r.Set = set
		err = cron.Available(a, via)
		if err == nil {
			if err := vetRenting(c, a, r); err != nil {
				return err
			}
			err = cron.Install(c.Context, a, r)
		}
		if err == nil {
			for _, failure := range failures {
				log.Info("not through " + failure)
			}
			_, err = fmt.Fprintf(c.App.Writer, "installed: %s; `fedsub cron status` shows when the first has come\n", describeCron(r.Via, r.Every, r.Host))
			return err
		}
		failures = append(failures, via+": "+err.Error())
	}
	return errors.New("cannot install through " + strings.Join(failures, "\nnor through ") + "\ntry another --via, or keep `fedsub wait` running in tmux")
}

// vetRenting warns of ticks that could not look after rentals, and refuses them if a run may rent.
func vetRenting(c *cli.Context, a *app.App, r *cron.Record) error {
	problems := r.Unfit(a)
	if _, key := r.Vast(); key != "" {
		ctx, cancel := context.WithTimeout(c.Context, 3*time.Minute)
		defer cancel()
		if r.OnCluster() {
			log.Info("asking a compute node whether it reaches vast.ai")
		}
		problems = append(problems, doctor.Route(ctx, a, r)...)
	}
	for _, p := range problems {
		log.Warn(p)
	}
	if len(problems) > 0 && !c.Bool("force") {
		renting, err := cron.Renting(a.Home)
		if renting || sys.Transient(err) {
			return errors.New("nothing was installed, since an active run may rent; see to the above, or add --force")
		}
	}
	return context.Cause(c.Context)
}

func describeCron(via string, every time.Duration, host string) string {
	where := map[string]string{cron.Crontab: "the crontab of " + host, cron.Scrontab: "scrontab", cron.Job: "a Slurm job that queues its successor"}
	return fmt.Sprintf("a tick every %s, from %s", cron.Period(every), where[via])
}

func cronRemove(c *cli.Context) error {
	a, err := openApp(c, false)
	if err != nil {
		return err
	}
	old, err := cron.Remove(c.Context, a)
	if err != nil {
		return err
	} else if old == nil {
		log.Info("no ticks are installed")
		return nil
	}
	if renting, err := cron.Renting(a.Home); err != nil {
		log.Warnf("%v; if one does, keep `fedsub wait` running, or cancel it", err)
	} else if renting {
		log.Warn("an active run may rent: keep `fedsub wait` running, or cancel it")
	}
	_, err = fmt.Fprintf(c.App.Writer, "removed: %s\n", describeCron(old.Via, old.Every, old.Host))
	return err
}

func cronStatus(c *cli.Context) error {
	a, err := openApp(c, false)
	if err != nil {
		return err
	}
	s, err := cron.Inspect(c.Context, a, cron.NodeTest)
	if err != nil {
		return err
	} else if c.Bool("json") {
		return printJSON(c, s)
	}
	lines := []string{"not installed; `fedsub cron install` arranges for ticks"}
	if s.Installed {
		lines = []string{"installed: " + describeCron(s.Via, time.Duration(s.Every*float64(time.Second)), s.Host), "last tick: none yet"}
	}
	if last := s.LastTick; last != nil {
		lines[1] = fmt.Sprintf("last tick: %s, on %s", humanize.RelTime(last.Time, a.Home.Now(), "ago", "from now"), last.Host)
	}
	if s.NextJob != "" {
		lines = append(lines, "next job:  "+s.NextJob)
	}
	for _, p := range s.Problems {
		lines = append(lines, "problem:   "+p.What, "fix:       "+p.Fix)
	}
	_, err = fmt.Fprintln(c.App.Writer, strings.Join(lines, "\n"))
	return err
}
