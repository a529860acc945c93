package salvage

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"github.com/fedsub/fedsub/internal/privacy"
	"github.com/fedsub/fedsub/internal/spec"
)

// Restart is a new run that goes on from a model of an old one.
type Restart struct {
	Spec spec.Spec
	// Submission is the one whose budget both runs share. It is empty if that is not known.
	Submission string
	// PrivacySpent is the account of a private run.
	PrivacySpent privacy.Account
	// Remarks tell the user what is carried over, and what is not.
	Remarks []string
}

// Restart makes the spec for the rounds that remain after a model. total counts the rounds of
// both runs, and zero stands for the old run's target.
func (m *Remains) Restart(original spec.Spec, model Model, total int) (Restart, error) {
	federate := *original.Federate
	if m.State != nil && m.State.Rounds != nil {
		total = cmp.Or(total, m.State.Rounds.Target) // a resume may have raised it
	}
	total = cmp.Or(total, federate.Rounds)
	if model.Round >= total {
		return Restart{}, fmt.Errorf("run %s has done %d rounds, so none of %d remains; its model is %s, and --rounds %d would go on from it",
			m.Run.ID, model.Round, total, model.Path, 2*model.Round)
	}
	federate.Rounds = total - model.Round
	federate.Init = spec.Init{File: model.Path, Format: federate.Init.Format}
	if info, err := os.Stat(model.Path); err == nil && info.IsDir() {
		federate.Init.Format = "" // a folder stays one
	}
	restart := Restart{Spec: original, Submission: m.Run.Submission}
	restart.Spec.Federate = &federate
	if original.Burst != nil && m.HasRecord && m.State != nil {
		burst := *original.Burst
		burst.Budget = cmp.Or(m.State.Budget, burst.Budget) // a resume may have changed this too
		restart.Spec.Burst = &burst
	}
	restart.Remarks = describe(restart, model, total)
	if federate.Privacy != nil {
		return m.carryPrivacy(restart, model)
	}
	return restart, nil
}

func describe(restart Restart, model Model, total int) []string {
	s := &restart.Spec
	remarks := []string{fmt.Sprintf("the new run starts from the model of round %d, %s, with %d of %d rounds to go", model.Round, model.Path, s.Federate.Rounds, total)}
	if model.Digest == nil {
		remarks = append(remarks, "that model reads whole and is finite, but its checksum was lost with the run's state")
	}
	carried := []string{"the model", "the spec"}
	notCarried := []string{"the server optimizer's state, if any", "FEDSUB_STATE", "best models", "events and logs", "the environment, which is now this shell's"}
	switch {
	case s.Burst == nil || s.Burst.Budget == 0:
	case restart.Submission != "":
		carried = append(carried, "what is spent of the budget")
	default:
		notCarried = append(notCarried, "what is spent of the budget")
	}
	remarks = append(remarks,
		"carried over: "+strings.Join(carried, "; "),
		"not carried over: "+strings.Join(notCarried, "; "),
		"rounds count from 1 again, so FEDSUB_ROUND, seeds and the choice of clients start over")
	for _, g := range s.Groups {
		if g.Name != s.Federate.Group && g.Name != spec.EvaluateGroup {
			remarks = append(remarks, "group "+g.Name+" runs again")
		}
	}
	return remarks
}
