package agent

import (
	"context"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/sys"
)

// join marks the job as started, and waits until it may work.
func (a *Agent) join() bool {
	home := a.Run.Home
	start := home.Now()
	known := func(s *record.State) bool {
		job := s.Job(a.Job)
		return job != nil && (job.ID != "" || a.JobID != "")
	}
	if !a.await(start, start.Add(2*a.Config.HeartbeatTimeout.D()+time.Minute), known) || a.look() == nil || !known(a.look()) {
		return false
	}
	err := a.persist(a.stopped, "record the job's start", func() error {
		_, err := a.Run.Change(func(s *record.State) error {
			job, now := s.Job(a.Job), home.Now()
			if job == nil || a.unwanted(s) != nil || !job.Started.IsZero() {
				return nil
			}
			if job.ID == "" {
				job.ID, job.Recorded = a.JobID, now
			}
			job.Started, job.Released, job.Wait = now, true, ""
			if s.Started.IsZero() {
				s.Started = now
				if s.Rounds != nil {
					s.Rounds.Opened = now // the time in the queue is not the round's
				}
			}
			if s.Phase == record.Scheduling || s.Phase == record.Initializing {
				s.Enter(now, record.Running, "")
			}
			s.Log(now, "job", "%s started", job)
			return nil
		})
		return err
	})
	if err != nil {
		a.Log.WithError(err).Error("cannot record the job's start")
		return false
	}
	// Slurm starts a successor after a user's scancel too. Only a tick can tell, and it aborts the run.
	settled := func(s *record.State) bool { return s.Job(a.Job) != nil && s.Job(s.Job(a.Job).After) == nil }
	for pause := 400 * time.Millisecond; a.await(start, home.Now(), settled) && !settled(a.look()); pause = min(2*pause, a.Config.Beat()) {
		if job := a.look().Job(a.Job); job != nil && (job.Workers()[0] == a.ID || pause > 4*time.Second) {
			_ = a.Tick(a.stopped, true)
		}
		a.await(start, home.Now().Add(pause), settled)
	}
	return a.stopped.Err() == nil
}

// leave ticks if this agent's going gives the run something to do that nobody else would see to.
func (a *Agent) leave(end ending) {
	ctx := context.WithoutCancel(a.stopped)
	s := a.look()
	news := end.cause == record.Failed || end.cause == record.Unfit || end.cause == record.Lost || a.Run.Spec.Group(a.ID.Group).Leader
	if s == nil || !news && !a.last(s) {
		return
	}
	// No other tick may ever come, so one that the filesystem fails is repeated for a while.
	for start, pause := a.Run.Home.Now(), 100*time.Millisecond; sys.Transient(a.Tick(ctx, false)); pause = min(2*pause, 5*time.Second) {
		if a.Run.Home.Now().Sub(start) > a.Config.HeartbeatTimeout.D() {
			break
		}
		_ = a.Run.Home.Clock.Sleep(ctx, pause)
	}
	// Slurm forgets an ended job within minutes, so find out now whether it was preempted.
	for try := 0; end.cause == record.Signalled && a.last(s) && try < 2 && a.Run.Spec.Backend == spec.Slurm; try++ {
		_ = a.Run.Home.Clock.Sleep(ctx, 550*time.Millisecond)
		_ = a.Tick(ctx, true)
		if w, err := a.Run.Worker(a.ID).Read(); err != nil || w.Value.In(a.Job).Cause != record.Signalled {
			break
		}
	}
}

// last reports that no other worker of the job is live. Each records its own end before it looks,
// so at least one finds that. Looking at its neighbours first, each seldom reads more than a few.
func (a *Agent) last(s *record.State) bool {
	job := s.Job(a.Job)
	if job == nil {
		return true
	}
	ids := job.Workers()
	own := slices.Index(ids, a.ID)
	for _, id := range slices.Concat(ids[own+1:], ids[:own]) {
		if w, err := a.Run.Worker(id).Read(); err == nil && w.Value.In(a.Job).Live() {
			return false
		}
	}
	return true
}
