package sites

import (
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

const noChanges = `
function slurm_job_submit(job, partitions, uid) return slurm.SUCCESS end
function slurm_job_modify(change, job, partitions, uid) return slurm.ERROR end`

const countRuns = "retries: 0\ncount: 2\ncommand: echo $FEDSUB_RANK >>ran\n"

// statesOf lists the states of a run's jobs, in the order of their submission.
func statesOf(t *testing.T, l *lab.Lab, id string) (states []string) {
	for line := range strings.Lines(l.Run(t, "squeue", "-h", "-t", "all", "-S", "i", "-o", "%T %j")) {
		if state, name, _ := strings.Cut(line, " "); strings.HasPrefix(name, id) {
			states = append(states, state)
		}
	}
	return states
}

func awaitEmptyQueue(t *testing.T, l *lab.Lab, id string) {
	t.Helper()
	testenv.Await(t, "the jobs to end", func() bool { return !strings.Contains(l.Run(t, "squeue", "-o", "%j"), id) })
}

func TestAFilterThatRefusesRelease(t *testing.T) {
	t.Parallel()
	l := lab.StartFiltered(t, noChanges)
	// informed is a user whose home has met the filter.
	informed := func(t *testing.T) *rig.Rig {
		t.Parallel()
		r := rig.Guest(t, l, 0)
		finishAlone(r, r.Submit("command: 'true'\n"))
		return r
	}
	t.Run("the first job is replaced with nobody waiting", func(t *testing.T) {
		t.Parallel()
		r := rig.Guest(t, l, 0)
		result := r.Expect(0, "submit", r.Write("job.yaml", countRuns+"gang: all\n"))
		if strings.Contains(result.Stderr, "warning") {
			t.Error(result.Stderr)
		}
		id := strings.TrimSpace(result.Stdout)
		finishAlone(r, id)
		awaitEmptyQueue(t, l, id)
		rig.Equal(t, "what ran", []string{"0", "1"}, words(r, "ran"))
		rig.Equal(t, "the jobs", []string{"CANCELLED", "COMPLETED"}, statesOf(t, l, id))
		rig.Mentions(t, r.Expect(0, "events", id).Stdout, "without a hold")
	})
	t.Run("later jobs are not held", func(t *testing.T) {
		r := informed(t)
		wrap(r, "scontrol", `echo "$@" >>asked; exec $real "$@"`)
		id := r.Submit("command: 'true'\n")
		finishAlone(r, id)
		awaitEmptyQueue(t, l, id)
		rig.Equal(t, "the jobs", []string{"COMPLETED"}, statesOf(t, l, id))
		if strings.Contains(r.Read("asked"), "release") {
			t.Errorf("scontrol was asked:\n%s", r.Read("asked"))
		}
	})
	for name, sbatch := range map[string]string{
		"the answer is lost":      `$real "$@" >/dev/null; echo 'sbatch: error: Socket timed out on send/recv operation' >&2; exit 1`,
		"the job is queued twice": `$real "$@" >/dev/null; exec $real "$@"`,
	} {
		t.Run("each rank runs once if "+name, func(t *testing.T) {
			r := informed(t)
			wrap(r, "sbatch", sbatch)
			id := r.Submit(countRuns)
			r.Wait(0, id)
			awaitEmptyQueue(t, l, id)
			rig.Equal(t, "what ran", []string{"0", "1"}, words(r, "ran"))
		})
	}
	t.Run("a chain of ticks is refused", func(t *testing.T) {
		t.Parallel()
		rig.Mentions(t, rig.Guest(t, l, 0).Expect(1, "cron", "install", "--via", "job").Stderr, "refuses to release", "--via crontab")
	})
}

func TestAnAdministratorsHoldStands(t *testing.T) {
	r, l := rig.Alone(t)
	// The administrator gets in between the submission and the release.
	wrap(r, "scontrol", `[ "$1" != release ] || { : >releasing; ./gate held; }; exec $real "$@"`)
	submit := r.Start("submit", r.Write("job.yaml", "command: echo ran >>ran\n"))
	r.AwaitFile("releasing")
	l.Run(t, "scontrol", "hold", "1")
	r.Write("held", "")
	rig.Must(t, submit.Wait())
	r.Expect(0, "tick")
	rig.Equal(t, "the jobs", "JobHeldAdmin", l.Run(t, "squeue", "-h", "-t", "all", "-o", "%r"))
	l.Run(t, "scontrol", "release", "1")
	r.AwaitFile("ran")
}
