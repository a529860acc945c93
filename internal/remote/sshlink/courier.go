package sshlink

import (
	"context"
	"os"

	"github.com/fedsub/fedsub/internal/remote/ferry"
	"github.com/fedsub/fedsub/internal/worker/agent"
)

// courierLink is an attempt's courier.Link.
type courierLink struct{ e *attemptExecutor }

func (l courierLink) Call(ctx context.Context, method string, in, out any) error {
	return l.e.connection.call(ctx, method, in, out)
}

func (l courierLink) Push(ctx context.Context, local, far string) error {
	return l.e.pushModel(ctx, local, far)
}

func (l courierLink) Pull(ctx context.Context, far, local string, size int64, isFolder bool) error {
	if err := l.e.ferry.Reserve(ctx, ferry.Traffic{Received: size}); err != nil {
		return err
	}
	progress := l.e.reportProgress("uploading")
	if isFolder {
		return l.e.pullFolder(ctx, far, local, size)
	}
	return l.e.pullIfPresent(ctx, far, local, size, progress)
}

func (l courierLink) Warn(text string) {
	l.e.ferry.LogEvent("trouble", "%s %s", l.e.worker, ferry.Sanitize(text))
}

// noteBuffers tells the courier of the buffers that a fetched result names.
func (e *attemptExecutor) noteBuffers(result string) {
	data, _ := os.ReadFile(result) // The agent reports a result that cannot be read.
	e.courier.NoteBuffers(agent.BuffersIn(data))
}
