package report

import (
	"encoding/csv"
	"encoding/json"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/tty"
	"github.com/fedsub/fedsub/internal/show/view"
)

// Format is one way to write a report.
type Format struct {
	Name, Extension, MediaType string
	Write                      func(*Report, io.Writer) error
}

// Formats lists them all. Where one extension ends another, the longer comes first. Of two with
// the same, a file's name picks the first.
func Formats() []Format {
	return []Format{
		{"html", ".html", "text/html; charset=utf-8", func(r *Report, w io.Writer) error { return r.WritePage(w, false) }},
		{"csv", ".csv", "text/csv; charset=utf-8", (*Report).writeCSV},
		{"attempts", ".csv", "text/csv; charset=utf-8", (*Report).writeAttempts},
		{"trace", ".trace.json", "application/json", (*Report).writeTrace},
		{"json", ".json", "application/json", (*Report).writeJSON},
	}
}

// Named returns the format with that name.
func Named(name string) (Format, bool) {
	for _, f := range Formats() {
		if f.Name == name {
			return f, true
		}
	}
	return Format{}, false
}

// ForFile returns the format that a file's name asks for.
func ForFile(path string) (Format, bool) {
	path = "." + strings.ToLower(path[strings.LastIndexByte(path, '/')+1:])
	for _, f := range Formats() {
		if strings.HasSuffix(path, f.Extension) || strings.HasSuffix(path, "."+f.Name) {
			return f, true
		}
	}
	return Format{}, false
}

// writeCSV writes a row for each round, or for each attempt of a run that has no rounds.
func (r *Report) writeCSV(w io.Writer) error {
	if r.Status.Spec.Federate == nil {
		return r.writeAttempts(w)
	}
	return csv.NewWriter(w).WriteAll(r.roundTable())
}

func (r *Report) writeAttempts(w io.Writer) error { return csv.NewWriter(w).WriteAll(r.attemptTable()) }

func (r *Report) roundTable() [][]string {
	fixed := []string{"round", "epoch", "superseded", "closed", "seconds", "clients", "samples", "norm", "change_norm"}
	const scorePrefix, clashPrefix = "evaluate.", "train."
	metrics, scores := r.names()
	header := slices.Clone(fixed)
	for _, name := range metrics {
		if slices.Contains(fixed, name) || strings.HasPrefix(name, scorePrefix) || strings.HasPrefix(name, clashPrefix) {
			name = clashPrefix + name
		}
		header = append(header, cell(name))
	}
	for _, name := range scores {
		header = append(header, cell(scorePrefix+name))
	}
	rows := [][]string{header}
	for _, c := range r.trained() {
		rows = append(rows, slices.Concat([]string{
			strconv.Itoa(c.Round), strconv.Itoa(c.Epoch), strconv.FormatBool(c.superseded), stamp(c.closed), exact(c.Seconds),
			strconv.Itoa(len(c.Clients)), strconv.FormatInt(c.Samples, 10), exact(c.Norm), exact(c.ChangeNorm),
		}, cells(record.WithNaN(c.Metrics, c.NaN), metrics), cells(record.WithNaN(c.scores, c.nanScores), scores)))
	}
	return rows
}

func (r *Report) attemptTable() [][]string {
	header := []string{"group", "rank", "attempt", "backend", "host", "state", "start", "end", "seconds", "gpu_hours", "exit_code", "reason"}
	rows := [][]string{append(header, usageColumns...)}
	for _, w := range r.workers {
		for _, a := range w.attempts {
			code := ""
			if a.ExitCode != nil {
				code = strconv.Itoa(*a.ExitCode)
			}
			row := []string{
				cell(w.Group), strconv.Itoa(w.Rank), strconv.Itoa(a.N), a.Backend, cell(a.Host), string(a.Phase()), stamp(a.Start), stamp(a.End),
				exact(r.end(a).Sub(a.Start).Seconds()), exact(r.gpuHours(w, a)), code, cell(a.Reason),
			}
			rows = append(rows, append(row, usageCells(w.usageOf(a))...))
		}
	}
	return rows
}

func cells(values map[string]float64, names []string) []string {
	row := make([]string, len(names))
	for i, name := range names {
		if value, ok := values[name]; ok {
			row[i] = exact(value)
		}
	}
	return row
}

// cell keeps text from being read as a formula. In many locales a spreadsheet splits at
// semicolons, so a formula could also begin after one.
func cell(text string) string {
	text = tty.Clean(text)
	if !strings.ContainsAny(text, "=+-@") {
		return text
	}
	return regexp.MustCompile(`(^|[;,])([ "]*[=+@-])`).ReplaceAllString(text, "$1'$2")
}

func exact(value float64) string { return strconv.FormatFloat(value, 'g', -1, 64) }

func stamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format("2006-01-02T15:04:05.000Z")
}

// The names in these three are a promise.
type (
	runJSON struct {
		ID       string       `json:"id"`
		Name     string       `json:"name"`
		State    record.Phase `json:"state"`
		Reason   string       `json:"reason"`
		Created  time.Time    `json:"created"`
		Until    time.Time    `json:"until"`
		GPUHours float64      `json:"gpu_hours"`
		Cost     float64      `json:"cost_usd"`
		Pretend  bool         `json:"pretend,omitempty"`
		Rounds   []roundJSON  `json:"rounds"`
		Workers  []workerJSON `json:"workers"`
	}
	roundJSON struct {
		Round      int                `json:"round"`
		Epoch      int                `json:"epoch"`
		Superseded bool               `json:"superseded"`
		Closed     time.Time          `json:"closed"`
		Seconds    float64            `json:"seconds"`
		Clients    int                `json:"clients"`
		Samples    int64              `json:"samples"`
		Norm       float64            `json:"norm"`
		ChangeNorm float64            `json:"change_norm"`
		Metrics    map[string]float64 `json:"metrics,omitempty"`
		Scores     map[string]float64 `json:"scores,omitempty"`
		NaN        []string           `json:"nan_metrics,omitempty"`
		NaNScores  []string           `json:"nan_scores,omitempty"`
		Unchanged  bool               `json:"unchanged,omitempty"`
	}
	workerJSON struct {
		record.WorkerID
		State    record.Phase       `json:"state"`
		Attempts int                `json:"attempts"`
		GPUHours float64            `json:"gpu_hours"`
		Seconds  map[string]float64 `json:"seconds"`
		Updates  int                `json:"updates"`
		Median   float64            `json:"median_update_seconds"`
		Last     int                `json:"rounds_last"`
		Missed   int                `json:"rounds_missed"`
		Delay    float64            `json:"delay_seconds"`
		Usage    *view.Usage        `json:"usage,omitempty"`
	}
)

func (r *Report) writeJSON(out io.Writer) error {
	s := r.Status
	run := runJSON{s.ID, s.Name, s.State, s.Reason, s.Created, r.Until, r.totalGPUHours(), s.Cost, s.Pretend, []roundJSON{}, nil}
	for _, c := range r.trained() {
		run.Rounds = append(run.Rounds, roundJSON{
			c.Round, c.Epoch, c.superseded, c.closed, c.Seconds, len(c.Clients), c.Samples, c.Norm, c.ChangeNorm, c.Metrics, c.scores, c.NaN, c.nanScores, c.Unchanged,
		})
	}
	for _, w := range r.workers {
		spent, p := map[string]float64{}, w.pace
		for a, d := range w.totals() {
			spent[w.name(activity(a))] = d.Seconds()
		}
		run.Workers = append(run.Workers, workerJSON{
			w.WorkerID, w.State, len(w.attempts), r.gpuHours(w, w.attempts...), spent, p.updates, p.median.Seconds(), p.last, p.missed, p.delay.Seconds(),
			w.Usage,
		})
	}
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(run)
}
