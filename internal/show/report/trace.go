package report

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"time"
)

// maxSlices is about the most that a trace holds of workers' spans, at 100 bytes each.
const maxSlices = 300_000

// traceEvent is in Chrome's trace event format, which Perfetto reads. Times are microseconds.
type traceEvent struct {
	Name     string         `json:"name"`
	Phase    string         `json:"ph"`
	Time     int64          `json:"ts"`
	Duration int64          `json:"dur,omitempty"`
	Process  int            `json:"pid"`
	Thread   int            `json:"tid"`
	Args     map[string]any `json:"args,omitempty"`
}

// tracer writes the run as process 1 and its workers as the threads of process 2.
type tracer struct {
	out       *bufio.Writer
	separator string
}

const runProcess, workersProcess = 1, 2

func (t *tracer) emit(e traceEvent) {
	line, _ := json.Marshal(e) // its numbers were read from JSON, so all are finite
	// The buffer keeps the first error for Flush.
	_, _ = t.out.WriteString(t.separator)
	_, _ = t.out.Write(line)
	t.separator = ",\n"
}

func (t *tracer) label(what string, process, thread int, name string) {
	t.emit(traceEvent{Name: what, Phase: "M", Process: process, Thread: thread, Args: map[string]any{"name": name}})
}

// slice rounds both ends alike, as Perfetto drops slices that overlap without nesting.
func (t *tracer) slice(process, thread int, name string, from, to time.Duration, args map[string]any) {
	if d := to.Microseconds() - from.Microseconds(); d > 0 {
		t.emit(traceEvent{name, "X", from.Microseconds(), d, process, thread, args})
	}
}

func (r *Report) writeTrace(out io.Writer) error {
	t := &tracer{bufio.NewWriter(out), `{"displayTimeUnit":"ms","traceEvents":[` + "\n"}
	t.label("process_name", runProcess, 1, r.Status.ID)
	t.label("thread_name", runProcess, 1, "rounds")
	t.label("process_name", workersProcess, 2, "workers")
	var drawnTo time.Duration
	for _, c := range r.rounds {
		from := max(r.offset(c.Opened), drawnTo)
		drawnTo = max(r.offset(c.closed), from)
		t.slice(runProcess, 1, fmt.Sprint("round ", c.Round), from, drawnTo, map[string]any{"epoch": c.Epoch, "superseded": c.superseded})
		if c.Round == 0 {
			continue // it only makes the first model, and no other format has its figures
		}
		for name, value := range c.Metrics {
			t.emit(traceEvent{Name: name, Phase: "C", Time: drawnTo.Microseconds(), Process: runProcess, Thread: 1, Args: map[string]any{"value": value}})
		}
	}
	for i, w := range r.workers {
		thread := i + 2 // thread ids are unique across processes
		t.label("thread_name", workersProcess, thread, w.String())
		r.traceSpans(t, thread, w, max(maxSlices/len(r.workers), 10*int(activities)))
		for _, a := range w.attempts {
			if !a.Live() {
				t.emit(traceEvent{
					Name: fmt.Sprintf("attempt %d %s", a.N, a.Cause), Phase: "i", Time: r.offset(r.end(a)).Microseconds(), Process: workersProcess, Thread: thread,
					Args: map[string]any{"backend": a.Backend, "host": a.Host, "reason": a.Reason},
				})
			}
		}
	}
	_, _ = t.out.WriteString("\n]}\n")
	return t.out.Flush()
}

// traceSpans writes at most room slices. If there are more spans, the newest stay exact and the
// rest are condensed, which keeps each activity's total.
func (r *Report) traceSpans(t *tracer, thread int, w *worker, room int) {
	all := r.spans(w)
	spans := all
	if len(spans) > room {
		spans = spans[len(spans)-room/2:]
		early, n := window{0, spans[0].from}, room/2/int(activities)
		for i, part := range early.condense(all, n) {
			at := time.Duration(i) * early.step(n)
			for a, d := range part {
				t.slice(workersProcess, thread, w.name(activity(a)), at, at+d, map[string]any{"condensed": true})
				at += d
			}
		}
	}
	for _, s := range spans {
		args := map[string]any{}
		if s.round != none {
			args["round"] = s.round
		}
		if s.client != none {
			args["client"] = s.client
		}
		t.slice(workersProcess, thread, w.name(s.activity), s.from, s.to, args)
	}
}
