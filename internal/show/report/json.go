package report

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/view"
)

// The names in these are a promise.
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
		outcomeJSON
		Rounds  []roundJSON  `json:"rounds"`
		Workers []workerJSON `json:"workers"`
	}
	// outcomeJSON has fields of the status, under their names there.
	outcomeJSON struct {
		Stopped       string   `json:"stopped,omitempty"`
		Goodput       *float64 `json:"goodput,omitempty"`
		GoodputAdvice string   `json:"goodput_advice,omitempty"`
		Sent          int64    `json:"sent_bytes,omitempty"`
		Received      int64    `json:"received_bytes,omitempty"`
		Dropped       int      `json:"dropped_updates,omitempty"`
		Epsilon       *float64 `json:"epsilon,omitempty"`
	}
	roundJSON struct {
		Round          int                `json:"round"`
		Epoch          int                `json:"epoch"`
		Superseded     bool               `json:"superseded"`
		Closed         time.Time          `json:"closed"`
		Seconds        float64            `json:"seconds"`
		Clients        int                `json:"clients"`
		Samples        int64              `json:"samples"`
		Norm           float64            `json:"norm"`
		ChangeNorm     float64            `json:"change_norm"`
		Metrics        map[string]float64 `json:"metrics,omitempty"`
		Scores         map[string]float64 `json:"scores,omitempty"`
		NaN            []string           `json:"nan_metrics,omitempty"`
		NaNScores      []string           `json:"nan_scores,omitempty"`
		Unchanged      bool               `json:"unchanged,omitempty"`
		Dropped        []record.Dropped   `json:"dropped,omitempty"`
		ByClient       []clientJSON       `json:"by_client,omitempty"`
		ScoresByClient []clientJSON       `json:"scores_by_client,omitempty"`
	}
	clientJSON struct {
		Client   int                `json:"client"`
		Rank     int                `json:"rank"`
		Seconds  float64            `json:"seconds"`
		Samples  *int64             `json:"samples,omitempty"`
		Metrics  map[string]float64 `json:"metrics,omitempty"`
		NaN      []string           `json:"nan_metrics,omitempty"`
		Texts    map[string]string  `json:"texts,omitempty"`
		Sent     int64              `json:"sent_bytes,omitempty"`
		Received int64              `json:"received_bytes,omitempty"`
		Late     *record.Late       `json:"async,omitempty"`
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

func newOutcomeJSON(s *view.Status) outcomeJSON {
	return outcomeJSON{s.Stopped, s.Goodput, s.GoodputAdvice, s.Sent, s.Received, s.Dropped, s.Epsilon}
}

func newRoundJSON(c *commit) roundJSON {
	return roundJSON{
		Round: c.Round, Epoch: c.Epoch, Superseded: c.superseded, Closed: c.closed, Seconds: c.Seconds,
		Clients: c.updates, Samples: c.Samples, Norm: c.Norm, ChangeNorm: c.ChangeNorm,
		Metrics: c.Metrics, Scores: c.scores, NaN: c.NaN, NaNScores: c.nanScores, Unchanged: c.Unchanged, Dropped: c.Dropped,
	}
}

func newClientsJSON(parts []record.Contribution) (clients []clientJSON) {
	for _, part := range parts {
		clients = append(clients, clientJSON{
			Client: part.Client, Rank: part.Rank, Seconds: part.End.Sub(part.Start).Seconds(), Samples: part.Samples, Metrics: part.Metrics, NaN: part.NaN,
			Texts: part.Texts, Sent: part.Sent, Received: part.Received, Late: part.Late,
		})
	}
	return clients
}

// withoutRounds returns all of the JSON that does not grow with the rounds.
func (r *Report) withoutRounds() runJSON {
	s := r.Status
	run := runJSON{s.ID, s.Name, s.State, s.Reason, s.Created, r.Until, r.totalGPUHours(), s.Cost, s.Pretend, newOutcomeJSON(s), []roundJSON{}, nil}
	for _, w := range r.workers {
		spent, p := map[string]float64{}, w.pace
		for a, d := range w.totals {
			spent[w.name(activity(a))] = d.Seconds()
		}
		run.Workers = append(run.Workers, workerJSON{
			w.WorkerID, w.State, len(w.attempts), r.gpuHours(w, w.attempts...), spent, p.updates, p.median.Seconds(), p.last, p.missed, p.delay.Seconds(),
			w.Usage,
		})
	}
	return run
}

// writeJSON writes the rounds one at a time, each on a line, into the empty list that the rest has for them.
func (r *Report) writeJSON(out io.Writer) error {
	text, err := json.MarshalIndent(r.withoutRounds(), "", "  ")
	if err != nil {
		return err
	}
	const listStart = "\n  \"rounds\": ["
	before, after, _ := bytes.Cut(text, []byte(listStart))
	if _, err := fmt.Fprintf(out, "%s%s", before, listStart); err != nil {
		return err
	}
	separator := ""
	err = r.eachRound(func(c *commit, trained, scored []record.Contribution) error {
		round := newRoundJSON(c)
		round.ByClient, round.ScoresByClient = newClientsJSON(trained), newClientsJSON(scored)
		line, err := json.Marshal(round)
		if err == nil {
			_, err = fmt.Fprintf(out, "%s\n    %s", separator, line)
		}
		separator = ","
		return err
	})
	if err == nil {
		_, err = fmt.Fprintf(out, "\n  %s\n", after)
	}
	return err
}
