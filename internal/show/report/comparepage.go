package report

import (
	"cmp"
	"fmt"
	"html/template"
	"io"
	"math"
	"net/url"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/show/view"
)

const (
	// A line has one of these colours, and is whole, dashed or dotted. web/page.css has the styles.
	lineColours  = 10
	maxRunsDrawn = 3 * lineColours
	// measuresInATable is how many fit the width of a sheet of paper.
	measuresInATable = 4
	maxMeasures      = 2 * maxCharts
)

type comparePage struct {
	frame
	chartSection
	// Query names the runs in the address of a live page.
	Query    template.URL
	Verdict  string
	Settings []string
	Rows     []contenderRow
	// Tables have the measures. The first has the one that decides, and is joined to the runs' settings.
	Tables  []measureTable
	HasCost bool
	Undrawn int
	Until   time.Time
}

type contenderRow struct {
	*view.Status
	Label    string
	Drawn    bool
	Style    int
	Took     time.Duration
	Settings []string
}

type measureTable struct {
	Heads []measureHead
	// Cells has a row for each run, with a cell for each head.
	Cells [][]measureCell
}

// measureHead heads a column. Link, on a live page, ranks the runs by its measure.
type measureHead struct {
	Name, Note string
	Link       template.URL
}

type measureCell struct {
	Text, Exact string
	Round       int
	Wins        bool
}

// WritePage writes one HTML file that needs no other. A live one is for a server, and has links.
func (c *Comparison) WritePage(out io.Writer, live bool) error {
	p := comparePage{frame: frame{c.title(), live}, Settings: c.settings, Verdict: c.Verdict()}
	drawn := c.drawn()
	query := url.Values{}
	for _, run := range c.runs {
		style := slices.Index(drawn, run)
		p.Rows = append(p.Rows, contenderRow{run.Status, run.label, style >= 0, style, run.took(), run.settings})
		p.HasCost, p.Until = p.HasCost || run.Status.Cost > 0, latest(p.Until, run.Until)
		if style < 0 && len(run.trained()) > 0 {
			p.Undrawn++
		}
		query.Add("run", run.Status.ID)
	}
	if len(c.measures) > 0 {
		query.Set("sort", c.measures[0].fullName())
	}
	p.Query = template.URL(query.Encode())
	if !live {
		query = nil
	}
	shown := min(len(c.measures), maxMeasures)
	p.Tables = []measureTable{c.measureTable(0, min(shown, 1), nil)}
	for from := 1; from < shown; from += measuresInATable {
		p.Tables = append(p.Tables, c.measureTable(from, min(from+measuresInATable, shown), query))
	}
	p.chartSection = newChartSection(c.curves(drawn))
	return pages().ExecuteTemplate(out, "compare", p)
}

func (c *Comparison) title() string {
	name := c.runs[0].Status.Name
	if slices.ContainsFunc(c.runs, func(run *contender) bool { return run.Status.Name != name }) {
		return view.Count(len(c.runs), "run")
	}
	return fmt.Sprintf("%s: %s", name, view.Count(len(c.runs), "run"))
}

func (m measure) bestWord() string {
	if m.lowerIsBetter {
		return "lowest"
	}
	return "highest"
}

// Verdict says in a sentence which run leads.
func (c *Comparison) Verdict() string {
	leader := c.runs[0]
	if len(c.measures) == 0 || math.IsNaN(leader.outcomes[0].best) {
		return ""
	}
	m, o := c.measures[0], leader.outcomes[0]
	who := leader.label + " has"
	ties := 0
	for _, run := range c.runs[1:] {
		if run.outcomes[0].best == o.best {
			ties++
		}
	}
	if ties > 0 {
		who = fmt.Sprintf("%s and %s have", leader.label, view.Count(ties, "other run"))
	}
	name := m.name
	if c.hasNamesake(m) {
		name = m.source() + " " + name
	}
	text := fmt.Sprintf("%s the %s %s", who, m.bestWord(), name)
	if slices.ContainsFunc(c.runs, func(run *contender) bool { return !run.Status.State.Ended() }) {
		text += " so far"
	}
	text += ": " + view.Number(o.best)
	if !m.isProgress && ties == 0 {
		text += fmt.Sprint(" in round ", o.bestRound)
	}
	return text + "."
}

// drawn returns the best runs that have rounds. They are in the order of submission, so that each
// keeps its colour while the ranking changes.
func (c *Comparison) drawn() []*contender {
	runs := slices.DeleteFunc(slices.Clone(c.runs), func(run *contender) bool { return run.Status.Spec.Federate == nil })
	runs = runs[:min(len(runs), maxRunsDrawn)]
	slices.SortFunc(runs, func(a, b *contender) int { return a.place - b.place })
	return runs
}

// measureTable links its heads to the query's runs, unless that is nil.
func (c *Comparison) measureTable(from, to int, query url.Values) measureTable {
	table := measureTable{Cells: make([][]measureCell, len(c.runs))}
	for i := from; i < to; i++ {
		m := c.measures[i]
		name := m.name
		if m.scored {
			name = scorePrefix + name
		}
		var link template.URL
		if query != nil {
			query.Set("sort", m.fullName())
			link = template.URL("/compare?" + query.Encode())
		}
		if !m.isProgress && c.hasWinner(i) {
			table.Heads = append(table.Heads, measureHead{name, m.bestWord(), link})
			c.addColumn(table.Cells, i, func(o outcome) (float64, int) { return o.best, o.bestRound })
		}
		table.Heads = append(table.Heads, measureHead{name, "last", link})
		c.addColumn(table.Cells, i, func(o outcome) (float64, int) { return o.last, 0 })
	}
	return table
}

// hasWinner reports whether the measure at that place has a best value. The one that ranks the runs always has.
func (c *Comparison) hasWinner(place int) bool { return place == 0 || !c.measures[place].isBookkeeping }

// addColumn gives each run's row a cell of the measure at that place, and marks the best unless all are alike.
func (c *Comparison) addColumn(rows [][]measureCell, place int, pick func(outcome) (value float64, round int)) {
	var values []float64
	for _, run := range c.runs {
		value, _ := pick(run.outcomes[place])
		values = append(values, value)
	}
	order := c.measures[place].order
	best, worst := slices.MinFunc(values, order), slices.MaxFunc(values, order)
	for i, run := range c.runs {
		o := run.outcomes[place]
		var cell measureCell
		if value, round := pick(o); o.reported {
			cell = measureCell{cmp.Or(o.text, view.Number(value)), exact(value), round, value == best && best != worst && c.hasWinner(place)}
		}
		rows[i] = append(rows[i], cell)
	}
}

// curves returns a chart for each metric with a line for each run, and the number of metrics without one.
func (c *Comparison) curves(drawn []*contender) (set curveSet, omitted int) {
	var rounds [][]*commit
	for i, run := range drawn {
		rounds = append(rounds, run.trained())
		set.Axes = append(set.Axes, run.axes(rounds[i]))
	}
	metrics := c.metrics()
	var figures []figure
	for _, m := range metrics[:min(len(metrics), maxCharts)] {
		figures = append(figures, m.figure())
	}
	for _, f := range append(figures, changeNorm, roundTime) {
		chart := f.newCurve()
		for _, run := range c.runs { // a legend lists the best first
			style := slices.Index(drawn, run)
			if style < 0 {
				continue
			}
			if l := f.line(rounds[style], false); len(l.At) > 0 {
				l.Kind, l.Name, l.Run, l.Axes, l.Style = runLine, run.label, run.Status.ID, style, style
				chart.Lines = append(chart.Lines, l)
			}
		}
		if len(chart.Lines) > 0 {
			set.Curves = append(set.Curves, chart)
		}
	}
	return set, max(len(metrics)-maxCharts, 0)
}
