package record

import (
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/spec"
)

func TestOnlyTheCommandsOwnFailuresSpendRetries(t *testing.T) {
	r := &Run{Spec: spec.Spec{Groups: []spec.Group{{Name: "main", Count: 1, Retries: 1, Checkpoint: true}}}}
	for history, want := range map[string]Phase{
		"failed":                               Pending,
		"failed failed":                        Errored,
		"failed lost preempted stopped moved":  Pending,
		"failed lost failed":                   Errored,
		"failed done":                          Finished,
		"limit limit limit limit":              Pending,
		"limit limit limit limit limit":        Errored,
		"limit limit limit limit limit+ limit": Pending,
		"failed failed resume failed":          Pending,
		strings.Repeat("lost ", stallLimit):    Errored,
		strings.Repeat("stopped ", stallLimit): Pending,
	} {
		s, w := &State{Groups: map[string]*Group{"main": {}}}, &Worker{}
		for word := range strings.FieldsSeq(history) {
			if cause, progress := strings.CutSuffix(word, "+"); word == "resume" {
				s.Life++
			} else {
				w.Attempts = append(w.Attempts, &Attempt{Life: s.Life, Cause: Cause(cause), Progress: progress})
			}
		}
		if got, reason := r.Standing(s, WorkerID{Group: "main"}, w); got != want {
			t.Errorf("%s: %s (%s), not %s", history, got, reason, want)
		}
	}
}
