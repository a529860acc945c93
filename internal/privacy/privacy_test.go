package privacy

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"slices"
	"testing"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/stat"
	"gonum.org/v1/gonum/stat/combin"
)

func TestEpsilonAgreesWithOpacus(t *testing.T) {
	var reference struct {
		Cases []struct {
			Spending
			Delta float64
			Renyi float64 `json:"rdp_epsilon"`
			Exact float64 `json:"exact_epsilon"`
		}
	}
	data, err := os.ReadFile("testdata/epsilon.json")
	if err != nil || json.Unmarshal(data, &reference) != nil || len(reference.Cases) != 8 {
		t.Fatalf("%d cases: %v", len(reference.Cases), err)
	}
	for _, c := range reference.Cases {
		got := Account{c.Spending}.Epsilon(c.Delta)
		t.Logf("%v: %.4f beside %.4f", c.Spending, got, c.Renyi)
		// Where the exact value is not known, only the Rényi one shows an ε that is too low.
		if got < c.Exact || math.Abs(got/c.Renyi-1) > 0.001 {
			t.Errorf("%+v gives %v", c, got)
		}
	}
}

// At a whole order the divergence is a finite sum.
func TestDivergenceEqualsItsBinomialSum(t *testing.T) {
	for _, q := range []float64{1e-4, 0.01, 0.3, 0.999} {
		for _, noise := range []float64{0.05, 0.3, 0.7, 1, 3, 50} {
			for _, order := range []float64{2, 5, 32, 256} {
				var terms []float64
				for k := 0.0; k <= order; k++ {
					terms = append(terms, combin.LogGeneralizedBinomial(order, k)+k*math.Log(q)+(order-k)*math.Log1p(-q)+(k*k-k)/(2*noise*noise))
				}
				want, got := floats.LogSumExp(terms)/(order-1), Mechanism{q, noise}.divergence(order)
				tolerance := 1e-13 + 1e-9*want
				mayBeUnsampled := noise < 0.3
				if got < want-tolerance || got > want+tolerance && !mayBeUnsampled {
					t.Errorf("fraction %v, noise %v, order %v: got %v, want %v", q, noise, order, got, want)
				}
			}
		}
	}
}

func TestAccountAddsMechanisms(t *testing.T) {
	// Without sampling, what adds up is 1/noise²: 16/16 + 12/4 = 4/1.
	before := Account{}.With(Mechanism{1, 4}, 10)
	mixed := before.With(Mechanism{1, 2}, 12).With(Mechanism{1, 4}, 6)
	want := Account{}.With(Mechanism{1, 1}, 4).Epsilon(1e-5)
	if got := mixed.Epsilon(1e-5); math.Abs(got-want) > 1e-9 || mixed.Rounds() != 28 || len(mixed) != 2 || before.Rounds() != 10 {
		t.Errorf("%v gives %v, want %v", mixed, got, want)
	}
}

func TestAffordable(t *testing.T) {
	m := Mechanism{0.1, 1} // 100 rounds cost 7.8993
	for _, c := range []struct {
		spent, wanted int
		most          float64
		want          int
	}{{0, 500, 7.9, 100}, {40, 500, 7.9, 60}, {0, 7, 7.9, 7}, {100, 5, 7.9, 0}, {0, 5, 0.1, 0}, {0, 500, 0, 500}} {
		if got := (Account{}).With(m, c.spent).Affordable(m, c.wanted, 1e-5, c.most); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestClientsAreDrawnIndependently(t *testing.T) {
	const clients, rounds, fraction = 40, 20_000, 0.1
	secret := Secret("one secret")
	sizes, times := make([]float64, rounds), make([]float64, clients)
	for round := range rounds {
		for _, client := range secret.Draw(round, clients, fraction) {
			sizes[round]++
			times[client]++
		}
	}
	// A draw of a fixed size would have no variance, and no empty round.
	mean, variance := stat.MeanVariance(sizes, nil)
	if math.Abs(mean-4) > 0.06 || math.Abs(variance-3.6) > 0.15 || floats.Min(sizes) != 0 {
		t.Errorf("rounds have the mean size %v with the variance %v", mean, variance)
	}
	if floats.Min(times) < 1830 || floats.Max(times) > 2170 {
		t.Errorf("clients are drawn from %v to %v times", floats.Min(times), floats.Max(times))
	}
	if slices.Equal(secret.Draw(1, 100, 0.5), secret.Derive("other").Draw(1, 100, 0.5)) || len(secret.Draw(1, 100, 1)) != 100 {
		t.Error("another secret draws the same, or a fraction of 1 leaves clients out")
	}
}

func TestDrawsNeverChange(t *testing.T) {
	if got := fmt.Sprint(Secret("one secret").Draw(3, 40, 0.1)); got != "[33 35]" {
		t.Errorf("live runs would now draw %s", got)
	}
}
