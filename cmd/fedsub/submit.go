package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/internal/app"
	"github.com/fedsub/fedsub/internal/backend/kind"
	"github.com/fedsub/fedsub/internal/backend/rental"
	"github.com/fedsub/fedsub/internal/manage/cron"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

// shortcuts are flags of submit that stand for --set KEY=VALUE.
var shortcuts = []struct{ flag, key, usage string }{
	{"name", "name", "the run's `NAME`"},
	{"backend", "backend", "`WHERE` to run: auto, slurm, local, vast, ssh or ray"},
	{"count", "count", "the `NUMBER` of workers"},
	{"cpus", "resources.cpus", "the `NUMBER` of CPUs for each worker"},
	{"memory", "resources.memory", "the `SIZE` of each worker's memory, such as 16G"},
	{"gpus", "resources.gpus", "the `NUMBER` of GPUs for each worker, or a fraction"},
	{"gpu-type", "resources.gpu_type", "the `TYPE` of GPU, such as a100"},
	{"time", "time", "each job's time `LIMIT`, such as 4h"},
	{"partition", "slurm.partition", "the Slurm `PARTITION`"},
}

func setFlag() cli.Flag {
	return &cli.StringSliceFlag{Name: "set", KeepSpace: true, Usage: "override a key of the spec, as `KEY=VALUE`; may be repeated"}
}

var _ = register(&cli.Command{
	Name: "submit", Category: categoryRun, Usage: "Start a run from a spec, a batch script or a command",
	UsageText: "fedsub submit [flags] SPEC\nfedsub submit [flags] SCRIPT [-- ARGUMENT...]\nfedsub submit [flags] -- COMMAND...",
	Description: `Records the run, queues its jobs, and prints its id (one a line for a sweep).
The spec is frozen at submit: later edits to its file do not reach the run.
A SPEC of - is read from standard input.

Examples:
  fedsub submit job.yaml --wait
  fedsub submit job.yaml --set federate.rounds=5 --dry-run
  fedsub submit job.sbatch
  fedsub submit --gpus 1 --time 2h -- python train.py`,
	Flags: func() []cli.Flag {
		flags := []cli.Flag{
			&cli.BoolFlag{Name: "wait", Usage: "follow the run until it ends, and exit as \"fedsub wait\" does"},
			&cli.BoolFlag{Name: "dry-run", Usage: "print the plan and the files for Slurm, and change nothing"},
			setFlag(),
			&cli.StringSliceFlag{Name: "set-text", KeepSpace: true, Hidden: true, Usage: "--set for fedsub.py, whose texts must not be read as YAML"},
		}
		for _, s := range shortcuts {
			flags = append(flags, &cli.StringFlag{Name: s.flag, Usage: s.usage})
		}
		return flags
	}(),
	Action: submit,
})

func submit(c *cli.Context) error {
	// The home is made only once the spec has proved good.
	a, err := openApp(c, false)
	if err != nil {
		return err
	}
	runs, err := unlessInterrupted(c.Context, func() ([]*store.Run, error) { return prepare(c, a) })
	if err != nil {
		return err
	}
	if c.Bool("dry-run") {
		_, err := unlessInterrupted(c.Context, func() (any, error) { return nil, dryRun(c, a, runs) })
		return err
	}
	return submitRuns(c, a, runs)
}

// submitRuns starts prepared runs and prints their IDs. Then it follows them, or says how to.
func submitRuns(c *cli.Context, a *app.App, runs []*store.Run) error {
	return submitAndTell(c, a, runs, func(r *store.Run) error { return printID(c, r) })
}

// submitAndTell is submitRuns with another way to tell of each run once it is recorded.
func submitAndTell(c *cli.Context, a *app.App, runs []*store.Run, recorded func(*store.Run) error) error {
	a, err := start(c, a, runs, recorded)
	if err != nil {
		return err
	}
	if c.Bool("wait") {
		return follow(c, a, runs, 0)
	}
	return advise(a, runs)
}

// prepare turns the command line into runs that are not recorded yet.
func prepare(c *cli.Context, a *app.App) ([]*store.Run, error) {
	specs, err := loadSpecs(c, a)
	if err != nil {
		return nil, err
	}
	runs, err := a.Prepare(c.Context, specs)
	if err != nil {
		return nil, err
	}
	warnOfSpec(&runs[0].Spec)
	warnOfLikelyMistakes(specs)
	return runs, nil
}

// warnOfLikelyMistakes looks at every run of a sweep, and tells of each mistake once.
func warnOfLikelyMistakes(specs []spec.Spec) {
	told := map[string]bool{}
	for i := range specs {
		for _, warning := range specs[i].LikelyMistakes() {
			if !told[warning] {
				told[warning] = true
				log.Warn(warning)
			}
		}
	}
}

// warnOfSpec remarks on what will not work as its author expects, in a spec that can run.
func warnOfSpec(s *spec.Spec) {
	for _, warning := range s.SweepWarnings() {
		log.Warn(warning)
	}
	warnOfPrivacy(s.Federate)
	if s.Burst != nil {
		if missing := s.Unsynced(); len(missing) > 0 {
			log.Warnf("workers on other machines will lack %s; add it to `sync` in the spec", strings.Join(missing, " and "))
		}
	}
	if names := s.UnexpandedVariables(); len(names) > 0 {
		log.Warnf("under env, the $ in %s stays text; to give workers a variable of this shell, name it under `secrets`", strings.Join(names, " and "))
	}
	var previous []string
	for _, g := range s.Groups {
		if slices.Equal(g.Progress, previous) {
			continue
		}
		previous = g.Progress
		if usable := spec.UsablePatterns(g.Progress); usable < len(g.Progress) {
			log.Warnf("the progress patterns of %s are too large, so status uses only the first %d of %d; write + or * in place of counts such as {1000}",
				g.Name, usable, len(g.Progress))
			return
		}
	}
}

func loadSpecs(c *cli.Context, a *app.App) ([]spec.Spec, error) {
	options := spec.Options{Defaults: a.Defaults, Set: c.StringSlice("set"), SetText: c.StringSlice("set-text")}
	for _, s := range shortcuts {
		if c.IsSet(s.flag) {
			options.Flags = append(options.Flags, spec.Flag{Name: "--" + s.flag, Key: s.key, Value: c.String(s.flag)})
		}
	}
	args := c.Args().Slice()
	switch {
	case len(args) > 1 && args[0] == dashes:
		dir, err := os.Getwd()
		if err != nil {
			return nil, err
		}
		return spec.FromCommand(args[1:], dir, options)
	case len(args) > 0 && isBatchScript(args[0]):
		dir, err := os.Getwd()
		if err != nil {
			return nil, err
		}
		if at := slices.Index(args, dashes); at >= 0 {
			args = slices.Delete(args, at, at+1)
		}
		return spec.FromScript(args, dir, options)
	case len(args) == 1 && strings.HasSuffix(args[0], ".py"):
		return nil, usageError(c, "%s is no spec; to run it, write `fedsub submit -- python %[1]s`", args[0])
	case len(args) == 1 && args[0] == "-":
		return spec.Read("stdin", os.Stdin, options)
	case len(args) == 1 && args[0] != dashes:
		return spec.Load(args[0], options)
	case slices.Contains(args, dashes) && len(args) > 1:
		return nil, usageError(c, "give a spec or a command after --, not both")
	case len(args) > 1:
		return nil, usageError(c, "give one spec; to run a command, write it after --, as in `fedsub submit -- %s`", strings.Join(args, " "))
	}
	return nil, usageError(c, "give a spec, or a command after --")
}

// isBatchScript goes by the name too, so that a script with a mistake in its first line is told so.
func isBatchScript(path string) bool {
	return slices.Contains([]string{".sbatch", ".slurm", ".sh"}, filepath.Ext(path)) || spec.IsScript(path)
}

// start records and queues runs, and returns the app with its home made.
func start(c *cli.Context, a *app.App, runs []*store.Run, recorded func(*store.Run) error) (*app.App, error) {
	if a.Home.Installation == "" {
		var err error
		a, err = openApp(c, true)
		if err != nil {
			return nil, err
		}
	}
	first := runs[0]
	if first.Kind().BoundToHost {
		remark := "running locally on " + a.Home.Self.Host
		if slices.ContainsFunc(first.Spec.Groups, func(g spec.Group) bool { return g.Resources.GPUs > 0 }) && hasNoGPUs(a, first) {
			remark += ", without GPUs, as none was found"
		}
		log.Info(remark)
	}
	if why := a.Absent[kind.Rentals().Name]; why != "" && first.Rents() {
		log.Warnf("nothing can be rented: %s", why)
	} else if rental.Pretend(first.Market) && first.Rents() {
		log.Info("this is a rehearsal: its rentals and its money are pretend")
	}
	if first.Spec.Burst != nil && !app.Static() {
		log.Warn("this fedsub is not static, so it may not start on other machines; build it with CGO_ENABLED=0")
	}
	return a, recordAndTick(c.Context, a, runs, recorded)
}

// printID fails only if the reader has gone, which ends any command in a pipeline.
func printID(c *cli.Context, r *store.Run) error {
	_, err := fmt.Fprintln(c.App.Writer, r.ID)
	if errors.Is(err, syscall.EPIPE) {
		return errors.New("standard output was closed")
	}
	return nil
}

// tickGrace is how long an interrupted tick gets to leave in order. It is safe to kill after that.
const tickGrace = 2 * time.Second

// recordAndTick submits the runs. If it is interrupted, its error says what is left of them.
func recordAndTick(ctx context.Context, a *app.App, runs []*store.Run, recorded func(*store.Run) error) error {
	ctx, stop := catchHangUp(ctx)
	defer stop()
	err := a.Record(ctx, runs, recorded)
	if err != nil && ctx.Err() != nil {
		if cutShort, ok := errors.AsType[*app.CutShort](err); ok {
			return exitError{exitInterrupted, "interrupted; " + cutShort.Outcome}
		}
		return exitError{exitInterrupted, "interrupted; nothing was submitted"}
	}
	if err != nil {
		return err
	}
	patience, cancel := withGrace(ctx, tickGrace)
	defer cancel()
	_, _ = unlessInterrupted(patience, func() (any, error) {
		a.FirstTick(ctx, runs)
		return nil, nil
	})
	if ctx.Err() != nil {
		return exitError{exitInterrupted, fmt.Sprintf(
			"interrupted after everything was recorded, but perhaps not queued; `fedsub wait %s` carries on, and `fedsub cancel %[1]s` stops it", nameAll(runs))}
	}
	return nil
}

// nameAll gives the arguments with which wait and cancel take all the runs of one submission.
func nameAll(runs []*store.Run) string {
	if len(runs) > 1 {
		return runs[0].ID + " --sweep"
	}
	return runs[0].ID
}

// advise says what became of the first tick, and whether the runs can do without further ones.
func advise(a *app.App, runs []*store.Run) error {
	need := ""
	for _, r := range runs {
		v, err := r.State().Read()
		if err != nil {
			return err
		}
		if s := v.Value; s.Phase == record.Errored && s.Started.IsZero() {
			return exitError{exitErrored, fmt.Sprintf("%s errored: %s", r.ID, s.Reason)}
		} else if need == "" {
			need = a.NeedsTicks(r, s)
		}
	}
	if need == "" {
		return nil
	} else if !a.Cronned() {
		log.Warnf("%s: keep `fedsub wait %s` running, or run `fedsub cron install`", need, nameAll(runs))
		return nil
	}
	problems := cron.Overdue(a)
	if runs[0].Rents() {
		problems = append(problems, cron.Unfit(a)...)
	}
	for _, problem := range problems {
		log.Warn(problem)
	}
	return nil
}

func hasNoGPUs(a *app.App, r *store.Run) bool {
	cards, err := a.LocalGPUs(r)
	return err == nil && len(cards) == 0
}
