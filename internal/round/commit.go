package round

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/fedsub/fedsub/aggregate"
	"github.com/fedsub/fedsub/aggregate/weights"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round/closing"
	"github.com/fedsub/fedsub/internal/sys"
)

// Begin makes a new run's first inbox, and its first model if the spec names a file.
func (c Closer) Begin(ctx context.Context) (*record.Rounds, error) {
	f := c.Run.Spec.Federate
	rounds := &record.Rounds{Target: f.Rounds, First: true, Privacy: c.firstPrivacy()}
	if f.Init.File != "" {
		request := aggregate.Request{
			Inputs: []aggregate.Input{{Path: f.Init.File, Weight: 1}},
			Output: c.stem(rounds) + stagedModel, Format: weights.Format(f.Init.Format), Sync: true,
		}
		result, err := c.Weights.Run(ctx, request)
		if err != nil {
			return nil, fmt.Errorf("federate.init: %w", err)
		}
		model, err := c.nameModel(request.Output, 0, result)
		if err != nil {
			return nil, err
		}
		rounds.Models = []*record.Model{model}
	}
	inbox, err := c.newInbox(rounds)
	rounds.Serial, rounds.Inbox, rounds.Opened = 1, inbox, c.Run.Home.Now()
	return rounds, err
}

// stagedModel ends the name of a model that is still being written.
const stagedModel = "model"

// stem begins the path of every file that is staged for the commit after this state.
func (c Closer) stem(rounds *record.Rounds) string {
	return c.Run.Models(fmt.Sprintf("%d.%s.", rounds.Serial+1, c.Run.Home.Nonce()))
}

// nameModel gives a staged model the name that users will see.
func (c Closer) nameModel(staged string, round int, result aggregate.Result) (*record.Model, error) {
	path := fmt.Sprintf("%sround%d.%s", strings.TrimSuffix(staged, stagedModel), round, result.Format)
	return &record.Model{Round: round, File: filepath.Base(path), Digest: result.Digest}, c.Run.Home.FS.Rename(staged, path)
}

func (c Closer) commit(rounds *record.Rounds, b *batch, model *record.Model) (*record.State, error) {
	f := c.Run.Spec.Federate
	if last := rounds.Newest(); last != nil && c.Run.Format > 1 {
		model.Trained = last.Trained + closing.SecondsTrained(b.summary.Clients)
	}
	if f.ClientsEvaluate() {
		// Any model may turn out to be the last, and so be scored.
		if err := c.Run.Home.FS.Mkdir(c.Run.Models(scoresFolder(model)), 0o700); err != nil {
			return nil, err
		}
	}
	change := func(s *record.State, now time.Time) {
		if b.take != nil {
			b.take(s.Rounds)
		}
		if c.Program != nil && model.Round > 0 {
			s.Rounds.Strategy.Rank = new(c.Program.Rank())
		}
		closing.Commit(s, f, *model, b.summary, now)
	}
	advance := c.reopen
	if b.take != nil {
		advance = c.advanceInSameInbox
	}
	state, err := advance(rounds, change)
	if errors.Is(err, errSuperseded) || sys.Full(err) {
		c.removeUncommitted(rounds, model)
	}
	return state, err
}

// removeUncommitted gives a full disk its room back. After any error the commit may stand all the
// same, so it looks first. What it leaves, a later Tidy removes.
func (c Closer) removeUncommitted(rounds *record.Rounds, model *record.Model) {
	current, err := c.Run.State().Read()
	if err != nil || current.Value.Rounds.Serial != rounds.Serial {
		return
	}
	_ = c.Run.Home.FS.Remove(c.Run.Models(model.File))
	if model.Optimizer != "" {
		_ = c.Run.Home.FS.Remove(c.Run.Models(model.Optimizer))
	}
}

// reopen retires the open round's inbox and makes change, in one commit.
func (c Closer) reopen(rounds *record.Rounds, change func(*record.State, time.Time)) (*record.State, error) {
	inbox, err := c.newInbox(rounds)
	if err != nil {
		return nil, err
	}
	return c.advance(rounds, inbox, change)
}

func (c Closer) advanceInSameInbox(rounds *record.Rounds, change func(*record.State, time.Time)) (*record.State, error) {
	if err := c.Run.Home.FS.SyncDir(c.Run.Models()); err != nil {
		return nil, err
	}
	return c.advance(rounds, rounds.Inbox, change)
}

// advance makes change and moves the serial on, in one commit. That is the only way in which the
// models or the inbox of a live run ever change, so it succeeds for one process alone.
func (c Closer) advance(rounds *record.Rounds, inbox string, change func(*record.State, time.Time)) (*record.State, error) {
	state, err := c.Run.Change(func(s *record.State) error {
		if isSuperseded(rounds, s) {
			return errSuperseded
		}
		now := c.Run.Home.Now()
		change(s, now)
		s.Rounds.Serial, s.Rounds.Inbox, s.Rounds.Opened, s.Rounds.Call = rounds.Serial+1, inbox, now, ""
		return nil
	})
	if errors.Is(err, errSuperseded) {
		if state.Rounds.Inbox != inbox && inbox != rounds.Inbox {
			_ = c.Run.Home.FS.Remove(c.Run.Models(inbox))
		}
		_ = Tidy(c.Run, state)
	}
	if err != nil {
		return nil, err
	}
	return state, nil
}

// isSuperseded reports that s has no more use for work which began from those rounds.
func isSuperseded(rounds *record.Rounds, s *record.State) bool {
	stoppedMeanwhile := s.Rounds.Complete() && !rounds.Complete()
	return s.Rounds.Serial != rounds.Serial || stoppedMeanwhile || s.Phase.Ended()
}

// newInbox also makes durable the names of all that was staged before it.
func (c Closer) newInbox(rounds *record.Rounds) (string, error) {
	path := c.stem(rounds) + "inbox"
	if err := c.Run.Home.FS.Mkdir(path, 0o700); err != nil {
		return "", err
	}
	return filepath.Base(path), c.Run.Home.FS.SyncDir(c.Run.Models())
}
