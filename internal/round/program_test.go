package round

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/record"
)

// counting is a Program whose model is the number of updates, and whose state lists the rounds that it has closed.
type counting struct {
	f       *fixture
	verdict Verdict
	// spoil, if set, runs last and gives the step's error.
	spoil func(Step) error
}

func withProgram(t *testing.T) (*fixture, *counting) {
	f := newFixture(t, "strategy: {command: close}")
	p := &counting{f: f}
	f.Program = p
	return f, p
}

func (*counting) Rank() int                         { return 0 }
func (*counting) Turn(*record.State) time.Time      { return time.Time{} }
func (*counting) Fail(reason string) ProgramFailure { return ProgramFailure(reason) }

func (p *counting) Step(_ context.Context, step Step) (Verdict, error) {
	var updates []listedUpdate
	list, err := os.ReadFile(step.Updates)
	p.f.must(err)
	p.f.must(json.Unmarshal(list, &updates))
	p.f.write(step.Output, fmt.Sprint(len(updates)))
	rounds := filepath.Join(step.Out, StateFolder, "rounds")
	earlier, _ := os.ReadFile(rounds)
	p.f.write(rounds, fmt.Sprint(string(earlier), step.Round))
	if p.spoil != nil {
		return Verdict{}, p.spoil(step)
	}
	return p.verdict, nil
}

func (p *counting) state() string {
	text, _ := os.ReadFile(p.f.Run.Models(p.f.state().Rounds.Newest().Optimizer, StateFolder, "rounds"))
	return string(text)
}

func TestAProgramsVerdictShapesTheNextRound(t *testing.T) {
	f, p := withProgram(t)
	p.verdict = Verdict{Clients: []int{0, 2}, Configs: Configs{
		ForAll: Config{"lr": []byte("1"), "all": []byte("true")}, ByClient: map[int]Config{2: {"lr": []byte("2")}},
	}}
	f.train("", "", "")
	f.Program = nil
	f.expect(0, "0")
	f.Program = p
	f.expect(1, "3")
	equal(t, "the clients", []int{0, 2}, f.source().Owing())
	equal(t, "the configs", []string{`{"all":true,"lr":1}`, `{"all":true,"lr":2}`}, []string{f.input(0, ConfigFile), f.input(2, ConfigFile)})

	p.verdict = Verdict{Stop: "it is enough"}
	f.handIn(f.take(0), 1, "")
	f.handIn(f.take(2), 1, "")
	f.expect(2, "2")
	equal(t, "the program's state", "12", p.state())
	journal, err := f.Run.Journal(f.state())
	f.must(err)
	second := slices.IndexFunc(journal, func(e record.Entry) bool { return e.Kind == "round" && e.Round.Round == 2 })
	equal(t, "the clients on record", []int{0, 2}, journal[second].Round.Chosen)
	equal(t, "that training has ended", true, f.state().Rounds.Complete())
}

func TestAProgramsFailureCommitsNothingAndLosesNoUpdate(t *testing.T) {
	for want, spoil := range map[string]func(Step) error{
		"exited with code 3":        func(Step) error { return ProgramFailure("exited with code 3") },
		"left a bad $FEDSUB_EXTRAS": func(s Step) error { return os.WriteFile(filepath.Join(s.Out, ExtrasFile), nil, 0o600) },
	} {
		t.Run(want, func(t *testing.T) {
			f, p := withProgram(t)
			f.Run.Spec.Group("main").Retries = 1
			f.train("", "", "")
			p.spoil = spoil
			f.expect(0, "0")
			if troubles := fmt.Sprint(f.state().Troubles); !strings.Contains(troubles, want) {
				t.Errorf("the troubles are %s", troubles)
			}
			p.spoil = nil
			f.expect(1, "3")
			equal(t, "the program's state", "1", p.state())
		})
	}
}

func TestAProgramMayLeaveNothingBesideItsModel(t *testing.T) {
	f, p := withProgram(t)
	p.spoil = func(s Step) error { return os.RemoveAll(s.Out) }
	for round := 1; round <= 2; round++ {
		f.train("", "", "")
		f.expect(round, "3")
	}
}

func TestAProgramNeverReadsADamagedFile(t *testing.T) {
	for _, c := range []struct {
		pattern      string
		round, owing int
	}{{"*inbox*/*update*", 2, 1}, {"*strategy/state/rounds", 1, 3}} {
		t.Run(c.pattern, func(t *testing.T) {
			f, p := withProgram(t)
			for round := 1; round <= 2; round++ {
				f.train("", "", "")
				f.expect(round, "3")
				f.tidy()
			}
			f.train("", "", "")
			f.damage(c.pattern)
			p.spoil = func(Step) error { panic("the program ran") }
			f.expect(c.round, "3")
			equal(t, "the clients that train again", c.owing, len(f.source().Owing()))
		})
	}
}

func TestAProgramsMetricsGoOverTheWorkers(t *testing.T) {
	summary := record.RoundRecord{Metrics: map[string]float64{"kept": 1, "replaced": 2, "spoilt": 3}, NaN: []string{"mended"}}
	addVerdict(&summary, Verdict{Metrics: map[string]float64{"replaced": 4, "mended": math.Pi}, NaN: []string{"spoilt"}})
	equal(t, "the metrics", map[string]float64{"kept": 1, "replaced": 4, "mended": math.Pi}, summary.Metrics)
	equal(t, "those that are NaN", []string{"spoilt"}, summary.NaN)
}
