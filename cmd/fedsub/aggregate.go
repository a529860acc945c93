package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/big"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/aggregate"
	"github.com/fedsub/fedsub/aggregate/weights"
	"github.com/fedsub/fedsub/internal/sys"
)

var _ = register(&cli.Command{
	Name: "aggregate", Category: categoryFiles, Usage: "Average weight files into one", UsageText: "fedsub aggregate -o OUT [flags] IN...",
	Description: `Reads safetensors, torch.save, .npz and sharded indexes, and writes the format that OUT's
extension names. OUT is replaced only once the result is whole, so it may be an input too.

Examples:
  fedsub aggregate -o mean.safetensors a.safetensors b.pt c.npz
  fedsub aggregate -o mean.pt --weights 0.25,0.75 a.pt b.pt
  fedsub aggregate -o robust.pt --strategy trimmed_mean --trim 0.2 client*.pt`,
	Flags: []cli.Flag{
		&cli.StringFlag{Name: "output", Aliases: []string{"o"}, TakesFile: true, Usage: "the `FILE` to write: .safetensors, .pt or .npz"},
		&cli.StringFlag{Name: "weights", Usage: "a `LIST` with each input's weight, such as 1,2,5 or 0.25,0.75", DefaultText: "equal"},
		&cli.StringFlag{Name: "strategy", Value: "fedavg", Usage: "the `RULE`: fedavg, median, trimmed_mean or krum"},
		&cli.Float64Flag{Name: "trim", Usage: "for trimmed_mean, the `SHARE` of inputs to drop at each end", DefaultText: "0.2"},
		&cli.IntFlag{Name: "faulty", Usage: "for krum, the `NUMBER` of inputs that may be bad", DefaultText: "1, or 0 below 5 inputs"},
		&cli.IntFlag{Name: "select", Usage: "for krum, the `NUMBER` of inputs to average", DefaultText: "1"},
	},
	Action: func(c *cli.Context) error {
		request, err := aggregateRequest(c)
		if err != nil {
			return usageError(c, "%v", err)
		}
		err = aggregateInto(c.Context, c.String("output"), request)
		if err != nil && c.Err() != nil {
			return context.Cause(c.Context)
		}
		return err
	},
})

func aggregateRequest(c *cli.Context) (request aggregate.Request, err error) {
	if c.String("output") == "" {
		return request, errors.New("name the file to write, with -o")
	} else if c.NArg() == 0 {
		return request, errors.New("name the files to average")
	}
	request.Format, err = weights.FormatOf(c.String("output"))
	if err != nil {
		return request, err
	}
	name := c.String("strategy")
	switch {
	case name != "fedavg" && name != "median" && name != "trimmed_mean" && name != "krum":
		return request, fmt.Errorf("--strategy is fedavg, median, trimmed_mean or krum, not %q", name)
	case name != "fedavg" && c.IsSet("weights"):
		return request, fmt.Errorf("%s counts every input the same, so it takes no --weights", name)
	case name != "trimmed_mean" && c.IsSet("trim"):
		return request, errors.New("--trim goes with --strategy trimmed_mean")
	case name != "krum" && (c.IsSet("faulty") || c.IsSet("select")):
		return request, errors.New("--faulty and --select go with --strategy krum")
	}
	request.Strategy, err = aggregate.DefaultStrategy(name)
	if c.IsSet("trim") {
		request.Strategy.Trim = c.Float64("trim")
	}
	request.Strategy.Faulty = min(request.Strategy.Faulty, aggregate.MostFaulty(c.NArg()))
	if c.IsSet("faulty") {
		request.Strategy.Faulty = c.Int("faulty")
	}
	if c.IsSet("select") {
		request.Strategy.Select = c.Int("select")
	}
	if err := errors.Join(err, request.Strategy.Validate(), request.Strategy.ValidateFor(c.NArg())); err != nil {
		return request, err
	}
	list := c.String("weights")
	if !c.IsSet("weights") {
		list = "1" + strings.Repeat(",1", c.NArg()-1)
	}
	shares, err := wholeWeights(list)
	if err != nil {
		return request, err
	} else if len(shares) != c.NArg() {
		return request, fmt.Errorf("--weights lists %d for %d inputs; give one for each", len(shares), c.NArg())
	}
	for i, path := range c.Args().Slice() {
		request.Inputs = append(request.Inputs, aggregate.Input{Path: path, Weight: shares[i]})
	}
	return request, nil
}

// decimal leaves out what big.Rat reads besides: other bases, and exponents that would fill the memory.
var decimal = regexp.MustCompile(`^(\d{1,40}(\.\d{0,40})?|\.\d{1,40})([eE][-+]?\d{1,2})?$`)

// wholeWeights scales a list of decimals, exactly, to the integers that averaging takes.
func wholeWeights(list string) ([]int64, error) {
	var values []*big.Rat
	scale, total := big.NewRat(1, 1), new(big.Rat)
	for text := range strings.SplitSeq(list, ",") {
		text = strings.TrimSpace(text)
		if !decimal.MatchString(text) {
			return nil, fmt.Errorf("--weights takes numbers from 0 up, such as 1,2,5 or 0.25,0.75, not %q", text)
		}
		value, _ := new(big.Rat).SetString(text)
		values = append(values, value)
		total.Add(total, value)
		scale.Mul(scale, new(big.Rat).SetInt(new(big.Rat).Mul(value, scale).Denom()))
	}
	if total.Sign() == 0 {
		return nil, errors.New("the weights sum to zero, so there is nothing to average")
	} else if total.Mul(total, scale).Cmp(big.NewRat(1<<53, 1)) > 0 {
		return nil, errors.New("the weights have too many digits to be summed exactly; round them to 15, or give sample counts")
	}
	var whole []int64
	for _, value := range values {
		whole = append(whole, value.Mul(value, scale).Num().Int64())
	}
	return whole, nil
}

// aggregateInto stages the result beside its place, so that a failure leaves that as it was.
func aggregateInto(ctx context.Context, path string, request aggregate.Request) error {
	target, system := path, sys.Real()
	if real, err := filepath.EvalSymlinks(path); err == nil {
		target = real
	}
	mode := fs.FileMode(0o666)
	old, err := os.Stat(target)
	if err == nil && !old.Mode().IsRegular() {
		return fmt.Errorf("%s is not a plain file; name another with -o", path)
	} else if err == nil {
		mode = 0o600 // until it gets the old file's
	}
	request.Output, request.Sync = filepath.Join(filepath.Dir(target), "."+system.Nonce()+".tmp"), true
	staged, err := os.OpenFile(request.Output, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, errors.Unwrap(err))
	}
	defer os.Remove(request.Output)
	err = staged.Close()
	if err == nil {
		_, err = aggregate.Run(ctx, request)
	}
	if err == nil && old != nil {
		err = os.Chmod(request.Output, old.Mode().Perm())
	}
	if err == nil {
		err = os.Rename(request.Output, target)
	}
	if err != nil {
		return err
	}
	return system.FS.SyncDir(filepath.Dir(target))
}
