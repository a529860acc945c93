package sshlink

import (
	"context"
	"sync"
	"time"

	"github.com/fedsub/fedsub/internal/remote/transport"
	"github.com/fedsub/fedsub/internal/worker/executor"
	"github.com/fedsub/fedsub/internal/worker/usage"
)

// usageCopy is the state of bringing an attempt's figures home.
type usageCopy struct {
	mu     sync.Mutex
	copied time.Time
	// seconds is the time that the figures at home cover.
	seconds float64
}

// copyUsageIfDue copies the figures between two pulses, about as often as the runner saves them.
func (e *attemptExecutor) copyUsageIfDue(ctx context.Context) {
	if !e.started.Load() || !e.usage.mu.TryLock() {
		return
	}
	defer e.usage.mu.Unlock()
	age := e.run.Home.Now().Sub(e.attempt.Start)
	if time.Since(e.usage.copied) >= usage.SavePause(age) {
		e.copyUsage(ctx)
	}
}

func (e *attemptExecutor) copyLastUsage(ctx context.Context) {
	e.usage.mu.Lock()
	defer e.usage.mu.Unlock()
	e.copyUsage(ctx)
}

// copyUsage reads a file, so it needs nothing new of the far end. An older runner writes none, and
// neither does that of a short attempt.
func (e *attemptExecutor) copyUsage(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, e.logTimeout())
	defer cancel()
	e.usage.copied = time.Now()
	var data []byte
	err := e.connection.do(ctx, func(conn *transport.Conn) (err error) {
		data, err = conn.ReadFrom(ctx, usage.File(e.far.Log()), 0, usage.MaxFileSize)
		return err
	})
	if err != nil {
		return
	}
	figures, err := usage.Parse(data)
	if err != nil || figures.Seconds == e.usage.seconds {
		return
	}
	figures.Asked = executor.AskedBy(e.group, e.attempt)
	if figures.Save(usage.File(e.run.Log(e.worker, e.attempt.N))) == nil {
		e.usage.seconds = figures.Seconds
	}
}
