package report

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

func checkLanes(t *testing.T, r *Report, want ...string) {
	t.Helper()
	for i, w := range r.workers {
		var got []string
		for _, s := range r.spans(w) {
			got = append(got, fmt.Sprintf("%s %g-%g", w.name(s.activity), s.from.Seconds(), s.to.Seconds()))
		}
		if line := strings.Join(got, ", "); line != want[i] {
			t.Errorf("%s:\n got %s\nwant %s", w.WorkerID, line, want[i])
		}
	}
}

func TestLiveTimeline(t *testing.T) {
	s := newStory(t, 4, 3)
	s.attempt(0, record.Attempt{Backend: spec.Slurm, Queued: at(1), Booted: at(8), Start: at(10)})
	s.attempt(1, record.Attempt{Backend: spec.Vast, Queued: at(3), Booted: at(7), Start: at(10)})
	// Slurm was not asked before the agent started, and the first attempt failed in its round.
	s.attempt(2, record.Attempt{Backend: spec.Slurm, Queued: at(1), Start: at(10), End: at(12), Cause: record.Failed})
	s.attempt(2, record.Attempt{Backend: spec.Slurm, Start: at(12)})
	rented := part(1, 10, 19)
	rented.Download, rented.Upload = 2, 3
	s.close(20, nil, part(0, 10, 14), rented, part(2, 12, 16))
	s.close(30, nil, part(0, 21, 24), part(2, 21, 26))
	s.open = []record.Contribution{part(0, 30, 33)}
	r := s.report(36)
	checkLanes(t, r,
		"queued 0-8, booting 8-10, training 10-14, waiting 14-21, training 21-24, waiting 24-30, training 30-33, waiting 33-36",
		"queued 0-3, booting 3-10, transferring 10-12, training 12-16, transferring 16-19, waiting 19-20, unreported 20-30, unreported 30-36",
		"queued 0-10, unreported 10-12, training 12-16, waiting 16-21, training 21-26, waiting 26-30, unreported 30-36",
		"queued 0-36")
	if got, want := r.totalGPUHours()*3600, 3*2*26.0; got < want-1e-6 || got > want+1e-6 {
		t.Errorf("%g GPU-seconds, want %g", got, want)
	}
	slow, typical := r.stragglers()
	var got []string
	for _, w := range slow {
		got = append(got, fmt.Sprintf("%s last %d by %s missed %d", w.WorkerID, w.pace.last, w.pace.delay, w.pace.missed))
	}
	// Rank 2 came last once, but is no slower than the others.
	const want = "main.3 last 0 by 0s missed 2; main.1 last 1 by 3s missed 1"
	if line := strings.Join(got, "; "); line != want || typical != 4*time.Second {
		t.Errorf("stragglers are %s, and %s is typical; want %s, and 4s", line, typical, want)
	}
}

func TestBatchTimeline(t *testing.T) {
	s := newStory(t, 2, 0)
	// The successor was queued while the first job ran.
	s.attempt(0, record.Attempt{Backend: spec.Slurm, Queued: at(0), Start: at(5), End: at(20), Cause: record.Limit})
	s.attempt(0, record.Attempt{Backend: spec.Slurm, Queued: at(15), Start: at(25), End: at(30), Cause: record.Done})
	// The time between an end and a resume is nobody's wait.
	s.attempt(1, record.Attempt{Backend: spec.Local, Queued: at(0), Start: at(1), End: at(31), Cause: record.Stopped})
	s.attempt(1, record.Attempt{Backend: spec.Local, Life: 1, Queued: at(100), Start: at(101), End: at(110), Cause: record.Done})
	s.state.Life, s.state.Groups["main"].Ready, s.state.Phase, s.state.Ended = 1, at(100), record.Finished, at(111)
	r := s.report(5000)
	checkLanes(t, r, "queued 0-5, running 5-20, queued 20-25, running 25-30", "booting 0-1, running 1-31, booting 100-101, running 101-110")
	if !r.Until.Equal(at(111)) {
		t.Errorf("an ended run's report goes on to %s", r.Until)
	}
}

func TestScoringByClientsIsNoWaiting(t *testing.T) {
	s := newStory(t, 2, 2)
	s.run.Spec.Federate.Evaluate = &spec.Evaluate{Clients: 1}
	for rank := range 2 {
		s.attempt(rank, record.Attempt{Backend: spec.Local, Start: at(0), End: at(12), Cause: record.Done})
	}
	s.close(4, nil, part(0, 0, 4), part(1, 0, 3))
	remote := part(1, 4, 7)
	remote.Download = 1
	scores := &record.RoundRecord{Round: 1, Clients: []record.Contribution{part(0, 4, 6), remote}}
	s.entries = append(s.entries, record.Entry{Time: at(7), Kind: "score", Round: scores})
	s.close(12, nil, part(0, 6, 10), part(1, 7, 12))
	checkLanes(t, s.report(12),
		"training 0-4, scoring 4-6, training 6-10, waiting 10-12",
		"training 0-3, waiting 3-4, transferring 4-5, scoring 5-7, training 7-12")
}

func TestPooledClients(t *testing.T) {
	s := newStory(t, 2, 1)
	s.run.Spec.Federate.Clients = 3
	for rank := range 2 {
		s.attempt(rank, record.Attempt{Backend: spec.Local, Start: at(0), End: at(10), Cause: record.Done})
	}
	third := part(0, 4, 9)
	third.Client = 2
	s.close(10, nil, part(0, 0, 4), part(1, 0, 3), third)
	r := s.report(10)
	checkLanes(t, r, "training 0-4, training 4-9, waiting 9-10", "training 0-3, waiting 3-10")
	if p := r.workers[0].pace; p.updates != 2 || p.delay != 6*time.Second || p.missed != 0 {
		t.Errorf("the worker with two clients has the pace %+v", p)
	}
}

func TestOnlyAWorkerThatARoundWantedHasMissedIt(t *testing.T) {
	for _, c := range []struct {
		name   string
		async  *spec.Async
		chosen []int
		missed int
	}{
		{"everyone is wanted", nil, nil, 1},
		{"the strategy chose it", nil, []int{0, 1}, 1},
		{"the strategy left it out", nil, []int{0}, 0},
		{"async", &spec.Async{Buffer: 1}, nil, 0},
	} {
		s := newStory(t, 2, 1)
		s.run.Spec.Federate.Async = c.async
		for rank := range 2 {
			s.attempt(rank, record.Attempt{Backend: spec.Local, Start: at(0), End: at(10), Cause: record.Done})
		}
		s.close(10, nil, part(0, 0, 4)).Chosen = c.chosen
		if got := s.report(10).workers[1].pace.missed; got != c.missed {
			t.Errorf("%s: it missed %d rounds, want %d", c.name, got, c.missed)
		}
	}
}
