package sshlink

import (
	"context"
	"errors"
	"time"

	"github.com/fedsub/fedsub/internal/remote/ferry"
	"github.com/fedsub/fedsub/internal/remote/runner"
)

// Counters implements ferry.CountingLink.
func (l *Link) Counters(ctx context.Context) (ferry.Traffic, error) {
	conn := l.connection.live()
	if conn == nil {
		return ferry.Traffic{}, errors.New("there is no connection")
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	var counters runner.Counters
	if err := conn.Call(ctx, runner.MethodCounters, struct{}{}, &counters); err != nil {
		return ferry.Traffic{}, err
	}
	const petabyte = 1 << 50 // The figures are the machine's word, and sums of them must not overflow.
	believable := func(bytes int64) int64 { return min(max(bytes, 0), petabyte) }
	return ferry.Traffic{Sent: believable(counters.In), Received: believable(counters.Out)}, nil
}
