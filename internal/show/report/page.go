package report

import (
	_ "embed"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round/clients"
	"github.com/fedsub/fedsub/internal/show/tty"
	"github.com/fedsub/fedsub/internal/show/view"
)

// These bound the size of a page.
const (
	maxStragglers = 8
	maxAttempts   = 300
	maxTails      = 64
	maxEvents     = 200
	maxText       = 600 // characters of a name or a reason
)

type runPage struct {
	frame
	*Report
	Cards []card
	chartSection
	// ClientStride is how many rounds lie between two points of a client's line.
	ClientStride int
	Waiting      string
	Superseded   bool
	Timelines    []timeline
	Legend       []share
	Stragglers   []straggler
	Workers      []workerRow
	Usages       []usageRow
	Attempts     []attemptRow
	AllAttempts  int
	Events       []record.Entry
	AllEvents    int
}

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
	// Activity is what it is at, while it runs.
	Activity string
	State    record.Phase
	Attempts int
	GPUHours float64
	Shares   []share
}

type attemptRow struct {
	view.Attempt
	Worker          record.WorkerID
	Tail            string
	Machine, Detail string
	Took            time.Duration
}

// WritePage writes one HTML file that needs no other. A live one is for a server, and has links.
func (r *Report) WritePage(out io.Writer, live bool) error {
	p := runPage{
		frame: frame{r.Status.Title(), live}, Report: r, Timelines: r.timelines(), Stragglers: r.stragglerRows(),
		Superseded: slices.ContainsFunc(r.rounds, func(c *commit) bool { return c.superseded }),
		Events:     r.events, AllEvents: r.allEvents,
	}
	p.chartSection = newChartSection(r.curves())
	p.ClientStride = max(r.clients.training.stride, r.clients.evaluation.stride)
	p.Waiting = r.waitingFor()
	p.Attempts, p.AllAttempts = r.attemptRows()
	p.Usages = r.usageRows()
	var all totals
	for i, w := range r.workers {
		own := w.totals
		for a, d := range own {
			all[a] += d
		}
		if i < maxLanes {
			p.Workers = append(p.Workers, workerRow{w.String(), w.place(), w.Reason, w.Activity, w.State, len(w.attempts), r.gpuHours(w, w.attempts...), own.shares(w)})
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

// waitingFor says whose updates the open round lacks, once some have come.
func (r *Report) waitingFor() string {
	const mostNamed = 6
	s := r.Status
	if s.Reported == 0 || len(s.Owing) == 0 {
		return ""
	}
	var names []string
	for _, client := range s.Owing[:min(len(s.Owing), mostNamed)] {
		name := record.WorkerID{Group: s.Spec.Federate.Group, Rank: client}.String()
		if clients.Pooled(&s.Spec) {
			name = fmt.Sprint("client ", client)
		}
		names = append(names, name)
	}
	who := strings.Join(names, ", ")
	if more := len(s.Owing) - len(names); more > 0 {
		who += fmt.Sprintf(" and %d more", more)
	}
	return fmt.Sprintf("Round %d has %d of %d updates, and waits for %s.", s.Round+1, s.Reported, s.Selected, who)
}

func (r *Report) stragglerRows() (rows []straggler) {
	slow, typical := r.stragglers()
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
			row := attemptRow{Attempt: a, Worker: w.WorkerID, Took: r.end(w.attempts[i]).Sub(a.Start)}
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

func brief(text string) string {
	runes := []rune(tty.Clean(text))
	if len(runes) > maxText {
		runes = append(runes[:maxText], '…')
	}
	return string(runes)
}
