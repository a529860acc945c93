package aggregate

import (
	"math"
	"slices"
	"strings"
	"testing"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/stat"
	"gonum.org/v1/gonum/stat/distuv"

	"github.com/fedsub/fedsub/aggregate/internal/parallel"
	"github.com/fedsub/fedsub/aggregate/weights"
)

func private(p Privacy, base string, updates ...string) Request {
	p.Secret = []byte("a secret for the tests")
	r := Request{Base: base, BaseDigest: withDigest(base, 0).Digest, Privacy: &p, Step: 1}
	for i, path := range updates {
		r.Inputs = append(r.Inputs, withDigest(path, 1+1000*int64(i)))
	}
	return r
}

func TestOneExtremeClientMovesTheModelByItsClipAtMost(t *testing.T) {
	model := func(w, mean, count float64) string {
		return saveAs(t, weights.Torch, vector("w", weights.F64, w, math.Inf(-1)), vector("bn.running_mean", weights.F64, mean), vector("bn.num_batches_tracked", weights.I64, count))
	}
	p, base, usual := Privacy{Clip: 5, Expected: 4}, model(10, 20, 7), model(11, 22, 8)
	wantChange := func(r Request, w, mean float64) {
		t.Helper()
		got := average(t, r)
		if math.Abs(got["w"][0]-10-w) > 1e-12 || math.Abs(got["bn.running_mean"][0]-20-mean) > 1e-12 || got["bn.num_batches_tracked"][0] != 7 {
			t.Errorf("got %v, want changes of %v and %v", got, w, mean)
		}
	}
	wantChange(private(p, base), 0, 0)
	wantChange(private(p, base, usual), 1.0/4, 2.0/4)
	wantChange(private(p, base, usual, model(3e30, 4e30, 1e15)), (1.0+3)/4, (2.0+4)/4)
	wantChange(private(p, base, usual, model(10, -1e30, 7)), 1.0/4, (2.0-5)/4)

	withOptimizer := private(p, base, usual)
	withOptimizer.Strategy = Strategy{Name: fedAvgM, LR: 2}
	wantChange(withOptimizer, 2.0/4, 2.0/4)
}

func constant(x float64) []weights.Array {
	values := slices.Repeat([]float64{x}, 600_000)
	return []weights.Array{vector("w", weights.F64, values...), vector("bn.running_mean", weights.F32, values[:100_000]...), vector("bn.running_var", weights.F32, values[:1000]...)}
}

func TestNoiseIsGaussianOfTheRightScale(t *testing.T) {
	base := save(t, constant(0.5)...)
	const deviation = 3 * 2.0 / 8
	got := average(t, private(Privacy{Clip: 2, Noise: 3, Expected: 8}, base, base, base))
	for _, name := range []string{"w", "bn.running_mean"} {
		values := got[name]
		n := float64(len(values))
		mean, spread := stat.MeanStdDev(values, nil)
		if math.Abs(mean-0.5) > 4*deviation/math.Sqrt(n) || math.Abs(spread/deviation-1) > 4/math.Sqrt(2*n) {
			t.Errorf("%s has the mean %v and the deviation %v", name, mean, spread)
		}
		var gap float64 // Kolmogorov and Smirnov's
		for i, x := range slices.Sorted(slices.Values(values)) {
			gap = max(gap, math.Abs(distuv.Normal{Mu: 0.5, Sigma: deviation}.CDF(x)-float64(i)/n))
		}
		if gap > 2/math.Sqrt(n) {
			t.Errorf("%s is %v from a normal distribution", name, gap)
		}
	}
	for _, lag := range []int{1, stripValues, weights.BlockSize / 8} {
		if r := stat.Correlation(got["w"][:70_000], got["w"][lag:][:70_000], nil); math.Abs(r) > 0.02 {
			t.Errorf("values %d apart have the correlation %v", lag, r)
		}
	}
	if distinct := len(slices.Compact(slices.Sorted(slices.Values(got["w"])))); distinct < 599_990 {
		t.Errorf("only %d values differ", distinct)
	}
	if least := floats.Min(got["bn.running_var"]); least != 0 {
		t.Errorf("the least variance is %v", least)
	}
}

func TestNoiseIsTheSameOnlyForTheSameUpdates(t *testing.T) {
	defer func() { parallel.Pretend = 0 }()
	base, update := save(t, constant(0)...), saveAs(t, weights.Torch, constant(1e-9)...)
	p := Privacy{Clip: 1, Noise: 1, Expected: 2}
	r := private(p, base, update)
	first, expected := run(t, r)
	for _, parallel.Pretend = range []int{1, 64} {
		_, alone := run(t, r)
		if shared := must(share(t, staged(t, r), 2)); !alone.Digest.Equal(expected.Digest) || !shared.Digest.Equal(expected.Digest) {
			t.Errorf("%d cores give other noise", parallel.Pretend)
		}
	}
	if _, alone := run(t, private(p, base)); !must(share(t, staged(t, private(p, base)), 2)).Digest.Equal(alone.Digest) {
		t.Error("parts give other noise where there is no update")
	}
	otherSecret, otherStep := private(p, base, update), private(p, base, update)
	otherSecret.Privacy.Secret, otherStep.Step = []byte("another secret for the tests"), 2
	noise := load(t, first.Output)["w"]
	for name, other := range map[string]Request{
		"secret": otherSecret, "step": otherStep, "update": private(p, base, base), "number of updates": private(p, base, update, update),
	} {
		if c := stat.Correlation(noise, average(t, other)["w"], nil); math.Abs(c) > 0.01 || must(other.NoiseID()) == must(r.NoiseID()) {
			t.Errorf("with another %s, the noise has the correlation %v", name, c)
		}
	}
}

func TestWhatWouldVoidPrivacyIsRefused(t *testing.T) {
	base := save(t, abc(1)...)
	for words, change := range map[string]func(r *Request){
		"must be above 0":   func(r *Request) { r.Privacy.Clip = 0 },
		"noise must be":     func(r *Request) { r.Privacy.Noise = math.NaN() },
		"random bytes":      func(r *Request) { r.Privacy.Secret = nil },
		"digests":           func(r *Request) { r.Inputs[0].Digest = nil },
		"late":              func(r *Request) { r.Inputs[0].Base = "older" },
		"what median does":  func(r *Request) { r.Strategy.Name = median },
		"what krum does":    func(r *Request) { r.Strategy = must(DefaultStrategy(krum)) },
		"a clip of its own": func(r *Request) { r.Strategy.Clip = 1 },
	} {
		r := private(Privacy{Clip: 1, Noise: 1, Expected: 1}, base, base)
		change(&r)
		if err := refuse(t, r); !strings.Contains(err.Error(), words) {
			t.Errorf("%q does not say %q", err, words)
		}
	}
}
