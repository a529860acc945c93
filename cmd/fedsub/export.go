package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round"
	"github.com/fedsub/fedsub/internal/round/closing"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

var _ = register(&cli.Command{
	Name: "export", Category: categoryFiles, Usage: "Write a run's model as an ordinary file or folder", ArgsUsage: "RUN PATH",
	Description: `Writes the newest model, also of a run that is still going. A PATH that ends in .safetensors, .pt or .npz
is one file in that format. Any other is a folder, which from_pretrained loads if the run's model is one.

Examples:
  fedsub export digits model.pt
  fedsub export tune ./tuned --best
  fedsub export tune ./tuned --round 40 --force`,
	Flags: []cli.Flag{
		&cli.BoolFlag{Name: "best", Usage: "the best model by federate.keep.metric"},
		&cli.IntFlag{Name: "round", Usage: "the model of this `ROUND`, if it was kept", DefaultText: "the newest"},
		&cli.BoolFlag{Name: "force", Usage: "overwrite what is at PATH"},
	},
	Action: export,
})

func export(c *cli.Context) error {
	switch {
	case c.NArg() != 2 || c.Args().Get(1) == "":
		return usageError(c, "name a run, and the path to write")
	case c.Bool("best") && c.IsSet("round"):
		return usageError(c, "give --best or --round, not both")
	}
	a, err := openApp(c, false)
	if err != nil {
		return err
	}
	r, err := a.Home.Find(c.Args().Get(0))
	if err != nil {
		return err
	}
	path := c.Args().Get(1)
	// A live run may drop a model while it is being read.
	const tries = 5
	for try := 1; ; try++ {
		model, err := chooseModel(c, r)
		if err != nil {
			return err
		}
		err = round.Export(c.Context, r, model, path, c.Bool("force"))
		switch {
		case errors.Is(err, round.ErrOccupied):
			return fmt.Errorf("%w, so nothing was written; name another path, or add --force", err)
		case sys.MaybeStale(err) && try < tries:
			continue
		case err == nil:
			log.Infof("wrote the model of round %d to %s", model.Round, path)
		}
		return err
	}
}

func chooseModel(c *cli.Context, r *store.Run) (*record.Model, error) {
	refuse := func(format string, args ...any) error { return exitError{exitUsage, fmt.Sprintf(format, args...)} }
	if r.Spec.Federate == nil {
		return nil, refuse("run %s is not federated, so it has no model; its results are where its command wrote them", r.ID)
	}
	state, err := r.State().Read()
	if err != nil {
		return nil, err
	}
	rounds := state.Value.Rounds
	kept := slices.DeleteFunc(slices.Clone(rounds.Models), func(m *record.Model) bool { return m.File == "" })
	switch {
	case rounds.Newest() == nil:
		return nil, refuse("run %s has no model yet; `fedsub wait %[1]s` follows it", r.ID)
	case len(kept) == 0:
		return nil, refuse("`fedsub gc --models` has removed the models of run %s", r.ID)
	case c.Bool("best"):
		if best := closing.Best(&record.Rounds{Models: kept}, r.Spec.Federate); best != nil {
			return best, nil
		}
		return nil, refuse("run %s has kept no best model; that takes federate.keep with best and a metric that is reported", r.ID)
	case !c.IsSet("round"):
		return kept[len(kept)-1], nil
	}
	var numbers []string
	for _, model := range kept {
		if model.Round == c.Int("round") {
			return model, nil
		}
		numbers = append(numbers, strconv.Itoa(model.Round))
	}
	return nil, refuse("run %s has not kept the model of round %d, only those of %s; federate.keep.every keeps more", r.ID, c.Int("round"), strings.Join(numbers, ", "))
}
