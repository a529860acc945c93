package view

import (
	"fmt"
	"slices"
	"strings"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
)

// Failure is an attempt that went wrong, or a job that ended before any worker started.
type Failure struct {
	What     string `json:"what"`
	Reason   string `json:"reason"`
	ExitCode *int   `json:"exit_code"`
	Log      string `json:"log"`
	// Tail is the end of the log, as text that is safe to show.
	Tail []string `json:"tail"`
}

const (
	maxFailures = 3
	tailLines   = 10
)

// failures picks a few that still matter, those of workers that were given up on first. Of several
// with the same reason in one group it keeps the first, which the others often only follow.
func failures(r *store.Run, s *record.State, workers record.Workers) []Failure {
	type candidate struct {
		id      record.WorkerID
		attempt *record.Attempt
	}
	var final, passing []candidate
	for _, id := range r.Workers() {
		a := standingFailure(s, workers[id])
		if a == nil {
			continue
		}
		if phase, _ := r.Standing(s, id, workers[id]); phase == record.Errored {
			final = append(final, candidate{id, a})
		} else if phase != record.Finished {
			passing = append(passing, candidate{id, a})
		}
	}
	earliest := func(a, b candidate) int { return a.attempt.End.Compare(b.attempt.End) }
	slices.SortStableFunc(final, earliest)
	slices.SortStableFunc(passing, earliest)
	found, seen := []Failure{}, map[[2]string]bool{}
	for _, c := range append(final, passing...) {
		if kind := [2]string{c.id.Group, c.attempt.Reason}; !seen[kind] && len(found) < maxFailures {
			seen[kind] = true
			log := r.Log(c.id, c.attempt.N)
			found = append(found, Failure{fmt.Sprintf("%s, attempt %d", c.id, c.attempt.N), c.attempt.Reason, c.attempt.ExitCode, log, LastLines(log, tailLines)})
		}
	}
	return append(found, lastFalseStart(r, s, workers)...)
}

// standingFailure returns a worker's last failed attempt in this life, unless a later one has got somewhere.
func standingFailure(s *record.State, w *record.Worker) *record.Attempt {
	for _, a := range slices.Backward(w.Attempts) {
		switch {
		case a.Life != s.Life:
			return nil
		case a.Phase() == record.Errored:
			return a
		case a.Progress || a.Cause == record.Done:
			return nil
		}
	}
	return nil
}

// lastFalseStart returns the last job that ended before a worker started, while such jobs keep a group back.
func lastFalseStart(r *store.Run, s *record.State, workers record.Workers) []Failure {
	falseStarts := 0
	for _, g := range s.Groups {
		if g.Outcome != record.Finished {
			falseStarts += len(g.FalseStarts)
		}
	}
	if falseStarts == 0 {
		return nil
	}
	worked := map[int]bool{}
	for _, w := range workers {
		for _, a := range w.Attempts {
			worked[a.Job] = true
		}
	}
	for n := s.LastJob; n > max(s.LastJob-16, 0); n-- {
		if s.Job(n) != nil || worked[n] {
			continue
		}
		if tail := LastLines(r.JobLog(n), tailLines); len(tail) > 0 {
			return []Failure{{What: fmt.Sprint("job ", n), Reason: "it ended before a worker started", Log: r.JobLog(n), Tail: tail}}
		}
	}
	return nil
}

// withoutFailure cuts a failure's reason, which is shown elsewhere, off the end of a text.
func (s *Status) withoutFailure(text string) string {
	for _, failure := range s.Failures {
		for _, joint := range []string{": ", "; last, "} {
			if short, found := strings.CutSuffix(text, joint+failure.Reason); found {
				return short
			}
		}
	}
	return text
}
