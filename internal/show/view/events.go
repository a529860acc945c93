package view

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/tty"
)

// Event is an entry of the journal, or the start or the end of an attempt.
type Event struct {
	Time time.Time `json:"time"`
	// Kind is that of the journal's entry, or attempt.
	Kind  string              `json:"kind"`
	Text  string              `json:"text"`
	Round *record.RoundRecord `json:"round,omitempty"`

	// These come with the kind attempt. State is running at its start.
	Worker   *record.WorkerID `json:"worker,omitempty"`
	Attempt  int              `json:"attempt,omitempty"`
	State    record.Phase     `json:"state,omitempty"`
	Cause    record.Cause     `json:"cause,omitempty"`
	ExitCode *int             `json:"exit_code,omitempty"`
}

// News returns the events that the last Read found. The first time those are the recent ones.
func (w *Watcher) News() []Event {
	var attempts []Event
	for _, id := range w.run.Workers() {
		news := attemptEvents(id, w.workers[id], w.told[id])
		attempts, w.told[id] = append(attempts, news...), w.told[id]+len(news)
	}
	entries := w.entries
	w.entries = nil
	return merge(entries, attempts)
}

// attemptEvents lists a worker's starts and ends in turn, without the first few.
func attemptEvents(id record.WorkerID, w *record.Worker, skip int) (events []Event) {
	for i := skip; i < 2*len(w.Attempts); i++ {
		a := w.Attempts[i/2]
		e := Event{Kind: "attempt", Worker: &id, Attempt: a.N}
		who := id.String()
		if a.N > 1 {
			who += fmt.Sprintf(", attempt %d,", a.N)
		}
		switch {
		case i%2 == 0:
			e.Time, e.State, e.Text = a.Start, record.Running, fmt.Sprintf("%s started on %s (%s)", who, a.Host, a.Backend)
		case a.Live():
			return events
		default:
			e.Time, e.State, e.Cause, e.ExitCode = a.End, a.Phase(), a.Cause, a.ExitCode
			e.Text = who + " " + cmp.Or(endings[a.Cause], "ended")
			if a.Reason != "" && a.Cause != record.Done {
				e.Text += ": " + withCode(a.Reason, a.ExitCode, a.Cause == record.Failed)
			}
		}
		events = append(events, e)
	}
	return events
}

var endings = map[record.Cause]string{record.Done: "finished", record.Failed: "failed", record.Lost: "was lost", record.Stopped: "was stopped"}

// merge puts attempts among the entries by time. The entries keep their order, which is exact.
func merge(entries []record.Entry, attempts []Event) []Event {
	sortByTime(attempts)
	events := make([]Event, 0, len(entries)+len(attempts))
	for _, entry := range entries {
		for len(attempts) > 0 && !attempts[0].Time.After(entry.Time) {
			events, attempts = append(events, attempts[0]), attempts[1:]
		}
		events = append(events, entryEvent(&entry))
	}
	return append(events, attempts...)
}

func entryEvent(entry *record.Entry) Event {
	return Event{Time: entry.Time, Kind: entry.Kind, Text: entry.Text, Round: entry.Round}
}

func sortByTime(events []Event) {
	slices.SortStableFunc(events, func(a, b Event) int { return a.Time.Compare(b.Time) })
}

// Line shows an event with its local time, and with a label if that is not empty.
func (e Event) Line(label string) tty.Line {
	colour := phaseColour(cmp.Or(e.State, record.Phase(e.Kind)))
	if e.Kind == "trouble" || e.Kind == "fallback" || e.Kind == "waiting" {
		colour = tty.Yellow
	}
	return tty.Join("  ", tty.Dim.Text(e.Time.Local().Format(time.DateTime)), tty.Plain.Text(label),
		colour.Text(e.Kind).Pad(len(record.Initializing)), tty.Plain.Text(e.Text))
}
