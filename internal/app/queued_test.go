package app

import (
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

func TestOnlyManyQueuedRunsAreSlowed(t *testing.T) {
	for name, c := range map[string]struct {
		runs              int
		still, read, tick time.Duration
	}{
		"none":                        {0, time.Hour, 0, 0},
		"ten stay within other waits": {10, time.Hour, 150 * time.Millisecond, 1800 * time.Millisecond},
		"a thousand, just moved":      {1000, 0, 4 * time.Second, 10 * time.Second},
		"a thousand, at the start":    {1000, stillAtStart, 15 * time.Second, 30 * time.Second},
		"a thousand, long still":      {1000, time.Hour, 15 * time.Second, 3 * time.Minute},
		"more wait no longer":         {100000, time.Hour, 15 * time.Second, 3 * time.Minute},
	} {
		read, tick := readPace.pause(c.runs, c.still), tickPace.pause(c.runs, c.still)
		if read != c.read || tick != c.tick {
			t.Errorf("%s: read every %v, ticked every %v", name, read, tick)
		}
	}
}

func TestWhichRunsOnlyWait(t *testing.T) {
	now := time.Now()
	with := func(change func(*record.Job)) *record.State {
		job := &record.Job{Backend: spec.Slurm, ID: "7", Released: true}
		change(job)
		return &record.State{Phase: record.Scheduling, Jobs: []*record.Job{job}, Wants: []*record.Want{{}}}
	}
	for name, c := range map[string]struct {
		state *record.State
		want  bool
	}{
		"queued in Slurm":       {with(func(*record.Job) {}), true},
		"in fedsub's own queue": {&record.State{Phase: record.Scheduling, Wants: []*record.Want{{}}}, true},
		"never ticked":          {&record.State{Phase: record.Initializing}, false},
		"cancelled":             {&record.State{Phase: record.Aborted, Wants: []*record.Want{{}}}, false},
		"unanswered":            {with(func(j *record.Job) { j.ID, j.Unclear = "", now }), false},
		"on hold":               {with(func(j *record.Job) { j.Released = false }), false},
		"missing from the list": {with(func(j *record.Job) { j.Missing = now }), false},
		"started":               {with(func(j *record.Job) { j.Start(now) }), false},
		"halted":                {with(func(j *record.Job) { j.Halt(now, "stop") }), false},
		"a rental that boots":   {with(func(j *record.Job) { j.Backend = spec.Vast }), false},
		"a local process":       {with(func(j *record.Job) { j.Backend = spec.Local }), false},
	} {
		if got := onlyWaits(c.state); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestPlanningAgainIsNotMovingOn(t *testing.T) {
	held := func(entries int, planned time.Time) *record.State {
		return &record.State{Phase: record.Scheduling, LastEntry: entries, Wants: []*record.Want{{Planned: planned}}}
	}
	before := held(1, time.Time{})
	if hasMovedOn(before, held(1, time.Now())) {
		t.Error("a want that was only planned again has moved on")
	}
	if !hasMovedOn(before, held(2, time.Time{})) || !hasMovedOn(before, &record.State{Phase: record.Aborted, LastEntry: 1}) {
		t.Error("an event or an end has not moved the run on")
	}
}
