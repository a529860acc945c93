package machine

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestAThrottleHoldsItsRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var link throttle
		link.setRate(1000)
		start := time.Now()
		for left := 10_000; left > 0; left -= link.portion(4096) {
			link.carry(link.portion(4096))
		}
		if took := time.Since(start); took.Round(time.Second/10) != 10*time.Second {
			t.Errorf("10,000 bytes at 1,000 a second took %s", took)
		}
	})
}
