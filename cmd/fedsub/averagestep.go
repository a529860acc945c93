package main

import (
	"encoding/json"
	"fmt"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/aggregate"
	"github.com/fedsub/fedsub/aggregate/weights"
)

// fedsub.py's step.average runs this, with a JSON list of weights as its input.
var _ = register(&cli.Command{Name: "average-step", Hidden: true, ArgsUsage: "OUT", Action: averageStep})

func averageStep(c *cli.Context) error {
	var shares []int64
	if err := json.NewDecoder(c.App.Reader).Decode(&shares); err != nil {
		return fmt.Errorf("read the weights: %w", err)
	}
	var updates []struct {
		Path string `json:"path"`
	}
	listing, err := os.ReadFile(os.Getenv("FEDSUB_UPDATES"))
	if err == nil {
		err = json.Unmarshal(listing, &updates)
	}
	if err != nil {
		return fmt.Errorf("read $FEDSUB_UPDATES: %w", err)
	}
	if len(shares) != len(updates) {
		return fmt.Errorf("there are %d weights for %d updates", len(shares), len(updates))
	}
	request := aggregate.Request{Base: os.Getenv("FEDSUB_PARAMS"), Output: c.Args().First(), Format: weights.Safetensors, Step: 1}
	for i, update := range updates {
		request.Inputs = append(request.Inputs, aggregate.Input{Path: update.Path, Weight: shares[i]})
	}
	_, err = aggregate.Run(c.Context, request)
	return err
}
