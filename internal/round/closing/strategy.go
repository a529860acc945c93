package closing

import (
	"fmt"
	"time"

	"github.com/fedsub/fedsub/internal/record"
)

// StrategySubject is the name under which a run's troubles list a strategy's program that fails.
const StrategySubject = "the strategy"

// NoteStrategyFailure counts a failure of the strategy's program, and ends the run once its retries
// are spent. The round keeps its updates either way. failure completes the sentence "the strategy ...".
func NoteStrategyFailure(s *record.State, retries int, failure string, now time.Time) {
	s.Rounds.Strategy.Failures++
	round := s.Rounds.Open()
	if s.Rounds.Strategy.Failures <= retries {
		s.Trouble(now, StrategySubject, fmt.Sprintf("round %d is tried again, since the strategy %s", round, failure))
		return
	}
	delete(s.Troubles, StrategySubject)
	s.Enter(now, record.Errored, fmt.Sprintf("round %d keeps its updates for `fedsub resume`, but could not be closed: the strategy %s", round, failure))
}
