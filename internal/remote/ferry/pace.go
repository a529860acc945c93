package ferry

import (
	"cmp"
	"time"
)

// looksPerLease is the least number of looks, pulses and ticks in the time of one lease.
const looksPerLease = 20

func (f *Ferry) poll() time.Duration { return cmp.Or(f.Poll, time.Second) }

// Pace is the time between two looks at the job's record, and between two pulses.
func (f *Ferry) Pace() time.Duration {
	return min(f.poll(), f.config.Beat()/2, f.config.Lease()/looksPerLease)
}

// tickInterval is the time between two of the ferry's ticks.
func (f *Ferry) tickInterval() time.Duration {
	kind := f.Job().Kind()
	if kind.Billed {
		return min(f.config.Beat(), kind.PollInterval(f.config), f.config.Lease()/looksPerLease)
	}
	return f.config.Beat()
}
