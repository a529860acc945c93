package aggregate

import (
	"math"
	"math/rand/v2"
	"slices"
	"sort"
	"testing"

	"github.com/fedsub/fedsub/aggregate/weights"
)

func TestKrumChoosesTheMostCentralUpdates(t *testing.T) {
	model := func(w, buffer float64) string {
		return saveAs(t, weights.Torch, vector("w", weights.F32, w, math.Inf(-1)), vector("bn.running_mean", weights.F32, buffer), vector("n", weights.I64, w))
	}
	// With two neighbours each, the scores are 12004 at least, 1+9, 1+4, 4+9 and 20000 at least.
	inputs := equally(model(90, 0), model(1, 0), model(2, 0), model(4, 0), model(2, 100))
	inputs[0].Weight, inputs[1].Weight = 1000, 7
	for _, c := range []struct {
		selected int
		w, n     float64
		leftOut  []int
	}{{1, 2, 2, []int{0, 1, 3, 4}}, {2, 1.5, 2, []int{0, 3, 4}}, {4, 24.25, 24, []int{4}}, {9, 19.8, 20, nil}} {
		for _, base := range []string{"", model(0, 0)} {
			r, result := run(t, Request{Base: base, Inputs: inputs, Strategy: Strategy{Name: krum, Faulty: 1, Select: c.selected}})
			got := load(t, r.Output)
			if !slices.Equal(result.LeftOut, c.leftOut) || got["w"][0] != float64(float32(c.w)) || !math.IsInf(got["w"][1], -1) || got["n"][0] != c.n {
				t.Errorf("select %d: got %v without %v", c.selected, got, result.LeftOut)
			}
		}
	}
}

func TestKrumMatchesAPlainLoop(t *testing.T) {
	const n, faulty, selected, length = 11, 3, 4, 40_003
	r := rand.New(rand.NewPCG(1, 2))
	var inputs []Input
	var all [][]float64
	for i := range n {
		a := random(uint64(i), "w", weights.F64, length)
		for k, spread := 0, 1+r.Float64()/20; k < length; k++ {
			a.Values[k] *= spread
		}
		inputs, all = append(inputs, withDigest(saveAs(t, formats[i%3], a), 1+int64(i))), append(all, a.Values)
	}
	scores, order := make([]float64, n), make([]int, n)
	for a := range all {
		distances := make([]float64, n)
		for b := range all {
			for k := range length {
				difference := all[a][k] - all[b][k]
				distances[b] += difference * difference
			}
		}
		slices.Sort(distances)
		for _, distance := range distances[1 : 1+n-faulty-2] {
			scores[a] += distance
		}
		order[a] = a
	}
	sort.Slice(order, func(a, b int) bool { return scores[order[a]] < scores[order[b]] })
	mean := make([]float64, length)
	for _, a := range order[:selected] {
		for k := range mean {
			mean[k] += all[a][k] / selected
		}
	}
	request := Request{Inputs: inputs, Strategy: Strategy{Name: krum, Faulty: faulty, Select: selected}}
	want(t, average(t, request), values{"w": mean}, 1e-12)

	leftOut := order[n-1]
	flipBit(t, inputs[leftOut].Path, 100_000)
	wantFault(t, refuse(t, request), leftOut, "", ErrDigest.Error())
}

func TestKrumLeavesOutAnUpdateWhoseDistanceOverflows(t *testing.T) {
	model := func(x float64) string { return save(t, vector("w", weights.F64, x)) }
	inputs := equally(model(1e308), model(1e308), model(1), model(2), model(3), model(4), model(5))
	want(t, average(t, Request{Base: model(0), Inputs: inputs, Strategy: Strategy{Name: krum, Faulty: 2, Select: 3}}), values{"w": {3}}, 0)
}
