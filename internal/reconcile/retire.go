package reconcile

import (
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/record"
)

// NoticeIsDue reports whether any of a run's notices should be tried now.
func NoticeIsDue(s *record.State, now time.Time) bool {
	return slices.ContainsFunc(s.Notices, func(n *record.Notice) bool { return !n.Done && !now.Before(n.Next) })
}

// LivesToRetire picks the lives of a run that ticks have no more work on. indexed are those that the
// index of active runs is known to have.
func LivesToRetire(s *record.State, indexed []int) (lives []int) {
	for _, life := range indexed {
		if life < s.Life {
			lives = append(lives, life)
		}
	}
	allDelivered := !slices.ContainsFunc(s.Notices, func(n *record.Notice) bool { return !n.Done })
	if s.Clean && allDelivered {
		lives = append(lives, s.Life)
	}
	return lives
}
