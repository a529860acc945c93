package executor

import (
	"context"
	"io"
	"sync/atomic"

	"github.com/fedsub/fedsub/internal/shell"
	"github.com/fedsub/fedsub/internal/worker/command"
)

// shells serves `fedsub shell` for one attempt on this machine.
type shells struct {
	listener *shell.Listener
	// task holds the variables of the latest task, if there has been one.
	task atomic.Pointer[map[string]string]
	used atomic.Bool
}

// listen does nothing when it is called again.
func (s *shells) listen(plan Plan) {
	if s.listener != nil {
		return
	}
	s.listener = shell.Listen(plan.Shells, func(ctx context.Context, stream io.ReadWriter) {
		s.used.Store(true)
		var task map[string]string
		if latest := s.task.Load(); latest != nil {
			task = *latest
		}
		shell.Serve(ctx, stream, plan.Setup, task)
	})
}

// close ends the shells, and whatever they have started.
func (s *shells) close() {
	s.listener.Close()
	if s.used.Load() {
		command.EndCompanionOrphans()
	}
}
