// Package parallel spreads numbered jobs over a few goroutines.
package parallel

import (
	"cmp"
	"context"
	"runtime"
	"sync"
	"sync/atomic"
)

// Pretend, if not zero, is what Cores returns. Tests set it.
var Pretend int

// Cores is how many goroutines can compute at once.
func Cores() int { return cmp.Or(Pretend, min(runtime.GOMAXPROCS(0), runtime.NumCPU())) }

// Do calls job for each i below n, on at most workers goroutines, which are numbered from 0. Jobs
// start in order and none starts after a failure, so the error, which is that of the lowest job
// that failed, does not depend on timing. A single worker runs on the caller's goroutine.
func Do(ctx context.Context, workers, n int, job func(worker, i int) error) error {
	var (
		next     atomic.Int64
		mu       sync.Mutex
		failedAt = n
		failure  error
	)
	work := func(worker int) {
		for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
			err := ctx.Err()
			if err == nil {
				err = job(worker, i)
			}
			if err != nil {
				next.Store(int64(n))
				mu.Lock()
				if i < failedAt {
					failedAt, failure = i, err
				}
				mu.Unlock()
			}
		}
	}
	var others sync.WaitGroup
	for worker := 1; worker < min(workers, n); worker++ {
		others.Go(func() { work(worker) })
	}
	work(0)
	others.Wait()
	return failure
}
