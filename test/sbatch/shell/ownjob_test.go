package shell

import (
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/shelltest"
	"github.com/fedsub/fedsub/internal/worker/usage"
)

func TestAShellBesideALaterRankOfASlot(t *testing.T) {
	r, _ := rig.Alone(t)
	id := r.Submit(`{count: 5, max_parallel: 2, command: '[ $FEDSUB_RANK -lt 3 ] || { touch up.$FEDSUB_RANK; ./gate stop; }'}`)
	r.Start("wait", id)
	r.AwaitFile("up.3", "up.4")
	job := r.Status(id).Workers[4].Attempts[0].ID
	got := shelltest.Worker{Rig: r, ID: id, Rank: 4}.Shell(nil, "sh", "-c", "echo $FEDSUB_RANK")
	rig.Equal(t, "the rank", rig.Result{Stdout: "4\n"}, got)
	rig.Equal(t, "job "+job+" is an array's element", true, strings.Contains(job, "_"))
	r.Write("stop", "")
	r.Wait(0, id)
}

func TestAShellAndUsageOfAScriptOnTwoNodes(t *testing.T) {
	r, _ := rig.Alone(t)
	r.Write("hold", "#!/bin/sh\n"+holder)
	script := r.Write("job.sbatch", `#!/bin/sh
#SBATCH --nodes=2 --ntasks-per-node=2 --cpus-per-task=2 --mem=700M --gres=gpu:a100:1
echo $(hostname) $PWD $SLURM_JOB_ID $CUDA_VISIBLE_DEVICES >seen
srun ./hold
`)
	id := strings.TrimSpace(r.Expect(0, "submit", script).Stdout)
	// Two of the four tasks are on the first node, and none descends from the script.
	used := awaitUsage(r, id, func(u *view.Usage) bool { return u.PeakMemoryMiB >= 200 }).Workers[0].Usage
	rig.Equal(t, "what it has on that node", usage.Asked{CPUsAsked: 4, MemoryAskedMiB: 700, GPUsAsked: 1}, used.Asked)

	w := shelltest.Worker{Rig: r, ID: id}
	got := w.Shell(nil, "sh", "-c", "echo $(hostname) $PWD $SLURM_JOB_ID $CUDA_VISIBLE_DEVICES")
	rig.Equal(t, "what the shell sees", rig.Result{Stdout: r.Read("seen")}, got)
	got = w.Shell(nil, "sh", "-c", "srun --overlap hostname | sort -u")
	rig.Equal(t, "the nodes that its srun reaches", "a1\na2\n", got.Stdout)

	r.Write("stop", "")
	if peak := r.Wait(0, id).Workers[0].Usage.PeakMemoryMiB; peak >= 300 {
		t.Errorf("the peak is %v MiB", peak)
	}
}
