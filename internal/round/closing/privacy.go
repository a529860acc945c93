package closing

import (
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

// SummarizePrivately is Summarize for a round of a private run. Its clients weigh the same, and it
// needs none. One with no samples has sent no update, and gets no weight.
func SummarizePrivately(round int, parts []record.Contribution) (summary record.RoundRecord, weights []int64) {
	summary = record.RoundRecord{Round: round, Clients: parts}
	for _, part := range parts {
		weight := int64(1)
		if part.Samples != nil {
			weight = min(*part.Samples, 1)
			summary.Samples += *part.Samples
		}
		weights = append(weights, weight)
	}
	summary.Metrics, summary.NaN = meanMetrics(parts, weights)
	return summary, weights
}

// spendPrivacy enters a round that is being committed in the account, and notes ε in its record.
func spendPrivacy(rounds *record.Rounds, f *spec.Federate, summary *record.RoundRecord) {
	if f.Privacy == nil || summary.Round == 0 {
		return
	}
	p := &rounds.Privacy
	if len(p.Repeats) > 0 {
		p.Repeats = p.Repeats[1:]
	} else {
		p.Spent = p.Spent.With(f.Mechanism(), 1)
		p.Epsilon = p.Spent.Epsilon(f.Privacy.Delta)
	}
	summary.Epsilon = p.Epsilon
}

// WhyPrivacyIsSpent says why the open round may not be trained, if that is so.
func WhyPrivacyIsSpent(rounds *record.Rounds, f *spec.Federate) string {
	if f == nil || f.Privacy == nil || rounds.Complete() || len(rounds.Privacy.Repeats) > 0 {
		return ""
	}
	return f.WhyNoPrivateRound(rounds.Privacy.Spent)
}

func stopIfPrivacyIsSpent(s *record.State, f *spec.Federate, now time.Time) {
	why := WhyPrivacyIsSpent(s.Rounds, f)
	switch {
	case why == "":
	case s.Rounds.Committed() == 0:
		s.Enter(now, record.Errored, "there is no trained model, and "+why)
	default:
		Stop(s, f, why, now)
	}
}

// DiffersFromParent reports that a fork's round is not the one that its parent has published from
// the same draw. It must then not commit.
func DiffersFromParent(rounds *record.Rounds, noiseID string) bool {
	repeats := rounds.Privacy.Repeats
	return len(repeats) > 0 && repeats[0] != noiseID
}

// LeaveParent has the open round of a fork, which differs from its parent's, drawn and trained anew.
func LeaveParent(s *record.State, f *spec.Federate, now time.Time) {
	s.Log(now, "trouble", "round %d has other updates than in the parent run, so it is drawn and trained again, and counts toward epsilon", s.Rounds.Open())
	renewSecret(s, f, now)
}

// renewSecret is for a change that also retires the open inbox, whose name no other run has.
func renewSecret(s *record.State, f *spec.Federate, now time.Time) {
	if f.Privacy == nil {
		return
	}
	p := &s.Rounds.Privacy
	p.Secret, p.Repeats = p.Secret.Derive("after", s.Rounds.Inbox), nil
	stopIfPrivacyIsSpent(s, f, now)
}
