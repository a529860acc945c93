package scripts

import (
	"slices"
	"strings"

	"github.com/fedsub/fedsub/internal/testing/testenv"
)

type texts = map[string]string

// Each script names its nodes and takes all of a node's GPUs or none, so that both runs get the same.
// The slowest come first.
var shapes = slices.Concat(signalShapes, queueShapes, layoutShapes, arrayShapes, fileShapes, environmentShapes, endingShapes)

// listeners has a batch shell, its child and a task note their signals.
const listeners = `
srun listen task 2>/dev/null &
listen child &
. listen shell
wait`

// signalWith runs scancel with options once all listen, and lets them go when the signal has arrived.
func signalWith(options string, arrivals ...string) func(*submitter) {
	return func(s *submitter) {
		s.AwaitFile("ready.shell", "ready.child", "ready.task")
		s.slurm(slices.Concat([]string{"scancel"}, strings.Fields(options), []string{s.jobs()[0].ID})...)
		s.AwaitFile(arrivals...)
		s.Write("go", "")
	}
}

// bringLimitNear makes Slurm send the warning at its next look, which it takes twice a minute.
func bringLimitNear(s *submitter) {
	s.AwaitFile("ready.shell", "ready.child", "ready.task")
	s.slurm("scontrol", "update", "job="+s.jobs()[0].ID, "TimeLimit=9")
}

func cancelWhenReady(s *submitter) {
	s.AwaitFile("ready")
	s.slurm("scancel", s.jobs()[0].ID)
}

var signalShapes = []shape{
	{name: "a warning for the batch shell", afterSubmit: bringLimitNear, want: texts{"got.shell.USR1": ""}, script: `
#SBATCH -w a2 --time=60 --signal=B:USR1@600
(gate got.shell.USR1; touch go) &` + listeners},
	{name: "a warning for the tasks", afterSubmit: bringLimitNear, want: texts{"got.task.USR2": ""}, script: `
#SBATCH -w a2 --time=60 --signal=USR2@600
(gate got.task.USR2; touch go) &` + listeners},
	{name: "a TERM for the batch shell", afterSubmit: signalWith("-b -s TERM", "got.shell.TERM"), script: "\n#SBATCH -w a2" + listeners},
	{name: "a HUP for the batch shell", afterSubmit: signalWith("-b -s HUP", "got.shell.HUP"), script: "\n#SBATCH -w a2" + listeners},
	{name: "a signal for the steps", afterSubmit: signalWith("-s USR1", "got.task.USR1"), script: "\n#SBATCH -w a2" + listeners},
	{name: "a signal for all", afterSubmit: signalWith("-f -s USR1", "got.shell.USR1", "got.child.USR1", "got.task.USR1"), script: "\n#SBATCH -w a2" + listeners},
	{name: "a signal without a trap", state: "FAILED", script: `
#SBATCH -w a2
touch ready; . gate never`,
		afterSubmit: func(s *submitter) {
			s.AwaitFile("ready")
			s.slurm("scancel", "-b", "-s", "USR1", s.jobs()[0].ID)
		}},
	{name: "a trap on scancel", state: "CANCELLED", afterSubmit: cancelWhenReady, want: texts{"saved": "once"}, script: `
#SBATCH -w a2
trap 'echo once >>saved; exit 5' TERM
touch ready; . gate never`},
	{name: "scancel without a trap", state: "CANCELLED", afterSubmit: cancelWhenReady, want: texts{"slurm-JOB.out": "CANCELLED"}, script: `
#SBATCH -w a2
touch ready; . gate never`},
}

var queueShapes = []shape{
	{name: "requeue", want: texts{"lives": "0\n1\n"}, script: `
#SBATCH -w a1 --requeue --open-mode=append
echo ${SLURM_RESTART_COUNT:-0} >>lives
record life.${SLURM_RESTART_COUNT:-0}
[ -n "$SLURM_RESTART_COUNT" ] || { scontrol requeue $SLURM_JOB_ID; . gate never; }`},
	{name: "requeue as the last command", want: texts{"lives": "0\n1\n"}, script: `
#SBATCH -w a1 --open-mode=append -o /dev/null
echo ${SLURM_RESTART_COUNT:-0} >>lives
[ -n "$SLURM_RESTART_COUNT" ] || scontrol requeue $SLURM_JOB_ID`},
	{name: "requeue of an element from outside", want: texts{"lives.0": "0\n1\n", "lives.1": "0\n"}, script: `
#SBATCH -w a2 --array=0-1 -o /dev/null
echo ${SLURM_RESTART_COUNT:-0} >>lives.$SLURM_ARRAY_TASK_ID
[ $SLURM_ARRAY_TASK_ID$SLURM_RESTART_COUNT != 0 ] || . gate never`,
		afterSubmit: func(s *submitter) {
			s.AwaitFile("lives.0", "lives.1")
			s.slurm("scontrol", "requeue", s.jobs()[0].ID)
		}},
	{name: "a quiet sbatch", want: texts{"ran": "once\n"}, script: `
#SBATCH -w a1 --quiet
echo once >>ran`},
	{name: "a job that renames itself", want: texts{"name": "a|b"}, script: `
#SBATCH -w a1 -J "a|b"
echo $SLURM_JOB_NAME >name; scontrol update job=$SLURM_JOB_ID name=other`},
	{name: "mail", want: texts{"mail": "Name=letters Began"}, script: `
#SBATCH -w a1 -J letters --mail-type=BEGIN,END --mail-user=PROJECT/mail
gate mail`,
		afterSubmit: func(s *submitter) {
			testenv.Await(s.T, "the last mail", func() bool { return strings.Contains(s.Read("mail"), "Ended") })
		}},
	{name: "hold", want: texts{"order": "released\nran\n"}, script: `
#SBATCH -w a1 --hold
echo ran >>order`,
		afterSubmit: func(s *submitter) {
			if s.usesFedsub {
				s.Expect(0, "tick")
			}
			id := s.awaitPending("JobHeldUser")
			s.Write("order", "released\n")
			s.slurm("scontrol", "release", id)
		}},
	{name: "singleton", want: texts{"order": "start\nend\nstart\nend\n"}, script: `
#SBATCH -w a1 -J chain --dependency=singleton
echo start >>order; gate go; echo end >>order`,
		afterSubmit: func(s *submitter) {
			s.AwaitFile("order")
			s.submit()
			s.awaitPending("Dependency")
			s.Write("go", "")
		}},
	{name: "a dependency on the job", want: texts{"order": "first\nsecond\n"}, script: `
#SBATCH -w a1
sbatch -Q -w a1 -o second.out --dependency=afterok:$SLURM_JOB_ID --wrap 'echo second >>order'
echo first >>order`},
	{name: "a script that submits itself", want: texts{"order": "first\nagain\n"}, script: `
#SBATCH -w a1 -J self -o /dev/null
echo ${1:-first} >>order
[ -n "$1" ] || sbatch -Q --dependency=afterany:$SLURM_JOB_ID "$0" again`},
}

var layoutShapes = []shape{
	{name: "a plain script", want: texts{"slurm-JOB.out": "job.sbatch"}, script: `
#SBATCH -w a1
record batch; echo $SLURM_JOB_NAME`},
	{name: "srun on two nodes", want: texts{"task.3.process": "a2"}, script: `
#SBATCH -w a[1-2] --nodes=2 --ntasks-per-node=2 --cpus-per-task=2 --mem-per-cpu=100M
record batch
srun bash -c 'record task.$SLURM_PROCID'`},
	{name: "steps side by side", want: texts{"one": "1", "two": "1"}, script: `
#SBATCH -w a1 -n 2 --mem-per-cpu=100M
srun -n1 --exact bash -c 'echo $SLURM_NTASKS >one; gate two' &
srun -n1 --exact bash -c 'echo $SLURM_NTASKS >two; gate one' &
wait`},
	{name: "mpirun", needs: []string{"mpirun"}, want: texts{"rank.1": "a2 2"}, script: `
#SBATCH -w a[1-2] -N 2 --ntasks-per-node=1
export TMPDIR=$HOME HWLOC_COMPONENTS=-gl,-opencl
mpirun --bind-to none --mca oob_tcp_if_include lo sh -c 'echo $(hostname) $OMPI_COMM_WORLD_SIZE >rank.$OMPI_COMM_WORLD_RANK'`},
	{name: "a heterogeneous job", want: texts{"second.1.process": "a2"}, script: `
#SBATCH -w a1 -n 1 -c 2 -J parts
#SBATCH hetjob
#SBATCH -w a2 -n 2
record batch
srun --het-group=0 record first
srun --het-group=1 bash -c 'record second.$SLURM_PROCID'`},
	{name: "exclusive", want: texts{"cpus": "8"}, script: `
#SBATCH -w c1 --exclusive
record batch; echo $SLURM_CPUS_ON_NODE >cpus`},
	{name: "GPUs of the job", want: texts{"cards": "0,1"}, script: `
#SBATCH --gres=gpu:v100:2
record batch; echo $CUDA_VISIBLE_DEVICES >cards`},
	{name: "a GPU for each task", want: texts{"card.3": "3"}, script: `
#SBATCH -w a1 -n 4 --gpus-per-task=1
srun bash -c 'record task.$SLURM_PROCID; echo $CUDA_VISIBLE_DEVICES >card.$SLURM_PROCID'`},
	{name: "directives in odd forms", want: texts{"name": "it's a job"}, script: `

# A comment, and then an abbreviation.
#SBATCH --nodel a1 --job-name="it's a job" --comment='a|b #1' # a remark
#SBATCH -t1:30 --nice=5 --no-requeue -A proj
 #SBATCH --mem=1G
echo "$SLURM_JOB_NAME" >name; record batch
#SBATCH --array=1-3`},
}

var arrayShapes = []shape{
	{name: "an array with a step", want: texts{"slurm-JOB_7.out": "7"}, script: `
#SBATCH -w a1 --array=1-7:3
record element.$SLURM_ARRAY_TASK_ID; echo $SLURM_ARRAY_TASK_ID`},
	{name: "an array from a list", want: texts{"list-JOB-009.log": "9"}, script: `
#SBATCH -w a2 -a 9,2,4-5 -J list -o %x-%A-%3a.log
record element.$SLURM_ARRAY_TASK_ID; echo $SLURM_ARRAY_TASK_ID`},
	{name: "an array with a throttle", want: texts{"order": "+\n-\n+\n-\n+\n-\n"}, script: `
#SBATCH -w a1 --array=0-2%1
echo + >>order; scontrol show job $SLURM_JOB_ID | grep -o 'ArrayTaskThrottle=[0-9]*' | sort -u; echo - >>order`},
	{name: "an array with a failure", state: "FAILED", want: texts{"slurm-JOB_1.out": "ran"}, script: `
#SBATCH -w a2 --array=0-2
echo ran; exit $((SLURM_ARRAY_TASK_ID == 1 ? 0 : 4))`},
	{name: "an array from a variable", env: []string{"SBATCH_ARRAY_INX=3-4"}, want: texts{"slurm-JOB_4.out": ""}, script: `
#SBATCH -w a1 --array=0-9
record element.$SLURM_ARRAY_TASK_ID`},
}

var fileShapes = []shape{
	{name: "output and error patterns", files: texts{"logs/keep": ""}, want: texts{"logs/io-JOB.a1.out": "out\ntask\n", "logs/nobody 100%.err": "err"}, script: `
#SBATCH -w a1 -J io --output=logs/%x-%j.%N.out --error="logs/%u 100%%.err"
echo out; echo err >&2; srun echo task`},
	{name: "output that is appended to", files: texts{"log": "old\n"}, want: texts{"log": "old\nnew\n"}, script: `
#SBATCH -w a1 -o log --open-mode=append
echo new`},
	{name: "output that is discarded", want: texts{"where": "/dev/null"}, script: `
#SBATCH -w a1 -o /dev/null
echo lost; readlink /proc/$$/fd/{0,1,2} | cat >where`},
	{name: "input", files: texts{"numbers": "1\n2\n3\n"}, want: texts{"slurm-JOB.out": "first 1\n2\n3\n"}, script: `
#SBATCH -w a1 --input=numbers
read -r line; echo first $line; cat`},
	{name: "chdir", files: texts{"sub dir/keep": ""}, want: texts{"sub dir/slurm-JOB.out": "ROOT/project\n"}, script: `
#SBATCH -w a1 --chdir="sub dir"
record batch; echo $SLURM_SUBMIT_DIR`},
}

var environmentShapes = []shape{
	{name: "arguments", args: []string{"a b", "", "$HOME", `'"\`, "--wait", "--", "two\nlines", "%j", "é*"},
		want: texts{"slurm-JOB.out": "<a b><><$HOME>"}, script: `
#SBATCH -w a1
printf '<%s>' "$@"`},
	{name: "odd variables", env: []string{"LINES_2=a\nb", "EMPTY=", "with.dot=1", "LATIN=caf\xe9", "SHLVL=4", "OLDPWD=/tmp", "TMPDIR=/tmp", "CUDA_VISIBLE_DEVICES=7", "SQUEUE_FORMAT=%i", "SACCT_FORMAT=jobid", "SALLOC_ACCOUNT=x"},
		want: texts{"batch.process": "a1"}, script: `
#SBATCH -w a1
record batch`},
	{name: "exported functions", env: []string{"BASH_FUNC_module%%=() {  echo loaded $2\n}"}, want: texts{"slurm-JOB.out": "loaded cuda\nloaded mpi\n"}, script: `
#SBATCH -w a1
module load cuda; srun bash -c 'module load mpi'; record batch`},
	{name: "a startup file and shell options", env: []string{"BASH_ENV=./startup", "SHELLOPTS=noclobber"}, files: texts{"startup": "echo read >>startups\n"},
		want: texts{"startups": "read\n", "slurm-JOB.out": "noclobber"}, script: `
#SBATCH -w a1
echo $SHELLOPTS`},
	{name: "export of some", env: []string{"KEPT=1", "DROPPED=1"}, want: texts{"slurm-JOB.out": "1,,2"}, script: `
#SBATCH -w a1 --export=KEPT,PATH,SET=2
echo $KEPT,$DROPPED,$SET; record batch`},
	{name: "export of none", env: []string{"DROPPED=1"}, want: texts{"slurm-JOB.out": "<>"}, script: `
#SBATCH -w a1 --export=NONE
echo "<$DROPPED>"; PROJECT/../bin/record batch`},
	{name: "variables for sbatch and srun", env: []string{"SBATCH_JOB_NAME=named", "SBATCH_TIMELIMIT=7", "SBATCH_ACCOUNT=proj7", "SBATCH_OUTPUT=%x.log", "SLURM_LABELIO=1"},
		want: texts{"named.log": "0: task"}, script: `
#SBATCH -w a1 -J beaten -t 3
record batch; srun echo task`},
	{name: "a login shell", files: texts{"../.bash_profile": "echo read >>$HOME/project/profiles\n"}, want: texts{"profiles": "read\n"}, script: `#!/bin/bash -l
#SBATCH -w a1
$HOME/bin/record batch`},
	{name: "Python", needs: []string{"/usr/bin/python3"}, args: []string{"x y"}, env: []string{"SHLVL=2"}, want: texts{"slurm-JOB.out": "['x y']"}, script: `#!/usr/bin/python3 -u
#SBATCH -w a1 -c 2
import os, sys
print(sys.argv[1:])
open("python.env", "w").write("\0".join(f"{name}={value}" for name, value in os.environ.items()))`},
}

var endingShapes = []shape{
	{name: "an exit code", state: "FAILED", want: texts{"slurm-JOB.out": "before"}, script: `#!/bin/sh -e
#SBATCH -w a1
echo before; sh -c 'exit 42'; echo after`},
	{name: "an exit code like a signal's", state: "FAILED", script: `
#SBATCH -w a1
exit 137`},
	{name: "death by a signal", state: "FAILED", script: `
#SBATCH -w a1
ulimit -c 0; kill -SEGV $$`},
	{name: "a script that cancels itself", state: "CANCELLED", script: `
#SBATCH -w a1 -o /dev/null
scancel $SLURM_JOB_ID; . gate never`},
	{name: "a script that signals its group", want: texts{"slurm-JOB.out": "survived"}, script: `
#SBATCH -w a1
trap : TERM; kill 0; echo survived`},
	{name: "a failed heterogeneous job", state: "FAILED", script: `
#SBATCH -w a1
#SBATCH hetjob
#SBATCH -w a2
exit 3`},
	{name: "a process left behind", want: texts{"slurm-JOB.out": "done"}, script: `
#SBATCH -w a1
gate never & echo done`},
}
