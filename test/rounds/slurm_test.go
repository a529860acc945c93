package rounds

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
	"github.com/fedsub/fedsub/internal/testing/toy"
)

// noteGPU is a command that trains, and notes its node and GPUs for gpus.
const noteGPU = `command: echo $SLURMD_NODENAME:$CUDA_VISIBLE_DEVICES >gpu.$FEDSUB_RANK; toy`

// gpus counts the workers on each GPU.
func gpus(r *rig.Rig, count int) map[string]int {
	workers := map[string]int{}
	for rank := range count {
		workers[strings.TrimSpace(r.Read(fmt.Sprint("gpu.", rank)))]++
	}
	return workers
}

// unattended waits, with no fedsub process of its own, until the run has finished and left the queue.
func unattended(r *rig.Rig, l *lab.Lab, id string) *view.Status {
	r.T.Helper()
	s := r.Await(id, "the run to finish", func(s *view.Status) bool { return s.State == record.Finished })
	testenv.Await(r.T, "its jobs to go", func() bool { return !strings.Contains(l.Run(r.T, "squeue", "-h", "-o", "%j"), id) })
	return s
}

func TestDemoOnSlurm(t *testing.T) {
	r, _ := rig.Alone(t)
	checkDemo(r, "slurm", "--backend", "slurm")
}

func TestSixGPUWorkersFinishUnattended(t *testing.T) {
	r, l := rig.Alone(t)
	r.Configure(rig.SlowPolls)
	result := r.Expect(0, "submit", r.Write("job.yaml", noteGPU+"\ncount: 6\nresources: {gpus: 1, gpu_type: a100, cpus: 2, memory: 1G}\nfederate: {rounds: 5}"))
	rig.Equal(t, "what submit remarks", "", result.Stderr)
	s := unattended(r, l, strings.TrimSpace(result.Stdout))
	r.CheckModel(s, toy.Everyone(6, 5))
	rig.Equal(t, "the jobs submitted", 1, l.RPCs(t, "REQUEST_SUBMIT_BATCH_JOB"))
	var hosts []string
	for rank, w := range s.Workers {
		a := w.Attempts[0]
		rig.Equal(t, "the attempts", "done", causes(w))
		rig.Equal(t, "the GPU in status", r.Read(fmt.Sprint("gpu.", rank)), a.Host+":"+strings.Join(a.GPUs, ",")+"\n")
		rig.Equal(t, "the number of its GPUs", 1, len(a.GPUs))
		hosts = append(hosts, a.Host)
	}
	rig.Equal(t, "distinct GPUs", 6, len(gpus(r, 6)))
	rig.Equal(t, "the nodes", []string{"a1", "a2"}, slices.Compact(slices.Sorted(slices.Values(hosts))))
}

func TestRetryOnAFullCluster(t *testing.T) {
	r, l := rig.Alone(t)
	id := r.Submit(`
count: 10
resources: {gpus: 1}
command: test $FEDSUB_ROUND.$FEDSUB_RANK.$FEDSUB_ATTEMPT != 2.7.1 && toy
federate: {rounds: 3}`)
	s := unattended(r, l, id)
	r.CheckModel(s, toy.Everyone(10, 3))
	rig.Equal(t, "the attempts", "failed done", causes(s.Workers[7]))
	rig.Equal(t, "the jobs submitted", 1, l.RPCs(t, "REQUEST_SUBMIT_BATCH_JOB"))
}

func TestFourWorkersShareAGPU(t *testing.T) {
	r, l := rig.Alone(t)
	id := r.Submit(noteGPU + "\ncount: 6\nresources: {gpus: 0.25, gpu_type: v100}\nfederate: {rounds: 2}")
	r.CheckModel(unattended(r, l, id), toy.Everyone(6, 2))
	rig.Equal(t, "the workers on each GPU", map[string]int{"v1:0": 4, "v1:1": 2}, gpus(r, 6))
}

func TestGroupIsNotSplitBelowItsQuorum(t *testing.T) {
	r, l := rig.Alone(t)
	stranger := l.Occupy(t, "a1", "4")
	id := r.Submit("command: toy\ncount: 6\nresources: {gpus: 1, gpu_type: a100}\nfederate: {rounds: 2, quorum: 5}")
	s := r.Status(id)
	rig.Mentions(t, s.Reason, "a100", "4 free")
	r.Expect(5, "wait", id, "--timeout", "3s")
	rig.Equal(t, "the running jobs", stranger, l.Run(t, "squeue", "-h", "-t", "running", "-o", "%i"))
	l.Run(t, "scancel", stranger)
	s = unattended(r, l, id)
	r.CheckModel(s, participants(r, id))
	rig.Equal(t, "the rounds", 2, s.Round)
}

func TestQueuedWorkersJoinLater(t *testing.T) {
	r, l := rig.Alone(t)
	stranger := l.Occupy(t, "v1", "1")
	id := r.Submit(`
count: 2
resources: {gpus: 1, gpu_type: v100}
command: if [ $FEDSUB_ROUND = 2 ]; then touch in2.$FEDSUB_RANK; ./gate in2.1; fi; toy
federate: {rounds: 2, quorum: 1, grace: 5s}`)
	r.AwaitFile("in2.0")
	l.Run(t, "scancel", stranger)
	r.CheckModel(unattended(r, l, id), [][]int{{0}, {0, 1}})
}

func TestIdleJobGivesItsGPUsBack(t *testing.T) {
	r, l := rig.Alone(t)
	r.Configure(rig.Quick + "heartbeat_timeout: 30s")
	// The first job holds both GPUs. When rank 0 is dropped, the quorum needs rank 2, which is queued behind it.
	id := r.Submit(`
count: 3
retries: 0
resources: {gpus: 1, gpu_type: v100}
command: test $FEDSUB_ROUND.$FEDSUB_RANK != 2.0 && toy
federate: {rounds: 3, quorum: 2, grace: 0s, idle_timeout: 1s}`)
	s := unattended(r, l, id)
	r.CheckModel(s, [][]int{{0, 1}, {1, 2}, {1, 2}})
	rig.Equal(t, "the idle worker's attempts", "stopped done", causes(s.Workers[1]))
}

func TestStagesAndEvaluationNeedNobody(t *testing.T) {
	r, l := rig.Alone(t)
	r.Configure(rig.SlowPolls)
	// The evaluator wants a GPU of the two that the trainers hold.
	id := r.Submit(`
groups:
  prepare: {command: touch prepared}
  train: {after: [prepare], count: 2, command: test -e prepared && toy, resources: {gpus: 1, gpu_type: v100}}
federate: {group: train, rounds: 3, evaluate: {command: toy, every: 2}}`)
	r.CheckModel(unattended(r, l, id), toy.Everyone(2, 3))
	checkScores(r, id, 2, 2, 3)

	r.Expect(0, "resume", id, "--rounds", "4")
	r.CheckModel(unattended(r, l, id), toy.Everyone(2, 4))
}

func TestScancelOfTrainingIsNotUndone(t *testing.T) {
	r, l := rig.Alone(t)
	r.Configure(rig.Quick + "heartbeat_timeout: 15s")
	id := r.Submit("count: 2\ncommand: if [ $FEDSUB_ROUND = 2 ]; then ./gate go; fi; toy\nfederate: {rounds: 3}")
	s := r.Await(id, "a successor in the queue", func(s *view.Status) bool { return s.Round == 1 && len(s.Jobs) == 2 && s.Jobs[1].ID != "" })
	l.Run(t, "scancel", s.Jobs[0].ID)
	s = r.Await(id, "the end, with nobody waiting", rig.Ended)
	rig.Equal(t, "the state", record.Aborted, s.State)
	testenv.Await(t, "an empty queue", func() bool { return l.Run(t, "squeue", "-h") == "" })
	for _, w := range r.Wait(4, id).Workers {
		rig.Equal(t, "the attempts", "cancelled", causes(w))
	}

	r.Write("go", "")
	r.Expect(0, "resume", id, "--wait")
	r.CheckModel(r.Status(id), toy.Everyone(2, 3))
}
