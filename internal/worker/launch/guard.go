package launch

import (
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"syscall"
)

// Guard is the agent's side of runAgent. It returns the function to tell of process groups. If the
// supervisor dies, ticks take the job for gone, so the agent kills its command and dies too.
func Guard() (watch func(pgid int)) {
	const fd = 3
	syscall.CloseOnExec(fd)
	supervisor := os.NewFile(fd, "supervisor")
	var group atomic.Int64
	go func() {
		_, _ = io.Copy(io.Discard, supervisor)
		killGroup(int(group.Load()))
		os.Exit(1)
	}()
	return func(pgid int) {
		group.Store(int64(pgid))
		_, _ = fmt.Fprintln(supervisor, pgid)
	}
}

// killGroup does nothing for group 0, which stands for no command.
func killGroup(group int) {
	if group > 1 {
		_ = syscall.Kill(-group, syscall.SIGKILL)
	}
}
