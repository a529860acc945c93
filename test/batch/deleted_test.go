package batch

import (
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

// Rank 0 finishes after the deletion, rank 1 runs on, and rank 2's agent is killed and started again.
func TestNoProcessOutlivesItsRun(t *testing.T) {
	t.Parallel()
	for name, folder := range map[string]func(r *rig.Rig, id string) string{
		"the state folder": func(r *rig.Rig, _ string) string { return r.Home },
		"the run's folder": func(r *rig.Rig, id string) string { return r.Open(id).Path() },
	} {
		t.Run(name, func(t *testing.T) {
			r := rig.Local(t)
			r.Configure(rig.Quick + "heartbeat_timeout: 4s\n")
			id := r.Submit(`
count: 3
command: echo $PPID >agent.$FEDSUB_RANK; touch started.$FEDSUB_RANK; until [ -e go.$FEDSUB_RANK ]; do sleep 0.1; done`)
			r.AwaitFile("started.0", "started.1", "started.2")
			doomed := folder(r, id)
			testenv.Await(t, "the deletion", func() bool { return os.RemoveAll(doomed) == nil })
			r.Write("go.0", "")
			agent, err := strconv.Atoi(strings.TrimSpace(r.Read("agent.2")))
			rig.Must(t, err)
			rig.Must(t, syscall.Kill(agent, syscall.SIGKILL))
			testenv.Await(t, "every process to end", func() bool { return len(r.Processes()) == 0 })
		})
	}
}
