package scripts

import (
	"os/exec"
	"strings"

	"github.com/fedsub/fedsub/internal/testing/rig"
)

var additions = map[string]func(user){
	"a time limit":               timeLimitEndsTheRun,
	"a time limit, checkpoint":   checkpointSubmitsAgain,
	"retries":                    retriesAreNewJobs,
	"stages and a sweep":         stagesAndASweep,
	"logs and shell":             logsAndShell,
	"resume":                     resumeRunsOnlyFailedElements,
	"scancel of an element":      othersOutliveACancelledElement,
	"cancel":                     cancelLetsATrapRun,
	"an unclear sbatch":          unclearSbatchRunsOnce,
	"snapshot":                   snapshotKeepsTheCode,
	"a dependency on other jobs": waitsForAPlainJob,
	"bad scripts":                badScriptsAreExplained,
}

// script saves job.sbatch, for bash.
func (u user) script(text string) { u.Write("job.sbatch", "#!/bin/bash\n"+text+"\n") }

func (u user) states() (states []string) {
	for _, j := range u.endedJobs() {
		states = append(states, j.State)
	}
	return states
}

// reachLimit makes Slurm end the first job at its next look.
func (u user) reachLimit() {
	u.AwaitFile("ready")
	u.lab.Run(u.T, "scontrol", "update", "job="+u.jobs()[0].ID, "EndTime=now+1")
}

const savesAtTheLimit = `#SBATCH --time=30
[ -e saved ] && exit 0
trap 'touch saved; exit 1' TERM
touch ready; . gate never`

func timeLimitEndsTheRun(u user) {
	u.script(savesAtTheLimit)
	id := u.Submit("script: job.sbatch")
	u.reachLimit()
	rig.Mentions(u.T, u.Wait(3, id).Workers[0].Reason, "time")
	rig.Equal(u.T, "the trap ran", true, u.Exists("saved"))
	rig.Equal(u.T, "the jobs", []string{"TIMEOUT"}, u.states())
}

func checkpointSubmitsAgain(u user) {
	u.script(savesAtTheLimit)
	id := u.Submit("script: job.sbatch\ncheckpoint: true")
	u.reachLimit()
	u.Wait(0, id)
	rig.Equal(u.T, "the jobs", []string{"TIMEOUT", "COMPLETED"}, u.states())
}

func retriesAreNewJobs(u user) {
	u.script("echo $FEDSUB_ATTEMPT >>attempts; [ $FEDSUB_ATTEMPT = 3 ]")
	u.Wait(0, u.Submit("script: job.sbatch\nretries: 2"))
	rig.Equal(u.T, "the attempts", "1\n2\n3\n", u.Read("attempts"))
	rig.Equal(u.T, "the jobs", []string{"FAILED", "FAILED", "COMPLETED"}, u.states())
}

func stagesAndASweep(u user) {
	u.script("#SBATCH --export=NONE\necho $1 >>stages.$LR")
	ids := u.Submit(`
groups:
  prepare: {script: [job.sbatch, prepare]}
  train: {script: [job.sbatch, train], after: [prepare]}
sweep: {LR: [1, 2]}`)
	for id := range strings.FieldsSeq(ids) {
		u.Wait(0, id)
	}
	for _, name := range []string{"stages.1", "stages.2"} {
		rig.Equal(u.T, name, "prepare\ntrain\n", u.Read(name))
	}
}

func logsAndShell(u user) {
	u.script("#SBATCH -w a2 -o out -e err -J seen\necho to output; echo to error >&2; touch ready; gate go")
	id := u.Submit("script: job.sbatch")
	u.AwaitFile("ready")
	beside := u.Expect(0, "shell", id, "--", "sh", "-c", "echo $(hostname) $SLURM_JOB_NAME $PWD; touch go")
	rig.Equal(u.T, "the shell's place", "a2 seen "+u.Dir+"\n", beside.Stdout)
	u.Wait(0, id)
	rig.Mentions(u.T, u.Expect(0, "logs", id).Stdout, "to output", "to error")
	rig.Equal(u.T, "the script's own files", "to output\nto error\n", u.Read("out")+u.Read("err"))
}

func resumeRunsOnlyFailedElements(u user) {
	u.script(`#SBATCH --array=2-8:2 --time=10
limit=$(squeue -hj ${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID -o %l)
echo $SLURM_ARRAY_TASK_ID,$SLURM_ARRAY_TASK_COUNT,$SLURM_ARRAY_TASK_MIN-$SLURM_ARRAY_TASK_MAX:$SLURM_ARRAY_TASK_STEP,$limit >>ran
[ -e mended ] || ((SLURM_ARRAY_TASK_ID % 4))`)
	id := u.Submit("script: job.sbatch")
	u.Wait(3, id)
	u.Write("mended", "")
	u.Write("ran", "")
	u.script("exit 1") // the run has its own copy
	u.Expect(0, "resume", id, "--set", "time=20m")
	u.Wait(0, id)
	rig.Equal(u.T, "the elements that ran again", []string{"4,4,2-8:2,20:00", "8,4,2-8:2,20:00"}, u.words("ran"))
}

func othersOutliveACancelledElement(u user) {
	u.script("#SBATCH --array=0-3%2\ntouch ready.$SLURM_ARRAY_TASK_ID; gate go; echo $SLURM_ARRAY_TASK_ID >>finished")
	id := u.Submit("script: job.sbatch\nretries: 1")
	u.AwaitFile("ready.0", "ready.1")
	array, _, _ := strings.Cut(u.jobs()[0].ID, "_")
	u.slurm("scancel", array+"_3", array+"_0") // one is queued, and one runs
	u.AwaitFile("ready.2")
	u.Expect(0, "tick")
	u.Write("go", "")
	u.Wait(4, id)
	rig.Equal(u.T, "the elements that finished", []string{"1", "2"}, u.words("finished"))
	u.Expect(0, "resume", id)
	u.Wait(0, id)
	rig.Equal(u.T, "those after a resume", []string{"0", "1", "2", "3"}, u.words("finished"))
}

func cancelLetsATrapRun(u user) {
	u.script("trap 'echo once >>saved; exit' TERM\ntouch ready; . gate never")
	id := u.Submit("script: job.sbatch")
	u.AwaitFile("ready")
	u.Expect(0, "cancel", id)
	u.Wait(4, id)
	u.endedJobs()
	rig.Equal(u.T, "what the trap wrote", "once\n", u.Read("saved"))
}

func unclearSbatchRunsOnce(u user) {
	real, err := exec.LookPath("sbatch")
	rig.Must(u.T, err)
	u.Write("../bin/sbatch", `#!/bin/sh
[ -e lost ] && exec `+real+` "$@"
`+real+` "$@" >lost
echo 'sbatch: error: Batch job submission failed: Socket timed out on send/recv operation' >&2; exit 1`)
	u.script("#SBATCH -J mine --array=0-1\necho $SLURM_ARRAY_JOB_ID >>ran")
	u.Wait(0, u.Submit("script: job.sbatch"))
	rig.Equal(u.T, "the jobs that ran", u.Read("lost")+u.Read("lost"), u.Read("ran"))
	rig.Equal(u.T, "all jobs", []string{"COMPLETED", "COMPLETED"}, u.states())
}

func snapshotKeepsTheCode(u user) {
	u.Write("code.sh", "echo old")
	u.script("#SBATCH --hold -o job.out\nsh code.sh; cd $SLURM_SUBMIT_DIR; sh code.sh; sh code.sh >result")
	id := u.Submit("script: job.sbatch\nsnapshot: true\noutputs: [result]")
	u.Write("code.sh", "echo new")
	u.slurm("scontrol", "release", u.awaitPending("JobHeldUser"))
	u.Wait(0, id)
	rig.Equal(u.T, "the output that was delivered", "old\n", u.Read("result"))
	rig.Mentions(u.T, u.Expect(0, "logs", id).Stdout, "old\nold\n")
}

func waitsForAPlainJob(u user) {
	first := u.slurm("sbatch", "--parsable", "--wrap", "gate go; echo plain >>order")
	u.script("#SBATCH --dependency=afterok:" + first + "\necho script >>order")
	id := u.Submit("script: job.sbatch")
	u.awaitPending("Dependency")
	u.Write("go", "")
	u.Wait(0, id)
	rig.Equal(u.T, "the order", "plain\nscript\n", u.Read("order"))
}

func badScriptsAreExplained(u user) {
	for _, c := range []struct {
		script string
		code   int
		want   string
	}{
		{"echo no first line", 2, "#!/bin/bash"},
		{"#!/bin/bash\r\ntrue\r\n", 2, "dos2unix"},
		{"#!/bin/bash\n#SBATCH --array=5-1\ntrue", 2, "list of indexes"},
		{"#!/bin/bash\n#SBATCH --colour=red\ntrue", 3, "--colour"},
		{"#!/bin/bash\n#SBATCH --time=1h\ntrue", 3, "--time"},
		{"#!/bin/bash\n#SBATCH -J two words\ntrue", 3, "words"},
		{"#!/bin/bash\n#SBATCH -p absent\ntrue", 3, "main, scavenge"},
		{"#!/bin/bash\n#SBATCH --array=0-5000\ntrue", 3, "array"},
		{"#!/bin/absent\ntrue", 3, "check its #! line"},
		{"#!/bin/bash\n#SBATCH --input=absent\ntrue", 3, "--input"},
	} {
		u.Write("job.sbatch", c.script)
		got := u.Run("submit", "job.sbatch", "--wait")
		if got.Code != c.code || !strings.Contains(got.Stderr, c.want) {
			u.T.Errorf("%q: want exit code %d and %q, got %d and %s", c.script, c.code, c.want, got.Code, got.Stderr)
		}
	}
}
