// Package view turns a run's files into what users see. It only reads, and asks no backend.
package view

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/fedsub/fedsub/internal/money"
	"github.com/fedsub/fedsub/internal/round"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

// Status is a run as `status --json` prints it. Its field names are a promise.
type Status struct {
	ID      string      `json:"id"`
	Name    string      `json:"name"`
	State   store.Phase `json:"state"`
	Reason  string      `json:"reason"`
	Backend string      `json:"backend"`
	Created time.Time   `json:"created"`
	Started time.Time   `json:"started,omitzero"`
	Ended   time.Time   `json:"ended,omitzero"`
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

	Cost   float64 `json:"cost_usd"`
	Rate   float64 `json:"rate_usd_per_hour"`
	Budget float64 `json:"budget_usd"`
	Left   float64 `json:"budget_left_usd"`

	Workers []Worker  `json:"workers"`
	Jobs    []Job     `json:"jobs"`
	Spec    spec.Spec `json:"spec"`
}

// Worker is one rank.
type Worker struct {
	store.WorkerID
	State    store.Phase `json:"state"`
	Reason   string      `json:"reason"`
	Attempts []Attempt   `json:"attempts"`
}

// Attempt is one try at running a worker.
type Attempt struct {
	Number   int               `json:"number"`
	Backend  string            `json:"backend"`
	ID       string            `json:"id"`
	Host     string            `json:"host"`
	State    store.Phase       `json:"state"`
	Cause    store.Cause       `json:"cause,omitempty"`
	Reason   string            `json:"reason"`
	ExitCode *int              `json:"exit_code"`
	Log      string            `json:"log"`
	Start    time.Time         `json:"start"`
	End      *time.Time        `json:"end"`
	PID      int               `json:"pid"`
	GPUs     []string          `json:"gpus"`
	Versions map[string]string `json:"versions"`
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

// Read returns a run's status.
func Read(r *store.Run) (*Status, error) {
	v, err := r.State().Read()
	if err != nil {
		return nil, err
	}
	s := v.Value
	workers, err := r.ReadWorkers()
	if err != nil {
		return nil, err
	}
	status := &Status{
		ID: r.ID, Name: r.Spec.Name, Backend: r.Spec.Backend, Created: r.Created, Started: s.Started, Ended: s.Ended,
		Cleaning: s.Phase.Ended() && !s.Clean, Troubles: []string{}, Metrics: map[string]float64{}, Jobs: []Job{}, Spec: r.Spec,
	}
	status.State, status.Reason = r.Course(s, workers)
	for _, subject := range slices.Sorted(maps.Keys(s.Troubles)) {
		status.Troubles = append(status.Troubles, s.Troubles[subject])
	}
	status.addRounds(r, s.Rounds)
	status.addMoney(r, s)
	for _, id := range r.Workers() {
		status.Workers = append(status.Workers, worker(r, s, id, workers[id]))
	}
	for _, job := range s.Jobs {
		status.Jobs = append(status.Jobs, describeJob(r, job))
	}
	if !s.Clean {
		// A full disk cannot be written down, so it is looked for.
		if free := min(r.Home.FS.Free(r.Path()), r.Home.FS.Free(r.Data())); free < 64<<10 {
			status.Troubles = append(status.Troubles, "the disk is full: no space left for "+r.Data()+"; the run continues once there is room")
		}
		status.Reason = strings.Trim(strings.Join(append([]string{status.Reason}, status.Troubles...), "; "), "; ")
	}
	return status, nil
}

func (status *Status) addRounds(r *store.Run, rounds *store.Rounds) {
	if rounds == nil {
		return
	}
	status.Round, status.Rounds, status.Epoch = rounds.Committed(), rounds.Target, rounds.Epoch
	if model := rounds.Newest(); model != nil {
		status.Model = r.Models(model.File)
		maps.Copy(status.Metrics, model.Metrics)
	}
	maps.Copy(status.Metrics, rounds.Scores)
	if best := round.Best(rounds, r.Spec.Federate); best != nil {
		status.BestModel = r.Models(best.File)
	}
}

func (status *Status) addMoney(r *store.Run, s *store.State) {
	if status.Budget = s.Budget; s.Budget == 0 {
		return
	}
	ledger, err := money.Read(r.Home)
	if err != nil {
		status.Troubles = append(status.Troubles, "the cost is unknown: "+err.Error())
		return
	}
	spend := ledger.Spend(r, r.Home.Now())
	status.Cost, status.Rate, status.Left = spend.Run, spend.Rate, max(s.Budget-spend.Submission, 0)
}

func worker(r *store.Run, s *store.State, id store.WorkerID, w *store.Worker) Worker {
	out := Worker{WorkerID: id, Attempts: []Attempt{}}
	if out.State, out.Reason = r.Standing(s, id, w); out.State == store.Pending {
		out.Reason = r.Waiting(s, id, w)
	}
	for _, a := range w.Attempts {
		attempt := Attempt{
			Number: a.N, Backend: a.Backend, ID: publicID(a.Backend, a.JobID), Host: a.Host, State: a.Phase(), Cause: a.Cause, Reason: a.Reason,
			ExitCode: a.ExitCode, Log: r.Log(id, a.N), Start: a.Start, PID: a.PID,
			GPUs: append([]string{}, a.GPUs...), Versions: map[string]string{},
		}
		if maps.Copy(attempt.Versions, a.Versions); !a.Live() {
			attempt.End = &a.End
		}
		out.Attempts = append(out.Attempts, attempt)
	}
	return out
}

// publicID leaves a job's id as the backend's own tools take it.
func publicID(backend, id string) string {
	separator := ";"
	if backend == spec.Local {
		separator = "@"
	}
	id, _, _ = strings.Cut(id, separator)
	return id
}

func describeJob(r *store.Run, job *store.Job) Job {
	out := Job{Backend: job.Backend, ID: publicID(job.Backend, job.ID), State: "queued", Reason: job.Wait, Log: r.JobLog(job.N)}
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
