package main

import (
	"fmt"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/internal/backend/rental/money"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

var _ = register(&cli.Command{
	Name: "fork", Category: categoryRun, Usage: "Start a new run from a kept round of another", ArgsUsage: "RUN",
	Description: `The new run has the round's model, the state of the strategy and of the clients, and the run's
spec and environment. Round numbers and draws go on. The run may be live, and is not changed.
--set takes the keys of resume, and name, federate.output, federate.seed and federate.fraction.

Examples:
  fedsub fork digits --rounds 40
  fedsub fork digits --round 10 --set federate.strategy.lr=0.03 --wait`,
	Flags: []cli.Flag{
		&cli.UintFlag{Name: "round", Usage: "the `NUMBER` of the round to go on from", DefaultText: "the newest"},
		&cli.StringFlag{Name: "rounds", Usage: "the total `NUMBER` of rounds, counting the run's", DefaultText: "the run's"},
		setFlag(),
		&cli.BoolFlag{Name: "dry-run", Usage: "say what the new run would start from, and change nothing"},
		&cli.BoolFlag{Name: "wait", Usage: "follow the new run until it ends"},
	},
	Action: forkRun,
})

func forkRun(c *cli.Context) error {
	total, err := parsed(c, "rounds", spec.ParseRounds)
	if err != nil {
		return err
	}
	assignments := c.StringSlice("set")
	if total > 0 {
		assignments = append(assignments, fmt.Sprint("federate.rounds=", total))
	}
	from := record.NewestRound
	if c.IsSet("round") {
		from = int(min(c.Uint("round"), 1<<30))
	}
	a, runs, err := openRuns(c, 1)
	if err != nil {
		return err
	}
	parent := runs[0]
	if err := refuseIfDamaged(a, parent); err != nil {
		return err
	}
	r, first, err := a.PrepareFork(c.Context, parent, from, assignments)
	if err != nil {
		return err
	}
	describeFork(r, parent, first)
	if c.Bool("dry-run") {
		return nil
	}
	planned := first.Committed()
	return submitAndTell(c, a, []*store.Run{r}, func(r *store.Run) error {
		if r.Fork.Round != planned {
			log.Infof("%s has gone on meanwhile, so the fork starts from round %d", parent.ID, r.Fork.Round)
		}
		return printID(c, r)
	})
}

// describeFork says what a fork starts from, and where it differs from its parent unasked.
func describeFork(r, parent *store.Run, first *record.Rounds) {
	f, model := r.Spec.Federate, first.Newest()
	log.Info(&record.Fork{Parent: parent.ID, Round: model.Round, Changes: r.Fork.Changes})
	if f.Privacy != nil {
		log.Info(privacyToCome(f, first.Privacy, f.Rounds-model.Round))
	}
	if r.Rents() {
		log.Infof("it has a budget of its own, of %s", money.Dollars(r.Burst().Budget))
	}
	for _, g := range r.Spec.Groups {
		if r.Batch(g.Name) {
			log.Infof("group %s runs in the fork too", g.Name)
		}
	}
	if f.Output == "" && parent.Spec.Federate.Output != "" {
		log.Warn("it has no federate.output, since that path is the parent's; name another with --set federate.output=PATH")
	}
	strategyHasState := f.Strategy.LR > 0 || f.HasOwnStrategy()
	if strategyHasState && model.Round > 0 && model.Optimizer == "" {
		log.Warnf("round %d no longer has the strategy's state, which starts afresh", model.Round)
	}
	if model.Stateless {
		log.Warnf("round %d no longer has the clients' states, which start empty", model.Round)
	}
	if usesStateFolders(parent) {
		log.Warn("FEDSUB_STATE belongs to no round, so the fork's starts empty; what is written to FEDSUB_NEXT_STATE is carried over")
	}
}

func usesStateFolders(r *store.Run) bool {
	folders, _ := os.ReadDir(r.Data("state")) // without them there is no warning
	for _, folder := range folders {
		if entries, _ := os.ReadDir(r.Data("state", folder.Name())); len(entries) > 0 {
			return true
		}
	}
	return false
}
