package launch

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/fedsub/fedsub/internal/worker/command"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// fixedOutcome is an executor whose every task ends in the same way.
type fixedOutcome struct {
	executor.Executor
	outcome command.Outcome
}

func (f fixedOutcome) Run(context.Context, executor.Task) executor.Outcome {
	return executor.Outcome{Outcome: f.outcome}
}

func TestMemoryWatcher(t *testing.T) {
	const (
		version1, counters1 = "5:cpu,cpuacct:/\n4:memory:/slurm/job_1\n0::/\n", "sys/fs/cgroup/memory/slurm/job_1/memory.oom_control"
		version2, counters2 = "0::/slurm/job_1\n", "sys/fs/cgroup/slurm/job_1/memory.events"
	)
	failed := command.Outcome{ExitCode: new(1), Failure: "exited with code 1"}
	tests := []struct {
		name, cgroups, counters, killsAfter string
		outcome                             command.Outcome
		want                                bool
	}{
		{"a child is killed, version 1", version1, counters1, "4", failed, true},
		{"a child is killed, version 2", version2, counters2, "4", failed, true},
		{"the kills were before the attempt", version2, counters2, "3", failed, false},
		{"the command succeeds even so", version2, counters2, "4", command.Outcome{ExitCode: new(0)}, false},
		{"SIGKILL without cgroups", "", counters2, "3", command.Outcome{ExitCode: new(137), Failure: "was killed"}, true},
		{"fedsub's own SIGKILL", "", counters2, "3", command.Outcome{ExitCode: new(137), Failure: "was stopped", Stopped: true}, false},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			root := t.TempDir()
			write := func(name, text string) {
				path := filepath.Join(root, name)
				if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
					t.Fatal(err)
				}
				if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			write("proc/self/cgroup", test.cgroups)
			write(test.counters, "oom_kill_disable 0\noom_kill 3\n")
			watcher := watchMemory(fixedOutcome{outcome: test.outcome}, root)
			write(test.counters, "oom_kill_disable 0\noom_kill "+test.killsAfter+"\n")
			if got := watcher.Run(t.Context(), executor.Task{}).OutOfMemory; got != test.want {
				t.Errorf("OutOfMemory is %t", got)
			}
		})
	}
}
