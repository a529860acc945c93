package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/internal/control"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
)

var _ = register(&cli.Command{
	Name: "rescue", Category: categoryRun, Usage: "Fetch the outputs that a rental is being kept for", ArgsUsage: "RUN",
	Description: `A rental whose outputs are over burst.max_output, or cannot be written here, is kept for
burst.rescue_time. This fetches them all, whatever their size, as far as the budget allows.

Examples:
  fedsub rescue render --wait
  fedsub rescue render --to /scratch/me/render`,
	Flags: []cli.Flag{
		&cli.StringFlag{Name: "to", Usage: "put them under `FOLDER`, and not in the project"},
		&cli.BoolFlag{Name: "wait", Usage: "follow the run until it ends"},
	},
	Action: rescueOutputs,
})

func rescueOutputs(c *cli.Context) error {
	a, runs, err := openRuns(c, 1)
	if err != nil {
		return err
	}
	r := runs[0]
	state, err := r.State().Read()
	if err != nil {
		return err
	}
	var kept []*record.Job
	for _, job := range state.Value.Jobs {
		if job.Remote != nil && !job.Halted() && strings.HasPrefix(job.Remote.Doing, record.AwaitingRescue) {
			kept = append(kept, job)
		}
	}
	if len(kept) == 0 {
		return usageError(c, "no rental of %s is being kept for its outputs; `fedsub status %[1]s` says where they are", r.ID)
	}
	target, err := filepath.Abs(cmp.Or(c.String("to"), r.Spec.Dir))
	if err == nil {
		err = os.MkdirAll(target, 0o700)
	}
	if err != nil {
		return usageError(c, "%v; name another folder with --to", err)
	}
	for _, job := range kept {
		if err := r.AskRescue(job.N, store.Rescue{To: target}); err != nil {
			return err
		}
		log.Infof("the outputs of %s are being fetched into %s", job.FirstWorker(), target)
	}
	fmt.Fprintln(c.App.Writer, r.ID)
	if c.Bool("wait") {
		return follow(c, a, runs, 0)
	}
	// This starts a ferry that has died.
	if err := a.Tick(c.Context, control.Scope{Runs: []string{r.ID}}); err != nil {
		log.Warn(err)
	}
	return nil
}
