package salvage

import (
	"fmt"

	"github.com/fedsub/fedsub/internal/privacy"
	"github.com/fedsub/fedsub/internal/spec"
)

// carryPrivacy gives a restart the old run's account, or refuses it if that allows no more rounds.
func (m *Remains) carryPrivacy(restart Restart, model Model) (Restart, error) {
	f := restart.Spec.Federate
	source := "is carried over"
	if m.State != nil && !LostRounds(m.State) && m.State.Rounds != nil {
		restart.PrivacySpent = m.State.Rounds.Privacy.Spent
	} else {
		var err error
		restart.PrivacySpent, err = m.reckonPrivacy(f, model)
		if err != nil {
			return Restart{}, err
		}
		source = "was lost with the run's state, and is made up from its journal and models, with the spec's present noise"
	}
	spent := restart.PrivacySpent
	if why := f.WhyNoPrivateRound(spent); why != "" {
		return Restart{}, fmt.Errorf("run %s has spent its privacy: %s; its model is %s", m.Run.ID, why, model.Path)
	}
	remark := fmt.Sprintf("the privacy account, of %d rounds and epsilon %.4g, %s", spent.Rounds(), spent.Epsilon(f.Privacy.Delta), source)
	restart.Remarks = append(restart.Remarks, remark)
	return restart, nil
}

// reckonPrivacy counts every round that may have committed.
func (m *Remains) reckonPrivacy(f *spec.Federate, model Model) (privacy.Account, error) {
	candidates, err := m.candidates()
	if err != nil {
		return nil, err
	}
	rounds := model.Round
	for _, c := range candidates {
		rounds = max(rounds, c.Round)
	}
	if fork := m.Run.Fork; fork != nil {
		rounds = max(rounds-fork.Round, 0) // the others are in the account that it began with
	}
	journal, err := m.journal()
	var lastEpsilon float64
	for _, entry := range journal {
		if entry.Kind == "fallback" {
			rounds++
		}
		if entry.Round != nil {
			lastEpsilon = max(lastEpsilon, entry.Round.Epsilon)
		}
	}
	spent := m.Run.PrivacySpent.With(f.Mechanism(), rounds)
	// The journal shows more where earlier rounds had less noise, or were a parent's.
	const mostRounds = 1 << 40
	if spent.Epsilon(f.Privacy.Delta) < lastEpsilon {
		spent = spent.With(f.Mechanism(), spent.Affordable(f.Mechanism(), mostRounds, f.Privacy.Delta, lastEpsilon)+1)
	}
	return spent, err
}
