package control

import (
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round/clients"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

// view is all that a decision about one run rests on.
type view struct {
	run     *store.Run
	state   *record.State
	workers record.Workers
	config  spec.Config
	now     time.Time

	// listings are by backend, and were taken before the workers were read. So the record of a
	// job's last act is at hand whenever its end is.
	listings map[string]*snapshotListing
	// recalled is what accounting knows of jobs that have left the queue, by job number.
	recalled map[int]listing.Seen
	// orphans are the jobs whose requester died before it recorded an answer.
	orphans map[int]bool

	// buried are the jobs that advance has forgotten.
	buried []*record.Job
}

// advance brings the state in line with the workers and the listings.
func (v *view) advance() {
	v.buried = nil
	v.followJobs()
	if !v.state.Phase.Ended() {
		v.settleGroups()
	}
	v.stopJobs()
	v.findWants()
	phase, reason := v.run.CurrentPhase(v.state, v.workers, v.run.Home.Self.Host)
	if phase == record.Initializing {
		phase, reason = record.Scheduling, ""
	}
	v.state.Enter(v.now, phase, reason)
	if v.state.Phase.Ended() && v.run.Notify {
		v.state.Tell(v.now, "ended", "%s %s: %s", v.run.ID, v.state.Phase, v.state.Reason)
	}
}

// quiet reports that the run has ended and nothing of it is left anywhere.
func (v *view) quiet() bool {
	return v.state.Phase.Ended() && len(v.state.Jobs) == 0 && !slices.ContainsFunc(v.run.Workers(), v.live)
}

func (v *view) live(id record.WorkerID) bool { return v.workers[id].Last().Live() }

func (v *view) standing(id record.WorkerID) record.Phase {
	phase, _ := v.run.Standing(v.state, id, v.workers[id])
	return phase
}

func (v *view) members(g *spec.Group) []record.WorkerID {
	ids := make([]record.WorkerID, g.Count)
	for rank := range ids {
		ids[rank] = record.WorkerID{Group: g.Name, Rank: rank}
	}
	return ids
}

// crew is the federated group's workers that are running now.
func (v *view) crew() clients.Crew {
	crew := clients.Crew{}
	for _, id := range v.members(v.run.Spec.Group(v.run.Spec.Federate.Group)) {
		if last := v.workers[id].Last(); last.Live() {
			crew[id.Rank] = clients.PlaceOf(last)
		}
	}
	return crew
}

func (v *view) quorate(crew clients.Crew) bool {
	return clients.Quorate(&v.run.Spec, v.state.Rounds.Open(), crew)
}

// tally sums up the attempts made in one job.
type tally struct {
	attempts, live int
	causes         map[record.Cause]*record.Attempt // one attempt for each
	lastEnd        time.Time
	lastBeat       time.Time // of those that are live
}

func (v *view) tally(job *record.Job) tally {
	t := tally{causes: map[record.Cause]*record.Attempt{}}
	for _, id := range job.Workers() {
		a := v.workers[id].In(job.N)
		if a == nil {
			continue
		}
		t.attempts++
		if a.Live() {
			t.live++
			t.lastBeat = latest(t.lastBeat, a.Beat)
		} else {
			t.causes[a.Cause], t.lastEnd = a, latest(t.lastEnd, a.End)
		}
	}
	return t
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// look finds a job in its backend's listing. It is absent only if a good listing, which began
// after the job was sure to show, lacks it. Otherwise nothing is known, and both results are zero.
func (v *view) look(job *record.Job) (seen *listing.Seen, absent bool) {
	l := v.listings[job.Backend]
	if l == nil {
		return nil, false
	}
	for _, s := range l.named(v.run.Home.JobName(v.run.ID, job.N)) {
		if job.ID == "" || s.ID == job.ID {
			return s, false
		}
	}
	since := job.Recorded
	if job.ID == "" {
		since = job.Unclear
	}
	return nil, !since.IsZero() && l.Began.After(since.Add(record.ClockSlack)) && slices.Contains(l.Scopes, listing.Scope(job.ID))
}

// end says how a job ended, if that is known.
func (v *view) end(job *record.Job) (listing.Seen, bool) {
	seen, absent := v.look(job)
	switch {
	case seen != nil:
		return *seen, seen.Stage == listing.Ended
	case !absent || job.ID == "":
		return listing.Seen{}, false
	case job.Backend == spec.Vast:
		// vast has been seen to leave a live instance out, so absence counts only after a destroy.
		return listing.Seen{Detail: "is gone"}, !job.Cancelled.IsZero() && v.listings[spec.Vast].Began.After(job.Cancelled)
	case v.tally(job).lastBeat.After(v.listings[job.Backend].Began.Add(record.ClockSlack)):
		return listing.Seen{}, false // it is alive, so this is another cluster's queue
	}
	if recalled, ok := v.recalled[job.N]; ok && recalled.Stage == listing.Ended {
		return recalled, true
	}
	return listing.Seen{Detail: vanished}, true
}

const vanished = "has left the queue"

// vacated reports that a job, though it may exist, will not run the worker from here on.
func (v *view) vacated(job *record.Job, id record.WorkerID) bool {
	w := v.workers[id]
	if a := w.In(job.N); a != nil {
		return !a.Live() && a.Cause != record.Signalled
	}
	began, last := latest(job.Started, job.Running), w.Last()
	switch {
	case began.IsZero() || job.Remote != nil:
		return false
	case last.Live():
		return !v.run.Trains(id.Group) || !isRemote(last.Backend) // else its agent stands by for the rank
	case last != nil:
		began = latest(began, last.End)
	}
	return v.now.Sub(began) > 2*v.config.HeartbeatTimeout.D()+record.ClockSlack
}

func isRemote(name string) bool { return name == spec.Vast || name == spec.SSH }
