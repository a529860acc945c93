package machine

import (
	"sync"
	"time"
)

// Throttle limits the machine's link to so many bytes a second in each direction, over all its
// connections together. It takes effect at once. Zero lifts the limit.
func (m *Machine) Throttle(bytesPerSecond int64) {
	m.ports.inbound.setRate(bytesPerSecond)
	m.ports.outbound.setRate(bytesPerSecond)
}

// A throttle paces one direction of a link.
type throttle struct {
	mu   sync.Mutex
	rate int64 // bytes a second, or zero
	// free is when the link will have carried all that it has been given.
	free time.Time
}

func (t *throttle) setRate(bytesPerSecond int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.rate, t.free = bytesPerSecond, time.Time{}
}

// portion is how many bytes to take at a time, so that they arrive evenly.
func (t *throttle) portion(most int) int {
	const portionsPerSecond = 50
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.rate == 0 {
		return most
	}
	return int(min(max(t.rate/portionsPerSecond, 1), int64(most)))
}

// carry returns when the link would have carried so many more bytes.
func (t *throttle) carry(bytes int) {
	// A sleep that ends late must not lower the rate, so the link may catch up by this much.
	const catchUp = 20 * time.Millisecond
	t.mu.Lock()
	if t.rate == 0 {
		t.mu.Unlock()
		return
	}
	if earliest := time.Now().Add(-catchUp); t.free.Before(earliest) {
		t.free = earliest
	}
	t.free = t.free.Add(time.Duration(bytes) * time.Second / time.Duration(t.rate))
	free := t.free
	t.mu.Unlock()
	time.Sleep(time.Until(free))
}
