package report

import (
	"cmp"
	"encoding/csv"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/tty"
)

// writeCSV writes a row for each round, or for each attempt of a run that has no rounds.
func (r *Report) writeCSV(w io.Writer) error {
	if r.Status.Spec.Federate == nil {
		return r.writeAttempts(w)
	}
	return r.writeRounds(w)
}

func (r *Report) writeAttempts(w io.Writer) error { return csv.NewWriter(w).WriteAll(r.attemptTable()) }

// roundColumns name the cells of roundCells.
var roundColumns = []string{"round", "epoch", "superseded", "closed", "seconds", "clients", "samples", "norm", "change_norm"}

func roundCells(c *commit) []string {
	return []string{
		strconv.Itoa(c.Round), strconv.Itoa(c.Epoch), strconv.FormatBool(c.superseded), stamp(c.closed), exact(c.Seconds),
		strconv.Itoa(c.updates), strconv.FormatInt(c.Samples, 10), exact(c.Norm), exact(c.ChangeNorm),
	}
}

func metricColumns(metrics []metricID, fixed []string) (header []string) {
	for _, m := range metrics {
		header = append(header, cell(m.column(fixed)))
	}
	return header
}

func metricCells(metrics []metricID, c *commit) []string {
	row := make([]string, len(metrics))
	for i, m := range metrics {
		row[i] = exactIfFound(m.in(c))
	}
	return row
}

// writeRounds writes a row for each round, which ends with each client's own metrics.
func (r *Report) writeRounds(w io.Writer) error {
	out, metrics, columns := csv.NewWriter(w), r.metrics(), r.clients.sortedColumns()
	header := slices.Concat(roundColumns, metricColumns(metrics, roundColumns))
	for _, column := range columns {
		header = append(header, cell(fmt.Sprintf("client.%d.%s", column.client, column.metric.column(nil))))
	}
	if err := out.Write(header); err != nil {
		return err
	}
	err := r.eachRound(func(c *commit, trained, scored []record.Contribution) error {
		row, clients := append(roundCells(c), metricCells(metrics, c)...), byClient(trained, scored)
		for _, column := range columns {
			row = append(row, exactIfFound(clients[column.client].value(column.metric)))
		}
		return out.Write(row)
	})
	out.Flush()
	return cmp.Or(err, out.Error())
}

// writeClients writes a row for each client in each round.
func (r *Report) writeClients(w io.Writer) error {
	fixed := []string{"round", "epoch", "superseded", "client", "rank", "seconds", "samples", "sent_bytes", "received_bytes", "staleness"}
	out, metrics := csv.NewWriter(w), r.metrics()
	header, texts := slices.Concat(fixed, metricColumns(metrics, fixed)), slices.Sorted(maps.Keys(r.clients.texts))
	for _, name := range texts {
		header = append(header, cell("text."+name))
	}
	if err := out.Write(header); err != nil {
		return err
	}
	err := r.eachRound(func(c *commit, trained, scored []record.Contribution) error {
		for _, own := range clientRounds(trained, scored) {
			row := []string{strconv.Itoa(c.Round), strconv.Itoa(c.Epoch), strconv.FormatBool(c.superseded), strconv.Itoa(own.client())}
			row = append(row, own.trainingCells()...)
			for _, m := range metrics {
				row = append(row, exactIfFound(own.value(m)))
			}
			for _, name := range texts {
				row = append(row, cell(own.text(name)))
			}
			if err := out.Write(row); err != nil {
				return err
			}
		}
		return nil
	})
	out.Flush()
	return cmp.Or(err, out.Error())
}

// clientRound is one client's part in a round's training and in its evaluation. Either may be nil.
type clientRound struct{ trained, scored *record.Contribution }

// clientRounds lists a round's updates by client. With async a client may have several, and the last has its scores.
func clientRounds(trained, scored []record.Contribution) []clientRound {
	last := byClient(trained, scored)
	var all []clientRound
	for i, part := range trained {
		if last[part.Client].trained != &trained[i] {
			all = append(all, clientRound{trained: &trained[i]})
		}
	}
	all = slices.AppendSeq(all, maps.Values(last))
	slices.SortStableFunc(all, func(a, b clientRound) int { return a.client() - b.client() })
	return all
}

func (c clientRound) client() int { return cmp.Or(c.trained, c.scored).Client }

func (c clientRound) text(name string) string {
	for _, part := range []*record.Contribution{c.trained, c.scored} {
		if part != nil && part.Texts[name] != "" {
			return part.Texts[name]
		}
	}
	return ""
}

// byClient has the last update of each client.
func byClient(trained, scored []record.Contribution) map[int]clientRound {
	clients := make(map[int]clientRound, len(trained))
	for i, part := range trained {
		clients[part.Client] = clientRound{trained: &trained[i]}
	}
	for i, part := range scored {
		clients[part.Client] = clientRound{clients[part.Client].trained, &scored[i]}
	}
	return clients
}

func (c clientRound) value(m metricID) (value float64, found bool) {
	part := c.trained
	if m.scored {
		part = c.scored
	}
	if part == nil {
		return 0, false
	}
	return lookUp(part.Metrics, part.NaN, m.name)
}

// trainingCells are its rank, seconds, samples, bytes and staleness.
func (c clientRound) trainingCells() []string {
	part := c.trained
	if part == nil {
		return make([]string, 6)
	}
	var samples, staleness string
	if part.Late != nil {
		staleness = strconv.Itoa(part.Late.Staleness)
	}
	if part.Samples != nil {
		samples = strconv.FormatInt(*part.Samples, 10)
	}
	sent, received := strconv.FormatInt(part.Sent, 10), strconv.FormatInt(part.Received, 10)
	return []string{strconv.Itoa(part.Rank), exact(part.End.Sub(part.Start).Seconds()), samples, sent, received, staleness}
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

func exactIfFound(value float64, found bool) string {
	if !found {
		return ""
	}
	return exact(value)
}

func exactIfSet(value *float64) string {
	if value == nil {
		return ""
	}
	return exact(*value)
}

// cell keeps text from being read as a formula. In many locales a spreadsheet splits at
// semicolons, so a formula could also begin after one.
func cell(text string) string {
	text = tty.Clean(text)
	if !strings.ContainsAny(text, "=+-@") {
		return text
	}
	return formulaStart().ReplaceAllString(text, "$1'$2")
}

var formulaStart = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(^|[;,])([ "]*[=+@-])`) })

func exact(value float64) string { return strconv.FormatFloat(value, 'g', -1, 64) }

func stamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format("2006-01-02T15:04:05.000Z")
}
