package aggregate

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"path"
	"slices"
	"strings"
)

// Strategy is a server's rule for turning a round's updates into the next model. Start from
// DefaultStrategy: a zero field means zero, not the default. A strategy ignores the fields that it
// does not use. The zero Strategy is fedavg.
type Strategy struct {
	Name     string
	LR       float64 // server learning rate
	Momentum float64 // fedavgm and diloco
	Beta1    float64 // fedadam and fedyogi
	Beta2    float64 // fedadam and fedyogi
	Tau      float64 // fedadam, fedyogi and fedadagrad
	Trim     float64 // trimmed_mean: the share of updates dropped at each end
	Faulty   int     // krum: how many updates may be bad
	Select   int     // krum: how many it averages; above 1 it is multi-Krum

	// Clip, if positive, shrinks each update whose L2 distance from Request.Base is larger.
	Clip float64

	// Buffers are globs (as in path.Match, but * also matches a slash) of tensors that are averaged
	// and kept out of the optimizer and of clipping. Tensors that are not floating-point, and those
	// named running_mean, running_var or num_batches_tracked, always are.
	Buffers []string
}

const (
	fedAvg      = "fedavg"
	fedAvgM     = "fedavgm"
	fedAdam     = "fedadam"
	fedYogi     = "fedyogi"
	fedAdagrad  = "fedadagrad"
	diLoCo      = "diloco"
	median      = "median"
	trimmedMean = "trimmed_mean"
	krum        = "krum"
)

// defaults are Flower's, and OpenDiLoCo's for diloco. Flower's fedavgm has no momentum by default,
// which makes it fedavg; 0.9 is the value in Flower's own experiments.
var defaults = []Strategy{
	{Name: fedAvg},
	{Name: fedAvgM, LR: 1, Momentum: 0.9},
	{Name: fedAdam, LR: 0.1, Beta1: 0.9, Beta2: 0.99, Tau: 1e-3},
	{Name: fedYogi, LR: 0.01, Beta1: 0.9, Beta2: 0.99, Tau: 1e-3},
	{Name: fedAdagrad, LR: 0.1, Tau: 1e-3},
	{Name: diLoCo, LR: 0.7, Momentum: 0.9},
	{Name: median},
	{Name: trimmedMean, Trim: 0.2},
	{Name: krum, Faulty: 1, Select: 1},
}

// Strategies returns the names of all strategies.
func Strategies() []string {
	names := make([]string, len(defaults))
	for i, s := range defaults {
		names[i] = s.Name
	}
	return names
}

// DefaultStrategy returns the named strategy with its defaults. The numbers that it uses, Clip
// apart, are exactly those that are not zero. The empty name is fedavg.
func DefaultStrategy(name string) (Strategy, error) {
	i := slices.IndexFunc(defaults, func(s Strategy) bool { return s.Name == cmp.Or(name, fedAvg) })
	if i < 0 {
		return Strategy{}, fmt.Errorf("unknown strategy %q; use one of %s", name, strings.Join(Strategies(), ", "))
	}
	return defaults[i], nil
}

// Validate reports, on one line, every setting that the strategy cannot work with.
func (s Strategy) Validate() error {
	uses, err := DefaultStrategy(s.Name)
	if err != nil {
		return err
	}
	var problems []string
	check := func(used bool, name string, value float64, ok bool, want string) {
		if used && (!ok || math.IsInf(value, 0)) {
			problems = append(problems, fmt.Sprintf("%s must be %s, got %v", name, want, value))
		}
	}
	const share = "at least 0 and below 1"
	check(uses.LR != 0, "lr", s.LR, s.LR > 0, "above 0")
	check(uses.Momentum != 0, "momentum", s.Momentum, s.Momentum >= 0 && s.Momentum < 1, share)
	check(uses.Beta1 != 0, "beta1", s.Beta1, s.Beta1 >= 0 && s.Beta1 < 1, share)
	check(uses.Beta2 != 0, "beta2", s.Beta2, s.Beta2 >= 0 && s.Beta2 < 1, share)
	check(uses.Tau != 0, "tau", s.Tau, s.Tau > 0, "above 0")
	check(uses.Trim != 0, "trim", s.Trim, s.Trim >= 0 && s.Trim < 0.5, "at least 0 and below 0.5")
	check(uses.Faulty != 0, "faulty", float64(s.Faulty), s.Faulty >= 0, "0 or above")
	check(uses.Select != 0, "select", float64(s.Select), s.Select > 0, "1 or above")
	check(true, "clip", s.Clip, s.Clip >= 0, "0 (off) or above")
	for _, glob := range s.Buffers {
		if _, err := path.Match(glob, ""); err != nil {
			problems = append(problems, fmt.Sprintf("buffers: %q is not a valid glob", glob))
		}
	}
	if len(problems) > 0 {
		return errors.New(strings.Join(problems, "; "))
	}
	return nil
}

// ranks reports whether the strategy sorts the updates at each value, and ignores their weights.
func (s Strategy) ranks() bool { return s.Name == median || s.Name == trimmedMean }

// dropped returns how many of n sorted values are left out at each end.
func (s Strategy) dropped(n int) int {
	most := (n - 1) / 2
	if s.Name == median {
		return most
	}
	return min(int(s.Trim*float64(n)), most)
}

// isBuffer reports whether a tensor is a statistic, not a learned weight. A momentum step can drive
// running_var negative.
func (s Strategy) isBuffer(name string) bool {
	switch lastPart(name) {
	case "running_mean", runningVariance, "num_batches_tracked":
		return true
	}
	return slices.ContainsFunc(s.Buffers, func(glob string) bool { return matches(glob, name) || matches(glob, bare(name)) })
}

const runningVariance = "running_var"

// lastPart returns what a tensor is called within its layer.
func lastPart(name string) string { return name[strings.LastIndexAny(name, "./")+1:] }

func matches(glob, name string) bool {
	flat := func(text string) string { return strings.ReplaceAll(text, "/", "\x00") }
	ok, _ := path.Match(flat(glob), flat(name))
	return ok
}
