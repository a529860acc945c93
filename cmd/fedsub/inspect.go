package main

import (
	"fmt"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/aggregate"
	"github.com/fedsub/fedsub/internal/show/tty"
	"github.com/fedsub/fedsub/internal/show/view"
)

var _ = register(&cli.Command{
	Name: "inspect", Category: categoryFiles, Usage: "List the tensors in a weight file", ArgsUsage: "FILE",
	Description: `Reads the whole file, without Python and without running anything in it, and counts the
values that are NaN or infinite.

Examples:
  fedsub inspect model.pt
  fedsub inspect "$(fedsub status digits --json | jq -r .model)" --json`,
	Flags: []cli.Flag{jsonFlag()},
	Action: func(c *cli.Context) error {
		if c.NArg() != 1 {
			return usageError(c, "name one file")
		}
		tensors, err := aggregate.Inspect(c.Context, c.Args().First())
		if err != nil {
			return err
		}
		for i := range tensors {
			tensors[i].Shape = append([]int{}, tensors[i].Shape...) // [] in JSON, not null
		}
		if c.Bool("json") {
			return printJSON(c, append([]aggregate.Summary{}, tensors...))
		}
		style := tty.Detect(c.App.Writer)
		style.Width = 0 // names are long, and none of the columns can be spared
		return style.Print(c.App.Writer, tensorTable(style, tensors)...)
	},
})

func tensorTable(style tty.Style, tensors []aggregate.Summary) []tty.Line {
	rows := [][]tty.Line{tty.Header("TENSOR", "DTYPE", "SHAPE", "VALUES", "NOT FINITE")}
	var total, bad int64
	for _, t := range tensors {
		values := int64(1)
		for _, n := range t.Shape {
			values *= int64(n)
		}
		row := []tty.Line{tty.Plain.Text(t.Name), tty.Plain.Text(string(t.DType)), tty.Plain.Text(fmt.Sprint(t.Shape)), tty.Plain.Text(humanize.Comma(values))}
		if t.NonFinite > 0 {
			row = append(row, tty.Red.Text(humanize.Comma(t.NonFinite)))
		}
		rows, total, bad = append(rows, row), total+values, bad+t.NonFinite
	}
	verdict := tty.Green.Text("all finite")
	if bad > 0 {
		verdict = tty.Red.Text(humanize.Comma(bad) + " NaN or infinite")
	}
	return append(style.Table(rows), tty.Join(", ", tty.Plain.Text(view.Count(len(tensors), "tensor")), tty.Plain.Text(humanize.Comma(total)+" values"), verdict))
}
