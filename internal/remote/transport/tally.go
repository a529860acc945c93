package transport

import "sync"

// A tally counts the bytes that are in place, and tells a Progress, which may be nil.
type tally struct {
	progress Progress

	mu         sync.Mutex
	done, size int64
}

func (t *tally) advance(n int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.done += n
	if t.progress != nil {
		t.progress(t.done, t.size)
	}
}

// part returns the Progress for one of several files that count together.
func (t *tally) part() Progress {
	var before int64
	return func(done, _ int64) {
		t.advance(done - before)
		before = done
	}
}
