package view

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/fedsub/fedsub/internal/backend/rental"
	"github.com/fedsub/fedsub/internal/backend/rental/money"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/tty"
	"github.com/fedsub/fedsub/internal/spec"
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
	// Progress is that of the first worker of a batch group.
	Progress map[string]any `json:"progress,omitempty"`

	Spec   spec.Spec `json:"-"`
	Scored []string  `json:"-"`
	// Submission is the same for the runs of one sweep.
	Submission string `json:"-"`
	// lacksScore means that it was sorted by a score which only other runs have.
	lacksScore bool
}

// Summarize reads no more of a run than a list needs: of one that has ended, only its state, and the
// end of a log if it has progress patterns. The ledger may be nil.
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
		Pretend: s.Budget > 0 && rental.Pretend(r.Market), Progress: readProgress(r), Spec: r.Spec, Submission: r.Submission,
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
		sum.Scored = scoredNames(s.Rounds)
	}
	if ledger != nil {
		sum.Cost = ledger.Spend(&r.Run, r.Home.Now()).Run
	}
	return sum, nil
}

// Summary returns what a list shows of the run.
func (s *Status) Summary() Summary {
	sum := Summary{
		ID: s.ID, Name: s.Name, State: s.State, Reason: s.Reason, Backend: s.Backend, Created: s.Created, Started: s.Started, Ended: s.Ended,
		Cleaning: s.Cleaning, Round: s.Round, Rounds: s.Rounds, Metrics: s.Metrics, NaN: s.NaN, Cost: s.Cost, Sweep: s.Spec.Sweep, Total: len(s.Workers),
		Pretend: s.Pretend, Progress: s.progress(), Spec: s.Spec, Scored: s.Scored,
	}
	for _, w := range s.Workers {
		if w.State == record.Running {
			sum.Running++
		}
	}
	return sum
}

// List lays out runs, one a line. If they are sorted by a figure, that is the first one shown.
func List(style tty.Style, runs []Summary, sortedBy string, now time.Time) []tty.Line {
	rows := [][]tty.Line{tty.Header("RUN", "NAME", "STATE", "ROUND", "WORKERS", "AGE", "COST", "NOTE")}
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
			tty.Bold.Text(s.ID), style.Cut(tty.Plain.Text(nameBeyondID(s.ID, s.Name)), widestName), phaseText(s.State), tty.Plain.Text(round), tty.Plain.Text(workers),
			tty.Dim.Text(Span(now.Sub(s.Created))), tty.Plain.Text(cost), s.note(sortedBy),
		})
	}
	return style.Table(rows)
}

const widestName = 32

// nameBeyondID returns a run's name, unless its id has all the name's letters and digits. An id
// keeps only those of ASCII, so every name in another script would otherwise look the same.
func nameBeyondID(id, name string) string {
	isLost := func(r rune) bool { return r > unicode.MaxASCII && !unicode.IsSpace(r) }
	if strings.ContainsFunc(name, isLost) || !strings.HasPrefix(id, store.Slug(name)) {
		return name
	}
	return ""
}

// Title is the run's id, after its name if the id does not show that.
func (s *Status) Title() string { return strings.TrimSpace(nameBeyondID(s.ID, s.Name) + " " + s.ID) }

func sweepValues(sweep map[string]string) (values []string) {
	for _, name := range slices.Sorted(maps.Keys(sweep)) {
		values = append(values, name+"="+sweep[name])
	}
	return values
}

// taskFolder would push the cause of a bad update off a list's line. The file's name stays.
var taskFolder = regexp.MustCompile(`/\S+/work/[^/\s]+/[0-9a-f]+/`)

// note tells a sweep's runs apart, and gives the reason if there is one to give, or else figures.
// The figure that the runs are sorted by is given in either case.
func (s Summary) note(sortedBy string) tty.Line {
	var parts []tty.Line
	if s.Cleaning {
		parts = append(parts, tty.Yellow.Text("cleaning up"))
	}
	for _, value := range sweepValues(s.Sweep) {
		parts = append(parts, tty.Blue.Text(value))
	}
	hasReason := s.Reason != "" && s.State != record.Finished
	_, hasSortedFigure := s.Values()[sortedBy]
	for i, figure := range s.Leading(sortedBy) {
		if !hasReason || i == 0 && hasSortedFigure {
			parts = append(parts, tty.Join("", tty.Dim.Text(figure.Name+"="), tty.Plain.Text(figure.Text)))
		}
	}
	if hasReason {
		parts = append(parts, tty.Plain.Text(taskFolder.ReplaceAllString(s.Reason, "")))
	}
	return tty.Join(" ", parts...)
}

// overview lays out several runs. If they do not all fit, those that need attention stay.
func overview(style tty.Style, statuses []*Status, now time.Time) []tty.Line {
	var runs []Summary
	counts := map[record.Phase]int{}
	for _, s := range statuses {
		runs = append(runs, s.Summary())
		counts[s.State]++
	}
	title := style.Cut(tty.Join("", tty.Bold.Text(Count(len(runs), "run")+": "), tally(counts)), style.Width)
	if style.Height == 0 || len(runs)+3 <= style.Height {
		return append([]tty.Line{title}, List(style, runs, "", now)...)
	}
	order := []record.Phase{record.Errored, record.Restarting, record.Resizing, record.Running, record.Scheduling, record.Initializing, record.Aborted, record.Finished}
	slices.SortStableFunc(runs, func(a, b Summary) int { return slices.Index(order, a.State) - slices.Index(order, b.State) })
	shown := style.Height - 4
	if shown <= 0 {
		return []tty.Line{title}
	}
	return slices.Concat([]tty.Line{title}, List(style, runs[:shown], "", now), []tty.Line{more(style, len(runs)-shown)})
}
