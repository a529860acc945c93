// Package view turns a run's files into what users see. It changes no run, and asks no backend.
package view

import (
	"maps"
	"strings"
	"time"

	"github.com/fedsub/fedsub/internal/backend/kind"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

// Status is a run as `status --json` prints it. Its field names are a promise.
type Status struct {
	ID      string       `json:"id"`
	Name    string       `json:"name"`
	State   record.Phase `json:"state"`
	Reason  string       `json:"reason"`
	Backend string       `json:"backend"`
	Created time.Time    `json:"created"`
	Started time.Time    `json:"started,omitzero"`
	Ended   time.Time    `json:"ended,omitzero"`
	// Cleaning means that the run has ended, but its jobs and rentals are not all confirmed gone.
	Cleaning bool `json:"cleaning"`
	// Troubles say what cannot be reached or done at present.
	Troubles []string `json:"troubles"`

	// Round counts the committed rounds, and Model is the newest one's path.
	Round     int                `json:"round"`
	Rounds    int                `json:"rounds"`
	Epoch     int                `json:"epoch"`
	Model     string             `json:"model"`
	BestModel string             `json:"best_model,omitempty"`
	Metrics   map[string]float64 `json:"metrics"`
	// NaN names the metrics whose latest value is NaN or infinite. Metrics lacks them.
	NaN []string `json:"nan_metrics,omitempty"`
	// Unchanged says why, if the last round's updates equalled the model.
	Unchanged string `json:"unchanged,omitempty"`
	// Goodput is the share of the trainers' time that went into training which the model has used.
	Goodput *float64 `json:"goodput,omitempty"`
	// Sent and Received are the bytes that trainers' tasks have moved to other machines and back.
	Sent     int64 `json:"sent_bytes,omitempty"`
	Received int64 `json:"received_bytes,omitempty"`
	// Dropped counts the tasks that came too late to be used.
	Dropped int `json:"dropped_updates,omitempty"`
	// GoodputAdvice says why goodput is low, or updates keep being dropped, and which key would help.
	GoodputAdvice string `json:"goodput_advice,omitempty"`
	// Stopped says why training has ended before its last round.
	Stopped string `json:"stopped,omitempty"`
	// Epsilon is what the published models of a private run have cost, at federate.privacy.delta.
	Epsilon *float64 `json:"epsilon,omitempty"`
	// Output is federate.output, once the model is there.
	Output string `json:"output,omitempty"`
	// Reported and Selected count the open round's clients, and Owing lists those yet to report.
	Reported int   `json:"reported"`
	Selected int   `json:"selected"`
	Owing    []int `json:"owing,omitempty"`
	// SecondsLeft estimates the time until the last round commits.
	SecondsLeft float64 `json:"seconds_left,omitempty"`
	// Overdue names the running workers that the open round has waited far longer for than is usual.
	Overdue []string `json:"overdue,omitempty"`
	// OverdueNote says so in words, as Reason does.
	OverdueNote string `json:"-"`
	// Fallback tells of the last time that a damaged model was given up for an older one.
	Fallback string `json:"fallback,omitempty"`
	// Series are the recent rounds' values of each metric.
	Series map[string][]float64 `json:"-"`
	// Scored names the metrics that are the evaluation's.
	Scored []string `json:"-"`

	Cost   float64 `json:"cost_usd"`
	Rate   float64 `json:"rate_usd_per_hour"`
	Budget float64 `json:"budget_usd"`
	Left   float64 `json:"budget_left_usd"`
	// Reserved is the part of Left that this run's leases hold. It is freed if they end early.
	Reserved float64 `json:"reserved_usd"`
	// Pretend means that the run is a rehearsal, and that none of that money is real.
	Pretend bool `json:"pretend,omitempty"`

	Code Code         `json:"code,omitzero"`
	Fork *record.Fork `json:"fork,omitempty"`
	// Changes are what resumes have changed in the spec, oldest first.
	Changes []record.Change `json:"changes,omitempty"`

	Failures []Failure `json:"failures"`
	Workers  []Worker  `json:"workers"`
	Jobs     []Job     `json:"jobs"`
	Spec     spec.Spec `json:"spec"`
}

// Worker is one rank.
type Worker struct {
	record.WorkerID
	State  record.Phase `json:"state"`
	Reason string       `json:"reason"`
	// Activity is what a running worker, or its ferry, is at.
	Activity string `json:"activity,omitempty"`
	// Metrics are those of its latest result. Progress holds what the spec's patterns last matched
	// in its log, as numbers where they are that and else as text.
	Metrics  map[string]float64 `json:"metrics"`
	NaN      []string           `json:"nan_metrics,omitempty"`
	Progress map[string]any     `json:"progress"`
	// Usage is that of its last attempt.
	Usage    *Usage    `json:"usage,omitempty"`
	Attempts []Attempt `json:"attempts"`
}

// Attempt is one try at running a worker.
type Attempt struct {
	Number   int               `json:"number"`
	Backend  string            `json:"backend"`
	ID       string            `json:"id"`
	Host     string            `json:"host"`
	State    record.Phase      `json:"state"`
	Cause    record.Cause      `json:"cause,omitempty"`
	Reason   string            `json:"reason"`
	ExitCode *int              `json:"exit_code"`
	Log      string            `json:"log"`
	Start    time.Time         `json:"start"`
	End      *time.Time        `json:"end"`
	PID      int               `json:"pid"`
	GPUs     []string          `json:"gpus"`
	Versions map[string]string `json:"versions"`
	// Usage is nil if the attempt was not measured.
	Usage *Usage `json:"usage,omitempty"`
}

// Place names an attempt's machine, and then what else it takes to find it there. A rental has
// no host name apart from its id.
func (a Attempt) Place() (machine, detail string) {
	switch backend := kind.Of(a.Backend); {
	case backend.Billed:
		return a.Backend + " " + a.ID, ""
	case backend.ShortJobID:
		return a.Host, strings.TrimSpace(a.Backend + " " + a.ID)
	}
	return a.Host, a.Backend
}

// Job is a job or rental that may still exist.
type Job struct {
	Backend string `json:"backend"`
	ID      string `json:"id"`
	// State is queued, running or stopping.
	State   string   `json:"state"`
	Reason  string   `json:"reason,omitempty"`
	Workers []string `json:"workers"`
	Log     string   `json:"log"`
}

// Read returns a run's status. A Watcher does that repeatedly for less.
func Read(r *store.Run) (*Status, error) { return Watch(r).Read() }

func worker(r *store.Run, s *record.State, id record.WorkerID, w *record.Worker) Worker {
	out := Worker{WorkerID: id, Attempts: []Attempt{}, Metrics: map[string]float64{}, Progress: map[string]any{}}
	out.State, out.Reason = r.Standing(s, id, w)
	if out.State == record.Pending {
		out.Reason = r.Waiting(s, id, w, r.Home.Self.Host)
	}
	for _, a := range w.Attempts {
		attempt := Attempt{
			Number: a.N, Backend: a.Backend, ID: publicID(a.Backend, a.JobID), Host: a.Host, State: a.Phase(), Cause: a.Cause, Reason: a.Reason,
			ExitCode: a.ExitCode, Log: r.Log(id, a.N), Start: a.Start, PID: a.PID,
			GPUs: append([]string{}, a.GPUs...), Versions: map[string]string{},
		}
		maps.Copy(attempt.Versions, a.Versions)
		if !a.Live() {
			attempt.End = &a.End
		}
		out.Attempts = append(out.Attempts, attempt)
	}
	return out
}

// publicID leaves a job's id as the backend's own tools take it.
func publicID(backend, id string) string {
	separator := ";"
	if kind.Of(backend).BoundToHost {
		separator = "@"
	}
	id, _, _ = strings.Cut(id, separator)
	return id
}

func describeJob(r *store.Run, job *record.Job) Job {
	out := Job{Backend: job.Backend, ID: publicID(job.Backend, job.ID), State: "queued", Reason: job.Wait, Log: r.LogOf(job)}
	if job.Remote != nil && job.Remote.Doing != "" {
		out.Reason = job.Remote.Doing
	}
	if job.Stop != "" {
		out.State, out.Reason = "stopping", job.Stop
	} else if !job.Started.IsZero() {
		out.State = "running"
	}
	for _, id := range job.Workers() {
		out.Workers = append(out.Workers, id.String())
	}
	return out
}
