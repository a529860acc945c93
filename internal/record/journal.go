package record

import (
	"fmt"
	"time"
)

// Entry is one line of a run's journal.
type Entry struct {
	N    int       `json:"n"`
	Time time.Time `json:"time"`
	// Kind is a phase of the run, or one of: job, group, waiting, trouble, round, score, fallback, resumed.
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
}

// Log adds an entry to the journal. It commits with the state.
func (s *State) Log(now time.Time, kind, format string, args ...any) *Entry {
	s.LastEntry++
	s.Outbox = append(s.Outbox, Entry{N: s.LastEntry, Time: now, Kind: kind, Text: fmt.Sprintf(format, args...)})
	return &s.Outbox[len(s.Outbox)-1]
}
