package view

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/fedsub/fedsub/internal/backend/kind"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/tty"
)

// row is a worker, or neighbours that are not running for the same reason.
type row struct {
	Worker
	ranks int
}

func (r row) name() string {
	if r.ranks > 1 {
		return fmt.Sprintf("%s-%d", r.WorkerID, r.Rank+r.ranks-1)
	}
	return r.String()
}

// urgency decides which rows stay when not all fit.
func (r row) urgency() int {
	switch {
	case r.State == record.Errored:
		return 0
	case r.State == record.Pending:
		return 1
	case r.State != record.Running:
		return 5
	case r.Activity == idle:
		return 4
	case r.Activity == training || r.Activity == "":
		return 3
	}
	return 2
}

// canAbsorb reports whether a worker would look just like this row, so that one row can show both.
func (r row) canAbsorb(w Worker) bool {
	alike := r.Group == w.Group && r.State == w.State && r.Reason == w.Reason
	neverStarted := len(r.Attempts) == 0 && len(w.Attempts) == 0
	return alike && (w.State == record.Pending || neverStarted)
}

func (f frame) rows() (rows []row) {
	for _, w := range f.Workers {
		if n := len(rows) - 1; n >= 0 && rows[n].canAbsorb(w) {
			rows[n].ranks++
		} else {
			rows = append(rows, row{w, 1})
		}
	}
	return rows
}

// workers lays out the table in at most room lines, or in full if that is zero.
func (f frame) workers(room int) []tty.Line {
	rows := f.rows()
	if room == 0 {
		return f.table(rows, 0)
	}
	if len(rows) < room {
		if lines := f.table(rows, 4); len(lines) <= room {
			return lines
		}
	}
	summary := f.style.Cut(tty.Join("", tty.Plain.Text(Count(len(f.Workers), "worker")+": "), f.tally()), f.style.Width)
	slices.SortStableFunc(rows, func(a, b row) int { return a.urgency() - b.urgency() })
	for shown := min(len(rows), room-2); shown > 0; shown-- {
		lines := f.table(rows[:shown], 2)
		if hidden := workersIn(rows[shown:]); hidden > 0 {
			lines = append(lines, more(f.style, hidden))
		}
		if len(lines) < room {
			return append([]tty.Line{summary}, lines...)
		}
	}
	return []tty.Line{summary}
}

func workersIn(rows []row) (n int) {
	for _, r := range rows {
		n += r.ranks
	}
	return n
}

func (f frame) tally() tty.Line {
	counts := map[record.Phase]int{}
	for _, w := range f.Workers {
		counts[w.State]++
	}
	return tally(counts)
}

func tally(counts map[record.Phase]int) tty.Line {
	var parts []tty.Line
	for _, phase := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, phaseColour(phase).Text(fmt.Sprint(counts[phase], " ", phase)))
	}
	return tty.Join(", ", parts...)
}

// table puts a reason beside its worker if it fits there, and else below, in at most so many lines.
func (f frame) table(rows []row, most int) (lines []tty.Line) {
	cells := [][]tty.Line{append(tty.Header("WORKER", "STATE", "WHERE", "LATEST"), usageHeader...)}
	for _, r := range rows {
		main := []tty.Line{tty.Plain.Text(r.name()), r.state(), f.style.Cut(r.place(), f.style.Width/3), r.figures()}
		cells = append(cells, append(main, r.usageCells()...))
	}
	table := f.style.Table(cells)
	lines = append(lines, table[0])
	for i, r := range rows {
		line := table[i+1]
		if f.State.Ended() {
			if r.State == record.Aborted || strings.Contains(f.Reason, r.Reason) {
				r.Reason = "" // the run's own reason has said it
			}
			r.Reason = f.withoutFailure(r.Reason)
		}
		if r.Reason == "" {
			lines = append(lines, line)
		} else if beside := tty.Join("  ", line, tty.Dim.Text(r.Reason)); f.style.Width == 0 || beside.Width() <= f.style.Width {
			lines = append(lines, beside)
		} else {
			lines = append(lines, line)
			for _, part := range f.style.Wrap(tty.Dim, r.Reason, max(f.style.Width-tty.Gap, 1), most) {
				lines = append(lines, tty.Join("", tty.Spaces(tty.Gap), part))
			}
		}
	}
	return lines
}

// state is as wide for one activity of a round as for the other, so that the columns stand still.
func (r row) state() tty.Line {
	switch r.Activity {
	case training:
		return tty.Cyan.Text(training)
	case idle:
		return tty.Plain.Text(idle).Pad(len(training))
	}
	return phaseText(r.State)
}

func (r row) place() tty.Line {
	if len(r.Attempts) == 0 || r.State == record.Pending {
		return nil
	}
	a := r.Attempts[len(r.Attempts)-1]
	machine, detail := a.Place()
	place := tty.Join(" ", tty.Plain.Text(machine), tty.Dim.Text(detail))
	if kind.Of(a.Backend).BoundToHost {
		place = tty.Plain.Text(a.Backend)
	}
	if a.Number > 1 {
		place = tty.Join(" ", place, tty.Yellow.Text(fmt.Sprint("#", a.Number)))
	}
	return place
}

// figures are a ferry's transfer, then the log's figures, then the last result's.
func (r row) figures() tty.Line {
	if r.ranks > 1 {
		return nil
	}
	var parts []tty.Line
	if r.Activity != training && r.Activity != idle {
		parts = append(parts, tty.Yellow.Text(r.Activity))
	}
	values := map[string]string{}
	for name, value := range record.WithNaN(r.Metrics, r.NaN) {
		values[name] = Number(value)
	}
	for name, value := range r.Progress {
		values[name] = fmt.Sprint(value)
		if value, ok := value.(float64); ok {
			values[name] = Number(value)
		}
	}
	behind := func(name string) int {
		if _, live := r.Progress[name]; live {
			return 0
		}
		return 1
	}
	for _, name := range slices.SortedFunc(maps.Keys(values), func(a, b string) int { return cmp.Or(behind(a)-behind(b), strings.Compare(a, b)) }) {
		parts = append(parts, tty.Join("", tty.Dim.Text(name+"="), tty.Plain.Text(values[name])))
	}
	return tty.Join(" ", parts...)
}
