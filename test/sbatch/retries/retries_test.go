// Package retries tests, on real Slurm, the retries that need more memory or another node.
package retries

import (
	"slices"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/toy"
)

func TestMain(m *testing.M) { rig.Main(m) }

func TestLastRetry(t *testing.T) {
	t.Parallel()
	l := lab.Start(t)
	t.Run("moves to another node", func(t *testing.T) {
		t.Parallel()
		r := rig.Guest(t, l, 0)
		r.Wait(0, r.Submit(`command: hostname >>tried; [ "$(hostname)" != "$(head -1 tried)" ]`))
		tried := strings.Fields(r.Read("tried"))
		rig.Equal(t, "the attempts", 3, len(tried))
		rig.Equal(t, "their nodes", 2, len(slices.Compact(tried)))
	})
	t.Run("stays if no other fits", func(t *testing.T) {
		t.Parallel()
		r := rig.Guest(t, l, 0)
		r.Wait(0, r.Submit("resources: {gpus: 1, gpu_type: v100}\ncommand: hostname >>tried; [ $(wc -l <tried) = 3 ]"))
		rig.Equal(t, "the nodes", "v1\nv1\nv1\n", r.Read("tried"))
	})
}

// hog holds 150 MB. With less than 256 MB it stays until it is killed.
const hog = `command: |
  echo $SLURM_MEM_PER_NODE >>sizes
  [ $SLURM_MEM_PER_NODE -lt 256 ] && stay=600
  { head -c 150M /dev/zero; sleep ${stay:-0}; } | tail -c 150M >/dev/null
`

func TestMaxMemory(t *testing.T) {
	t.Parallel()
	l := lab.Start(t, "JobAcctGatherType=jobacct_gather/linux", "JobAcctGatherFrequency=task=1", "JobAcctGatherParams=OverMemoryKill")
	t.Run("doubles until it fits", func(t *testing.T) {
		t.Parallel()
		r := rig.Guest(t, l, 0)
		r.Wait(0, r.Submit(hog+"retries: 0\nresources: {memory: 70M, max_memory: 1G}"))
		rig.Equal(t, "the sizes", "70\n140\n280\n", r.Read("sizes"))
	})
	t.Run("fails at the maximum", func(t *testing.T) {
		t.Parallel()
		r := rig.Guest(t, l, 0)
		s := r.Wait(3, r.Submit(hog+"retries: 0\nresources: {memory: 100M, max_memory: 130M}"))
		rig.Equal(t, "the sizes", "100\n130\n", r.Read("sizes"))
		rig.Mentions(t, s.Reason, "exceeding its memory limit, with 130M of memory")
	})
	t.Run("is a failure without one", func(t *testing.T) {
		t.Parallel()
		r := rig.Guest(t, l, 0)
		s := r.Wait(3, r.Submit(hog+"retries: 0\nresources: {memory: 100M}"))
		rig.Equal(t, "the cause", record.Failed, s.Workers[0].Attempts[0].Cause)
	})
	// This is what a cgroup's limit does: the command is killed, and its agent lives.
	t.Run("only the killed rank gets more", func(t *testing.T) {
		t.Parallel()
		r := rig.Guest(t, l, 0)
		r.Wait(0, r.Submit(`{count: 2, retries: 0, resources: {memory: 200M, max_memory: 1G},
			command: 'echo $SLURM_MEM_PER_NODE >>sizes.$FEDSUB_RANK; [ $FEDSUB_RANK.$SLURM_MEM_PER_NODE != 1.200 ] || kill -KILL $$'}`))
		rig.Equal(t, "the sizes", []string{"200\n", "200\n400\n"}, []string{r.Read("sizes.0"), r.Read("sizes.1")})
	})
	t.Run("a trainer comes back with more", func(t *testing.T) {
		t.Parallel()
		r := rig.Guest(t, l, 0)
		s := r.Wait(0, r.Submit(`{count: 2, retries: 0, resources: {memory: 200M, max_memory: 1G}, federate: {rounds: 3},
			command: '[ $FEDSUB_ROUND.$FEDSUB_RANK.$SLURM_MEM_PER_NODE != 2.1.200 ] || kill -KILL $$; toy'}`))
		r.CheckModel(s, toy.Everyone(2, 3))
		rig.Equal(t, "the attempts", []int{1, 2}, []int{len(s.Workers[0].Attempts), len(s.Workers[1].Attempts)})
	})
}
