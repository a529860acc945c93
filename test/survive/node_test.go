//go:build linux

package survive

import (
	"fmt"
	"os"
	"slices"
	"syscall"
	"testing"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/sys"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

// spread is for three workers: no node holds them all, and any three nodes do.
const spread = "resources: {cpus: 8}"

func TestDeadNode(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name      string
		batchHost bool
		// Slurm calls a job RUNNING until it has missed its node for this many seconds.
		timeout int
	}{
		{"that Slurm notices", false, 15},
		{"that Slurm takes for alive", false, 3000},
		{"with the batch script, that Slurm notices", true, 15},
		{"with the batch script, that Slurm takes for alive", true, 3000},
	} {
		t.Run(c.name, func(t *testing.T) {
			parallel(t)
			s := newSite(t, watchful, fmt.Sprint("SlurmdTimeout=", c.timeout))
			second := s.shut("before.2")
			s.id = s.Submit(toySpec(3, 3, spread, ""))
			workers := second.await(1).Workers
			job := last(workers[0]).ID
			s.successor(job)
			batchHost := s.squeue("BatchHost", "-j", job)[0]
			victim := workers[slices.IndexFunc(workers, func(w view.Worker) bool { return (last(w).Host == batchHost) == c.batchHost })]
			node := last(victim).Host
			s.lab.KillNode(t, node)
			second.open()

			status := s.await("the last round", func(status *view.Status) bool { return status.Round == 3 })
			if w := status.Workers[victim.Rank]; w.Attempts[0].Cause != record.Lost || last(w).Host == node {
				t.Errorf("%s ended as %s on %s, and went on on %s", w, w.Attempts[0].Cause, node, last(w).Host)
			}
			s.lab.StartNode(t, node) // until then Slurm cannot confirm that the job is gone
			s.finish(3)
			if got := len(s.tasks()["1"]); got != 3 {
				t.Errorf("round 1 had %d tasks: a replacement did not join at the open round", got)
			}
		})
	}
}

func TestFrozenWorkerComesBackAndChangesNothing(t *testing.T) {
	parallel(t)
	s := newSite(t, watchful)
	// The frozen attempt's update would outweigh all others.
	s.Env = append(s.Env, `TOY_AFTER=[ $FEDSUB_ROUND.$FEDSUB_RANK.$FEDSUB_ATTEMPT != 2.1.1 ] || echo '{"samples": 1000}' >"$FEDSUB_RESULT"; ./hook after`)
	old, replacement := s.shut("after.2.1.1"), s.shut("before.2.1.2")
	s.id = s.Submit(toySpec(2, 3, "", ""))
	status := s.await("an update", func(*view.Status) bool { return old.reached(1, 1) })
	agent, supervisor := s.processesOf(status.Workers[1])
	signal := func(sig syscall.Signal) {
		s.must(syscall.Kill(supervisor, sig))
		s.must(syscall.Kill(agent, sig))
	}
	signal(syscall.SIGSTOP)
	old.open()
	s.await("a replacement", func(*view.Status) bool { return replacement.reached(1, 2) })
	signal(syscall.SIGCONT)
	testenv.Await(t, "the old agent to exit", func() bool {
		_, agentLives := sys.Find(agent)
		_, supervisorLives := sys.Find(supervisor)
		return !agentLives && !supervisorLives
	})
	replacement.open()

	status = s.finish(2)
	checkCauses(t, status.Workers[0], record.Done)
	checkCauses(t, status.Workers[1], record.Lost, record.Done)
	rig.Mentions(t, status.Workers[1].Attempts[0].Reason, "no heartbeat")
}

func TestHungCommandIsRunAgain(t *testing.T) {
	parallel(t)
	s := newSite(t, patient)
	s.shut("before.2.1.1")
	s.id = s.Submit(toySpec(2, 3, "", "timeout: 15s"), "--set", "retries=1")
	w := s.finish(2).Workers[1]
	checkCauses(t, w, record.Failed, record.Done)
	rig.Mentions(t, w.Attempts[0].Reason, "federate.timeout")
}

func TestNodeThatFailsTheCheck(t *testing.T) {
	t.Parallel()
	t.Run("is excluded", func(t *testing.T) {
		parallel(t)
		s := newSite(t, patient)
		// Whichever node is tried first is the bad one.
		s.Write("check", "#!/bin/sh\nln -s $(hostname) bad 2>/dev/null\n[ $(readlink bad) != $(hostname) ]\n")
		s.id = s.Submit(toySpec(2, 2, "resources: {gpus: 1}\nprecheck: ./check", ""))
		status := s.finish(2)
		bad, err := os.Readlink(s.Path("bad"))
		s.must(err)
		for _, w := range status.Workers {
			if w.Attempts[0].Host == bad {
				checkCauses(t, w, record.Unfit, record.Done)
			} else {
				checkCauses(t, w, record.Done)
			}
		}
	})
	t.Run("ends the run if no other is left", func(t *testing.T) {
		parallel(t)
		s := newSite(t, patient)
		s.id = s.Submit(toySpec(1, 2, "resources: {gpus: 1, gpu_type: a100}\nprecheck: 'false'", ""))
		status := s.end(3)
		checkCauses(t, status.Workers[0], record.Unfit, record.Unfit)
		rig.Mentions(t, status.Reason, "a1, a2 failed the GPU check")
	})
}

func TestNodeThatKeepsLosingWorkersIsExcluded(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name, config string
		// A successor that was queued before the second loss may still go there.
		losses int
	}{{"by a waiter", patient, 2}, {"by successors", watchful, 3}} {
		t.Run(c.name, func(t *testing.T) {
			parallel(t)
			s := newSite(t, c.config)
			second := s.shut("before.2")
			// Slurm takes the first of two like nodes every time.
			s.id = s.Submit(toySpec(1, 2, "resources: {gpus: 1, gpu_type: a100}", ""))
			if c.config == patient {
				s.Start("wait", s.id)
			}
			w := second.await(1).Workers[0]
			for bad := last(w).Host; last(w).Host == bad; w = second.await(len(w.Attempts) + 1).Workers[0] {
				if len(w.Attempts) > c.losses {
					t.Fatalf("%s has lost %d workers, and got another", bad, c.losses)
				}
				if c.config == watchful {
					s.successor(last(w).ID)
				}
				s.lose(w)
			}
			rig.Mentions(t, s.lab.Run(t, "scontrol", "show", "job", last(w).ID), "ExcNodeList="+w.Attempts[0].Host)
			second.open()
			s.finish(1)
		})
	}
}

func TestIdleJobGivesItsGPUsBack(t *testing.T) {
	parallel(t)
	s := newSite(t, watchful)
	second := s.shut("before.2")
	s.id = s.Submit(toySpec(2, 3, "resources: {gpus: 4, gpu_type: a100}", "idle_timeout: 2s"))
	victim := second.await(1).Workers[1]
	node := last(victim).Host
	s.lab.Run(t, "scontrol", "update", "NodeName="+node, "State=DRAIN", "Reason=test")
	s.lose(victim)
	second.open()

	s.await("one queued job for both workers", func(status *view.Status) bool {
		return status.Workers[0].Attempts[0].End != nil && slices.Equal(s.squeue("State"), []string{"PENDING"}) &&
			slices.Equal(s.squeue("NumTasks"), []string{"2"})
	})
	s.lab.Run(t, "scontrol", "update", "NodeName="+node, "State=RESUME")
	workers := s.finish(2).Workers
	checkCauses(t, workers[0], record.Stopped, record.Done)
	rig.Mentions(t, workers[0].Attempts[0].Reason, "quorum")
	if a, b := last(workers[0]).ID, last(workers[1]).ID; a != b {
		t.Errorf("the workers went on in jobs %s and %s", a, b)
	}
}
