package rig

import (
	"fmt"
	"path/filepath"

	"github.com/fedsub/fedsub/aggregate"
	"github.com/fedsub/fedsub/aggregate/weights"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/toy"
)

// Replay does a toy run with async again, by its journal alone, and compares the model's bytes.
func (r *Rig) Replay(s *view.Status) {
	r.T.Helper()
	dir, size := r.T.TempDir(), toy.Size
	if got, err := toy.Read(s.Model); err == nil {
		size = len(got)
	}
	write := func(name string, values []float64) string {
		path := filepath.Join(dir, name)
		Must(r.T, weights.Write(path, weights.Safetensors, []weights.Array{{Name: "w", DType: weights.F32, Shape: []int{size}, Values: values}}))
		return path
	}
	models, state := []string{write("model0", make([]float64, size))}, ""
	for _, round := range r.Records(s.ID, "round") {
		request := aggregate.Request{
			Base: models[round.Round-1], State: state, Strategy: aggregate.Strategy(s.Spec.Federate.Strategy), Step: round.Round, MasterWeights: true,
			Output: filepath.Join(dir, fmt.Sprint("model", round.Round)), OutputState: filepath.Join(dir, fmt.Sprint("state", round.Round)),
		}
		for i, part := range round.Clients {
			began := round.Round - 1 - part.Late.Staleness
			base, err := toy.Read(models[began])
			Must(r.T, err)
			update := write(fmt.Sprint("update", round.Round, ".", i), toy.Train(base, began+1, part.Client))
			request.Inputs = append(request.Inputs, aggregate.Input{Path: update, Weight: part.Late.Weight, Base: models[began]})
		}
		result, err := aggregate.Run(r.T.Context(), request)
		Must(r.T, err)
		models = append(models, request.Output)
		if result.StateDigest != nil {
			state = request.OutputState
		}
	}
	if r.Read(models[len(models)-1]) != r.Read(s.Model) {
		r.T.Errorf("the journal's %d rounds give another model than the run's", len(models)-1)
	}
}
