package main

import (
	"bufio"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/internal/show/tty"
	"github.com/fedsub/fedsub/internal/show/view"
)

var _ = register(&cli.Command{
	Name: "events", Category: categoryLook, Usage: "Show what has happened in a run, oldest first", ArgsUsage: "RUN",
	Description: `Lists jobs, rounds, scores, waits, troubles, and the start and end of every attempt.
--json prints one list. With --follow it prints one object on each line instead.

Examples:
  fedsub events digits
  fedsub events digits --json | jq '.[] | select(.kind == "round") | .round.metrics'
  fedsub events digits -f --json | python to_mlflow.py`,
	Flags: []cli.Flag{
		jsonFlag(),
		&cli.BoolFlag{Name: "follow", Aliases: []string{"f"}, Usage: "keep printing until the run ends"},
	},
	Action: showEvents,
})

func showEvents(c *cli.Context) error {
	_, runs, err := openRuns(c, 1)
	if err != nil {
		return err
	}
	out := bufio.NewWriterSize(c.App.Writer, 64<<10)
	var printer view.Listener = eventLines{out, tty.Detect(c.App.Writer)}
	if c.Bool("follow") {
		if c.Bool("json") {
			printer = eventJSONLines{out}
		}
		return view.Follow(c.Context, view.NewFeed(runs[0], printer))
	}
	if !c.Bool("json") {
		_, err := view.NewFeed(runs[0], printer).Next()
		return err
	}
	list := &eventJSONList{Writer: out}
	if _, err := view.NewFeed(runs[0], list).Next(); err != nil {
		return err
	}
	return list.end()
}

// eventLines prints events for people.
type eventLines struct {
	*bufio.Writer
	style tty.Style
}

func (p eventLines) Tell(e view.Event) error { return p.style.Print(p, e.Line("")) }

// eventJSONLines prints each event as one line of JSON.
type eventJSONLines struct{ *bufio.Writer }

func (p eventJSONLines) Tell(e view.Event) error {
	text, err := encodeJSON(e, "", "")
	if err == nil {
		_, err = fmt.Fprintln(p, text)
	}
	return err
}

// eventJSONList prints events as the items of one list, without holding them all.
type eventJSONList struct {
	*bufio.Writer
	begun bool
}

func (p *eventJSONList) Tell(e view.Event) error {
	text, err := encodeJSON(e, "  ", "  ")
	if err != nil {
		return err
	}
	separator := ","
	if !p.begun {
		separator, p.begun = "[", true
	}
	_, err = fmt.Fprintf(p, "%s\n  %s", separator, text)
	return err
}

func (p *eventJSONList) end() error {
	ending := "[]"
	if p.begun {
		ending = "\n]"
	}
	fmt.Fprintln(p, ending) // the buffer keeps an error for Flush
	return p.Flush()
}
