package store

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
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

// Change updates the run's state as Cell.Update does, and keeps its outbox short.
func (r *Run) Change(change func(*State) error) (*State, error) {
	v, err := r.State().Update(func(s *State) error {
		committed := len(s.Outbox)
		if err := change(s); err != nil {
			return err
		}
		r.Spill(s, committed)
		return nil
	})
	return v.Value, err
}

// Spill moves the first entries of the outbox, which must have been committed, to this host's
// journal file. It is safe to repeat: readers drop doubles by number. If it fails they stay.
func (r *Run) Spill(s *State, committed int) {
	if committed < 4 {
		return
	}
	lines := []byte{'\n'} // ends a line that a crash cut short
	for _, entry := range s.Outbox[:committed] {
		line, _ := json.Marshal(entry)
		lines = append(append(lines, line...), '\n')
	}
	dir := r.Path("journal")
	if r.Home.FS.Append(r.Path("journal", r.Home.Self.Host+".jsonl"), lines) == nil && r.Home.FS.SyncDir(dir) == nil {
		s.Outbox = s.Outbox[committed:]
	}
}

// Journal returns every entry up to the given state, in order.
func (r *Run) Journal(s *State) ([]Entry, error) {
	entries := slices.Clone(s.Outbox)
	names, err := r.Home.FS.List(r.Path("journal"))
	if err != nil {
		return entries, err
	}
	for _, name := range names {
		data, err := r.Home.FS.ReadFile(r.Path("journal", name))
		if err != nil {
			return entries, err
		}
		for line := range bytes.Lines(data) {
			var entry Entry
			if len(line) > 1 && json.Unmarshal(line, &entry) == nil && entry.N <= s.LastEntry {
				entries = append(entries, entry)
			}
		}
	}
	slices.SortStableFunc(entries, func(a, b Entry) int { return cmp.Compare(a.N, b.N) })
	return slices.CompactFunc(entries, func(a, b Entry) bool { return a.N == b.N }), nil
}
