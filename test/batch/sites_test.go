package batch

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

const (
	once     = "retries: 0\ncommand: echo ran >>ran\n"
	timedOut = "echo 'sbatch: error: Batch job submission failed: Socket timed out on send/recv operation' >&2; exit 1"
)

func ranOnce(t *testing.T, r *rig.Rig, l *lab.Lab, id string) {
	t.Helper()
	rig.Equal(t, "the workers", []string{"main.0 finished: done"}, outcomes(r.Wait(0, id)))
	rig.Equal(t, "what ran", "ran\n", r.Read("ran"))
	rig.Equal(t, "the jobs left", 0, len(queued(t, l, id)))
}

func TestWhatSbatchSays(t *testing.T) {
	l := cluster(t)
	for name, first := range map[string]string{
		"timeout, though accepted": `$real "$@" >/dev/null; ` + timedOut,
		"timeout, and lost":        timedOut,
		"killed once accepted":     `$real "$@" >/dev/null; kill -KILL $$`,
		"nothing":                  `$real "$@" >/dev/null; exit`,
		"notices":                  `printf '\n=====\n2 services\n==> project has 1500 hours left ... OK\n'; echo 'sbatch: partition not given' >&2; $real "$@"; echo 'Quota: 12'; exit`,
		"a bare number besides":    `echo 2024; exec $real "$@"`,
	} {
		t.Run(name, func(t *testing.T) {
			r := sharing(t, l)
			wrap(r, "sbatch", "if mkdir first 2>/dev/null; then "+first+`; fi; exec $real "$@"`)
			ranOnce(t, r, l, r.Submit(once))
		})
	}
	t.Run("timeout, and accepted much later", func(t *testing.T) {
		r := sharing(t, l)
		wrap(r, "sbatch", `if mkdir first 2>/dev/null; then (./gate late; $real "$@"; touch arrived) &>/dev/null & `+timedOut+`; fi; exec $real "$@"`)
		id := r.Submit("retries: 0\ncommand: touch late; ./gate go; echo ran >>ran")
		r.Start("wait", id)
		r.AwaitFile("arrived")
		testenv.Await(t, "the stray job to be ended", func() bool { return len(queued(t, l, id)) == 1 })
		r.Write("go", "")
		ranOnce(t, r, l, id)
	})
	t.Run("submit limit", func(t *testing.T) {
		r := sharing(t, l)
		wrap(r, "sbatch", `[ -e room ] && exec $real "$@"
echo >>refused
echo "sbatch: error: AssocMaxSubmitJobLimit
sbatch: error: Batch job submission failed: Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)" >&2; exit 1`)
		id := r.Submit(once)
		r.Start("wait", id)
		awaitLines(r, "refused", 4)
		s := r.Await(id, "the reason", func(s *view.Status) bool { return strings.Contains(s.Reason, "AssocMaxSubmitJobLimit") })
		rig.Equal(t, "the state", record.Scheduling, s.State)
		r.Write("room", "")
		ranOnce(t, r, l, id)
	})
	t.Run("submit is killed before the release", func(t *testing.T) {
		r := sharing(t, l)
		wrap(r, "sbatch", `$real "$@"; mkdir first 2>/dev/null && kill -KILL $PPID; true`)
		ranOnce(t, r, l, strings.TrimSpace(r.Expect(-1, "submit", r.Write("job.yaml", once)).Stdout))
	})
}

func TestControllerHangsDuringSbatch(t *testing.T) {
	r, l := rig.Alone(t, "MessageTimeout=4")
	wrap(r, "sbatch", `touch planned; ./gate frozen; exec $real "$@"`)
	submit := r.Start("submit", "--name", "once", r.Write("job.yaml", once))
	r.AwaitFile("planned")
	l.Freeze(t)
	r.Write("frozen", "")
	rig.Must(t, submit.Wait())
	rig.Mentions(t, r.Status("once").Reason, "no clear answer")
	l.Thaw(t)
	ranOnce(t, r, l, "once")
}

func TestVariablesAndHiddenThings(t *testing.T) {
	l := cluster(t, "PartitionName=quiet Nodes=ALL Hidden=YES")
	const spec = "retries: 0\ncommand: echo $SLURM_JOB_PARTITION$CUDA_VISIBLE_DEVICES$SBATCH_PARTITION >partition; ./gate go; echo ran >>ran\nresources: {memory: 200M}\n"
	// The job outlasts several listings, any of which could lack it.
	watch := func(t *testing.T, r *rig.Rig, id, partition string) {
		r.AwaitFile("partition")
		r.Expect(5, "wait", id, "--timeout", "4s")
		rig.Equal(t, "the partition", partition+"\n", r.Read("partition"))
		r.Write("go", "")
		ranOnce(t, r, l, id)
	}
	t.Run("Slurm's variables", func(t *testing.T) {
		r := sharing(t, l)
		r.Env = append(r.Env, "SQUEUE_PARTITION=scavenge", "SQUEUE_NAMES=other", "SQUEUE_STATES=PD", "SQUEUE_FORMAT=%i", "SINFO_PARTITION=scavenge",
			"SBATCH_PARTITION=scavenge", "SBATCH_JOB_NAME=other", "SBATCH_WAIT=1", "SBATCH_EXPORT=NONE", "SLURM_TIME_FORMAT=relative", "TZ=Asia/Tokyo",
			"SLURM_CLUSTERS=other", "SLURM_JOB_ID=99999", "SLURM_MEM_PER_CPU=100", "SLURM_NTASKS=7", "SLURM_EXPORT_ENV=NONE", "CUDA_VISIBLE_DEVICES=3")
		watch(t, r, r.Submit(spec), "scavenge")
	})
	t.Run("hidden partition", func(t *testing.T) {
		r := sharing(t, l)
		watch(t, r, r.Submit(spec+"slurm: {partition: quiet}"), "quiet")
	})
	t.Run("failing squeue", func(t *testing.T) {
		r := sharing(t, l)
		wrap(r, "squeue", `[ -e go ] && exec $real "$@"; echo 'slurm_load_jobs error: Unable to contact slurm controller (connect failure)' >&2; exit 1`)
		id := r.Submit(spec)
		r.Start("wait", id)
		r.Await(id, "the trouble to show", func(s *view.Status) bool { return strings.Contains(s.Reason, "Unable to contact") })
		watch(t, r, id, "main")
	})
}

func TestSiteHidesItsNodes(t *testing.T) {
	r, l := rig.Alone(t, "PrivateData=jobs,nodes,partitions")
	ranOnce(t, r, l, r.Submit(once+"resources: {gpus: 1}\nslurm: {placement: pack}"))
	rig.Mentions(t, r.Wait(3, r.Submit(once+"resources: {gpus: 5}")).Reason, "never start")
}

// running submits a command whose first attempt answers SIGTERM with success, and returns its job too.
func running(r *rig.Rig) (id, job string) {
	id = r.Submit("retries: 0\ncommand: if mkdir first; then trap 'exit 0' TERM; touch up; sleep 600; fi")
	r.AwaitFile("up")
	return id, r.Status(id).Jobs[0].ID
}

func TestEndsThatAreNoSuccess(t *testing.T) {
	l := cluster(t)
	// The lab enforces no memory, and is slow to notice time and dead nodes. So the job is really
	// ended, and squeue gives that end another name.
	for state, want := range map[string]string{
		"TIMEOUT":       "main.0 errored: limit",
		"OUT_OF_MEMORY": "main.0 errored: failed",
		"NODE_FAIL":     "main.0 finished: lost done",
		"PREEMPTED":     "main.0 finished: preempted done",
	} {
		t.Run(state, func(t *testing.T) {
			r := sharing(t, l)
			wrap(r, "squeue", `$real "$@" | sed 's/|CANCELLED|/|`+state+`|/'`)
			id, job := running(r)
			l.Run(t, "scancel", job)
			r.Run("wait", id, "--timeout", "4m")
			s := r.Status(id)
			rig.Equal(t, "the workers", []string{want}, outcomes(s))
			rig.Equal(t, "the state", s.Workers[0].State, s.State)
		})
	}
	for _, signal := range []string{"KILL", "TERM"} {
		t.Run("step gets "+signal+" in a COMPLETED job", func(t *testing.T) {
			r := sharing(t, l)
			wrap(r, "squeue", `$real "$@" | sed -E 's/\|FAILED\|[0-9]+/|COMPLETED|0/'`)
			id, job := running(r)
			l.Run(t, "scancel", "--signal", signal, job+".0")
			r.Run("wait", id, "--timeout", "4m")
			if s := r.Status(id); !s.State.Ended() || s.Workers[0].Attempts[0].State == record.Finished || s.State == record.Finished && len(s.Workers[0].Attempts) != 2 {
				t.Errorf("the run is %s, with %q", s.State, outcomes(s))
			}
		})
	}
	t.Run("scancel of a running job", func(t *testing.T) {
		r := sharing(t, l)
		id, job := running(r)
		l.Run(t, "scancel", job)
		rig.Equal(t, "the workers", []string{"main.0 aborted: cancelled"}, outcomes(r.Wait(4, id)))
		rig.Equal(t, "the jobs left", 0, len(queued(t, l, id)))
	})
	t.Run("scancel of a pending job", func(t *testing.T) {
		r := sharing(t, l)
		id := r.Submit(once + "slurm: {begin: now+1hour}")
		l.Run(t, "scancel", r.Status(id).Jobs[0].ID)
		rig.Mentions(t, r.Wait(4, id).Reason, "cancelled")
		rig.Equal(t, "the jobs left", 0, len(queued(t, l, id)))
	})
}

// forget makes the controller lose every job, as a purge does, and count ids from 1 again.
func forget(t *testing.T, l *lab.Lab) {
	testenv.Await(t, "no job to run", func() bool { return l.Run(t, "squeue", "-h", "-t", "running,completing") == "" })
	l.StopCtl(t)
	saved, _ := filepath.Glob(filepath.Join(l.Dir, "state", "job_state*"))
	for _, path := range saved {
		rig.Must(t, os.Remove(path))
	}
	l.StartCtl(t)
}

func TestJobsArePurgedAndTheirIDsReused(t *testing.T) {
	r, l := rig.Alone(t)
	wrap(r, "sacct", "echo 'sacct: command not found' >&2; exit 127")
	const later = once + "slurm: {begin: now+1hour}"
	finished, failed, cancelled, abandoned := r.Submit(once), r.Submit("retries: 0\ncommand: exit 7"), r.Submit(later), r.Submit(later)
	unattended(r, finished, record.Finished)
	unattended(r, failed, record.Errored)
	forget(t, l)
	// The same account's other jobs get the same ids.
	sbatch := filepath.Join(l.Commands(t, r.As), "sbatch")
	for range 4 {
		l.Run(t, sbatch, "--hold", "-o", "/dev/null", "--wrap", "true")
	}
	// No site reuses an id within seconds, and a listing that soon says nothing of a new job.
	time.Sleep(time.Until(r.Open(abandoned).Created.Add(2 * record.ClockSlack)))
	r.Expect(0, "cancel", abandoned)
	ranOnce(t, r, l, finished)
	rig.Mentions(t, r.Wait(3, failed).Reason, "code 7")
	rig.Mentions(t, r.Wait(4, cancelled).Reason, "scancel")
	rig.Equal(t, "the other jobs", "1 JobHeldUser\n2 JobHeldUser\n3 JobHeldUser\n4 JobHeldUser", l.Run(t, "squeue", "-h", "-S", "i", "-o", "%i %r"))
}

func TestWithAccounting(t *testing.T) {
	t.Parallel()
	l := lab.StartAccounting(t)
	t.Run("the id carries a cluster name", func(t *testing.T) {
		r := sharing(t, l)
		wrap(r, "sbatch", `exec $real --clusters=lab "$@"`)
		ranOnce(t, r, l, r.Submit(once))
		id, job := running(r)
		rig.Equal(t, "the job of that id", "RUNNING", l.Run(t, "squeue", "-h", "-j", job, "-o", "%T"))
		r.Expect(0, "cancel", id)
		rig.Equal(t, "the jobs left", 0, len(queued(t, l, id)))
	})
	t.Run("sacct tells of a purged job", func(t *testing.T) {
		r := sharing(t, l)
		wrap(r, "squeue", `$real "$@" | grep -v '|CANCELLED|'`)
		id := r.Submit(once + "slurm: {begin: now+1hour}")
		job := r.Status(id).Jobs[0].ID
		recorded := func(text string) {
			testenv.Await(t, "its record", func() bool { return strings.Contains(l.Run(t, "sacct", "-nPXj", job), text) })
		}
		recorded(id)
		l.Run(t, "scancel", job)
		recorded("CANCELLED")
		rig.Mentions(t, r.Wait(4, id).Reason, "was cancelled outside fedsub")
	})
}
