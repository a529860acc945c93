package demo

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"

	"github.com/fedsub/fedsub/aggregate/weights"
)

const (
	hiddenUnits  = 128
	epochs       = 3
	batchSize    = 16
	learningRate = 0.2
)

// layer is fully connected, laid out as torch.nn.Linear is.
type layer struct {
	name   string
	weight *mat.Dense // outputs by inputs
	bias   []float64
}

func newLayer(name string, inputs, outputs int, random *rand.Rand) layer {
	values := make([]float64, inputs*outputs)
	for i := range values {
		values[i] = random.NormFloat64() / math.Sqrt(float64(inputs))
	}
	return layer{name, mat.NewDense(outputs, inputs, values), make([]float64, outputs)}
}

// forward takes and returns one example a row.
func (l layer) forward(in *mat.Dense) *mat.Dense {
	var out mat.Dense
	out.Mul(in, l.weight.T())
	for row := range out.RawMatrix().Rows {
		floats.Add(out.RawRowView(row), l.bias)
	}
	return &out
}

// descend takes one step against the loss's gradient by the layer's output.
func (l layer) descend(in, gradient *mat.Dense) {
	var step mat.Dense
	step.Mul(gradient.T(), in)
	floats.AddScaled(l.weight.RawMatrix().Data, -learningRate, step.RawMatrix().Data)
	for row := range gradient.RawMatrix().Rows {
		floats.AddScaled(l.bias, -learningRate, gradient.RawRowView(row))
	}
}

// network is a perceptron with one hidden layer of rectifiers.
type network struct{ hidden, output layer }

func newNetwork(random *rand.Rand) network {
	return network{newLayer("hidden", pixels, hiddenUnits, random), newLayer("output", hiddenUnits, classes, random)}
}

func (n network) forward(batch []digit) (images, hidden, scores *mat.Dense) {
	images = mat.NewDense(len(batch), pixels, nil)
	for row := range batch {
		images.SetRow(row, batch[row].image[:])
	}
	hidden = n.hidden.forward(images)
	units := hidden.RawMatrix().Data
	for i, v := range units {
		units[i] = max(v, 0)
	}
	return images, hidden, n.output.forward(hidden)
}

// train runs stochastic gradient descent and returns the mean cross-entropy. It shuffles digits.
func (n network) train(digits []digit, random *rand.Rand) (loss float64) {
	for range epochs {
		random.Shuffle(len(digits), func(i, j int) { digits[i], digits[j] = digits[j], digits[i] })
		for batch := range slices.Chunk(digits, batchSize) {
			loss += n.step(batch)
		}
	}
	return loss / float64(epochs*len(digits))
}

// step returns the batch's summed loss.
func (n network) step(batch []digit) (loss float64) {
	images, hidden, gradient := n.forward(batch)
	for row, d := range batch {
		scores := gradient.RawRowView(row)
		total := floats.LogSumExp(scores)
		loss += total - scores[d.label]
		for class, score := range scores {
			scores[class] = math.Exp(score-total) / batchSize
		}
		scores[d.label] -= 1.0 / batchSize
	}
	var back mat.Dense
	back.Mul(gradient, n.output.weight)
	blame := back.RawMatrix().Data
	for i, v := range hidden.RawMatrix().Data {
		if v == 0 {
			blame[i] = 0
		}
	}
	n.output.descend(hidden, gradient)
	n.hidden.descend(images, &back)
	return loss
}

func (n network) accuracy(digits []digit) float64 {
	_, _, scores := n.forward(digits)
	right := 0
	for row, d := range digits {
		if floats.MaxIdx(scores.RawRowView(row)) == d.label {
			right++
		}
	}
	return float64(right) / float64(len(digits))
}

// arrays share their values with the network.
func (n network) arrays() (arrays []weights.Array) {
	for _, l := range []layer{n.hidden, n.output} {
		w := l.weight.RawMatrix()
		arrays = append(arrays,
			weights.Array{Name: l.name + ".weight", DType: weights.F32, Shape: []int{w.Rows, w.Cols}, Values: w.Data},
			weights.Array{Name: l.name + ".bias", DType: weights.F32, Shape: []int{w.Rows}, Values: l.bias})
	}
	return arrays
}

func (n network) load(path string) error {
	file, err := weights.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	for _, array := range n.arrays() {
		fits := func(t weights.Tensor) bool { return t.Name == array.Name && slices.Equal(t.Shape, array.Shape) }
		if !slices.ContainsFunc(file.Tensors(), fits) {
			return fmt.Errorf("%s is not the demo's model: it has no %s of shape %v", path, array.Name, array.Shape)
		}
		values, err := file.Values(array.Name)
		if err != nil {
			return err
		}
		copy(array.Values, values)
	}
	return nil
}

func (n network) save(path string) error {
	format, err := weights.FormatOf(path)
	if err != nil {
		return err
	}
	return weights.Write(path, format, n.arrays())
}
