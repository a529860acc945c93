// Package backendtest holds a backend to the contract in package backend. The real backends pass
// it, and so do the simulation's stand-ins, which is what lets the one speak for the others.
package backendtest

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

// patience bounds every wait, on the home's clock.
const patience = 3 * time.Minute

// Subject is a backend, and the means to see and steer what is behind it. Tests of a means that is
// nil do not apply.
type Subject struct {
	Backend backend.Backend
	// Kind is the backend's name in a spec.
	Kind string
	// Run has one group with at least two workers. Its jobs work until they are ended.
	Run *store.Run
	// Working reports whether a job's agent, or its ferry, has been started.
	Working func(job *record.Job) bool
	// Held means that a job does nothing before Start. Otherwise only its record holds it back.
	Held bool
	// Poll is the time between two looks, for a service that is costly to ask. By default it is 50 ms.
	Poll time.Duration

	// Offer returns a machine that is free, where jobs need one.
	Offer func() record.Remote
	// Leave has a stopped job's ferry say that it is done, where that is what ends a job.
	Leave func(job *record.Job)
	// Foreign makes a job of that name as someone else would, where there is one queue for all.
	// alive reports that nothing has ended it.
	Foreign func(name string) (alive func() bool)
	// Outage makes the service unreachable until end is called.
	Outage func() (end func())
	// LoseAnswer makes the next request take effect without an answer. end restores the service.
	LoseAnswer func() (end func())
	// Refusals make the next request, for that job, fail with each class of error.
	Refusals map[error]func(job *record.Job) (end func())
}

// Run tests the contract. open makes a fresh subject for each clause.
func Run(t *testing.T, open func(*testing.T) Subject) {
	for _, clause := range []struct {
		name string
		test func(*suite)
	}{
		{"a job is listed by its name and id", listed},
		{"Start lets a job work and can be repeated", starts},
		{"Cancel ends that job alone and can be repeated", cancels},
		{"a job can be cancelled before Start", cancelsEarly},
		{"other jobs are neither listed nor touched", foreign},
		{"a failed query is an error", outage},
		{"a lost answer is unclear and the job is found by name", lostAnswer},
		{"a classed error leaves no job", refusals},
	} {
		t.Run(clause.name, func(t *testing.T) { clause.test(&suite{TB: t, Subject: open(t)}) })
	}
}

type suite struct {
	testing.TB
	Subject
	jobs []*record.Job
}

func (s *suite) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *suite) applies(yes bool) {
	if !yes {
		s.Skip("this backend has no such case")
	}
}

func (s *suite) await(what string, done func() bool) {
	s.Helper()
	clock := s.Run.Home.Clock
	for start := clock.Now(); !done(); _ = clock.Sleep(s.Context(), max(s.Poll, 50*time.Millisecond)) {
		if clock.Now().Sub(start) > patience {
			seen, err := s.list()
			s.Fatalf("gave up waiting until %s; the listing is %+v, %v", what, seen, err)
		}
	}
}

func (s *suite) name(job *record.Job) string { return s.Run.Home.JobName(s.Run.ID, job.N) }

// save records the jobs, as a tick does before and after each request.
func (s *suite) save() {
	_, err := s.Run.Change(func(state *record.State) error {
		for _, job := range s.jobs {
			if state.Job(job.N) == nil {
				state.Jobs, state.LastJob = append(state.Jobs, job), job.N
			}
			state.Job(job.N).ID = job.ID
		}
		return nil
	})
	s.must(err)
}

func (s *suite) plan() *record.Job {
	r := s.Run
	job := &record.Job{
		N: len(s.jobs) + 1, Backend: s.Kind, Created: r.Home.Now(), By: r.Home.Self,
		Parts: []record.Part{{Group: r.Spec.Groups[0].Name, Ranks: []int{len(s.jobs) % 2}}},
	}
	if s.Offer != nil {
		job.Remote = new(s.Offer())
		job.Remote.Lease = job.Created.Add(time.Hour)
	}
	s.jobs = append(s.jobs, job)
	s.save()
	return job
}

func (s *suite) submit() *record.Job {
	s.Helper()
	job := s.plan()
	id, err := s.Backend.Submit(s.Context(), s.Run, job)
	s.must(err)
	if id == "" {
		s.Fatal("Submit gave neither an id nor an error")
	}
	job.ID = id
	s.save()
	return job
}

func (s *suite) start(job *record.Job) {
	s.Helper()
	s.must(s.Backend.Start(s.Context(), s.Run, job))
	s.await("the job works", func() bool { return s.Working(job) && s.stage(job) == listing.Running })
}

// cancel does what a tick does: it records the stop, asks, and waits until the job is gone.
func (s *suite) cancel(job *record.Job) {
	s.Helper()
	job.Halt(s.Run.Home.Now(), "the test is done with it")
	s.must(s.Backend.Cancel(s.Context(), s.Run, job))
	job.Cancelled = job.Stopped
	if s.Leave != nil {
		s.Leave(job)
	}
	s.await("the job is gone", func() bool { stage := s.stage(job); return stage == "" || stage == listing.Ended })
}

func (s *suite) list() ([]listing.Seen, error) {
	return s.Backend.List(s.Context(), backend.Query{Scopes: []string{""}, Run: s.Run, Jobs: s.jobs})
}

func (s *suite) named(name string) []listing.Seen {
	s.Helper()
	seen, err := s.list()
	s.must(err)
	return slices.DeleteFunc(seen, func(seen listing.Seen) bool { return seen.Name != name })
}

// stage is empty for a job that is not listed.
func (s *suite) stage(job *record.Job) listing.Stage {
	s.Helper()
	seen := s.named(s.name(job))
	if len(seen) == 0 {
		return ""
	}
	if len(seen) > 1 || seen[0].ID != job.ID {
		s.Fatalf("job %s is listed as %+v", job.ID, seen)
	}
	return seen[0].Stage
}

func (s *suite) wantLive(job *record.Job) {
	s.Helper()
	if stage := s.stage(job); stage != listing.Held && stage != listing.Queued && stage != listing.Running {
		s.Fatalf("job %d is listed as %q", job.N, stage)
	}
}

func listed(s *suite) {
	first, second := s.submit(), s.submit()
	if first.ID == second.ID {
		s.Errorf("two jobs have the id %s", first.ID)
	}
	s.wantLive(first)
	s.wantLive(second)
	if seen := s.named(s.name(s.plan())); len(seen) > 0 {
		s.Errorf("a job that was never requested is listed: %+v", seen)
	}
}

func starts(s *suite) {
	// The later job shows that the earlier has had its chance.
	waiting, job := s.submit(), s.submit()
	s.start(job)
	if s.Held && s.Working(waiting) {
		s.Error("a job works without Start")
	}
	if stage := s.stage(waiting); s.Kind == spec.Slurm && stage != listing.Held {
		s.Errorf("before Start the job is %q", stage)
	}
	s.start(job)
	s.start(waiting)
}

func cancels(s *suite) {
	job, other := s.submit(), s.submit()
	s.start(job)
	s.start(other)
	s.cancel(job)
	for _, seen := range s.named(s.name(job)) {
		if seen.Cause != "" && seen.Cause != record.Cancelled {
			s.Errorf("a cancelled job ended as %q", seen.Cause)
		}
	}
	s.cancel(job)
	if stage := s.stage(other); stage != listing.Running {
		s.Errorf("the other job is %q", stage)
	}
}

func cancelsEarly(s *suite) {
	job, other := s.submit(), s.submit()
	s.cancel(job)
	_ = s.Backend.Start(s.Context(), s.Run, job) // a slow tick; it may fail
	s.start(other)
	if stage := s.stage(job); stage != "" && stage != listing.Ended {
		s.Errorf("Start brought a cancelled job back as %q", stage)
	}
}

func foreign(s *suite) {
	s.applies(s.Foreign != nil)
	other := store.Home{Installation: "another1"}
	alive := []func() bool{s.Foreign("thesis"), s.Foreign(other.JobName(s.Run.ID, 1))}
	job := s.submit()
	if seen, err := s.list(); err != nil || slices.ContainsFunc(seen, func(seen listing.Seen) bool {
		_, _, ours := s.Run.Home.ParseJobName(seen.Name)
		return !ours
	}) {
		s.Errorf("the listing is %+v, %v", seen, err)
	}
	s.cancel(job)
	if !alive[0]() || !alive[1]() {
		s.Error("someone else's job was ended")
	}
}

func outage(s *suite) {
	s.applies(s.Outage != nil)
	job := s.submit()
	end := s.Outage()
	seen, err := s.list()
	cancelErr := s.Backend.Cancel(s.Context(), s.Run, job)
	end()
	if err == nil || cancelErr == nil {
		s.Errorf("in an outage List gave %+v, %v and Cancel %v", seen, err, cancelErr)
	}
	s.await("the service is back", func() bool { _, err := s.list(); return err == nil })
	s.cancel(job)
}

var classes = []error{backend.ErrLater, backend.ErrTaken, backend.ErrRefused}

func lostAnswer(s *suite) {
	s.applies(s.LoseAnswer != nil)
	job, end := s.plan(), s.LoseAnswer()
	_, err := s.Backend.Submit(s.Context(), s.Run, job)
	end()
	if err == nil || slices.ContainsFunc(classes, func(class error) bool { return errors.Is(err, class) }) {
		s.Fatalf("the error is %v, which must leave the outcome open", err)
	}
	s.await("the job is found", func() bool { _, err := s.list(); return err == nil && len(s.named(s.name(job))) > 0 })
	job.ID = s.named(s.name(job))[0].ID
	s.save()
	s.start(job) // which also finds that there is only one
}

func refusals(s *suite) {
	s.applies(len(s.Refusals) > 0)
	for _, class := range classes {
		if s.Refusals[class] == nil {
			continue
		}
		job := s.plan()
		end := s.Refusals[class](job)
		id, err := s.Backend.Submit(s.Context(), s.Run, job)
		end()
		if id != "" || !errors.Is(err, class) {
			s.Errorf("Submit gave %q, %v; want %q", id, err, class)
		}
		s.await("the service is back", func() bool { _, err := s.list(); return err == nil })
		if seen := s.named(s.name(job)); len(seen) > 0 {
			s.Errorf("after %q there is a job: %+v", class, seen)
		}
	}
}
