package store

import (
	"context"
	"errors"
	"io/fs"
	"slices"
)

// goneLooks is how many looks in a row must miss a run. They are spread over one heartbeat timeout.
const goneLooks = 7

// AwaitGone blocks until the run has been deleted, alone or with its home, and then returns true.
// It returns false as soon as ctx ends. A process that waits out faults of the filesystem calls
// this beside its work, since no wait for a deleted run's files would ever end.
//
// The run counts as deleted once it has been missing for a whole heartbeat timeout, which is twice
// as long as a stale cache may hide a name. A read that fails in any other way is an outage, and
// starts the count again.
func (r *Run) AwaitGone(ctx context.Context) bool {
	interval := r.Config.HeartbeatTimeout.D() / (goneLooks - 1)
	for misses := 0; misses < goneLooks; {
		if r.Home.Clock.Sleep(ctx, interval) != nil {
			return false
		}
		if r.Missing() {
			misses++
		} else {
			misses = 0
		}
	}
	return true
}

// Missing reports that the filesystem answers, and does not show the run. One such answer may come
// from a stale cache: AwaitGone is the proof.
func (r *Run) Missing() bool {
	names, err := r.Home.FS.List(r.Path())
	if err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	return !slices.Contains(names, "run.json")
}
