package report

import (
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/fedsub/fedsub/internal/show/view"
)

// Index is the page that lists runs.
type Index struct {
	Runs []view.Summary
	// Unread says why runs are missing, and Older counts those that were not asked for.
	Unread []error
	Older  int
	Choice Choice
}

// Choice is how the reader has filtered and sorted the list.
type Choice struct {
	Find, State, Sort string
	// All means that no older run is left out.
	Reverse, All bool
}

// Admits reports whether a run passes the filters. Each word to find must be in its name, its id or its swept values.
func (c Choice) Admits(run view.Summary) bool {
	text := run.Name + " " + run.ID
	for name, value := range run.Sweep {
		text += " " + name + "=" + value
	}
	isAbsent := func(word string) bool { return !strings.Contains(strings.ToLower(text), word) }
	if slices.ContainsFunc(strings.Fields(strings.ToLower(c.Find)), isAbsent) {
		return false
	}
	switch c.State {
	case "":
		return true
	case "active":
		return !run.State.Ended()
	case "ended":
		return run.State.Ended()
	}
	return c.State == string(run.State)
}

// sorted returns the runs in the chosen order. They come in that of their latest change.
func (c Choice) sorted(runs []view.Summary) []view.Summary {
	runs = slices.Clone(runs)
	if c.Sort != "" {
		view.Sort(runs, c.Sort, c.Reverse)
	} else if c.Reverse {
		slices.Reverse(runs)
	}
	return runs
}

// runGroup is the runs of one sweep, or else one run.
type runGroup struct {
	Runs []view.Summary
	// Swept names the variables of a sweep.
	Swept []string
}

// groups gathers each sweep at the place of its first run.
func (x Index) groups() (groups []*runGroup) {
	sweeps := map[string]*runGroup{}
	for _, s := range x.Choice.sorted(x.Runs) {
		group := sweeps[s.Submission]
		if group == nil || len(s.Sweep) == 0 {
			group = &runGroup{Swept: slices.Sorted(maps.Keys(s.Sweep))}
			groups = append(groups, group)
		}
		if len(s.Sweep) > 0 {
			sweeps[s.Submission] = group
		}
		group.Runs = append(group.Runs, s)
	}
	return groups
}

// WritePage writes the list as a live page.
func (x Index) WritePage(out io.Writer) error {
	return pages().ExecuteTemplate(out, "index", struct {
		frame
		Index
		Groups           []*runGroup
		States, SortKeys []string
	}{frame{"Runs", true}, x, x.groups(), []string{"active", "ended", "finished", "errored", "aborted"}, view.SortKeys(x.Runs)})
}

// Login is the page that asks for the token.
type Login struct {
	Problem string
	// TokenFile is the token's path on Host, and Next is the address to go on to.
	TokenFile, Host, Next string
}

// WritePage writes the form.
func (l Login) WritePage(out io.Writer) error {
	return pages().ExecuteTemplate(out, "login", struct {
		frame
		Login
	}{frame{Title: "Sign in"}, l})
}

// WriteProblem writes a page that says why there is nothing to show, and leads back to the list.
func WriteProblem(out io.Writer, title, problem string) error {
	return pages().ExecuteTemplate(out, "problem", struct {
		frame
		Problem string
	}{frame{Title: title}, problem})
}
