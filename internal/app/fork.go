package app

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/fedsub/fedsub/internal/reconcile"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

// PrepareFork is Prepare for a run that goes on from a round of another, with assignments of --set laid
// over that one's spec. It also returns what the run would start from now.
func (a *App) PrepareFork(ctx context.Context, parent *store.Run, from int, assignments []string) (*store.Run, *record.Rounds, error) {
	if parent.Spec.Federate == nil {
		return nil, nil, Refusal{fmt.Errorf("run %s has no rounds, so there is nothing to fork; submit its spec again", parent.ID)}
	}
	state, err := parent.State().Read()
	if err != nil {
		return nil, nil, err
	}
	original := reconcile.SpecAsItStands(&parent.Run, state.Value)
	original.Federate.Output = outputOfFork(parent)
	forked, changes, err := spec.Fork(original, assignments)
	if err != nil {
		return nil, nil, err
	}
	runs, err := a.Prepare(ctx, []spec.Spec{forked})
	if err != nil {
		return nil, nil, err
	}
	r := runs[0]
	r.Fork = &record.Fork{Parent: parent.ID, Round: from, Changes: slices.DeleteFunc(changes, leavesRoundsAlone)}
	first, err := round.PlanFork(r, parent)
	if err != nil {
		return nil, nil, Refusal{err}
	}
	return r, first, nil
}

// outputOfFork returns the parent's federate.output with {run} in it, or nothing if it had none,
// since the same path would be the parent's.
func outputOfFork(parent *store.Run) string {
	path := parent.Spec.Federate.Output
	if !strings.Contains(path, parent.ID) {
		return ""
	}
	return strings.ReplaceAll(path, parent.ID, "{run}")
}

func leavesRoundsAlone(change spec.Change) bool {
	return slices.Contains([]string{"name", "federate.output", "federate.rounds"}, change.Key)
}

// environmentOfParent returns the environment that a fork's parent was submitted with.
func (a *App) environmentOfParent(r *store.Run) ([]string, error) {
	parent, err := a.Home.Run(r.Fork.Parent)
	if err != nil {
		return nil, err
	}
	return parent.Env()
}
