package round

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"github.com/fedsub/fedsub/aggregate"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round/closing"
	"github.com/fedsub/fedsub/internal/store"
)

// PlanFork returns what a run with a Fork would start from now, and changes nothing.
func PlanFork(r, parent *store.Run) (*record.Rounds, error) {
	state, err := parent.State().Read()
	if err != nil {
		return nil, err
	}
	var journal []record.Entry
	if r.Spec.Federate.Privacy != nil {
		journal, err = parent.Journal(state.Value)
		if err != nil {
			return nil, err
		}
	}
	rounds, err := closing.Fork(&r.Run, state.Value.Rounds, journal)
	if err == nil {
		err = checkStatesCanMove(parent, rounds.Newest())
	}
	if err != nil {
		return nil, fmt.Errorf("cannot fork %s: %w", parent.ID, err)
	}
	return rounds, nil
}

// checkStatesCanMove passes over a list that cannot be read, which taking the files then reports.
func checkStatesCanMove(parent *store.Run, model *record.Model) error {
	states, _ := readClientStates(parent, model)
	for _, client := range slices.Sorted(maps.Keys(states)) {
		if states[client].InPlace != "" {
			return fmt.Errorf("the pin of client %d keeps its state on its own machine, where a fork cannot take it over; resume the run, or submit anew with federate.init", client)
		}
	}
	return nil
}

// BeginFork is Begin for a run with a Fork. The run gets all that its parent has committed with the
// round, and afterwards needs nothing of the parent. It fills in the Fork's round, and what has been spent of privacy.
func (c Closer) BeginFork(ctx context.Context) (*record.Rounds, error) {
	rounds, err := c.takeFromParent(ctx)
	// A live parent may have tidied the round away. The next try finds a newer one, or says so.
	const tries = 10
	for try := 1; try < tries && errors.Is(err, fs.ErrNotExist); try++ {
		rounds, err = c.takeFromParent(ctx)
	}
	if err != nil {
		return nil, err
	}
	model := rounds.Newest()
	if err := c.restoreDigests(model); err != nil {
		return nil, fmt.Errorf("round %d of %s is damaged, so fork another with --round: %w", model.Round, c.Run.Fork.Parent, err)
	}
	c.Run.Fork.Round, c.Run.PrivacySpent = model.Round, rounds.Privacy.Spent
	if c.Run.Spec.Federate.ClientsEvaluate() { // in case it is the fork's last
		if err := c.Run.Home.FS.Mkdir(c.Run.Models(scoresFolder(model)), 0o700); err != nil {
			return nil, err
		}
	}
	inbox, err := c.newInbox(rounds)
	rounds.Serial, rounds.Inbox, rounds.Opened = rounds.Serial+1, inbox, c.Run.Home.Now()
	return rounds, err
}

func (c Closer) takeFromParent(ctx context.Context) (*record.Rounds, error) {
	parent, err := c.Run.Home.Run(c.Run.Fork.Parent)
	if err != nil {
		return nil, err
	}
	rounds, err := PlanFork(c.Run, parent)
	if err != nil {
		return nil, err
	}
	names, err := FilesOf(parent, rounds.Newest())
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if err := c.Run.Home.FS.Remove(c.Run.Models(name)); err != nil { // of an earlier try
			return nil, err
		}
		if err := c.linkTree(ctx, parent.Models(name), c.Run.Models(name)); err != nil {
			return nil, err
		}
	}
	// A folder that was being tidied away may have been taken in part, with no error.
	after, err := parent.State().Read()
	if err == nil && !after.Value.Rounds.Keeps(rounds.Newest()) {
		err = fmt.Errorf("round %d of %s: %w", rounds.Committed(), parent.ID, fs.ErrNotExist)
	}
	return rounds, err
}

// linkTree gives a file, or a folder with all that it holds, a second name. Committed files never
// change, so two runs can share them. Where hard links do not work, it copies.
func (c Closer) linkTree(ctx context.Context, from, to string) error {
	files := c.Run.Home.FS
	var folders []string
	copied := false
	err := filepath.WalkDir(from, func(source string, entry fs.DirEntry, err error) error {
		if err := errors.Join(err, context.Cause(ctx)); err != nil {
			return err
		}
		target := to + source[len(from):]
		if entry.IsDir() {
			folders = append(folders, target)
			return files.Mkdir(target, 0o700)
		}
		linked, err := c.linkOrCopy(source, target)
		copied = copied || !linked
		return err
	})
	if err == nil && copied {
		_, err = c.Weights.Seal(to)
	}
	for _, folder := range folders {
		err = errors.Join(err, files.SyncDir(folder))
	}
	return err
}

// restoreDigests verifies a model and its optimizer state, and undoes any abridging of their digests.
func (c Closer) restoreDigests(model *record.Model) error {
	digest, err := c.Weights.Sum(c.Run.Models(model.File))
	if err != nil {
		return err
	}
	if !model.Matches(digest) {
		return fmt.Errorf("%s: %w", model.File, aggregate.ErrDigest)
	}
	model.Digest, model.Fingerprint = digest, 0
	if model.Optimizer == "" {
		return nil
	}
	sum := c.Weights.Sum
	if c.Run.Spec.Federate.HasOwnStrategy() {
		sum = c.Weights.Seal // a program's state is no model, and its hidden files count
	}
	state, err := sum(c.Run.Models(model.Optimizer))
	if err != nil {
		return err
	}
	if !model.OptimizerMatches(state) {
		return fmt.Errorf("%s: %w", model.Optimizer, aggregate.ErrDigest)
	}
	model.OptimizerDigest, model.OptimizerFingerprint = &state, 0
	return nil
}
