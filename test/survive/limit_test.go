//go:build linux

package survive

import (
	"slices"
	"testing"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/rig"
)

func TestRunOutlivesItsTimeLimit(t *testing.T) {
	parallel(t)
	s := newSite(t, watchful)
	third := s.shut("before.3")
	s.id = s.Submit(toySpec(2, 4, "time: 30s", ""))
	first := last(third.await(1).Workers[0]).ID
	next := s.successor(first)
	third.await(2)
	third.open()

	for _, w := range s.finish(2).Workers {
		checkCauses(t, w, record.Limit, record.Done)
		if got := last(w).ID; got != next {
			t.Errorf("%s went on in job %s, not in the successor, %s", w, got, next)
		}
	}
	for round, want := range map[string]int{"1": 2, "2": 2, "3": 4, "4": 2} {
		if got := len(s.tasks()[round]); got != want {
			t.Errorf("round %s had %d tasks, not %d", round, got, want)
		}
	}
}

// timeOut lowers the limit of an attempt's job behind fedsub's back, so that Slurm is first to act.
func timeOut(s *site, a view.Attempt) {
	s.lab.Run(s.t, "scontrol", "update", "JobId="+a.ID, "EndTime=now+2")
}

func preempt(s *site, _ view.Attempt) {
	s.lab.Run(s.t, "sbatch", "--partition=main", "--nodes=4", "--exclusive", "--output=/dev/null", "--wrap=true")
}

func cutPower(s *site, a view.Attempt) { s.lab.KillNode(s.t, a.Host) }

// Slurm starts a successor however the job before it ended.
func TestSuccessorWorks(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name  string
		cause record.Cause
		end   func(s *site, a view.Attempt)
	}{
		{"after Slurm's own time limit", record.Limit, timeOut},
		{"after preemption", record.Preempted, preempt},
		{"after its only node dies", record.Lost, cutPower},
	} {
		t.Run(c.name, func(t *testing.T) {
			parallel(t)
			s := newSite(t, watchful)
			second := s.shut("before.2")
			s.id = s.Submit(toySpec(2, 3, "time: 1h\nslurm: {partition: scavenge, options: [--nodes=1]}", ""))
			first := last(second.await(1).Workers[0])
			next := s.successor(first.ID)
			c.end(s, first)
			second.await(2)
			second.open()

			for _, w := range s.finish(2).Workers {
				checkCauses(t, w, c.cause, record.Done)
				if got := last(w).ID; got != next {
					t.Errorf("%s went on in job %s, not in the successor, %s", w, got, next)
				}
			}
		})
	}
}

// On a real site, squeue is asked once a minute, and Slurm has long forgotten a job by the time
// the next one starts. Only the job's own agents can find out why it ended, in their last seconds.
func TestRunGoesOnWhenSlurmHasForgottenWhy(t *testing.T) {
	t.Parallel()
	federated, batch := toySpec(3, 2, "", ""), "command: ./hook before\nretries: 0\ncount: 3\ncheckpoint: true\n"
	for _, c := range []struct {
		name, spec, gate string
		cause            record.Cause
		end              func(*site, view.Attempt)
	}{
		{"federated preempted", federated, "before.2", record.Preempted, preempt},
		{"federated timed out", federated, "before.2", record.Limit, timeOut},
		{"federated lost a node", federated, "before.2", record.Lost, cutPower},
		{"batch preempted", batch, "before.", record.Preempted, preempt},
		{"batch timed out", batch, "before.", record.Limit, timeOut},
		{"batch lost a node", batch, "before.", record.Lost, cutPower},
	} {
		t.Run(c.name, func(t *testing.T) {
			parallel(t)
			s := newSite(t, "heartbeat_timeout: 12s\n", "MinJobAge=2", "KillWait=30")
			held := s.shut(c.gate)
			// With --nodes a batch group is packed too, so that one job's end meets all its workers.
			s.id = s.Submit(c.spec + spread + "\ntime: 1h\nslurm: {partition: scavenge, options: [--nodes=3]}")
			first := last(held.await(1).Workers[2])
			s.await("word of the limit", func(*view.Status) bool { return s.state().Jobs[0].Time > 0 })
			if c.spec == federated {
				s.successor(first.ID)
			}
			s.lab.Run(t, "scontrol", "update", "PartitionName=scavenge", "State=DOWN")
			c.end(s, first)
			s.await("Slurm to forget", func(*view.Status) bool { return !slices.Contains(s.squeue("JobID", "-t", "all"), first.ID) })
			if len(s.squeue("JobID")) == 0 {
				t.Fatal("no job follows")
			}
			s.lab.Run(t, "scontrol", "update", "PartitionName=scavenge", "State=UP")
			held.await(2)
			held.open()
			for _, w := range s.end(0).Workers {
				checkCauses(t, w, c.cause, record.Done)
			}
		})
	}
}

func TestSuccessorExitsAfterScancel(t *testing.T) {
	parallel(t)
	s := newSite(t, watchful)
	second := s.shut("before.2")
	s.id = s.Submit(toySpec(2, 3, "time: 1h", ""))
	first := last(second.await(1).Workers[0]).ID
	s.successor(first)
	s.lab.Run(t, "scancel", first)
	s.await("an empty queue", func(*view.Status) bool { return len(s.squeue("JobID")) == 0 || s.state().Phase.Ended() })

	status := s.end(4)
	for _, w := range status.Workers {
		checkCauses(t, w, record.Cancelled)
	}
	if jobs := s.squeue("JobID", "-t", "all"); status.Round != 1 || len(jobs) != 2 {
		t.Errorf("the run got to round %d with jobs %v; want round 1, the job and its successor", status.Round, jobs)
	}
}

// saver saves a checkpoint when it is warned, and finishes if it finds one.
const saver = `#!/bin/bash
[ -e "$FEDSUB_STATE/saved" ] && exec echo continued
trap 'echo warned; touch "$FEDSUB_STATE/saved"' USR1
trap 'echo stopped; exit 1' TERM
(trap '' USR1; exec sleep 600) &
while :; do wait; done
`

func TestBatchCommandAtItsTimeLimit(t *testing.T) {
	t.Parallel()
	start := func(t *testing.T, checkpoint string) *site {
		parallel(t)
		s := newSite(t, patient)
		s.Write("saver", saver)
		s.id = s.Submit("command: [./saver]\nretries: 0\ntime: 12s\ncheckpoint: " + checkpoint)
		return s
	}
	t.Run("continues from a checkpoint", func(t *testing.T) {
		s := start(t, "true")
		w := s.end(0).Workers[0]
		checkCauses(t, w, record.Limit, record.Done)
		rig.Mentions(t, s.Read(w.Attempts[0].Log), "warned\nstopped\n")
		rig.Mentions(t, s.Read(last(w).Log), "continued")
	})
	t.Run("is not run again without one", func(t *testing.T) {
		s := start(t, "false")
		status := s.end(3)
		checkCauses(t, status.Workers[0], record.Limit)
		rig.Mentions(t, s.Read(last(status.Workers[0]).Log), "warned")
		rig.Mentions(t, status.Reason, "time limit", "checkpoint: true")
	})
}

func TestRunWithoutProgressStops(t *testing.T) {
	t.Parallel()
	for name, spec := range map[string]string{
		"batch":     "checkpoint: true",
		"federated": "federate: {rounds: 1}",
	} {
		t.Run(name, func(t *testing.T) {
			parallel(t)
			s := newSite(t, patient)
			s.id = s.Submit("command: [sleep, '600']\nretries: 0\ntime: 2s\n" + spec)
			status := s.end(3)
			checkCauses(t, status.Workers[0], record.Limit, record.Limit, record.Limit, record.Limit, record.Limit)
			rig.Mentions(t, status.Reason, "no progress")
		})
	}
}
