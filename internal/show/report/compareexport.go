package report

import (
	"cmp"
	"encoding/csv"
	"encoding/json"
	"io"
	"math"
	"slices"
	"strconv"

	"github.com/fedsub/fedsub/internal/record"
)

// identityColumns name the cells of identityCells.
func (c *Comparison) identityColumns() []string {
	header := []string{"run", "name"}
	for _, name := range c.settings {
		header = append(header, cell("setting."+name))
	}
	return header
}

func (run *contender) identityCells() []string {
	row := []string{run.Status.ID, cell(run.Status.Name)}
	for _, value := range run.settings {
		if !plainValue.MatchString(value) { // a negative number is no formula
			value = cell(value)
		}
		row = append(row, value)
	}
	return row
}

// writeCSV writes a row for each round of each run. Where no run has rounds, it writes the summary.
func (c *Comparison) writeCSV(w io.Writer) error {
	if !slices.ContainsFunc(c.runs, func(run *contender) bool { return run.Status.Spec.Federate != nil }) {
		return c.writeSummary(w)
	}
	out, metrics := csv.NewWriter(w), c.metrics()
	fixed := slices.Concat(c.identityColumns(), roundColumns)
	if err := out.Write(slices.Concat(fixed, metricColumns(metrics, fixed))); err != nil {
		return err
	}
	for _, run := range c.runs {
		identity := run.identityCells()
		for _, round := range run.trained() {
			if err := out.Write(slices.Concat(identity, roundCells(round), metricCells(metrics, round))); err != nil {
				return err
			}
		}
	}
	out.Flush()
	return out.Error()
}

// key names a measure in the summary and in the JSON.
func (m measure) key() string {
	if m.isProgress {
		return "progress." + m.name
	}
	return m.column(nil)
}

// writeSummary writes a row for each run, with the best first.
func (c *Comparison) writeSummary(w io.Writer) error {
	header := append(c.identityColumns(), "state", "rounds", "seconds", "gpu_hours", "cost_usd", "goodput", "sent_bytes", "received_bytes", "stopped")
	for _, m := range c.measures {
		if !m.isProgress {
			header = append(header, cell("best."+m.key()), cell("best_round."+m.key()))
		}
		header = append(header, cell("last."+m.key()))
	}
	rows := [][]string{header}
	for _, run := range c.runs {
		s := run.Status
		row := append(run.identityCells(), string(s.State), strconv.Itoa(s.Round), exact(run.took().Seconds()), exact(run.totalGPUHours()), exact(s.Cost))
		row = append(row, exactIfSet(s.Goodput), strconv.FormatInt(s.Sent, 10), strconv.FormatInt(s.Received, 10), cell(s.Stopped))
		for i, m := range c.measures {
			o := run.outcomes[i]
			if !m.isProgress {
				hasBest := !math.IsNaN(o.best)
				row = append(row, exactIfFound(o.best, hasBest), exactIfFound(float64(o.bestRound), hasBest))
			}
			row = append(row, cmp.Or(cell(o.text), exactIfFound(o.last, o.reported)))
		}
		rows = append(rows, row)
	}
	return csv.NewWriter(w).WriteAll(rows)
}

// The names in these are a promise.
type (
	comparisonJSON struct {
		RankedBy string          `json:"ranked_by"`
		Runs     []contenderJSON `json:"runs"`
	}
	contenderJSON struct {
		ID       string       `json:"id"`
		Name     string       `json:"name"`
		State    record.Phase `json:"state"`
		GPUHours float64      `json:"gpu_hours"`
		Cost     float64      `json:"cost_usd"`
		outcomeJSON
		Settings  map[string]string  `json:"settings"`
		Best      map[string]float64 `json:"best"`
		BestRound map[string]int     `json:"best_round"`
		// Last has numbers, the texts of progress figures, and null for NaN.
		Last   map[string]any `json:"last"`
		Rounds []roundJSON    `json:"rounds"`
	}
)

func (c *Comparison) writeJSON(out io.Writer) error {
	var all comparisonJSON
	if len(c.measures) > 0 {
		all.RankedBy = c.measures[0].key()
	}
	for _, run := range c.runs {
		all.Runs = append(all.Runs, c.newContenderJSON(run))
	}
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(all)
}

func (c *Comparison) newContenderJSON(run *contender) contenderJSON {
	s := run.Status
	out := contenderJSON{
		ID: s.ID, Name: s.Name, State: s.State, GPUHours: run.totalGPUHours(), Cost: s.Cost, outcomeJSON: newOutcomeJSON(s),
		Settings: map[string]string{}, Best: map[string]float64{}, BestRound: map[string]int{}, Last: map[string]any{}, Rounds: []roundJSON{},
	}
	for i, name := range c.settings {
		out.Settings[name] = run.settings[i]
	}
	for i, m := range c.measures {
		o := run.outcomes[i]
		if !m.isProgress && !math.IsNaN(o.best) {
			out.Best[m.key()], out.BestRound[m.key()] = o.best, o.bestRound
		}
		switch {
		case !o.reported:
		case o.text != "":
			out.Last[m.key()] = o.text
		case math.IsNaN(o.last):
			out.Last[m.key()] = nil
		default:
			out.Last[m.key()] = o.last
		}
	}
	for _, round := range run.trained() {
		out.Rounds = append(out.Rounds, newRoundJSON(round))
	}
	return out
}
