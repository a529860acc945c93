package sim

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/sirupsen/logrus"
)

func (w *world) logf(format string, args ...any) {
	if w.trace != nil {
		fmt.Fprintf(w.trace, "%12s %s\n", w.now.Round(time.Millisecond), fmt.Sprintf(format, args...))
	}
}

func (w *world) logger(p *process) logrus.FieldLogger { return w.log.WithField("process", p) }

// traceHook puts what fedsub logs into the trace.
type traceHook struct{ w *world }

func (traceHook) Levels() []logrus.Level { return logrus.AllLevels }

func (h traceHook) Fire(e *logrus.Entry) error {
	if err, ok := e.Data[logrus.ErrorKey]; ok {
		h.w.logf("%s says: %s: %v", e.Data["process"], e.Message, err)
	} else {
		h.w.logf("%s says: %s", e.Data["process"], e.Message)
	}
	return nil
}

// dump traces a run's records as a violation left them.
func (w *world) dump(r *run) {
	if w.trace == nil || r.state.Value == nil {
		return
	}
	s := *r.state.Value
	s.Outbox = nil
	text, _ := json.Marshal(s)
	w.logf("%s: %s", r.ID, text)
	workers, _ := r.ReadWorkers()
	for _, id := range r.Workers() {
		if workers[id] == nil {
			continue
		}
		for _, a := range workers[id].Attempts {
			w.logf("%s attempt %d in job %d, %s to %s: %s %s", id, a.N, a.Job, a.Start.Format(time.TimeOnly), a.End.Format(time.TimeOnly), a.Cause, a.Reason)
		}
	}
}

// stillClock is the clock of the checks, which take no time.
type stillClock struct{}

func (stillClock) Now() time.Time                             { return epoch }
func (stillClock) Sleep(context.Context, time.Duration) error { return nil }
func (stillClock) Go(f func()) func()                         { return f }
