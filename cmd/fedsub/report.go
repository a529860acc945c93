package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/internal/show/report"
	"github.com/fedsub/fedsub/internal/show/tensorboard"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/store"
)

var _ = register(&cli.Command{
	Name: "report", Category: categoryLook, Usage: "Write a run's report or metrics, or compare runs", ArgsUsage: "RUN...",
	Description: `The report is one HTML file that needs no other: metrics and norms by round, each worker's
timeline, stragglers, GPU-hours, cost, the use of memory, CPUs and GPUs, and attempts with
the ends of their logs. The run may still be going. Of several runs it shows the curves
on shared axes, the settings that differ, and each run's best and last values.

Examples:
  fedsub report digits                        # writes its id, with .html
  fedsub report digits --sweep -o sweep.html
  fedsub report digits -o metrics.csv
  fedsub report digits -o digits.trace.json   # for Perfetto
  fedsub report digits --format tensorboard -o logs --follow
  fedsub report digits --format json -o - | jq '.rounds[].metrics.loss'`,
	Flags: []cli.Flag{
		&cli.StringFlag{Name: "output", Aliases: []string{"o"}, TakesFile: true, Usage: "write `FILE`, or - for standard output; .html, .csv, .json or .trace.json picks the format"},
		&cli.StringFlag{Name: "format", Usage: "the `FORMAT`, whatever the file's name: html, csv, json, trace, tensorboard, or attempts, clients or summary for a CSV of those"},
		sweepFlag(),
		&cli.StringFlag{Name: "sort", Usage: "rank several runs by this `METRIC`", DefaultText: "the one that says most about the model"},
		&cli.BoolFlag{Name: "follow", Aliases: []string{"f"}, Usage: "keep TensorBoard's files current until the runs end"},
	},
	Action: writeReport,
})

func writeReport(c *cli.Context) error {
	if c.String("format") == "tensorboard" {
		return writeEventFiles(c)
	}
	if c.Bool("follow") {
		return usageError(c, "--follow goes with --format tensorboard; `fedsub serve` keeps pages current")
	}
	format, err := chooseFormat(c)
	if err != nil {
		return err
	}
	runs, err := openReportedRuns(c)
	if err != nil {
		return err
	}
	if len(runs) > 1 || c.Bool("sweep") && format.Compare != nil {
		return writeComparison(c, runs, format)
	}
	if c.IsSet("sort") {
		return usageError(c, "--sort ranks several runs; name more, or add --sweep")
	}
	story, err := report.Read(runs[0])
	if err != nil {
		return err
	}
	return writeOutput(c, runs[0].ID+format.Extension, func(w io.Writer) error { return format.Write(story, w) })
}

func chooseFormat(c *cli.Context) (report.Format, error) {
	path := c.String("output")
	format, ok := report.Named(cmp.Or(c.String("format"), "html"))
	if !ok {
		return format, usageError(c, "--format is html, csv, attempts, clients, summary, json, trace or tensorboard, not %q", c.String("format"))
	}
	if c.String("format") == "" && path != "" && path != "-" {
		format, ok = report.ForFile(path)
		if !ok {
			return format, usageError(c, "%q does not end in .html, .csv, .json or .trace.json; rename it, or give --format", path)
		}
	}
	return format, nil
}

func openReportedRuns(c *cli.Context) ([]*store.Run, error) {
	a, runs, err := openRuns(c, 0)
	if err != nil || !c.Bool("sweep") {
		return runs, err
	}
	if fork := runs[0].Fork; fork != nil && len(runs) == 1 {
		log.Warnf("%s is a fork, and so in no sweep; to compare it with its parent, name %s too", runs[0].ID, fork.Parent)
	}
	return withSweeps(c, a.Home, runs)
}

func writeComparison(c *cli.Context, runs []*store.Run, format report.Format) error {
	if format.Compare == nil {
		return usageError(c, "the format %s holds one run; several go in html, csv, summary, json or tensorboard", format.Name)
	}
	comparison, err := report.Compare(runs)
	if err != nil {
		return err
	}
	if err := comparison.RankBy(c.String("sort")); err != nil {
		return usageError(c, "--sort: %v", err)
	}
	if verdict := comparison.Verdict(); verdict != "" {
		log.Info(verdict)
	}
	return writeOutput(c, comparison.FileStem()+format.Extension, func(w io.Writer) error { return format.Compare(comparison, w) })
}

// writeOutput writes to --output, or else to defaultPath.
func writeOutput(c *cli.Context, defaultPath string, write func(io.Writer) error) error {
	writeBuffered := func(w io.Writer) error {
		out := bufio.NewWriter(w)
		return cmp.Or(write(out), out.Flush())
	}
	path := cmp.Or(c.String("output"), defaultPath)
	if path == "-" {
		return writeBuffered(c.App.Writer)
	}
	file, err := os.Create(path)
	if err == nil {
		err = errors.Join(writeBuffered(file), file.Close())
	}
	if err != nil {
		return fmt.Errorf("write the report: %w", err)
	}
	log.Infof("wrote %s", path)
	return nil
}

func writeEventFiles(c *cli.Context) error {
	folder := c.String("output")
	if folder == "" || folder == "-" {
		return usageError(c, "name the folder for TensorBoard's files, as in -o logs")
	}
	runs, err := openReportedRuns(c)
	if err != nil {
		return err
	}
	for _, r := range runs {
		if r.Spec.Federate == nil {
			return usageError(c, "run %s is not federated, so it has no rounds for TensorBoard to draw", r.ID)
		}
	}
	var feeds []*view.Feed
	for _, r := range runs {
		writer := tensorboard.NewWriter(folder, &r.Run)
		feed := view.NewFeed(r, writer)
		if _, err := feed.Next(); err != nil {
			return fmt.Errorf("write TensorBoard's files: %w", err)
		}
		log.Infof("wrote %s", writer.Folder())
		feeds = append(feeds, feed)
	}
	if !c.Bool("follow") {
		return nil
	}
	return view.Follow(c.Context, feeds...)
}
