package round

import (
	"cmp"
	"errors"
	"io/fs"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round/clients"
	"github.com/fedsub/fedsub/internal/round/closing"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// scoresFolder is the inbox for the clients' scores of a model.
func scoresFolder(model *record.Model) string { return model.File + ".scores" }

// scoredByClients lists the models that wait for the clients' scores, oldest first.
func scoredByClients(r *store.Run, rounds *record.Rounds) (models []*record.Model) {
	for _, m := range rounds.Models {
		if m.Unscored && r.Spec.Federate.ClientsEvaluate() {
			models = append(models, m)
		}
	}
	return models
}

func listScores(r *store.Run, model *record.Model) (*Inbox, error) {
	in := &Inbox{folder: folder{run: r, Name: scoresFolder(model)}, Round: model.Round, model: model, scores: true}
	in.selected = clients.Scoring(&r.Spec, model.Round)
	return in, in.readNames()
}

// closeScores records the scores of the models whose clients have reported, in the order of their rounds.
func (c Closer) closeScores(s *record.State) (result Closing, err error) {
	for _, model := range scoredByClients(c.Run, s.Rounds) {
		closed, err := c.closeScoresOf(s, model)
		result = Closing{State: cmp.Or(closed.State, result.State), Again: closed.Again}
		if closed.State == nil || err != nil {
			return result, err
		}
	}
	return result, nil
}

func (c Closer) closeScoresOf(s *record.State, model *record.Model) (Closing, error) {
	in, err := listScores(c.Run, model)
	if errors.Is(err, fs.ErrNotExist) && c.overdue(s.Rounds.Opened) {
		_ = c.Run.Home.FS.Mkdir(in.path(""), 0o700) // if it has been retired, Tidy removes it again
	}
	if err != nil {
		return Closing{}, err
	}
	decision, err := in.due(s)
	if !decision.Due {
		return Closing{Again: decision.Again}, err
	}

	var parts []record.Contribution
	for _, client := range in.reported() {
		report, err := in.update(client)
		if errors.Is(err, store.ErrDamaged) {
			_, err = in.void(client, err.Error())
			return Closing{}, err
		} else if err != nil {
			return Closing{}, err
		}
		parts = append(parts, report.Contribution)
	}
	// The clients have not verified the model, so its scores count only if it is whole.
	if err := c.Verify(s.Rounds, model); sys.Transient(err) {
		return Closing{}, err
	} else if err != nil {
		return Closing{}, nil
	}
	summary, skipped := closing.SummarizeScores(c.Run.Spec.Federate, model.Round, parts)
	state, err := c.Score(model, summary, skipped)
	if err != nil {
		return Closing{}, err
	}
	return Closing{State: state}, nil
}
