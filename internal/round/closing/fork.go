package closing

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/fedsub/fedsub/internal/record"
)

// Fork returns the first rounds of a run with r.Fork, but for the inbox. Its model keeps the names of
// the parent's files. journal is the parent's, and only a private run needs it.
func Fork(r *record.Run, parent *record.Rounds, journal []record.Entry) (*record.Rounds, error) {
	f := r.Spec.Federate
	model, err := keptModel(parent, r.Fork.Round)
	if err != nil {
		return nil, err
	}
	if f.Rounds <= model.Round {
		return nil, fmt.Errorf("nothing is left to train after round %d of %d; name an earlier --round, or a higher total, such as --rounds %d", model.Round, f.Rounds, 2*model.Round)
	}
	rounds := &record.Rounds{Target: f.Rounds, First: true, Serial: parent.Serial, Models: []*record.Model{new(*model)}, Scores: model.Scores}
	first := rounds.Newest()
	first.Unscored, first.ScoringSkipped, first.Trained = false, false, 0 // that work is the parent's
	for rank, taken := range parent.Taken {
		if rounds.Taken == nil {
			rounds.Taken = map[int]record.Taken{}
		}
		rounds.Taken[rank] = record.Taken{UpTo: taken.UpTo} // so that tasks get new seeds
	}
	if f.Privacy != nil {
		rounds.Privacy = forkPrivacy(r, parent, model.Round, journal)
	}
	if why := WhyPrivacyIsSpent(rounds, f); why != "" {
		return nil, fmt.Errorf("a fork starts with all that its parent has spent, and %s; to spend more, raise it with --set federate.privacy.max_epsilon=EPSILON", why)
	}
	return rounds, nil
}

func keptModel(parent *record.Rounds, round int) (*record.Model, error) {
	kept := slices.DeleteFunc(slices.Clone(parent.Models), func(m *record.Model) bool { return m.File == "" })
	if len(kept) == 0 {
		return nil, errors.New("it has no model on disk")
	}
	if round == record.NewestRound {
		return kept[len(kept)-1], nil
	}
	var rounds []string
	for _, m := range kept {
		if m.Round == round {
			return m, nil
		}
		rounds = append(rounds, strconv.Itoa(m.Round))
	}
	return nil, fmt.Errorf("round %d is not kept; name one of %s, or keep more with federate.keep", round, strings.Join(rounds, ", "))
}

// forkPrivacy takes over the whole account, since the parent's later models may have been seen too.
func forkPrivacy(r *record.Run, parent *record.Rounds, round int, journal []record.Entry) record.Privacy {
	p := parent.Privacy
	repeats, known := publishedAfter(parent, round, journal)
	p.Repeats = repeats
	if len(r.Fork.Changes) > 0 || !known {
		p.Secret, p.Repeats = p.Secret.Derive("fork", r.ID), nil
	}
	return p
}

// publishedAfter lists the NoiseID of each later round that the parent, or one before it, has published.
func publishedAfter(parent *record.Rounds, round int, journal []record.Entry) (ids []string, known bool) {
	byRound := map[int]string{}
	for _, entry := range journal {
		if entry.Kind == "round" && entry.Round != nil && entry.Round.Epoch == parent.Epoch {
			byRound[entry.Round.Round] = entry.Round.NoiseID
		}
	}
	for later := round + 1; later <= parent.Committed(); later++ {
		if byRound[later] == "" {
			return nil, false
		}
		ids = append(ids, byRound[later])
	}
	return append(ids, parent.Privacy.Repeats...), true
}
