package rig

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fedsub/fedsub/internal/record"
)

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Equal fails the test with the difference between two values, if there is one.
func Equal[T any](t testing.TB, what string, want, got T, options ...cmp.Option) {
	t.Helper()
	if diff := cmp.Diff(want, got, options...); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// Mentions fails the test for each of wants that the text lacks.
func Mentions(t testing.TB, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("%q is missing from %q", want, text)
		}
	}
}

// Records returns the journal's records of one kind, "round" or "score", without round 0.
func (r *Rig) Records(id, kind string) (all []record.RoundRecord) {
	r.T.Helper()
	run := r.Open(id)
	v, err := run.State().Read()
	Must(r.T, err)
	entries, err := run.Journal(v.Value)
	Must(r.T, err)
	for _, entry := range entries {
		if entry.Kind == kind && entry.Round.Round > 0 {
			all = append(all, *entry.Round)
		}
	}
	return all
}
