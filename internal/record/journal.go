package record

import (
	"fmt"
	"maps"
	"math"
	"time"
)

// Entry is one line of a run's journal.
type Entry struct {
	N    int       `json:"n"`
	Time time.Time `json:"time"`
	// Kind is a phase of the run, or one of: job, group, waiting, trouble, round, score, fallback, stopped, output, resumed.
	Kind  string       `json:"kind"`
	Text  string       `json:"text"`
	Round *RoundRecord `json:"round,omitempty"` // with kinds round and score
}

// RoundRecord tells how a round went. For an evaluation, Metrics are the scores.
type RoundRecord struct {
	Round      int                `json:"round"`
	Epoch      int                `json:"epoch,omitempty"`
	Opened     time.Time          `json:"opened"`
	Seconds    float64            `json:"seconds"`
	Samples    int64              `json:"samples,omitempty"`
	Metrics    map[string]float64 `json:"metrics,omitempty"`
	Norm       float64            `json:"norm,omitempty"`
	ChangeNorm float64            `json:"change_norm,omitempty"`
	Clients    []Contribution     `json:"clients,omitempty"`
	// NaN names the metrics that some client gave as NaN or infinite. Metrics lacks them.
	NaN []string `json:"nan_metrics,omitempty" format:"2"`
	// Unchanged means that the updates equalled the model.
	Unchanged bool `json:"unchanged,omitempty" format:"2"`
	// Stop is why the strategy's program, or the evaluator, has asked to end training.
	Stop string `json:"stop,omitempty" format:"2"`
}

// Contribution is one client's part in a round.
type Contribution struct {
	Client  int       `json:"client"`
	Rank    int       `json:"rank"`
	Attempt int       `json:"attempt"`
	Start   time.Time `json:"start"`
	End     time.Time `json:"end"`
	// Download and Upload are the seconds after Start and before End that went on transfers.
	Download float64            `json:"download,omitempty"`
	Upload   float64            `json:"upload,omitempty"`
	Samples  *int64             `json:"samples,omitempty"`
	Metrics  map[string]float64 `json:"metrics,omitempty"`
	NaN      []string           `json:"nan_metrics,omitempty" format:"2"`
	// Texts are the metrics that are no numbers.
	Texts map[string]string `json:"texts,omitempty" format:"2"`
	// Stop is set if the task has asked to end training. It follows the client's name in a sentence.
	Stop string `json:"stop,omitempty" format:"2"`
}

// Log adds an entry to the journal. It commits with the state.
func (s *State) Log(now time.Time, kind, format string, args ...any) *Entry {
	s.LastEntry++
	s.Outbox = append(s.Outbox, Entry{N: s.LastEntry, Time: now, Kind: kind, Text: fmt.Sprintf(format, args...)})
	return &s.Outbox[len(s.Outbox)-1]
}

// WithNaN returns metrics together with those that are NaN, which JSON cannot hold among the others.
func WithNaN(metrics map[string]float64, nan []string) map[string]float64 {
	all := make(map[string]float64, len(metrics)+len(nan))
	maps.Copy(all, metrics)
	for _, name := range nan {
		all[name] = math.NaN()
	}
	return all
}
