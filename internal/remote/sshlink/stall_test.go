package sshlink

import (
	"testing"
	"time"
)

func TestStallWatch(t *testing.T) {
	const enough = stalledBelow * 60
	for name, test := range map[string]struct {
		eachMinute []int64
		excused    bool
		want       time.Duration
	}{
		"steady":                      {[]int64{enough, enough, enough}, false, 0},
		"a trickle":                   {[]int64{100, 100, 100}, false, 3 * time.Minute},
		"a burst, and then nothing":   {[]int64{100 * enough, 0, 0}, false, 2 * time.Minute},
		"a pause that is made up for": {[]int64{0, 0, 3 * enough}, false, 0},
		"a pause that is not":         {[]int64{0, 0, enough}, false, 3 * time.Minute},
		"a wait at this end":          {[]int64{0, 0, 0}, true, 0},
	} {
		now := time.Now()
		watch := stallWatch{since: now}
		var moved int64
		var got time.Duration
		for _, bytes := range test.eachMinute {
			now, moved = now.Add(time.Minute), moved+bytes
			got = watch.look(now, moved, test.excused)
		}
		if got != test.want {
			t.Errorf("%s: got %v, want %v", name, got, test.want)
		}
	}
}
