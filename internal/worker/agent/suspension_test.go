package agent

import (
	"testing"
	"time"
)

func TestASuspensionMovesTheTimeLimitOnce(t *testing.T) {
	start := time.Unix(1e9, 0)
	for name, c := range map[string]struct {
		limit time.Duration
		stood suspension
		want  time.Duration
	}{
		"none":                          {time.Hour, suspension{}, time.Hour},
		"before a tick has seen it":     {time.Hour, suspension{total: 2 * time.Hour, limitBefore: time.Hour}, 3 * time.Hour},
		"after":                         {3 * time.Hour, suspension{total: 2 * time.Hour, limitBefore: time.Hour}, 3 * time.Hour},
		"before the limit was reported": {time.Hour, suspension{total: 2 * time.Hour}, time.Hour},
	} {
		s := schedule{limit: c.limit, warnAt: start.Add(c.limit - time.Minute), stopAt: start.Add(c.limit)}.after(c.stood)
		if s.stopAt.Sub(start) != c.want || s.stopAt.Sub(s.warnAt) != time.Minute {
			t.Errorf("%s: warned after %s and stopped after %s", name, s.warnAt.Sub(start), s.stopAt.Sub(start))
		}
	}
}
