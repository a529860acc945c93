package batch

import (
	"os"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/rig"
)

func TestSlurmOptions(t *testing.T) {
	l := cluster(t)
	t.Run("reach the job", func(t *testing.T) {
		r := sharing(t, l)
		r.Configure(rig.SlowBeats + "defaults: {time: 1h, resources: {cpus: 2}, slurm: {account: proj7, partition: scavenge, mem_per_cpu: true}}")
		id := r.Submit(`
command: touch ran
time: 90m
resources: {memory: 3G}
slurm: {constraint: ib, exclude: a1, begin: "2099-01-01T22:00", deadline: "2099-02-01", options: ["--comment=it's 100% mine", --nice=5]}`)
		rig.Mentions(t, l.Run(t, "scontrol", "show", "job", r.Status(id).Jobs[0].ID),
			"Account=proj7", "Partition=scavenge", "TimeLimit=01:30:00", "CPUs/Task=2", "MinMemoryCPU=1.50G", "Features=ib", "ExcNodeList=",
			"EligibleTime=2099-01-01T22:00:00", "Deadline=2099-02-01T00:00:00", "Comment=it's 100% mine", "Nice=5", "Requeue=0")
		r.Start("wait", id)
		r.Await(id, "the reason", func(s *view.Status) bool { return strings.Contains(s.Reason, "`begin`") })
	})
	t.Run("begin", func(t *testing.T) {
		r := sharing(t, l)
		s := r.Wait(0, r.Submit("command: 'true'\nslurm: {begin: now+4}"))
		if waited := s.Workers[0].Attempts[0].Start.Sub(s.Created).Seconds(); waited < 3 {
			t.Errorf("it started after %v s", waited)
		}
	})
	t.Run("queue_timeout", func(t *testing.T) {
		r := sharing(t, l)
		id := r.Submit("command: touch ran\nqueue_timeout: 5s\nslurm: {begin: now+1hour}")
		rig.Mentions(t, r.Wait(3, id).Reason, "queue_timeout", "begin")
		rig.Equal(t, "its jobs", 0, len(queued(t, l, id)))
	})
	t.Run("queue_timeout ends with the start", func(t *testing.T) {
		r := sharing(t, l)
		id := r.Submit("command: touch up; ./gate go\nqueue_timeout: 8s")
		r.AwaitFile("up")
		r.Expect(5, "wait", id, "--timeout", "9s")
		r.Write("go", "")
		r.Wait(0, id)
	})
	t.Run("deadline", func(t *testing.T) {
		r := sharing(t, l)
		l.Occupy(t, "v1", "2")
		id := r.Submit("command: touch ran\ntime: 1m\nresources: {gpus: 1, gpu_type: v100}\nslurm: {deadline: now+65}")
		rig.Mentions(t, r.Wait(3, id).Reason, "deadline")
	})
}

func TestReservation(t *testing.T) {
	r, l := rig.Alone(t)
	l.Run(t, "scontrol", "create", "reservation", "reservationname=ours", "users=nobody", "nodes=a1", "starttime=now", "duration=60")
	for slurm, want := range map[string]string{
		"placement: pack":                                "a2 a2",
		"options: [--reservation=ours]":                  "a1 a1",
		"options: [--reservation=ours], placement: pack": "a1 a1",
	} {
		id := r.Submit(noteGPU + "count: 2\nresources: {gpus: 1, gpu_type: a100}\nslurm: {" + slurm + "}")
		r.Start("wait", id) // which plans a pinned job again
		// The gate keeps the first slot from taking both ranks.
		rig.Equal(t, "the nodes with "+slurm, want, nodes(r, id, 2))
		gate := r.Write("go", "")
		r.Wait(0, id)
		rig.Must(t, os.Remove(gate))
	}
}
