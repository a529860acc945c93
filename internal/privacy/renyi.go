package privacy

import (
	"math"

	"gonum.org/v1/gonum/floats"
)

// orders are those at which the Rényi divergence is taken. Each gives a bound, and the best one counts.
// The high ones matter only for an ε well below 1.
var orders = func() (all []float64) {
	for tenths := 11; tenths < 110; tenths++ {
		all = append(all, float64(tenths)/10)
	}
	for order := 11; order < 64; order++ {
		all = append(all, float64(order))
	}
	return append(all, 64, 96, 128, 192, 256, 512, 1024)
}()

// toEpsilon is the conversion of Balle et al., "Hypothesis testing interpretations and Rényi differential privacy".
func toEpsilon(divergence, order, delta float64) float64 {
	return divergence + math.Log1p(-1/order) - (math.Log(delta)+math.Log(order))/(order-1)
}

// divergence is the Rényi divergence of one round with a client from the same round without it. With
// q for Fraction and σ for Noise, Mironov, Talwar and Zhang give it for the sampled Gaussian mechanism as
//
//	log E[(1 - q + q·exp((2z - 1) / 2σ²))^order] / (order - 1), where z is normal with deviation σ.
func (m Mechanism) divergence(order float64) float64 {
	const (
		tailDeviations = 12 // the integrand is nothing so far below 0 and above the order
		mostPoints     = 10_000
	)
	variance := m.Noise * m.Noise
	// The integrand is smooth and its nearest singularity is πσ² off the real line. So at this step,
	// the trapezoid rule is as exact as float64.
	step := min(m.Noise, variance) / 2
	from := -tailDeviations * m.Noise
	points := (order - 2*from) / step
	if m.Fraction == 1 || points > mostPoints {
		return order / (2 * variance) // without sampling, which never makes it larger
	}
	logAbsent, logDrawn := math.Log1p(-m.Fraction), math.Log(m.Fraction)
	logTerms := make([]float64, int(points)+1)
	for i := range logTerms {
		z := from + float64(i)*step
		logRatio := logSum(logAbsent, logDrawn+(2*z-1)/(2*variance))
		logTerms[i] = order*logRatio - z*z/(2*variance)
	}
	logMean := floats.LogSumExp(logTerms) + math.Log(step/(m.Noise*math.Sqrt(2*math.Pi)))
	return max(logMean, 0) / (order - 1)
}

// logSum returns log(exp(a) + exp(b)).
func logSum(a, b float64) float64 { return max(a, b) + math.Log1p(math.Exp(-math.Abs(a-b))) }
