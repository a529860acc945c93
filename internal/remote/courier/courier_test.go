package courier

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/remote/runner"
	"github.com/fedsub/fedsub/internal/spec"
)

const (
	// step is the deviation of a task's change.
	step = 1e-4
	// roundingOfInt4 is more than a change of that size loses: a fourteenth of six deviations.
	roundingOfInt4 = step / 2
)

func TestBytesAndErrorsOfEachWayToCompress(t *testing.T) {
	for _, test := range []struct {
		compress        string
		ratio, mostGaps float64
	}{{spec.CompressNone, 0.99, 0}, {spec.CompressLossless, 1.25, 0}, {spec.CompressInt8, 3.8, step / 20}, {spec.CompressInt4, 7.5, 2 * roundingOfInt4}} {
		w := newWorld(t, test.compress, 1)
		model := w.noisy(nil, 0.02)
		for round := range 4 {
			task, update := w.round(model, w.noisy(nil, step))
			ratio := 2 * modelSize / float64(w.pushed+w.pulled)
			gap := max(largestGap(task.got, model), largestGap(task.trained, update))
			if gap > test.mostGaps || round > 0 && ratio < test.ratio || len(w.warnings) > 0 {
				t.Errorf("%s, round %d: %.2f times fewer bytes, a gap of %g, and warnings %q", test.compress, round, ratio, gap, w.warnings)
			}
			model = update
		}
	}
}

func TestEveryDoubtLeadsToAFullCopy(t *testing.T) {
	for name, upset := range map[string]func(*world){
		"a replaced machine":  func(w *world) { w.check(os.RemoveAll(filepath.Join(w.far, attempt.Slot))) },
		"a dead ferry":        func(w *world) { w.newFerry() },
		"a fall back":         func(w *world) { w.epoch++ },
		"a changed far model": func(w *world) { w.write(filepath.Join(w.far, farParams), w.noisy(nil, 1)) },
		"a lost base":         func(w *world) { w.check(os.RemoveAll(w.courier.dir)) },
		"a damaged base":      func(w *world) { w.write(w.courier.kept.path, w.noisy(nil, 1)) },
		"a damaged stream": func(w *world) {
			w.after = func(step string) {
				if step == "push" {
					_ = os.Truncate(filepath.Join(w.far, runner.StreamOf(farParams)), 1000) // The plain file has no stream.
				}
			}
		},
	} {
		for _, compress := range []string{spec.CompressLossless, spec.CompressInt4} {
			t.Run(name+" with "+compress, func(t *testing.T) {
				w := newWorld(t, compress, 1)
				_, model := w.round(w.noisy(nil, 0.02), w.noisy(nil, step))
				_, model = w.round(model, w.noisy(nil, step))
				upset(w)
				task, model := w.round(model, w.noisy(nil, step))
				if !slices.Equal(task.got, w.read(w.courier.kept.path)) || w.pushed < modelSize*3/4 {
					t.Errorf("only %d bytes were sent, or the ends hold different models", w.pushed)
				}
				w.after = nil
				w.round(model, w.noisy(nil, step))
				if w.pushed > modelSize*3/4 {
					t.Errorf("the round after it sent %d bytes", w.pushed)
				}
			})
		}
	}
}

func TestAResentUpdateAddsItsResidualOnce(t *testing.T) {
	run := func(resend bool) []float64 {
		w := newWorld(t, spec.CompressInt4, 1)
		w.twice = resend
		model := w.noisy(nil, 0.02)
		for range 3 {
			task := w.newTask(model)
			w.check(w.send(task))
			w.train(task, w.noisy(nil, step))
			w.check(w.fetch(task))
			if resend {
				w.check(os.Remove(task.update.Local))
				w.check(w.fetch(task))
			}
			model = w.read(task.update.Local)
		}
		return model
	}
	if gap := largestGap(run(false), run(true)); gap != 0 {
		t.Errorf("the models differ by %g", gap)
	}
}

// One large change in each block leaves the others far below the scale, so only residuals can bring them home.
func TestSmallChangesAddUp(t *testing.T) {
	const rounds, small, large = 20, 0x1p-10, 0x1p-5
	w := newWorld(t, spec.CompressInt4, 1)
	model, change := make([]float64, values), slices.Repeat([]float64{small}, values)
	for i := 0; i < values; i += 256 {
		change[i] = large
	}
	for range rounds {
		_, model = w.round(model, change)
	}
	if gap := largestGap(model[1:2], []float64{rounds * small}); gap > large/7 {
		t.Errorf("got %g, want %g", model[1], rounds*small)
	}
}

func TestAnUpdateIsAChangeToItsOwnTasksModel(t *testing.T) {
	w := newWorld(t, spec.CompressInt4, 1)
	older := w.noisy(nil, 0.02)
	_, newer := w.round(older, w.noisy(nil, 10*step))
	w.round(newer, w.noisy(nil, step))
	_, update := w.round(older, make([]float64, values))
	if gap := largestGap(update, older); gap > 2*roundingOfInt4 {
		t.Errorf("a task that changed nothing moved its model by %g", gap)
	}
}

func TestATaskThatDoesNotTrainGetsTheExactModel(t *testing.T) {
	w := newWorld(t, spec.CompressInt4, 1)
	_, model := w.round(w.noisy(nil, 0.02), w.noisy(nil, step))
	w.round(model, w.noisy(nil, step))
	task := w.newTask(model)
	task.model.Trained = false
	w.check(w.send(task))
	if !slices.Equal(w.read(filepath.Join(w.far, farParams)), model) {
		t.Error("it got a rounded one")
	}
}

func TestAServerThatLacksTheCodecGetsPlainFiles(t *testing.T) {
	w := newWorld(t, spec.CompressInt8, 1)
	w.before = func(step string) error {
		if strings.Contains(step, "-") {
			return errFault
		}
		return nil
	}
	model := w.noisy(nil, 0.02)
	for range 2 {
		task, update := w.round(model, w.noisy(nil, step))
		if !slices.Equal(task.got, model) || !slices.Equal(task.trained, update) {
			t.Error("the files came back changed")
		}
		model = update
	}
	if len(w.warnings) != 1 {
		t.Errorf("warnings: %q", w.warnings)
	}
}

func TestAStreamThatOutgrowsItsLimitLeavesNothing(t *testing.T) {
	w := newWorld(t, spec.CompressLossless, 1)
	task := w.newTask(w.noisy(nil, 0.02))
	w.check(w.send(task))
	w.train(task, nil)
	// The machine understates an output whose zeros make a very short stream.
	w.write(filepath.Join(w.far, task.update.Task.Output), make([]float64, 9*values))
	err := w.fetch(task)
	left, _ := filepath.Glob(filepath.Join(w.courier.dir, "*"))
	if _, statErr := os.Stat(task.update.Local); err == nil || statErr == nil || len(left) != 1 {
		t.Errorf("it returned %v, and left %v", err, left)
	}
}

// In each history, calls fail or are repeated, ferries die at any step, and files are lost at both ends.
func TestNoHistoryGivesAWrongModel(t *testing.T) {
	for seed := range uint64(8) {
		compress, tolerance := spec.CompressLossless, 0.0
		if seed%2 == 1 {
			compress, tolerance = spec.CompressInt4, 4*roundingOfInt4
		}
		w := newWorld(t, compress, seed)
		model := w.noisy(nil, 0.02)
		for round := range 15 {
			task := w.newTask(model)
			w.runThroughFaults(task)
			update := w.read(task.update.Local)
			if gap := max(largestGap(task.got, model), largestGap(task.trained, update)); gap > tolerance {
				t.Fatalf("seed %d, round %d: a gap of %g", seed, round, gap)
			}
			model = update
		}
	}
}

// runThroughFaults does a task with one ferry after another, until its update is home.
func (w *world) runThroughFaults(task *task) {
	for {
		dead := false
		w.twice = w.chance.IntN(3) == 0
		w.before = func(string) error {
			dead = dead || w.chance.IntN(15) == 0
			if dead || w.chance.IntN(15) == 0 {
				return errFault
			}
			return nil
		}
		if w.chance.IntN(8) == 0 {
			_ = os.RemoveAll(w.courier.dir)
		}
		if task.trained == nil && w.chance.IntN(8) == 0 {
			w.write(filepath.Join(w.far, farParams), w.noisy(nil, 1))
		}
		err := w.send(task)
		if err == nil && task.trained == nil {
			w.train(task, w.noisy(nil, step))
		}
		if err == nil && w.fetch(task) == nil {
			return
		}
		w.newFerry()
	}
}

func TestChoose(t *testing.T) {
	type held = runner.HeldModel
	for name, test := range map[string]struct {
		wanted Wanted
		held   held
		kept   Kept
		want   Way
	}{
		"an empty machine":              {Wanted{Sum: "b"}, held{}, Kept{}, FullCopy},
		"it has the model":              {Wanted{Sum: "b", Exact: true}, held{Sum: "b", StandsFor: "b"}, Kept{}, Nothing},
		"it has a rounded copy":         {Wanted{Sum: "b"}, held{Sum: "~b", StandsFor: "b"}, Kept{}, Nothing},
		"a rounded copy will not do":    {Wanted{Sum: "b", Exact: true}, held{Sum: "~b", StandsFor: "b"}, Kept{Sum: "~b"}, Difference},
		"both have the one before":      {Wanted{Sum: "b"}, held{Sum: "a", StandsFor: "a"}, Kept{Sum: "a"}, Difference},
		"they have different ones":      {Wanted{Sum: "b"}, held{Sum: "~a", StandsFor: "a"}, Kept{Sum: "a"}, FullCopy},
		"the run has fallen back since": {Wanted{Sum: "b", Epoch: 1}, held{Sum: "a", StandsFor: "a"}, Kept{Sum: "a"}, FullCopy},
	} {
		if got := Choose(test.wanted, test.held, test.kept); got != test.want {
			t.Errorf("%s: got %d, want %d", name, got, test.want)
		}
	}
}

func TestTheCodecStepsAsideOnAFastLinkAndComesBack(t *testing.T) {
	var g gauge
	expect := func(want bool, when string) {
		t.Helper()
		if g.worthCompressing() != want {
			t.Errorf("%s: got %v", when, !want)
		}
	}
	expect(true, "at first")
	g.noteDifference(1000, 750, 75*time.Second, 77*time.Second)
	expect(true, "when it saves 25 s in 2 s")
	g.noteDifference(1000, 750, 3*time.Second, 5*time.Second)
	expect(false, "when it saves 1 s in 2 s")
	g.notePlain(1000, 100*time.Second)
	expect(true, "once the link has slowed down")
	for range retryAfter - 2 {
		g.notePlain(1000, time.Second)
	}
	expect(false, "while the link is fast")
	g.notePlain(1000, time.Second)
	expect(true, "when it is due to be timed again")
}
