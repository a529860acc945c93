package main

import (
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/tty"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/store"
)

var _ = register(&cli.Command{
	Name: "list", Aliases: []string{"ls"}, Category: categoryLook, Usage: "List runs, newest first", ArgsUsage: "[GLOB]",
	Description: `GLOB is matched against each run's name and id. Besides the states that "fedsub status"
shows, --state takes active and ended. --sort takes a metric or a progress figure, and puts the
run with the best latest value first. It also takes a swept variable, name, state, round or cost.

Examples:
  fedsub list
  fedsub list 'digits*' --state errored --state aborted
  fedsub list digits --sort loss
  fedsub list --state active --json | jq -r '.[].id'`,
	Flags: []cli.Flag{
		jsonFlag(),
		&cli.StringSliceFlag{Name: "state", Usage: "only runs in this `STATE`; may be repeated"},
		&cli.StringFlag{Name: "name", Usage: "only runs whose name or id matches this `GLOB`"},
		&cli.StringFlag{Name: "sort", Usage: "sort by this `METRIC`, the best first"},
		&cli.BoolFlag{Name: "reverse", Usage: "turn the order around"},
	},
	Action: listRuns,
})

func listRuns(c *cli.Context) error {
	states, err := chooseStates(c)
	if err != nil {
		return err
	}
	matches, err := chooseNames(c)
	if err != nil {
		return err
	}
	a, err := openApp(c, false)
	if err != nil {
		return err
	}
	ids, err := a.Home.Runs()
	if err != nil {
		return err
	}
	var runs []*store.Run
	for _, id := range ids {
		if r, err := a.Home.Run(id); err == nil && (matches(r.Spec.Name) || matches(id)) {
			runs = append(runs, r)
		} else if err != nil && !errors.Is(err, fs.ErrNotExist) { // without a record it is being submitted
			log.Warnf("run %s cannot be read: %v", tty.Clean(id), err)
		}
	}
	a.Confirm(c.Context, runs)
	var notAborted []*store.Run // a sweep that was cancelled whole needs no warning in every list
	var summarizer view.Summarizer
	summaries := []view.Summary{}
	for _, r := range runs {
		if s, err := summarizer.Summarize(r); err != nil {
			log.Warnf("run %s cannot be read: %v", r.ID, err)
		} else if len(states) == 0 || slices.Contains(states, s.State) {
			summaries = append(summaries, s)
			if s.State != record.Aborted {
				notAborted = append(notAborted, r)
			}
		}
	}
	for _, problem := range summarizer.Problems {
		log.Warn(problem)
	}
	warnOfIncompleteSweeps(a, notAborted)
	key := view.SortKey(summaries, c.String("sort"))
	if err := sortRuns(c, summaries, key); err != nil {
		return err
	}
	switch {
	case c.Bool("json"):
		return printJSON(c, summaries)
	case len(summaries) > 0:
		style := tty.Detect(c.App.Writer)
		return style.Print(c.App.Writer, view.List(style, summaries, key, a.Home.Now())...)
	case len(ids) > 0:
		log.Info("no run matches")
	default:
		log.Info("there are no runs yet; try `fedsub demo`")
	}
	return nil
}

func sortRuns(c *cli.Context, runs []view.Summary, key string) error {
	slices.SortStableFunc(runs, func(a, b view.Summary) int { return b.Created.Compare(a.Created) })
	if !c.IsSet("sort") {
		if c.Bool("reverse") {
			slices.Reverse(runs)
		}
		return nil
	}
	known := view.SortKeys(runs)
	if len(runs) > 0 && !slices.Contains(known, key) {
		return usageError(c, "none of these runs has reported %q; sort by one of %s", key, strings.Join(known, ", "))
	}
	view.Sort(runs, key, c.Bool("reverse"))
	return nil
}

func chooseStates(c *cli.Context) (states []record.Phase, err error) {
	active := []record.Phase{record.Initializing, record.Scheduling, record.Running, record.Restarting, record.Resizing}
	ended := []record.Phase{record.Finished, record.Errored, record.Aborted}
	for _, flag := range c.StringSlice("state") {
		for name := range strings.SplitSeq(strings.ToLower(flag), ",") {
			switch state := record.Phase(strings.TrimSpace(name)); {
			case state == "active":
				states = append(states, active...)
			case state == "ended":
				states = append(states, ended...)
			case state.Ended() || slices.Contains(active, state):
				states = append(states, state)
			default:
				known := "active, ended"
				for _, phase := range slices.Concat(active, ended) {
					known += ", " + string(phase)
				}
				return nil, usageError(c, "there is no state %q; use one of %s", name, known)
			}
		}
	}
	return states, nil
}

func chooseNames(c *cli.Context) (matches func(string) bool, err error) {
	globs := c.Args().Slice()
	if c.IsSet("name") {
		globs = append(globs, c.String("name"))
	}
	if len(globs) > 1 {
		return nil, usageError(c, "give one pattern, in quotes so that the shell leaves it alone")
	} else if len(globs) == 0 {
		return func(string) bool { return true }, nil
	}
	// A name is no path, so * must match its slashes too.
	flat := strings.NewReplacer("/", "\x00").Replace
	if _, err := path.Match(flat(globs[0]), ""); err != nil {
		return nil, usageError(c, "%q is no pattern: close its [, or write \\[", globs[0])
	}
	return func(name string) bool {
		ok, _ := path.Match(flat(globs[0]), flat(name))
		return ok || name == globs[0]
	}, nil
}
