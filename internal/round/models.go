package round

import (
	"fmt"
	"time"

	"github.com/fedsub/fedsub/aggregate"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round/closing"
)

// Verify checks a model against its digest. If the newest one is damaged, the run falls back, and
// the error is not nil all the same.
func (c Closer) Verify(rounds *record.Rounds, model *record.Model) error {
	return c.giveUpIfDamaged(rounds, model, c.checkModel(model))
}

func (c Closer) checkModel(model *record.Model) error {
	path := c.Run.Models(model.File)
	digest, err := c.Weights.Sum(path)
	if err == nil && !model.Matches(digest) {
		return fmt.Errorf("%s: %w", path, aggregate.ErrDigest)
	}
	return err
}

// giveUpIfDamaged acts on an error in reading a model or what goes with it, and returns that error.
func (c Closer) giveUpIfDamaged(rounds *record.Rounds, model *record.Model, err error) error {
	if err == nil || !c.damaged(err, rounds.Opened) {
		return err
	}
	if model.File == rounds.Newest().File {
		_, _ = c.FallBack(rounds, err)
	} else {
		_, _ = c.Score(model, record.RoundRecord{}, err)
	}
	return err
}

// FallBack gives up the newest model for the one before.
func (c Closer) FallBack(rounds *record.Rounds, why error) (*record.State, error) {
	return c.reopen(rounds, func(s *record.State, now time.Time) { closing.FallBack(s, c.Run.Spec.Federate, why, now) })
}

// Score records a model's evaluation, or why it has none.
func (c Closer) Score(model *record.Model, summary record.RoundRecord, skipped error) (*record.State, error) {
	return c.Run.Change(func(s *record.State) error {
		closing.Score(s, c.Run.Spec.Federate, model.File, summary, skipped, c.Run.Home.Now())
		return nil
	})
}

// Subject is the name under which a run's troubles list a round that cannot be closed.
const Subject = closing.Subject
