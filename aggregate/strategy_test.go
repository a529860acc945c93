package aggregate

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/fedsub/fedsub/aggregate/weights"
)

type values = map[string][]float64

func want(t testing.TB, got, expected values, margin float64) {
	t.Helper()
	if diff := cmp.Diff(expected, got, cmpopts.EquateApprox(0, margin)); diff != "" {
		t.Fatalf("-want +got:\n%s", diff)
	}
}

func TestStrategiesFollowFlowerAndTorch(t *testing.T) {
	var golden struct {
		Initial values
		Steps   []struct {
			Weights []int64
			Workers []values
		}
		Sequences []struct {
			Strategy, Source string
			Params           map[string]float64
			AfterStep        []values `json:"after_step"`
		}
	}
	readJSON(t, "testdata/strategies.json", &golden)
	names := map[string]string{
		"FedAvg": fedAvg, "FedAvgM": fedAvgM, "FedAdam": fedAdam, "FedYogi": fedYogi, "FedAdagrad": fedAdagrad,
		"FedMedian": median, "FedTrimmedAvg": trimmedMean, "Nesterov": diLoCo,
	}
	untested := slices.DeleteFunc(Strategies(), func(name string) bool { return name == krum }) // which has a plain loop to match
	for _, sequence := range golden.Sequences {
		if sequence.Source == "paper" { // a variant that starts v at tau², where Flower starts at 0
			continue
		}
		p := sequence.Params
		strategy := Strategy{
			Name: names[sequence.Strategy], LR: p["eta"] + p["lr"] + p["server_learning_rate"], Momentum: p["momentum"] + p["server_momentum"],
			Beta1: p["beta_1"], Beta2: p["beta_2"], Tau: p["tau"], Trim: p["beta"],
		}
		untested = slices.DeleteFunc(untested, func(name string) bool { return name == strategy.Name })
		for d, margin := range map[weights.DType]float64{weights.F64: 1e-13, weights.F32: 1e-6} {
			t.Run(label(sequence.Strategy, d), func(t *testing.T) {
				write := func(v values) string {
					return save(t, vector("weight", d, v["weight"]...), vector("bias", d, v["bias"]...))
				}
				next := Request{Base: write(golden.Initial), Strategy: strategy}
				for i, step := range golden.Steps {
					next.Inputs, next.Step = nil, i+1
					for k, worker := range step.Workers {
						next.Inputs = append(next.Inputs, Input{Path: write(worker), Weight: step.Weights[k]})
					}
					done, result := run(t, next)
					want(t, load(t, done.Output), sequence.AfterStep[i], margin)
					next.Base, next.BaseDigest, next.State, next.StateDigest = done.Output, &result.Digest, done.OutputState, result.StateDigest
				}
			})
		}
	}
	if len(untested) > 0 {
		t.Errorf("no sequence covers %v", untested)
	}
}

func TestBuffersAreAveragedButNotOptimized(t *testing.T) {
	model := func(x float64) string {
		return save(t, vector("w", weights.BF16, x), vector("bn.running_var", weights.F32, x), vector("steps", weights.I32, x),
			vector("module.ema/a.b", weights.F32, x), vector("my_running_var", weights.F32, x))
	}
	strategy := Strategy{Name: fedAvgM, LR: 3, Buffers: []string{"ema*"}}
	r, _ := run(t, Request{Base: model(10), Inputs: equally(model(1), model(3)), Strategy: strategy})
	want(t, load(t, r.Output), values{"w": {-14}, "my_running_var": {-14}, "bn.running_var": {2}, "steps": {2}, "module.ema/a.b": {2}}, 0)
	want(t, load(t, r.OutputState), values{"u/w": {-8}, "u/my_running_var": {-8}}, 0)
	for _, tensor := range must(Inspect(t.Context(), r.OutputState)) {
		if tensor.DType != weights.F32 {
			t.Errorf("%s is %s", tensor.Name, tensor.DType)
		}
	}
}

func TestClippingShrinksOnlyFarUpdates(t *testing.T) {
	model := func(a, b, statistic float64) string {
		return save(t, vector("a", weights.F32, a), vector("b", weights.F32, b), vector("running_mean", weights.F32, statistic))
	}
	// The first is 50 away and comes in to (4, 5). The second is 1 away, since buffers do not count.
	r := Request{Base: model(1, 1, 0), Inputs: equally(model(31, 41, 0), model(2, 1, 100)), Strategy: Strategy{Clip: 5}}
	for _, r.Strategy.Name = range []string{fedAvg, median} {
		want(t, average(t, r), values{"a": {3}, "b": {3}, "running_mean": {50}}, 0)
	}
}

func TestRanksIgnoreWeightsAndOutliers(t *testing.T) {
	r := Request{}
	for i, x := range []float64{1e30, 2, -1e30, 9, 1, 4} {
		r.Inputs = append(r.Inputs, Input{Path: save(t, vector("w", weights.F32, x)), Weight: int64(1 + 100*i)})
	}
	for expected, strategy := range map[float64]Strategy{3: {Name: median}, 4: {Name: trimmedMean, Trim: 0.2}} {
		r.Strategy = strategy
		want(t, average(t, r), values{"w": {expected}}, 0)
	}
}

func TestStateMustBelongToTheStrategyAndModel(t *testing.T) {
	model := save(t, vector("w", weights.F32, 1, 2))
	first, _ := run(t, Request{Base: model, Inputs: equally(model), Strategy: must(DefaultStrategy(fedAdam))})
	r := Request{Base: model, Inputs: equally(model), State: first.OutputState, Strategy: must(DefaultStrategy(fedYogi))}
	wantFault(t, refuse(t, r), stateIndex, "", "not a state that fedyogi wrote")
	other := save(t, vector("w", weights.F32, 1))
	r.Base, r.Inputs, r.Strategy = other, equally(other), first.Strategy
	wantFault(t, refuse(t, r), stateIndex, "m/w", "shape")
}

func TestValidate(t *testing.T) {
	for _, name := range append(Strategies(), "") {
		ok(t, must(DefaultStrategy(name)).Validate())
	}
	for words, s := range map[string]Strategy{
		"use one of fedavg, ":      {Name: "adam"},
		"lr must be above 0":       {Name: diLoCo},
		"got +Inf":                 {Name: diLoCo, LR: math.Inf(1)},
		"momentum must":            {Name: fedAvgM, LR: 1, Momentum: 1},
		"got -1; beta2 must":       {Name: fedAdam, LR: 1, Beta1: -1, Beta2: 1, Tau: 1},
		"tau must":                 {Name: fedAdagrad, LR: 1},
		"trim must":                {Name: trimmedMean, Trim: 0.5},
		"clip must":                {Clip: math.NaN()},
		`"a[" is not a valid glob`: {Buffers: []string{"a["}},
	} {
		if err := s.Validate(); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%+v: got %v, want %q", s, err, words)
		}
	}
}
