package batch

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

// showLayout prints Slurm's variables, but for those that name the job, its processes or its GPUs.
const showLayout = `#!/bin/sh
env | grep -E '^(SRUN|SLURM)_' | grep -vE '^SLURM_(JOB_?ID|JOB_NAME|JOB_GPUS|TASK_PID|SUBMIT_|UMASK|WAIT|JOB_(START|END)_TIME)' | sort
`

// showPlace prints a task's place among the others.
const showPlace = `#!/bin/sh
echo $SLURM_PROCID/$SLURM_NTASKS $SLURM_LOCALID/$SLURM_NTASKS_PER_NODE $SLURM_NODEID/$SLURM_NNODES \
	$SLURM_GTIDS $SLURM_TASKS_PER_NODE $SLURM_STEP_NUM_TASKS $SLURM_JOB_NODELIST >>$1
`

// sbatch runs a command as a plain job of the rig's user, and waits for it to make the file "done".
func sbatch(r *rig.Rig, command string, options ...string) {
	r.T.Helper()
	user := r.Command()
	cmd := exec.Command("sbatch", append(options, "--wrap", command+"; touch done")...)
	cmd.Env, cmd.Dir, cmd.SysProcAttr = user.Env, r.Dir, user.SysProcAttr
	if out, err := cmd.CombinedOutput(); err != nil {
		r.T.Fatalf("sbatch: %v: %s", err, out)
	}
	r.AwaitFile("done")
}

func TestWorkerLooksLikeAJobOfItsOwn(t *testing.T) {
	l := cluster(t)
	for name, test := range map[string]func(*testing.T, *rig.Rig, *lab.Lab){
		"one task":         seesOneTask,
		"gang":             gangSeesItsShape,
		"MPI":              loneMPIWorks,
		"srun":             srunNeverWaits,
		"prolog":           prologVariablesArrive,
		"SBATCH variables": sbatchVariablesApply,
		"failure":          failedWorkFailsTheJob,
	} {
		t.Run(name, func(t *testing.T) { test(t, sharing(t, l), l) })
	}
}

func seesOneTask(t *testing.T, r *rig.Rig, _ *lab.Lab) {
	r.Write("show", showLayout)
	sbatch(r, "./show >sbatch", "--nodelist=c1", "--cpus-per-task=2", "--mem-per-cpu=100M")
	// The first is in slots, and the second packed.
	for _, placement := range []string{"auto", "pack"} {
		r.Wait(0, r.Submit("count: 3\ncommand: ./show >seen.$FEDSUB_RANK\nresources: {cpus: 2, memory: 200M}\nslurm: {nodelist: c1, mem_per_cpu: true, placement: "+placement+"}"))
		for rank := range 3 {
			rig.Equal(t, "the variables", lines(r, "sbatch"), lines(r, fmt.Sprint("seen.", rank)))
		}
	}
}

func gangSeesItsShape(t *testing.T, r *rig.Rig, _ *lab.Lab) {
	r.Write("show", showPlace)
	sbatch(r, "srun ./show sbatch", "--nodelist=a[1-2]", "--nodes=2", "--ntasks-per-node=2", "--mem=100M")
	r.Wait(0, r.Submit(`
gang: all
count: 2
resources: {memory: 100M}
command: [./show, seen]
groups: {a: {slurm: {nodelist: a1}}, b: {slurm: {nodelist: a2}}}`))
	rig.Equal(t, "the members' places", lines(r, "sbatch"), lines(r, "seen"))
}

func loneMPIWorks(t *testing.T, r *rig.Rig, _ *lab.Lab) {
	testenv.Need(t, "orted")
	r.Write("one.py", `
import ctypes
mpi = ctypes.CDLL("libmpi.so.40", ctypes.RTLD_GLOBAL)
size = ctypes.c_int()
mpi.MPI_Init(None, None)
mpi.MPI_Comm_size(ctypes.byref(ctypes.c_char.in_dll(mpi, "ompi_mpi_comm_world")), ctypes.byref(size))
mpi.MPI_Finalize()
print(size.value, file=open("sizes", "a"))`)
	r.Wait(0, r.Submit(`
count: 2
retries: 0
resources: {memory: 100M}
env: {OMPI_MCA_pml: ob1, OMPI_MCA_btl: self, OMPI_MCA_oob_tcp_if_include: lo, HWLOC_COMPONENTS: "-gl,-opencl"}
setup: export TMPDIR=$FEDSUB_STATE
command: [`+asJSON(testenv.Python(t))+`, one.py]`))
	rig.Equal(t, "the sizes of the worlds", []string{"1", "1"}, lines(r, "sizes"))
}

func srunNeverWaits(t *testing.T, r *rig.Rig, _ *lab.Lab) {
	real, err := exec.LookPath("srun")
	rig.Must(t, err)
	r.Write("work", `#!/bin/sh
srun -n1 --cpus-per-task "$SLURM_CPUS_PER_TASK" -u sh -c 'echo $CUDA_VISIBLE_DEVICES >>gpus; exit 7'
echo $? >>codes
[ $FEDSUB_RANK = 0 ] || exit 0
srun -n 2 touch ran 2>advice && exit 1
`+real+` touch ran 2>refusal && exit 1
sbatch --mem=100M --nodelist=c1 --ntasks=2 --wrap 'srun sh -c "echo \$SLURM_PROCID >>chained"'
touch tried
`)
	// Rank 1 stays, so that the step holds its resources.
	r.Wait(0, r.Submit("count: 2\nretries: 0\ncommand: ./work && ./gate tried\nresources: {gpus: 1, gpu_type: v100, memory: 100M}\nslurm: {placement: pack}"))
	rig.Equal(t, "the GPUs under srun", []string{"0", "1"}, lines(r, "gpus"))
	rig.Equal(t, "the exit codes", []string{"7", "7"}, lines(r, "codes"))
	rig.Mentions(t, r.Read("advice"), "srun -n 2", "resources.tasks_per_node")
	rig.Mentions(t, r.Read("refusal"), "Leave srun out")
	awaitLines(r, "chained", 2)
	rig.Equal(t, "the tasks of a job that the command submitted", []string{"0", "1"}, lines(r, "chained"))
}

func prologVariablesArrive(t *testing.T, r *rig.Rig, _ *lab.Lab) {
	prolog := r.Write("prolog", "#!/bin/sh\necho export SCRATCH=/node; echo export PROXY=node; echo export MINE=node; echo export LIST=node:$LIST\n")
	wrap(r, "srun", `exec $real --task-prolog=`+prolog+` "$@"`)
	r.Env = append(r.Env, "PROXY=login", "LIST=login", "status=kept")
	// The second job is submitted by the agent of the first, whose environment has been through the prolog.
	id := r.Submit(`
command: echo $SCRATCH $PROXY $MINE $LIST $status >>seen
env: {MINE: spec}
resources: {memory: 100M}
groups: {first: {}, second: {after: [first]}}`)
	unattended(r, id, record.Finished)
	const want = "/node node spec node:login kept"
	rig.Equal(t, "the variables", []string{want, want}, lines(r, "seen"))
}

func sbatchVariablesApply(t *testing.T, r *rig.Rig, _ *lab.Lab) {
	r.Env = append(r.Env, "SBATCH_PARTITION=scavenge", "SBATCH_ACCOUNT=proj7", "SBATCH_TIMELIMIT=1:30:00")
	id := r.Submit(`
command: echo $FEDSUB_GROUP $(squeue -hj $SLURM_JOB_ID -o '%P %a %l') >>seen
resources: {memory: 100M}
groups: {own: {time: 2h, slurm: {partition: main, options: [-A mine]}}, silent: {after: [own]}}`)
	unattended(r, id, record.Finished)
	rig.Equal(t, "the jobs", []string{"own main mine 2:00:00", "silent scavenge proj7 1:30:00"}, lines(r, "seen"))

	r.Env = append(r.Env, "SBATCH_TIMELIMIT=1h")
	rig.Mentions(t, r.Expect(2, "submit", "--dry-run", "--", "true").Stderr, "SBATCH_TIMELIMIT", "H:MM:SS")
}

func failedWorkFailsTheJob(t *testing.T, r *rig.Rig, l *lab.Lab) {
	for _, c := range []struct {
		spec, state string
		phase       record.Phase
		outcomes    []string
	}{
		{"retries: 0\ncommand: exit 3", "FAILED", record.Errored, []string{"main.0 errored: failed"}},
		{"retries: 1\ncommand: test $FEDSUB_ATTEMPT = 2", "COMPLETED", record.Finished, []string{"main.0 finished: failed done"}},
	} {
		s := unattended(r, r.Submit(c.spec+"\nsetup: echo $SLURM_JOB_ID >job\nresources: {memory: 100M}"), c.phase)
		rig.Equal(t, "the workers", c.outcomes, outcomes(s))
		var state string
		testenv.Await(t, "the job's end", func() bool {
			state = l.Run(t, "squeue", "-h", "-t", "all", "-o", "%T", "-j", lines(r, "job")[0])
			return !strings.HasSuffix(state, "ING")
		})
		rig.Equal(t, "the job's state", c.state, state)
	}
}
