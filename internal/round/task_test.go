package round

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round/clients"
	"github.com/fedsub/fedsub/internal/spec"
)

func taker(rank int) Taker {
	return Taker{Rank: rank, Attempt: 1, Place: clients.Place{Backend: spec.Slurm}}
}

func equal[T any](t testing.TB, what string, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

// source is the most urgent of those that have tasks.
func (f *fixture) source() Source {
	f.Helper()
	sources, err := Sources(f.Run, f.state().Rounds)
	f.must(err)
	return sources[0]
}

func (f *fixture) take(rank int) *Task {
	f.Helper()
	task, err := f.source().Take(taker(rank))
	f.must(err)
	return task
}

// handIn delivers an update of four samples, with the client's next state if that is not empty.
func (f *fixture) handIn(task *Task, value int, state string) {
	f.Helper()
	output, out := f.Run.Data("work", "output"), ""
	f.must(os.WriteFile(output, fmt.Append(nil, value), 0o600))
	update := &Update{Contribution: record.Contribution{Client: task.Client, Rank: task.Client, Samples: new(int64(4)), End: f.clock.Now()}}
	var err error
	update.Digest, err = f.sums.Sum(output)
	f.must(err)
	if state != "" {
		out = f.Run.Data("work", "out")
		f.write(filepath.Join(out, StateFolder, "notes"), state)
		update.OutDigest, err = SealOut(f.Context(), f.sums, out)
		f.must(err)
	}
	f.must(task.Deliver(update, output, out))
}

// train has each rank deliver the value 1, and the state of its own number.
func (f *fixture) train(states ...string) {
	f.Helper()
	for rank, state := range states {
		f.handIn(f.take(rank), 1, state)
	}
}

func (f *fixture) write(path, text string) {
	f.Helper()
	f.must(os.MkdirAll(filepath.Dir(path), 0o700))
	f.must(os.WriteFile(path, []byte(text), 0o600))
}

// damage spoils each file among the models that a pattern matches.
func (f *fixture) damage(pattern string) {
	f.Helper()
	paths, err := filepath.Glob(f.Run.Models(pattern))
	f.must(err)
	if len(paths) == 0 {
		f.Fatalf("nothing matches %s", pattern)
	}
	for _, path := range paths {
		f.must(os.Remove(path))
		f.write(path, "damaged")
	}
}

// input returns one file of those that a rank's next task gets, or nothing if it has no such file.
func (f *fixture) input(rank int, name string) string {
	f.Helper()
	dir := filepath.Join(f.TempDir(), "inputs")
	_, err := f.PrepareInputs(f.state().Rounds, f.take(rank), dir)
	f.must(err)
	text, _ := os.ReadFile(filepath.Join(dir, name))
	return string(text)
}

// states returns what each client's next task gets as its state.
func (f *fixture) states() []string {
	f.Helper()
	const notes = StateFolder + "/notes"
	return []string{f.input(0, notes), f.input(1, notes), f.input(2, notes)}
}

func (f *fixture) tidy() { f.must(Tidy(f.Run, f.state())) }

func TestWhoOwesATaskAndWhoWouldBeIdle(t *testing.T) {
	for _, c := range []struct {
		federate string
		owing    []int
		idle     map[int]bool
	}{
		{"", []int{1, 2}, map[int]bool{0: true}},
		{"clients: 2", []int{1}, map[int]bool{0: true, 1: true, 2: true}},
		{"clients: 5", []int{1}, map[int]bool{}},
		{"async: 2", nil, map[int]bool{}},
	} {
		t.Run(c.federate, func(t *testing.T) {
			f := newFixture(t, c.federate)
			delivered, open := f.take(0), f.take(1)
			f.handIn(delivered, 1, "")
			source := f.source()
			equal(t, "the tasks that are awaited", []bool{false, true}, []bool{source.Awaits(delivered), source.Awaits(open)})
			equal(t, "the reports", 1, len(source.Contributions()))
			equal(t, "the ranks that owe", c.owing, source.OwingRanks())
			idle, err := IdleRanks(f.Run, f.state().Rounds)
			f.must(err)
			equal(t, "the idle ranks", c.idle, idle)
		})
	}
}
