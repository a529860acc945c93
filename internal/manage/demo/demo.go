// Package demo is a small federated workload that needs nothing installed. Four workers, each of
// which knows only five of the ten digits, train one network that reads them all.
//
// It has no special access: it is a per-round command like any user's.
package demo

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
)

const specText = `name: demo
count: 4
command: [%[1]s, demo-worker, train]
resources: {cpus: 1}
federate:
  rounds: 40
  evaluate:
    command: [%[1]s, demo-worker, evaluate]
    every: 5
`

// Spec returns the demo's spec, whose commands call the fedsub binary at exe.
func Spec(exe string) []byte {
	return fmt.Appendf(nil, specText, strconv.QuoteToASCII(exe)) // YAML has the same escapes as Go
}

type result struct {
	Samples int                `json:"samples"`
	Metrics map[string]float64 `json:"metrics"`
}

// Worker does the one task that the variables describe. The mode is "train" or "evaluate".
func Worker(mode string, getenv func(string) string) error {
	switch mode {
	case "train":
		return train(getenv)
	case "evaluate":
		return evaluate(getenv)
	}
	return fmt.Errorf("unknown mode %q: use train or evaluate", mode)
}

func train(getenv func(string) string) error {
	params, output := getenv("FEDSUB_PARAMS"), getenv("FEDSUB_OUTPUT")
	if output == "" {
		return errors.New("FEDSUB_OUTPUT is not set: start this command with fedsub demo")
	}
	seed, err := number(getenv, "FEDSUB_SEED")
	if err != nil {
		return err
	}
	client, err := number(getenv, "FEDSUB_CLIENT")
	if err != nil {
		return err
	}
	random := rand.New(rand.NewPCG(seed, client))
	model := newNetwork(random)
	if params == "" { // round 0
		return model.save(output)
	}
	if err := model.load(params); err != nil {
		return err
	}
	data, err := loadDigits()
	if err != nil {
		return err
	}
	own := shard(data.training, int(client%uint64(len(shardLabels))))
	loss := model.train(own, random)
	if err := model.save(output); err != nil {
		return err
	}
	return report(getenv, len(own), "loss", loss)
}

func evaluate(getenv func(string) string) error {
	params := getenv("FEDSUB_PARAMS")
	if params == "" {
		return errors.New("FEDSUB_PARAMS is not set: start this command with fedsub demo")
	}
	model := newNetwork(rand.New(rand.NewPCG(0, 0)))
	if err := model.load(params); err != nil {
		return err
	}
	data, err := loadDigits()
	if err != nil {
		return err
	}
	return report(getenv, len(data.heldOut), "accuracy", model.accuracy(data.heldOut))
}

// number reads a variable, which counts as 0 if unset.
func number(getenv func(string) string, name string) (uint64, error) {
	text := getenv(name)
	if text == "" {
		return 0, nil
	}
	value, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%s is %q, not a whole number from 0 up", name, text)
	}
	return value, nil
}

// report writes one metric to the result file and the log.
func report(getenv func(string) string, samples int, metric string, value float64) error {
	if round := getenv("FEDSUB_ROUND"); round != "" {
		fmt.Printf("round %s: %s %.4f on %d digits\n", round, metric, value, samples)
	}
	path := getenv("FEDSUB_RESULT")
	if path == "" {
		return nil
	}
	text, err := json.Marshal(result{samples, map[string]float64{metric: value}})
	if err != nil {
		return err
	}
	return os.WriteFile(path, text, 0o666)
}
