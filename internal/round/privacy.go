package round

import (
	"crypto/rand"
	"errors"
	"time"

	"github.com/fedsub/fedsub/aggregate"
	"github.com/fedsub/fedsub/internal/privacy"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round/clients"
	"github.com/fedsub/fedsub/internal/round/closing"
)

// firstPrivacy returns a new secret, with what the run has spent before it began.
func (c Closer) firstPrivacy() record.Privacy {
	rule, spent := c.Run.Spec.Federate.Privacy, c.Run.PrivacySpent
	if rule == nil {
		return record.Privacy{}
	}
	secret := make(privacy.Secret, privacy.SecretBytes)
	_, _ = rand.Read(secret) // which never fails
	return record.Privacy{Secret: secret, Spent: spent, Epsilon: spent.Epsilon(rule.Delta)}
}

// makePrivate adds clipping and noise to a round's request.
func (c Closer) makePrivate(request *aggregate.Request, rounds *record.Rounds) {
	s := &c.Run.Spec
	f := s.Federate
	request.Privacy = &aggregate.Privacy{
		Clip: f.Privacy.Clip, Noise: f.Privacy.Noise, Expected: f.Fraction * float64(clients.Count(s)), Secret: rounds.Privacy.Secret,
	}
	// The buffers that workers name would show in the model, without noise, that they had taken part.
	request.Strategy.Buffers = f.Strategy.Buffers
}

var errDiffersFromParent = errors.New("the parent run has published another model from this draw")

// noteNoise gives a private round's summary its NoiseID, and checks that it may be published.
func (c Closer) noteNoise(rounds *record.Rounds, b *batch) (err error) {
	if c.Run.Spec.Federate.Privacy == nil || rounds.Open() == 0 {
		return nil
	}
	b.summary.NoiseID, err = c.request(rounds, b).NoiseID()
	if err != nil {
		return badRound{err}
	}
	if closing.DiffersFromParent(rounds, b.summary.NoiseID) {
		return errDiffersFromParent
	}
	return nil
}

// leaveParent starts a fork's open round again, with a secret of its own.
func (c Closer) leaveParent(rounds *record.Rounds) (*record.State, error) {
	return c.reopen(rounds, func(s *record.State, now time.Time) { closing.LeaveParent(s, c.Run.Spec.Federate, now) })
}
