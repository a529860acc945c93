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
	// Chosen are the round's clients, if the strategy's program has chosen them.
	Chosen []int `json:"chosen,omitempty" format:"2"`
	// Dropped are the updates that were too stale to use.
	Dropped []Dropped `json:"dropped,omitempty" format:"2"`
	// Epsilon is what a private run has spent with this round. NoiseID is as for aggregate.Request.
	Epsilon float64 `json:"epsilon,omitempty" format:"2"`
	NoiseID string  `json:"noise_id,omitempty" format:"2"`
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
	// Sent and Received are the bytes that went to the worker's machine and came back, if that is remote.
	Sent     int64 `json:"sent_bytes,omitempty" format:"2"`
	Received int64 `json:"received_bytes,omitempty" format:"2"`
	// Late is set with async.
	Late *Late `json:"async,omitempty" format:"2"`
	// Texts are the metrics that are no numbers.
	Texts map[string]string `json:"texts,omitempty" format:"2"`
	// Stop is set if the task has asked to end training. It follows the client's name in a sentence.
	Stop string `json:"stop,omitempty" format:"2"`
}

// Training is the seconds that the task took without its transfers.
func (c Contribution) Training() float64 {
	return max(c.End.Sub(c.Start).Seconds()-c.Download-c.Upload, 0)
}

// Late is what it takes to do an update of async again, and to average it as it was.
type Late struct {
	// Staleness is the number of rounds that committed between its model and the round that used it.
	Staleness int `json:"staleness"`
	// Seed is the task's FEDSUB_SEED, and Weight what the update counted for.
	Seed   int64 `json:"seed"`
	Weight int64 `json:"weight"`
}

// Dropped is an update of async that was not used.
type Dropped struct {
	Client    int `json:"client"`
	Rank      int `json:"rank"`
	Staleness int `json:"staleness"`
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
