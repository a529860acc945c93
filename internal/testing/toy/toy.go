// Package toy is a federated workload whose result is known exactly, for tests of whole runs.
//
// A client halves the model and adds (client+1)*(round+i) to value i. It reports client+1 samples,
// and the round as its loss. Every figure that matters to a round so shows in the final model.
package toy

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"

	"github.com/fedsub/fedsub/aggregate/weights"
)

// Size is the number of values in the model, unless TOY_SIZE says otherwise.
const Size = 8

// Train returns a client's update.
func Train(model []float64, round, client int) []float64 {
	out := make([]float64, len(model))
	for i, value := range model {
		out[i] = float64(float32(value/2 + float64((client+1)*(round+i%Size))))
	}
	return out
}

// Expect returns the model after rounds in which these clients took part.
func Expect(rounds ...[]int) []float64 {
	model := make([]float64, Size)
	for r, clients := range rounds {
		sums, samples := make([]float64, Size), 0.0
		for _, client := range clients {
			for i, value := range Train(model, r+1, client) {
				sums[i] += float64(client+1) * value
			}
			samples += float64(client + 1)
		}
		for i := range model {
			model[i] = float64(float32(sums[i] / samples))
		}
	}
	return model
}

// Everyone describes, for Expect, rounds in which every client took part.
func Everyone(clients, rounds int) [][]int {
	all := make([][]int, rounds)
	for r := range all {
		for client := range clients {
			all[r] = append(all[r], client)
		}
	}
	return all
}

// Read returns a model's values.
func Read(path string) ([]float64, error) {
	f, err := weights.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.Values("w")
}

// Work does the task that the environment describes. The shell lines in TOY_BEFORE and TOY_AFTER
// run around it, and their failure is the worker's. As an evaluator it scores the first value.
func Work() error {
	if err := hook("TOY_BEFORE"); err != nil {
		return err
	}
	round, _ := strconv.Atoi(os.Getenv("FEDSUB_ROUND"))
	client, _ := strconv.Atoi(os.Getenv("FEDSUB_CLIENT"))
	size, err := strconv.Atoi(os.Getenv("TOY_SIZE"))
	if err != nil {
		size = Size
	}
	model := make([]float64, size)
	if path := os.Getenv("FEDSUB_PARAMS"); path != "" {
		model, err = Read(path)
		if err != nil {
			return err
		}
	}
	result := fmt.Sprintf(`{"metrics": {"first": %g}}`, model[0])
	if path := os.Getenv("FEDSUB_OUTPUT"); path != "" {
		if round > 0 {
			model = Train(model, round, client)
		}
		array := weights.Array{Name: "w", DType: weights.F32, Shape: []int{len(model)}, Values: model}
		if err := weights.Write(path, weights.Safetensors, []weights.Array{array}); err != nil {
			return err
		}
		result = fmt.Sprintf(`{"samples": %d, "metrics": {"loss": %d}}`, client+1, round)
	}
	fmt.Printf("round %d client %d\n", round, client)
	if err := os.WriteFile(os.Getenv("FEDSUB_RESULT"), []byte(result), 0o600); err != nil {
		return err
	}
	return hook("TOY_AFTER")
}

func hook(variable string) error {
	if os.Getenv(variable) == "" {
		return nil
	}
	cmd := exec.Command("/bin/sh", "-c", os.Getenv(variable))
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	return cmd.Run()
}
