package main

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

// awaitExit waits until a started command has ended, and returns its exit code.
func awaitExit(t *testing.T, cmd *exec.Cmd) int {
	t.Helper()
	t.Cleanup(func() { _ = cmd.Process.Kill() })
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	testenv.Await(t, "the command's exit", func() bool { return len(ended) > 0 })
	<-ended // only receiving orders what follows after the Wait
	return cmd.ProcessState.ExitCode()
}

// A pipe that nobody writes to stands for an input that takes long to load.
func TestASignalStopsACommandThatIsLoading(t *testing.T) {
	t.Parallel()
	for line, signal := range map[string]syscall.Signal{
		"submit slow":           syscall.SIGTERM,
		"submit slow --dry-run": syscall.SIGINT,
		"offers slow":           syscall.SIGINT,
		"init --from slow":      syscall.SIGTERM,
		"list":                  syscall.SIGTERM, // it loads the configuration
	} {
		t.Run(line, func(t *testing.T) {
			r := rig.New(t)
			rig.Must(t, syscall.Mkfifo(r.Path("slow"), 0o600))
			if !strings.Contains(line, "slow") {
				r.Env = append(r.Env, "FEDSUB_CONFIG="+r.Path("slow"))
			}
			cmd := r.Command(strings.Fields(line)...)
			rig.Must(t, cmd.Start())
			holdPipe(t, r.Path("slow"))
			rig.Must(t, cmd.Process.Signal(signal))
			rig.Equal(t, "the exit code", exitInterrupted, awaitExit(t, cmd))
			rig.Equal(t, "whether a home was made", false, r.Exists(r.Home))
		})
	}
}

// holdPipe waits until a named pipe has a reader, and keeps that reader waiting until the test ends.
func holdPipe(t *testing.T, path string) {
	t.Helper()
	testenv.Await(t, "a reader of "+path, func() bool {
		pipe, err := os.OpenFile(path, os.O_WRONLY|syscall.O_NONBLOCK, 0)
		if err == nil {
			t.Cleanup(func() { _ = pipe.Close() })
		}
		return err == nil
	})
}
