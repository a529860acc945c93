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
)

var _ = register(&cli.Command{
	Name: "report", Category: categoryLook, Usage: "Write a run's report, metrics or trace", ArgsUsage: "RUN",
	Description: `The report is one HTML file that needs no other: metrics and norms by round, each worker's
timeline, stragglers, GPU-hours, cost, the use of memory, CPUs and GPUs, and attempts with
the ends of their logs. The run may still be going.

Examples:
  fedsub report digits                        # writes its id, with .html
  fedsub report digits -o metrics.csv
  fedsub report digits -o digits.trace.json   # for Perfetto
  fedsub report digits --format json -o - | jq '.rounds[].metrics.loss'`,
	Flags: []cli.Flag{
		&cli.StringFlag{Name: "output", Aliases: []string{"o"}, TakesFile: true, Usage: "write `FILE`, or - for standard output; .html, .csv, .json or .trace.json picks the format"},
		&cli.StringFlag{Name: "format", Usage: "the `FORMAT`, whatever the file's name: html, csv, json, trace, or attempts or clients for a CSV of those"},
	},
	Action: writeReport,
})

func writeReport(c *cli.Context) error {
	path := c.String("output")
	format, ok := report.Named(cmp.Or(c.String("format"), "html"))
	if !ok {
		return usageError(c, "--format is html, csv, attempts, clients, json or trace, not %q", c.String("format"))
	}
	if c.String("format") == "" && path != "" && path != "-" {
		format, ok = report.ForFile(path)
		if !ok {
			return usageError(c, "%q does not end in .html, .csv, .json or .trace.json; rename it, or give --format", path)
		}
	}
	_, runs, err := openRuns(c, 1)
	if err != nil {
		return err
	}
	story, err := report.Read(runs[0])
	if err != nil {
		return err
	}
	write := func(w io.Writer) error {
		out := bufio.NewWriter(w)
		return cmp.Or(format.Write(story, out), out.Flush())
	}
	if path == "-" {
		return write(c.App.Writer)
	}
	path = cmp.Or(path, runs[0].ID+format.Extension)
	file, err := os.Create(path)
	if err == nil {
		err = errors.Join(write(file), file.Close())
	}
	if err != nil {
		return fmt.Errorf("write the report: %w", err)
	}
	log.Infof("wrote %s", path)
	return nil
}
