package record

import "time"

// ClockSlack bounds how far two processes' Now may differ: file times can be whole seconds.
const ClockSlack = 2 * time.Second

// Patience is for how many heartbeat timeouts a remote command goes on without a ferry.
const Patience = 10

// SubmitTimeout bounds a request to any backend.
const SubmitTimeout = 2 * time.Minute

// Latest returns the later of two times.
func Latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
