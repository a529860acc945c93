package runner

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/fedsub/fedsub/internal/sys"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

func (s *Server) hold(ctx context.Context, slot string) (ok bool, _ error) {
	const prefix = "server-"
	dir, self := s.path(slot), sys.Real().Self
	mine := fmt.Sprint(prefix, self.PID, ".json")
	// On a full disk the ferry must still get in, to make room.
	_ = os.MkdirAll(dir, 0o700)
	_ = save(filepath.Join(dir, mine), self)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		isOtherServer := strings.HasPrefix(entry.Name(), prefix) && entry.Name() != mine
		if isOtherServer {
			file := filepath.Join(dir, entry.Name())
			kill(ctx, file, false)
			_ = os.Remove(file)
		}
	}
	return true, nil
}

func (s *Server) enter(ctx context.Context, a Attempt) (started bool, err error) {
	emptying := a.Name == ""
	entries, _ := os.ReadDir(s.path(a.Slot))
	for _, entry := range entries {
		dir := filepath.Join(s.path(a.Slot), entry.Name())
		if !emptying && dir == s.path(a.Dir()) {
			started = hasRunner(dir)
			continue
		}
		isOtherAttempt := strings.HasPrefix(entry.Name(), attemptPrefix)
		if isOtherAttempt {
			killAttempt(ctx, dir)
		}
		// A new attempt may be able to use the model, or a partial copy of it.
		isUnusedModel := emptying && strings.Contains(entry.Name(), "params")
		if !isOtherAttempt && !isUnusedModel {
			continue
		}
		if err := os.RemoveAll(dir); err != nil {
			return false, err
		}
	}
	return started, nil
}

// hasRunner reports whether a runner has been started for the attempt in dir.
func hasRunner(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, "runner.json"))
	return err == nil
}

// killAttempt kills an attempt's runner and command. Whatever they were at is no longer wanted.
func killAttempt(ctx context.Context, dir string) {
	var leader sys.Process
	running := load(filepath.Join(dir, "command.json"), &leader) == nil && leader.PID > 1
	// The command comes first: its leader dies with the runner, and then its group cannot be told apart.
	kill(ctx, filepath.Join(dir, "command.json"), true)
	kill(ctx, filepath.Join(dir, "runner.json"), true)
	if running {
		killStrays(dir)
	}
}

// killStrays ends what an attempt's command started and its group does not reach, such as torchrun's
// children, or all that a killed runner left. On Linux they are known by a variable of theirs.
func killStrays(dir string) {
	mark := []byte("\x00" + executor.Announce(dir) + "\x00")
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		env, _ := os.ReadFile(filepath.Join("/proc", entry.Name(), "environ"))
		if bytes.Contains(append([]byte{0}, env...), mark) {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	}
}

// kill ends the process that a file names, or the group that it leads, and waits a while for that.
func kill(ctx context.Context, file string, group bool) {
	machine := sys.Real()
	var p sys.Process
	if load(file, &p) != nil {
		return
	}
	runsHere := p.PID > 1 && machine.Self.Near(p) && !machine.Gone(p)
	if !runsHere {
		return
	}
	target := p.PID
	if group {
		target = -target
	}
	_ = syscall.Kill(target, syscall.SIGKILL)
	for range 500 {
		if machine.Gone(p) || machine.Clock.Sleep(ctx, 10*time.Millisecond) != nil {
			return
		}
	}
}
