package view

import (
	"encoding/json"
	"errors"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fedsub/fedsub/internal/record"
)

// recorder keeps the texts of a feed's events, and fails with err if that is set.
type recorder struct {
	texts []string
	err   error
}

func (r *recorder) Tell(e Event) error {
	r.texts = append(r.texts, e.Text)
	return r.err
}

func (r *recorder) Flush() error { return nil }

func TestAFeedTellsEachEventOnce(t *testing.T) {
	w := newWorld(t, "federate: {rounds: 9}")
	var heard recorder
	feed := NewFeed(w.Run, &heard)
	expect := func(want ...string) {
		t.Helper()
		heard.texts = nil
		_, err := feed.Next()
		w.must(err)
		if diff := cmp.Diff(want, heard.texts); diff != "" {
			t.Error(diff)
		}
	}
	expect()
	w.attempt(0, record.Attempt{Host: "a1", Backend: "slurm"}, "")
	w.commit(2) // these stay in the state
	expect("main.0 started on a1 (slurm)", "round 1", "round 2")
	w.commit(3) // now all go to a file
	expect("round 3", "round 4", "round 5")
	expect()
}

func TestAJournalIsReadInOrderFromAnyFiles(t *testing.T) {
	w := newWorld(t, "")
	line := func(n int, text string) string {
		data, err := json.Marshal(record.Entry{N: n, Text: text})
		w.must(err)
		return string(data) + "\n"
	}
	long := strings.Repeat("x", 200_000)
	cutShort := line(2, "two")[:30] + "\n"
	// Entry 2 is whole only on the second host, 4 is lost, 6 is not committed, and 7 is being written.
	w.must(os.WriteFile(w.Path("journal", "a.jsonl"), []byte(line(3, long)+line(1, "one")+cutShort+line(6, "six")), 0o600))
	w.must(os.WriteFile(w.Path("journal", "b.jsonl"), []byte("\n"+line(1, "one")+line(2, "two")+line(7, "seven")[:40]), 0o600))
	journal := OpenJournal(w.Run)
	w.must(journal.Update(&record.State{LastEntry: 5, Outbox: []record.Entry{{N: 5, Text: "five"}}}))
	var got []string
	w.must(journal.Each(0, func(e *record.Entry) error {
		got = append(got, e.Text)
		return nil
	}))
	if diff := cmp.Diff([]string{"one", "two", long, "five"}, got); diff != "" {
		t.Errorf("%.500s", diff)
	}
}

func TestFollowingEndsWithTheRunOrWithTheListener(t *testing.T) {
	w := newWorld(t, "federate: {rounds: 9}")
	w.commit(1)
	// A full disk under the listener is no passing fault of the run's filesystem.
	if err := Follow(t.Context(), NewFeed(w.Run, &recorder{err: syscall.ENOSPC})); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("following ended with %v", err)
	}
	w.change(func(s *record.State) { s.Phase, s.Ended = record.Finished, w.clock.now })
	var heard recorder
	w.must(Follow(t.Context(), NewFeed(w.Run, &heard)))
	if len(heard.texts) != 1 {
		t.Errorf("it told %q", heard.texts)
	}
}
