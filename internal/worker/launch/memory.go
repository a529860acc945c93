package launch

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// killedExitCode is how a shell reports a death by SIGKILL.
const killedExitCode = 128 + int(syscall.SIGKILL)

// memoryWatcher is the executor of an attempt whose memory can be raised. It tells whether a task
// failed for lack of memory. The kernel may have killed only a child, such as a data loader, and
// the command then exits with any code.
type memoryWatcher struct {
	executor.Executor
	// root is where /proc and /sys are.
	root string
	// killsBefore is the count when the attempt began. A resident command can be killed between tasks.
	killsBefore int
}

func watchMemory(exec executor.Executor, root string) executor.Executor {
	return memoryWatcher{Executor: exec, root: root, killsBefore: memoryKills(root)}
}

// Run implements executor.Executor.
func (w memoryWatcher) Run(ctx context.Context, task executor.Task) executor.Outcome {
	outcome := w.Executor.Run(ctx, task)
	if outcome.Failure == "" || outcome.Stopped {
		return outcome
	}
	// Killers outside the kernel, such as Ray's and earlyoom, leave no count.
	killed := outcome.ExitCode != nil && *outcome.ExitCode == killedExitCode
	counted := memoryKills(w.root) > w.killsBefore
	if counted && !killed {
		outcome.Failure += " after a process was killed for lack of memory"
	}
	outcome.OutOfMemory = killed || counted
	return outcome
}

// withRaisedMemory makes Slurm's variable for a worker's memory tell what this attempt has.
func withRaisedMemory(env []string, g *spec.Group, attempt *record.Attempt) []string {
	if attempt.MemoryMiB == 0 || !slices.Contains(env, memoryVariable(g)) {
		return env
	}
	raised := *g
	raised.Resources.MemoryMiB = attempt.MemoryMiB
	return slices.Concat(env, []string{memoryVariable(&raised)})
}

var killCount = regexp.MustCompile(`(?m)^oom_kill (\d+)$`)

// memoryKills counts the processes of this cgroup that the kernel has killed for lack of memory.
// It is zero where there are no cgroups.
func memoryKills(root string) (kills int) {
	memberships, _ := os.ReadFile(filepath.Join(root, "proc/self/cgroup"))
	for line := range strings.Lines(string(memberships)) {
		counters, _ := os.ReadFile(filepath.Join(root, counterFile(strings.TrimSpace(line))))
		if match := killCount.FindSubmatch(counters); match != nil {
			count, _ := strconv.Atoi(string(match[1]))
			kills += count
		}
	}
	return kills
}

// counterFile names the file with the count for a line of /proc/self/cgroup, or nothing.
func counterFile(membership string) string {
	_, rest, _ := strings.Cut(membership, ":")
	controllers, cgroup, _ := strings.Cut(rest, ":")
	switch {
	case controllers == "": // version 2
		return filepath.Join("sys/fs/cgroup", cgroup, "memory.events")
	case slices.Contains(strings.Split(controllers, ","), "memory"):
		return filepath.Join("sys/fs/cgroup/memory", cgroup, "memory.oom_control")
	}
	return ""
}
