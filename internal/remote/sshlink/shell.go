package sshlink

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/fedsub/fedsub/internal/remote/ferry"
	"github.com/fedsub/fedsub/internal/remote/runner"
	"github.com/fedsub/fedsub/internal/remote/transport"
	"github.com/fedsub/fedsub/internal/shell"
)

// forwardShell carries a session of `fedsub shell` to the attempt's runner. It uses the ferry's own
// connection, which is the only way to a joined machine, and whose traffic a rental's budget counts.
func (e *attemptExecutor) forwardShell(ctx context.Context, near io.ReadWriter) {
	conn := e.connection.live()
	if conn == nil {
		shell.Refuse(near, "its machine is not connected at present")
		return
	}
	far := &farShell{conn: conn}
	if err := conn.Call(ctx, runner.MethodShellOpen, e.far, &far.id); err != nil {
		shell.Refuse(near, explainNoShell(err))
		return
	}
	// The attempt's end does not cut the stream, since the runner still has that end to tell of.
	far.ctx, far.cancel = context.WithCancel(context.WithoutCancel(ctx))
	far.tellRunner = sync.OnceFunc(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), e.cleanUpTimeout())
		defer cancel()
		_ = conn.Call(ctx, runner.MethodShellClose, far.id, nil) // The end of the connection closes it too.
	})
	shell.Forward(near, far)
}

func explainNoShell(err error) string {
	if strings.Contains(err.Error(), fmt.Sprintf("does not know %q", runner.MethodShellOpen)) {
		return "its machine runs a fedsub that is too old to open shells; upgrade it there"
	}
	return ferry.Sanitize(strings.TrimPrefix(err.Error(), "call "+runner.MethodShellOpen+": "))
}

// farShell is a stream to a runner. No call is repeated, so it ends with its connection.
type farShell struct {
	conn       *transport.Conn
	id         int
	ctx        context.Context
	cancel     context.CancelFunc
	tellRunner func()
	unread     []byte
}

// Read implements io.Reader.
func (s *farShell) Read(into []byte) (int, error) {
	if len(s.unread) == 0 {
		if err := s.conn.Call(s.ctx, runner.MethodShellRead, s.id, &s.unread); err != nil {
			return 0, err
		}
	}
	if len(s.unread) == 0 {
		return 0, io.EOF
	}
	n := copy(into, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}

// Write implements io.Writer.
func (s *farShell) Write(data []byte) (int, error) {
	for piece := range slices.Chunk(data, 1<<20) {
		if err := s.conn.Call(s.ctx, runner.MethodShellWrite, runner.ShellInput{ID: s.id, Data: piece}, nil); err != nil {
			return 0, err
		}
	}
	return len(data), nil
}

// Close implements io.Closer.
func (s *farShell) Close() error {
	s.cancel()
	s.tellRunner()
	return nil
}
