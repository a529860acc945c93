package report

import (
	"cmp"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/fedsub/fedsub/internal/backend/rental/money"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/tty"
	"github.com/fedsub/fedsub/internal/show/view"
)

var (
	//go:embed page.html.tmpl
	pageText string
	//go:embed page.css
	styleText string
	//go:embed live.js
	scriptText string
)

// pages is parsed on first use, as the same program starts for every worker.
var pages = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{
		"style":  func() template.CSS { return template.CSS(styleText) },
		"script": func() template.JS { return template.JS(scriptText) },
		"policy": Policy, "text": brief, "duration": duration, "number": view.Number, "moment": moment, "dollars": money.Dollars, "figures": figures,
	}).Parse(pageText))
})

// Policy is the pages' content security policy: they load nothing, and run no script but their own.
func Policy() string {
	sum := sha256.Sum256([]byte(scriptText))
	return "default-src 'none'; style-src 'unsafe-inline'; img-src data:; connect-src 'self'; form-action 'self'; base-uri 'none'; script-src 'sha256-" +
		base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

// These bound the size of a page.
const (
	maxStragglers = 8
	maxAttempts   = 300
	maxTails      = 64
	maxEvents     = 200
	maxText       = 600 // characters of a name or a reason
)

// frame is what every page has. A live one is served, and keeps itself up to date.
type frame struct {
	Title string
	Live  bool
}

type runPage struct {
	frame
	*Report
	Cards         []card
	Charts        []chart
	OmittedCharts int
	Superseded    bool
	Timelines     []timeline
	Legend        []share
	Stragglers    []straggler
	Workers       []workerRow
	Usages        []usageRow
	Attempts      []attemptRow
	AllAttempts   int
	Events        []record.Entry
	AllEvents     int
}

type card struct{ Label, Value, Note string }

// share is an activity's part of some time.
type share struct {
	Activity activity
	Name     string
	Time     time.Duration
	Percent  float64
}

type straggler struct {
	Name, Host, Ratio     string
	Updates, Last, Missed int
	Median, Delay         time.Duration
}

type workerRow struct {
	Name, Place, Reason string
	State               record.Phase
	Attempts            int
	GPUHours            float64
	Shares              []share
}

type attemptRow struct {
	view.Attempt
	Worker, Tail    string
	Machine, Detail string
	Took            time.Duration
}

// WritePage writes one HTML file that needs no other. A live one is for a server, and has links.
func (r *Report) WritePage(out io.Writer, live bool) error {
	p := runPage{
		frame: frame{r.Status.ID, live}, Report: r, Timelines: r.timelines(), Stragglers: r.stragglerRows(),
		Superseded: slices.ContainsFunc(r.rounds, func(c *commit) bool { return c.superseded }),
		Events:     r.events, AllEvents: r.allEvents,
	}
	p.Charts, p.OmittedCharts = r.charts()
	p.Attempts, p.AllAttempts = r.attemptRows()
	p.Usages = r.usageRows()
	var all totals
	for i, w := range r.workers {
		own := w.totals
		for a, d := range own {
			all[a] += d
		}
		if i < maxLanes {
			p.Workers = append(p.Workers, workerRow{w.String(), w.place(), w.Reason, w.State, len(w.attempts), r.gpuHours(w, w.attempts...), own.shares(w)})
		}
	}
	typical := &worker{verb: "training"}
	if r.Status.Spec.Federate == nil {
		typical.verb = "running"
	}
	p.Legend, p.Cards = all.shares(typical), r.cards(all)
	return pages().ExecuteTemplate(out, "run", p)
}

func (t totals) shares(w *worker) (shares []share) {
	for a, d := range t {
		if d > 0 {
			shares = append(shares, share{activity(a), w.name(activity(a)), d, 100 * float64(d) / float64(t.sum())})
		}
	}
	return shares
}

func (w *worker) place() string {
	if len(w.Attempts) == 0 {
		return ""
	}
	machine, detail := w.Attempts[len(w.Attempts)-1].Place()
	if detail == "" {
		return machine
	}
	return machine + " (" + detail + ")"
}

func (r *Report) cards(all totals) (cards []card) {
	s := r.Status
	if s.Spec.Federate != nil {
		c := card{Label: "Rounds", Value: fmt.Sprintf("%d of %d", s.Round, s.Rounds)}
		var times []float64
		for _, round := range r.trained() {
			times = append(times, round.busy)
		}
		if len(times) > 0 {
			c.Note = "median " + duration(seconds(median(times)))
		}
		cards = append(cards, c)
	}
	attempts, failed := 0, 0
	for _, w := range r.workers {
		for _, a := range w.attempts {
			attempts++
			if a.Phase() == record.Errored {
				failed++
			}
		}
	}
	use := card{Label: "GPU-hours", Value: view.Number(r.totalGPUHours())}
	if held := all.sum() - all[queued] - all[booting]; held > 0 && s.Spec.Federate != nil {
		use.Note = fmt.Sprintf("%.0f%% of the time waiting", 100*float64(all[waiting])/float64(held))
	}
	cost := card{"Cost", money.Dollars(s.Cost), "no rentals"}
	if s.Budget > 0 {
		cost.Note = money.Dollars(s.Left) + " left of " + money.Dollars(s.Budget)
	}
	if s.Pretend {
		cost.Label = "Pretend cost"
	}
	if s.Rate > 0 {
		cost.Note += ", at " + money.Dollars(s.Rate) + " an hour"
	}
	return append(cards,
		card{"Elapsed", duration(r.offset(r.Until)), "since submit"},
		card{"Workers", fmt.Sprint(len(r.workers)), fmt.Sprintf("%s, %d failed", view.Count(attempts, "attempt"), failed)},
		use, cost)
}

func (r *Report) stragglerRows() (rows []straggler) {
	slow, typical := r.stragglers()
	// The worst by delay come first, but a worker that never reported has delayed nothing.
	if len(slow) > maxStragglers {
		slices.SortStableFunc(slow[maxStragglers/2:], func(a, b *worker) int { return cmp.Compare(b.pace.missed, a.pace.missed) })
	}
	for _, w := range slow[:min(len(slow), maxStragglers)] {
		p := w.pace
		row := straggler{Name: w.String(), Host: w.place(), Updates: p.updates, Last: p.last, Missed: p.missed, Median: p.median, Delay: p.delay}
		if p.updates > 0 && typical > 0 {
			row.Ratio = fmt.Sprintf("%.2f×", float64(p.median)/float64(typical))
		}
		rows = append(rows, row)
	}
	return rows
}

// attemptRows puts failures first, the newest at the top.
func (r *Report) attemptRows() (rows []attemptRow, all int) {
	for _, w := range r.workers {
		for i, a := range w.Attempts {
			row := attemptRow{Attempt: a, Worker: w.String(), Took: r.end(w.attempts[i]).Sub(a.Start)}
			row.Machine, row.Detail = a.Place()
			rows = append(rows, row)
		}
	}
	slices.SortStableFunc(rows, func(a, b attemptRow) int {
		switch failedA, failedB := a.State == record.Errored, b.State == record.Errored; {
		case failedA && failedB:
			return b.Start.Compare(a.Start)
		case failedA:
			return -1
		case failedB:
			return 1
		}
		return 0
	})
	for i := range rows[:min(len(rows), maxTails)] {
		rows[i].Tail = strings.Join(view.LastLines(rows[i].Log, 20), "\n")
	}
	return rows[:min(len(rows), maxAttempts)], len(rows)
}

// Index is the page that lists runs.
type Index struct {
	Runs []*view.Status
	// Unread says why runs are missing, and Older counts those that were not asked for.
	Unread []error
	Older  int
}

// WritePage writes the list as a live page.
func (x Index) WritePage(out io.Writer) error {
	return pages().ExecuteTemplate(out, "index", struct {
		frame
		Index
	}{frame{"Runs", true}, x})
}

// WriteLogin writes the page that asks for the token.
func WriteLogin(out io.Writer, problem string) error {
	return pages().ExecuteTemplate(out, "login", struct {
		frame
		Problem string
	}{frame{Title: "Sign in"}, problem})
}

func brief(text string) string {
	runes := []rune(tty.Clean(text))
	if len(runes) > maxText {
		runes = append(runes[:maxText], '…')
	}
	return string(runes)
}

// figures writes the first few metrics.
func figures(metrics map[string]float64) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(metrics))[:min(len(metrics), 3)] {
		parts = append(parts, name+" "+view.Number(metrics[name]))
	}
	return brief(strings.Join(parts, " · "))
}
