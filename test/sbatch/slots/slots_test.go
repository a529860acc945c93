// Package slots tests, on real Slurm, groups whose jobs take rank after rank.
package slots

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

func TestMain(m *testing.M) { rig.Main(m) }

// twoAtOnce fits only the two GPUs of one node.
const twoAtOnce = "resources: {gpus: 1, gpu_type: v100}\nprecheck: 'true'\n"

func ranOnce(t *testing.T, r *rig.Rig, count int) {
	t.Helper()
	var want []string
	for rank := range count {
		want = append(want, fmt.Sprint(rank))
	}
	rig.Equal(t, "the ranks that ran", slices.Sorted(slices.Values(want)), slices.Sorted(strings.FieldsSeq(r.Read("ran"))))
}

func jobsUsed(s *view.Status) (ids []string) {
	for _, w := range s.Workers {
		for _, a := range w.Attempts {
			ids = append(ids, a.ID)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// mostAtOnce reads a trace of "+" and "-".
func mostAtOnce(trace string) (most int) {
	running := 0
	for mark := range strings.FieldsSeq(trace) {
		running += map[string]int{"+": 1, "-": -1}[mark]
		most = max(most, running)
	}
	return most
}

func TestSlotsTakeRankAfterRankUnattended(t *testing.T) {
	r, l := rig.Alone(t)
	id := r.Submit(twoAtOnce + "count: 40\ntime: 10h\ncommand: echo $FEDSUB_RANK$SLURM_ARRAY_TASK_ID >>ran")
	s := r.Await(id, "its end", rig.Ended)
	rig.Equal(t, "the state", record.Finished, s.State)
	ranOnce(t, r, 40)
	if used := jobsUsed(s); len(used) > 2 {
		t.Errorf("two GPUs served %v", used)
	}
	rig.Equal(t, "the calls of sbatch", 1, l.RPCs(t, "REQUEST_SUBMIT_BATCH_JOB"))
	testenv.Await(t, "an empty queue", func() bool { return l.Run(t, "squeue", "--noheader") == "" })
}

func TestAFinishedWorkerGivesItsGPUBack(t *testing.T) {
	r, l := rig.Alone(t)
	id := r.Submit("count: 12\nresources: {gpus: 1, gpu_type: a100}\nprecheck: 'true'\ncommand: '[ $FEDSUB_RANK != 0 ] || ./gate go; echo $FEDSUB_RANK >>ran'")
	testenv.Await(t, "only the slow worker's job", func() bool {
		return len(strings.Fields(r.Read("ran"))) == 11 && strings.TrimSpace(l.Run(t, "squeue", "--noheader", "--array", "--format=%T")) == "RUNNING"
	})
	r.Write("go", "")
	r.Wait(0, id)
	ranOnce(t, r, 12)
}

// overlapping holds each worker until two have started, so that max_parallel must be reached.
const overlapping = "command: echo + >>trace; until [ $(grep -c + trace) -ge 2 ]; do sleep 0.1; done; echo $FEDSUB_RANK >>ran; echo - >>trace\n"

func TestMaxParallel(t *testing.T) {
	for name, c := range map[string]struct {
		local bool
		spec  string
	}{
		"on Slurm":                        {spec: "time: 10h"},
		"in slots that close at once":     {spec: "time: 20s"},
		"with GPUs that four could share": {spec: "resources: {gpus: 0.25}\nprecheck: 'true'"},
		"on this machine":                 {local: true},
	} {
		t.Run(name, func(t *testing.T) {
			var r *rig.Rig
			if c.local {
				r = rig.Local(t)
			} else {
				r, _ = rig.Alone(t)
			}
			r.Wait(0, r.Submit(overlapping+"count: 9\nmax_parallel: 2\n"+c.spec))
			ranOnce(t, r, 9)
			rig.Equal(t, "the most at once", 2, mostAtOnce(r.Read("trace")))
		})
	}
}

func TestAnArrayIsCutToWhatTheSiteTakes(t *testing.T) {
	for _, limit := range []string{"MaxArraySize=3", "MaxArraySize=0"} {
		t.Run(limit, func(t *testing.T) {
			r, _ := rig.Alone(t, limit)
			id := r.Submit("count: 10\ncommand: echo $FEDSUB_RANK >>ran")
			rig.Equal(t, "the state", record.Finished, r.Await(id, "its end", rig.Ended).State)
			ranOnce(t, r, 10)
		})
	}
}

func TestLimitsForEachJobAndUser(t *testing.T) {
	t.Parallel()
	l := lab.StartAccounting(t, "AccountingStorageEnforce=limits,qos", "AccountingStorageTRES=gres/gpu", "MaxMemPerCPU=4000")
	r := rig.Guest(t, l, 0)
	l.Run(t, "sacctmgr", "-i", "add", "account", "lab")
	user := strings.TrimSpace(l.Run(t, "id", "-nu", fmt.Sprint(r.As.Uid)))
	l.Run(t, "sacctmgr", "-i", "add", "user", user, "account=lab")
	l.Run(t, "sacctmgr", "-i", "modify", "qos", "normal", "set", "MaxSubmitJobsPerUser=5", "MaxTRESPerUser=gres/gpu=2")
	testenv.Await(t, "the limits", func() bool {
		known := l.Run(t, "scontrol", "show", "assoc_mgr")
		return strings.Contains(known, user) && strings.Contains(l.Run(t, "sacctmgr", "-nP", "show", "qos", "format=MaxSubmitPU"), "5")
	})
	r.Wait(0, r.Submit(overlapping+"count: 12\nresources: {gpus: 1, memory: 4G}\nprecheck: 'true'"))
	ranOnce(t, r, 12)
	rig.Equal(t, "the most at once", 2, mostAtOnce(r.Read("trace")))
}

func TestResumeRunsOnlyWhatFailed(t *testing.T) {
	r, l := rig.Alone(t)
	id := r.Submit(twoAtOnce + "count: 6\nretries: 0\non_failure: continue\ncommand: '[ $((FEDSUB_RANK % 3)) != 1 -o -e mended ] && echo $FEDSUB_RANK >>ran'")
	rig.Mentions(t, r.Wait(3, id).Reason, "2 of 6 workers failed")
	rig.Mentions(t, l.Run(t, "squeue", "--noheader", "--states=all", "--format=%T"), "FAILED")
	r.Expect(0, "gc", id)
	r.Write("mended", "")
	r.Expect(0, "resume", id, "--wait", "--set", "count=8")
	ranOnce(t, r, 8)
}

func TestAKilledAgentTakesUpTheRankThatItHad(t *testing.T) {
	r, l := rig.Alone(t)
	id := r.Submit("count: 3\nmax_parallel: 1\ntime: 10h\ncommand: '[ $FEDSUB_RANK.$FEDSUB_ATTEMPT != 1.1 ] || { touch held; ./gate never; }; echo $FEDSUB_RANK >>ran'")
	r.AwaitFile("held")
	attempt := r.Status(id).Workers[1].Attempts[0]
	rig.Must(t, l.On(attempt.Host, "kill", fmt.Sprint(-int(syscall.SIGKILL)), fmt.Sprint(attempt.PID)).Run())
	s := r.Wait(0, id)
	ranOnce(t, r, 3)
	rig.Equal(t, "the jobs", []string{attempt.ID}, jobsUsed(s))
}

func TestScancelOfASlotAbortsTheRun(t *testing.T) {
	r, l := rig.Alone(t)
	id := r.Submit(twoAtOnce + "count: 5\ncommand: touch held.$FEDSUB_RANK; ./gate never")
	r.AwaitFile("held.0", "held.1")
	l.Run(t, "scancel", r.Status(id).Workers[0].Attempts[0].ID)
	r.Wait(4, id)
	rig.Equal(t, "the queue", "", l.Run(t, "squeue", "--noheader"))
}

func TestSrunInASlotHasTheWorkersShare(t *testing.T) {
	r, _ := rig.Alone(t)
	r.Wait(0, r.Submit(twoAtOnce+`count: 2
retries: 0
command: |
  srun printenv CUDA_VISIBLE_DEVICES >>gpus
  ! srun --gres=gpu:2 touch ran 2>refusal.$FEDSUB_RANK || exit 1
  until [ $(wc -l <gpus) = 2 ]; do sleep 0.1; done`))
	rig.Equal(t, "the GPUs under srun", []string{"0", "1"}, slices.Sorted(strings.FieldsSeq(r.Read("gpus"))))
	rig.Mentions(t, r.Read("refusal.0"), "srun: error")
}
