package aggregate

import "math"

// optimizer is the server's step from the base x, given d, the updates' mean minus x. The formulas
// are Flower's, and for diloco those of torch.optim.SGD(nesterov=True). State starts at zero.
//
// Every product that feeds a sum is wrapped in float64(), or arm64 would fuse the two and round
// differently. gonum's AddScaled has that same fault, and so is not used.
type optimizer struct {
	moments []string // names of its state's parts
	// apply turns each d into the new x, and updates the moments.
	apply func(d, x []float64, moments [2][]float64)
}

// newOptimizer returns nil for a strategy without state.
func newOptimizer(s Strategy, step int) *optimizer {
	switch s.Name {
	case fedAvgM:
		return &optimizer{[]string{"u"}, s.momentum}
	case diLoCo:
		return &optimizer{[]string{"u"}, s.nesterov}
	case fedAdagrad:
		return &optimizer{[]string{"v"}, s.adagrad}
	case fedYogi:
		return &optimizer{[]string{"m", "v"}, s.yogi}
	case fedAdam:
		t := max(step, 1) + 1 // Flower's bias correction is one step ahead
		s.LR = s.LR * math.Sqrt(1-power(s.Beta2, t)) / (1 - power(s.Beta1, t))
		return &optimizer{[]string{"m", "v"}, s.adam}
	}
	return nil
}

// power stands in for math.Pow, which promises no particular last bit.
func power(x float64, n int) float64 {
	result := 1.0
	for ; n > 0; n, x = n/2, float64(x*x) {
		if n%2 == 1 {
			result = float64(result * x)
		}
	}
	return result
}

func (s Strategy) momentum(d, x []float64, moments [2][]float64) {
	u := moments[0]
	for i := range d {
		u[i] = float64(s.Momentum*u[i]) + d[i]
		d[i] = x[i] + float64(s.LR*u[i])
	}
}

func (s Strategy) nesterov(d, x []float64, moments [2][]float64) {
	u := moments[0]
	for i := range d {
		u[i] = float64(s.Momentum*u[i]) + d[i]
		d[i] = x[i] + float64(s.LR*(d[i]+float64(s.Momentum*u[i])))
	}
}

func (s Strategy) adagrad(d, x []float64, moments [2][]float64) {
	v := moments[0]
	for i := range d {
		v[i] += float64(d[i] * d[i])
		d[i] = x[i] + s.LR*d[i]/(math.Sqrt(v[i])+s.Tau)
	}
}

func (s Strategy) adam(d, x []float64, moments [2][]float64) {
	m, v := moments[0], moments[1]
	for i := range d {
		m[i] = float64(s.Beta1*m[i]) + float64((1-s.Beta1)*d[i])
		v[i] = float64(s.Beta2*v[i]) + float64((1-s.Beta2)*(d[i]*d[i]))
		d[i] = x[i] + s.LR*m[i]/(math.Sqrt(v[i])+s.Tau)
	}
}

func (s Strategy) yogi(d, x []float64, moments [2][]float64) {
	m, v := moments[0], moments[1]
	for i := range d {
		m[i] = float64(s.Beta1*m[i]) + float64((1-s.Beta1)*d[i])
		if square := float64(d[i] * d[i]); v[i] != square {
			v[i] -= math.Copysign(float64((1-s.Beta2)*square), v[i]-square)
		}
		d[i] = x[i] + s.LR*m[i]/(math.Sqrt(v[i])+s.Tau)
	}
}
