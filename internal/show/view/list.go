package view

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/fedsub/fedsub/internal/backend/rental"
	"github.com/fedsub/fedsub/internal/backend/rental/money"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/tty"
	"github.com/fedsub/fedsub/internal/store"
)

// Summary is a run as `list --json` prints it. Its fields mean what those of Status do, and their
// names are a promise.
type Summary struct {
	ID       string             `json:"id"`
	Name     string             `json:"name"`
	State    record.Phase       `json:"state"`
	Reason   string             `json:"reason"`
	Backend  string             `json:"backend"`
	Created  time.Time          `json:"created"`
	Started  time.Time          `json:"started,omitzero"`
	Ended    time.Time          `json:"ended,omitzero"`
	Cleaning bool               `json:"cleaning"`
	Round    int                `json:"round"`
	Rounds   int                `json:"rounds"`
	Metrics  map[string]float64 `json:"metrics"`
	NaN      []string           `json:"nan_metrics,omitempty"`
	Cost     float64            `json:"cost_usd"`
	Pretend  bool               `json:"pretend,omitempty"`
	Sweep    map[string]string  `json:"sweep,omitempty"`
	// Running and Total count workers.
	Running int `json:"workers_running"`
	Total   int `json:"workers_total"`
}

// Summarize reads no more of a run than a list needs: of one that has ended, only its state. The
// ledger may be nil.
func Summarize(r *store.Run, ledger *money.Ledger) (Summary, error) {
	v, err := r.State().Read()
	if err == nil {
		err = checkState(r, v.Value)
	}
	var workers record.Workers
	if err == nil && !v.Value.Phase.Ended() {
		workers, err = r.ReadWorkers()
	}
	if err != nil {
		return Summary{}, err
	}
	s := v.Value
	sum := Summary{
		ID: r.ID, Name: r.Spec.Name, Backend: r.Spec.Backend, Created: r.Created, Started: s.Started, Ended: s.Ended,
		Cleaning: s.Phase.Ended() && !s.Clean, Metrics: map[string]float64{}, Sweep: r.Spec.Sweep, Total: len(r.Workers()),
		Pretend: s.Budget > 0 && rental.Pretend(r.Market),
	}
	sum.State, sum.Reason = r.CurrentPhase(s, workers, r.Home.Self.Host)
	for _, subject := range slices.Sorted(maps.Keys(s.Troubles)) {
		if !s.Clean {
			sum.Reason = strings.TrimPrefix(sum.Reason+"; "+s.Troubles[subject], "; ")
		}
	}
	if trouble := silenceTrouble(r, s, workers); trouble != "" {
		sum.Reason = strings.TrimPrefix(sum.Reason+"; "+trouble, "; ")
	}
	for _, w := range workers {
		if w.Last().Live() {
			sum.Running++
		}
	}
	if s.Rounds != nil {
		sum.Round, sum.Rounds = s.Rounds.Committed(), s.Rounds.Target
		sum.Metrics, sum.NaN = latestMetrics(s.Rounds)
	}
	if ledger != nil {
		sum.Cost = ledger.Spend(&r.Run, r.Home.Now()).Run
	}
	return sum, nil
}

func (s *Status) summary() Summary {
	sum := Summary{
		ID: s.ID, Name: s.Name, State: s.State, Reason: s.Reason, Backend: s.Backend, Created: s.Created, Started: s.Started, Ended: s.Ended,
		Cleaning: s.Cleaning, Round: s.Round, Rounds: s.Rounds, Metrics: s.Metrics, NaN: s.NaN, Cost: s.Cost, Sweep: s.Spec.Sweep, Total: len(s.Workers),
		Pretend: s.Pretend,
	}
	for _, w := range s.Workers {
		if w.State == record.Running {
			sum.Running++
		}
	}
	return sum
}

// List lays out runs, one a line.
func List(style tty.Style, runs []Summary, now time.Time) []tty.Line {
	rows := [][]tty.Line{tty.Header("RUN", "STATE", "ROUND", "WORKERS", "AGE", "COST", "NOTE")}
	for _, s := range runs {
		var round, cost string
		if s.Rounds > 0 {
			round = fmt.Sprintf("%d/%d", s.Round, s.Rounds)
		}
		if s.Cost > 0 {
			cost = money.Dollars(s.Cost)
			if s.Pretend {
				cost += " pretend"
			}
		}
		workers := fmt.Sprint(s.Total)
		if !s.State.Ended() {
			workers = fmt.Sprintf("%d/%d", s.Running, s.Total)
		}
		rows = append(rows, []tty.Line{
			tty.Bold.Text(s.ID), phaseText(s.State), tty.Plain.Text(round), tty.Plain.Text(workers),
			tty.Dim.Text(Span(now.Sub(s.Created))), tty.Plain.Text(cost), s.note(),
		})
	}
	return style.Table(rows)
}

func sweepValues(sweep map[string]string) (values []string) {
	for _, name := range slices.Sorted(maps.Keys(sweep)) {
		values = append(values, name+"="+sweep[name])
	}
	return values
}

// taskFolder would push the cause of a bad update off a list's line. The file's name stays.
var taskFolder = regexp.MustCompile(`/\S+/work/[^/\s]+/[0-9a-f]+/`)

// note tells a sweep's runs apart, and gives the reason if there is one to give, or else metrics.
func (s Summary) note() tty.Line {
	var parts []tty.Line
	if s.Cleaning {
		parts = append(parts, tty.Yellow.Text("cleaning up"))
	}
	for _, value := range sweepValues(s.Sweep) {
		parts = append(parts, tty.Blue.Text(value))
	}
	if s.Reason != "" && s.State != record.Finished {
		return tty.Join(" ", append(parts, tty.Plain.Text(taskFolder.ReplaceAllString(s.Reason, "")))...)
	}
	names := (&Status{Metrics: s.Metrics, NaN: s.NaN}).metricNames()
	for _, name := range names[:min(len(names), 3)] {
		parts = append(parts, tty.Join("", tty.Dim.Text(name+"="), tty.Plain.Text(Number(record.WithNaN(s.Metrics, s.NaN)[name]))))
	}
	return tty.Join(" ", parts...)
}

// overview lays out several runs. If they do not all fit, those that need attention stay.
func overview(style tty.Style, statuses []*Status, now time.Time) []tty.Line {
	var runs []Summary
	counts := map[record.Phase]int{}
	for _, s := range statuses {
		runs = append(runs, s.summary())
		counts[s.State]++
	}
	title := style.Cut(tty.Join("", tty.Bold.Text(Count(len(runs), "run")+": "), tally(counts)), style.Width)
	if style.Height == 0 || len(runs)+3 <= style.Height {
		return append([]tty.Line{title}, List(style, runs, now)...)
	}
	order := []record.Phase{record.Errored, record.Restarting, record.Resizing, record.Running, record.Scheduling, record.Initializing, record.Aborted, record.Finished}
	slices.SortStableFunc(runs, func(a, b Summary) int { return slices.Index(order, a.State) - slices.Index(order, b.State) })
	shown := style.Height - 4
	if shown <= 0 {
		return []tty.Line{title}
	}
	return slices.Concat([]tty.Line{title}, List(style, runs[:shown], now), []tty.Line{more(style, len(runs)-shown)})
}
