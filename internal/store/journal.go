package store

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"

	"github.com/fedsub/fedsub/internal/record"
)

// Change updates the run's state as Cell.Update does, and keeps its outbox short.
func (r *Run) Change(change func(*record.State) error) (*record.State, error) {
	v, err := r.State().Update(func(s *record.State) error {
		committed := len(s.Outbox)
		if err := change(s); err != nil {
			return err
		}
		r.Spill(s, committed)
		return nil
	})
	return v.Value, err
}

// PollState is State().Refresh without the outbox, which grows with the number of workers and which
// none of them needs. What it returns cannot be written.
func (r *Run) PollState(last Version[record.State]) (Version[record.State], error) {
	cell := r.State()
	cell.decodePart = decodeWithoutOutbox
	return cell.Refresh(last)
}

func decodeWithoutOutbox(data []byte, s *record.State) error {
	withoutOutbox := struct {
		*record.State
		Outbox skipped `json:"outbox"`
	}{State: s}
	if err := json.Unmarshal(data, &withoutOutbox); err != nil {
		return err
	}
	s.Unfold()
	return nil
}

// skipped is a field that is passed over.
type skipped struct{}

func (*skipped) UnmarshalJSON([]byte) error { return nil }

// Spill moves the first entries of the outbox, which must have been committed, to this host's
// journal file. It is safe to repeat: readers drop doubles by number. If it fails they stay.
func (r *Run) Spill(s *record.State, committed int) {
	const leastToSpill = 4 // so that few changes cost a write to the journal too
	if committed < leastToSpill {
		return
	}
	lines := []byte{'\n'} // ends a line that a crash cut short
	for _, entry := range s.Outbox[:committed] {
		line, _ := json.Marshal(entry)
		lines = append(append(lines, line...), '\n')
	}
	files := r.Home.FS
	err := files.Append(r.Path("journal", r.Home.Self.Host+".jsonl"), lines)
	if err == nil {
		err = files.SyncDir(r.Path("journal"))
	}
	if err == nil {
		s.Outbox = s.Outbox[committed:]
	}
}

// Journal returns every entry up to the given state, in order.
func (r *Run) Journal(s *record.State) ([]record.Entry, error) {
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
			var entry record.Entry
			if len(line) > 1 && json.Unmarshal(line, &entry) == nil && entry.N <= s.LastEntry {
				entries = append(entries, entry)
			}
		}
	}
	slices.SortStableFunc(entries, func(a, b record.Entry) int { return cmp.Compare(a.N, b.N) })
	return slices.CompactFunc(entries, func(a, b record.Entry) bool { return a.N == b.N }), nil
}
