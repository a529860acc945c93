package round

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/fedsub/fedsub/aggregate"
	"github.com/fedsub/fedsub/aggregate/weights"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/sys"
)

// Begin makes a new run's first inbox, and its first model if the spec names a file.
func (c Closer) Begin(ctx context.Context) (*record.Rounds, error) {
	f := c.Run.Spec.Federate
	rounds := &record.Rounds{Target: f.Rounds, First: true}
	if f.Init.File != "" {
		request := aggregate.Request{
			Inputs: []aggregate.Input{{Path: f.Init.File, Weight: 1}},
			Output: c.stem(rounds) + "model", Format: weights.Format(f.Init.Format), Sync: true,
		}
		result, err := c.Weights.Run(ctx, request)
		if err != nil {
			return nil, fmt.Errorf("federate.init: %w", err)
		}
		model, err := c.place(request.Output, 0, result)
		if err != nil {
			return nil, err
		}
		rounds.Models = []*record.Model{model}
	}
	inbox, err := c.newInbox(rounds)
	rounds.Serial, rounds.Inbox, rounds.Opened = 1, inbox, c.Run.Home.Now()
	return rounds, err
}

// stem begins the path of every file that is staged for the commit after this state.
func (c Closer) stem(rounds *record.Rounds) string {
	return c.Run.Models(fmt.Sprintf("%d.%s.", rounds.Serial+1, c.Run.Home.Nonce()))
}

// place gives a staged model the name that users will see.
func (c Closer) place(staged string, round int, result aggregate.Result) (*record.Model, error) {
	path := fmt.Sprintf("%sround%d.%s", staged[:len(staged)-len("model")], round, result.Format)
	return &record.Model{Round: round, File: filepath.Base(path), Digest: result.Digest}, c.Run.Home.FS.Rename(staged, path)
}

func (c Closer) commit(rounds *record.Rounds, request aggregate.Request, result aggregate.Result, summary record.RoundRecord) (*record.State, error) {
	model, err := c.place(request.Output, summary.Round, result)
	if err != nil {
		return nil, err
	}
	model.Metrics = summary.Metrics
	if result.StateDigest != nil {
		model.Optimizer, model.OptimizerDigest = filepath.Base(request.OutputState), result.StateDigest
	}
	f := c.Run.Spec.Federate
	state, err := c.reopen(rounds, func(s *record.State, now time.Time) {
		added := *model
		added.Unscored = f.Evaluate != nil && model.Round > 0 && (model.Round%f.Evaluate.Every == 0 || model.Round == s.Rounds.Target)
		s.Rounds.Models = keep(append(s.Rounds.Models, &added), f)
		s.Rounds.First = s.Rounds.First && model.Round == 0
		summary.Epoch, summary.Opened, summary.Seconds = s.Rounds.Epoch, s.Rounds.Opened, now.Sub(s.Rounds.Opened).Seconds()
		s.Rounds.Seconds = summary.Seconds
		s.Trouble(now, Subject, "")
		s.Log(now, "round", "%s", describe(summary, s.Rounds.Target)).Round = &summary
		if model.Round == 1 && f.Evaluate == nil {
			checkMetric(s, f, now, summary.Metrics)
		}
	})
	// A full disk needs the room back. After any error the commit may stand all the same, so look first.
	if errors.Is(err, errSuperseded) || sys.Full(err) {
		if v, readErr := c.Run.State().Read(); readErr == nil && v.Value.Rounds.Inbox == rounds.Inbox {
			_ = c.Run.Home.FS.Remove(c.Run.Models(model.File))
			if model.Optimizer != "" {
				_ = c.Run.Home.FS.Remove(request.OutputState)
			}
		}
	}
	return state, err
}

// Subject is the name under which a run's troubles list a round that cannot be closed.
const Subject = "closing rounds"

// reopen retires the open round's inbox and makes change, in one commit. That is the only way in
// which the inbox ever changes, so it succeeds for one process alone.
func (c Closer) reopen(rounds *record.Rounds, change func(*record.State, time.Time)) (*record.State, error) {
	inbox, err := c.newInbox(rounds)
	if err != nil {
		return nil, err
	}
	state, err := c.Run.Change(func(s *record.State) error {
		if s.Rounds.Serial != rounds.Serial || s.Phase.Ended() {
			return errSuperseded
		}
		now := c.Run.Home.Now()
		change(s, now)
		s.Rounds.Serial, s.Rounds.Inbox, s.Rounds.Opened = rounds.Serial+1, inbox, now
		return nil
	})
	if errors.Is(err, errSuperseded) {
		if state.Rounds.Inbox != inbox {
			_ = c.Run.Home.FS.Remove(c.Run.Models(inbox))
		}
		_ = Tidy(c.Run, state)
	}
	if err != nil {
		return nil, err
	}
	return state, nil
}

// newInbox also makes durable the names of all that was staged before it.
func (c Closer) newInbox(rounds *record.Rounds) (string, error) {
	path := c.stem(rounds) + "inbox"
	if err := c.Run.Home.FS.Mkdir(path, 0o700); err != nil {
		return "", err
	}
	return filepath.Base(path), c.Run.Home.FS.SyncDir(c.Run.Models())
}

// Verify checks a model before it is used. If the newest one is damaged, the run falls back, and
// the error is not nil all the same.
func (c Closer) Verify(rounds *record.Rounds, model *record.Model) error {
	path := c.Run.Models(model.File)
	digest, err := c.Weights.Sum(path)
	if err == nil && !digest.Equal(model.Digest) {
		err = fmt.Errorf("%s: %w", path, aggregate.ErrDigest)
	}
	if err == nil || !c.damaged(err, rounds.Opened) {
		return err
	}
	if model == rounds.Newest() {
		_, _ = c.FallBack(rounds, err)
	} else {
		_, _ = c.Score(model, record.RoundRecord{}, err)
	}
	return err
}

// FallBack gives up the newest model for the one before. The rounds after that one are then
// committed again, in a new epoch.
func (c Closer) FallBack(rounds *record.Rounds, why error) (*record.State, error) {
	return c.reopen(rounds, func(s *record.State, now time.Time) {
		models := s.Rounds.Models
		bad, rest := models[len(models)-1], models[:len(models)-1]
		if len(rest) == 0 || bad.Optimizer != "" && rest[len(rest)-1].Round > 0 && rest[len(rest)-1].Optimizer == "" {
			s.Enter(now, record.Errored, fmt.Sprintf("the model of round %d is damaged and there is no whole checkpoint before it: %v", bad.Round, why))
			return
		}
		s.Rounds.Models = rest
		s.Rounds.Epoch++
		text := fmt.Sprintf("the model of round %d is damaged (%v); fell back to round %d in epoch %d", bad.Round, why, s.Rounds.Committed(), s.Rounds.Epoch)
		s.Rounds.Fallback = text
		s.Log(now, "fallback", "%s", text)
		// Trainers that had finished have a round to do again.
		if g := s.Groups[c.Run.Spec.Federate.Group]; g.Outcome == record.Finished {
			g.Outcome = ""
		}
	})
}

// Score records a model's evaluation, or why it has none.
func (c Closer) Score(model *record.Model, summary record.RoundRecord, skipped error) (*record.State, error) {
	return c.Run.Change(func(s *record.State) error {
		for _, m := range s.Rounds.Models {
			if m.File != model.File || !m.Unscored {
				continue
			}
			now := c.Run.Home.Now()
			m.Unscored = false
			if skipped != nil {
				s.Log(now, "trouble", "round %d was not evaluated: %v", m.Round, skipped)
			} else {
				if _, own := m.Metrics[c.Run.Spec.Federate.Keep.Metric]; s.Rounds.Scores == nil && !own {
					checkMetric(s, c.Run.Spec.Federate, now, summary.Metrics)
				}
				m.Scores, s.Rounds.Scores = summary.Metrics, summary.Metrics
				summary.Round, summary.Epoch = m.Round, s.Rounds.Epoch
				s.Log(now, "score", "round %d scored %s", m.Round, formatMetrics(summary.Metrics)).Round = &summary
			}
			s.Rounds.Models = keep(s.Rounds.Models, c.Run.Spec.Federate)
			break
		}
		return nil
	})
}
