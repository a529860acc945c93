package record

import (
	"fmt"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/backend/kind"
)

// Phase is the state of a run, a group, a worker or an attempt, as status shows it.
type Phase string

// A run passes through the first five. A worker or attempt is pending or running. All end in one
// of the last three.
const (
	Initializing Phase = "initializing" // recorded, and no tick has looked at it yet
	Scheduling   Phase = "scheduling"   // no worker has started
	Running      Phase = "running"
	Restarting   Phase = "restarting" // workers have run, and none does now
	Resizing     Phase = "resizing"   // some run while others are being replaced or moved
	Pending      Phase = "pending"
	Finished     Phase = "finished"
	Errored      Phase = "errored"
	Aborted      Phase = "aborted"
)

// Ended reports whether the phase is final.
func (p Phase) Ended() bool { return p == Finished || p == Errored || p == Aborted }

// State is everything about a run that changes, but for its workers' attempts.
type State struct {
	// Life counts resumes. Failures in earlier lives no longer count.
	Life    int       `json:"life"`
	Phase   Phase     `json:"phase"`
	Reason  string    `json:"reason,omitempty"`
	Since   time.Time `json:"since"`            // when this life began
	Started time.Time `json:"started,omitzero"` // when its first job started
	Ended   time.Time `json:"ended,omitzero"`
	// Revision names the record that this life goes by. Its key is a guard: a build that knows no
	// revisions takes it for "life", fails to decode text as a number, and so cannot run this life
	// with a run.json that it read earlier.
	Revision Revision `json:"LIFE,omitempty" format:"2"`
	// Clean means that the run has ended and no attempt, job or rental is left.
	Clean bool `json:"clean,omitempty"`
	// Packer is set from when gc begins to pack the run until it has been unpacked. It names the
	// scratch folder of the only process that may do either.
	Packer string `json:"packer,omitempty" format:"2"`
	// Host is where this life was started, and so where its local workers run.
	Host string `json:"host"`
	// Watched is when an agent last took it on itself to tick.
	Watched time.Time `json:"watched,omitzero"`
	// Budget is the most that the submission may spend. A resume can raise it.
	Budget float64 `json:"budget,omitempty"`

	Groups  map[string]*Group `json:"groups"`
	Jobs    []*Job            `json:"jobs,omitempty"` // the live ones
	LastJob int               `json:"last_job,omitempty"`
	Wants   []*Want           `json:"wants,omitempty"`
	// Holds keep a backend from being asked again too soon.
	Holds map[string]Hold `json:"holds,omitempty"`
	// Searched says why the last search for rentals left workers without.
	Searched string `json:"searched,omitempty"`
	// Suspects are oldest first.
	Suspects []Suspect `json:"suspects,omitempty" format:"2"`
	// Troubles say what cannot be reached or done at present, by subject.
	Troubles map[string]string `json:"troubles,omitempty"`
	Rounds   *Rounds           `json:"rounds,omitempty"`
	Notices  []*Notice         `json:"notices,omitempty"`

	// Outbox holds the newest entries of the journal, so that each commits with what it tells of.
	Outbox    []Entry `json:"outbox,omitempty"`
	LastEntry int     `json:"last_entry,omitempty"`
}

// Group is the progress of one group.
type Group struct {
	Outcome Phase     `json:"outcome,omitempty"` // empty until the group has ended
	Reason  string    `json:"reason,omitempty"`
	Signal  int       `json:"signal,omitempty"` // what its commands are stopped with; zero is SIGTERM
	Ready   time.Time `json:"ready,omitzero"`   // when the groups before it had finished
	// FalseStarts counts, by backend, jobs in a row that ended before any of their workers started.
	FalseStarts map[string]int `json:"duds,omitempty"`
	// Replans counts pinned jobs that did not start.
	Replans int `json:"replans,omitempty"`
	// Starved is when its running workers became too few for a quorum.
	Starved time.Time `json:"starved,omitzero"`
	// Resting are the ranks that are not rented for, as they have nothing to do in a slow round.
	Resting map[int]Rest `json:"resting,omitempty"`
	// Whole asks for all ranks in one job, because parts of the group sat idle.
	Whole bool `json:"whole,omitempty"`
	// Ceiling is how many of its jobs the backend took when it last refused more.
	Ceiling Ceiling `json:"ceiling,omitzero" format:"2"`
	// Cancelled are the ranks, ascending, of a script's array whose elements the user has cancelled.
	Cancelled []int `json:"cancelled,omitempty" format:"2"`
}

// Ceiling limits a group's jobs for a while.
type Ceiling struct {
	Jobs  int       `json:"jobs"`
	Until time.Time `json:"until"`
}

// Ended reports whether the group has an outcome.
func (g *Group) Ended() bool { return g.Outcome != "" }

// AddFalseStart counts one more false start on a backend, and returns how many there have been in a row.
func (g *Group) AddFalseStart(backend string) int {
	if g.FalseStarts == nil {
		g.FalseStarts = map[string]int{}
	}
	g.FalseStarts[backend]++
	return g.FalseStarts[backend]
}

// Rest keeps a rank from being rented again until it owes work: in a later round, or after a long while in this one.
type Rest struct {
	Serial int       `json:"serial"`
	Until  time.Time `json:"until"`
}

// Hold is a pause in asking a backend for jobs.
type Hold struct {
	Until  time.Time `json:"until"`
	Reason string    `json:"reason"`
	// Final means that waiting will not help: there is no money left, or the spec needs a change.
	Final bool `json:"final,omitempty"`
}

// FinalHold is a hold that waiting is not expected to cure. It lasts an hour, in case credit is added.
func FinalHold(now time.Time, reason string) Hold {
	return Hold{Until: now.Add(time.Hour), Reason: reason, Final: true}
}

// Notice is a message for the user's notify command or webhook.
type Notice struct {
	Kind  string    `json:"kind"` // "ended", "renting" or "budget"
	Text  string    `json:"text"`
	At    time.Time `json:"at"`
	Tries int       `json:"tries,omitempty"`
	Next  time.Time `json:"next,omitzero"`
	// Sent names the channels that have taken it: "webhook" and "command".
	Sent []string `json:"sent,omitempty"`
	Done bool     `json:"done,omitempty"`
}

// Job returns the live job with that number, or nil.
func (s *State) Job(n int) *Job {
	if n == 0 {
		return nil
	}
	if i := slices.IndexFunc(s.Jobs, func(j *Job) bool { return j.N == n }); i >= 0 {
		return s.Jobs[i]
	}
	return nil
}

// Enter moves the run to a phase, and logs that if it is news.
func (s *State) Enter(now time.Time, phase Phase, reason string) {
	if s.Phase.Ended() {
		return
	}
	changed := s.Phase != phase
	s.Phase, s.Reason = phase, reason
	if changed {
		s.Log(now, string(phase), "%s", reason)
	}
	if !phase.Ended() {
		return
	}
	s.Ended, s.Wants = now, nil
	for _, g := range s.Groups {
		if g.Outcome == "" {
			g.Outcome, g.Reason = Aborted, "the run has "+string(phase)
		}
	}
}

// Trouble records what is wrong with a subject. Empty text means that all is well again.
func (s *State) Trouble(now time.Time, subject, text string) {
	old := s.Troubles[subject]
	switch {
	case text == "" && old != "":
		delete(s.Troubles, subject)
		s.Log(now, "trouble", "%s works again", subject)
	case text != "":
		if s.Troubles == nil {
			s.Troubles = map[string]string{}
		}
		s.Troubles[subject] = text
		if old == "" {
			s.Log(now, "trouble", "%s", text)
		}
	}
}

// RentalHold is the pause in renting, or the zero Hold.
func (s *State) RentalHold() Hold { return s.Holds[kind.Rentals().Name] }

// OutOfMoney reports that nothing more can be rented, however long the run waits.
func (s *State) OutOfMoney() bool { return s.RentalHold().Final }

// NoteSearch records why a search for rentals left workers without, or with no reason that it did not.
// Offers that were all refused count as a false start of each group, under Elsewhere.
func (s *State) NoteSearch(reason string, offersRefused bool) {
	s.Searched = reason
	for _, g := range s.Groups {
		if offersRefused {
			g.AddFalseStart(Elsewhere)
		} else {
			delete(g.FalseStarts, Elsewhere)
		}
	}
}

// OffersWereRefused reports that the last search ended with all its best offers refused.
func (s *State) OffersWereRefused() bool {
	for _, g := range s.Groups {
		if g.FalseStarts[Elsewhere] > 0 {
			return true
		}
	}
	return false
}

// Pause puts a backend on hold.
func (s *State) Pause(now time.Time, backend string, hold Hold) {
	if s.Holds == nil {
		s.Holds = map[string]Hold{}
	}
	if s.Holds[backend].Reason != hold.Reason {
		s.Log(now, "waiting", "%s", hold.Reason)
	}
	s.Holds[backend] = hold
}

// Tell queues a notice, unless this life has had one of that kind.
func (s *State) Tell(now time.Time, kind, format string, args ...any) {
	if !slices.ContainsFunc(s.Notices, func(n *Notice) bool { return n.Kind == kind && !n.At.Before(s.Since) }) {
		s.Notices = append(s.Notices, &Notice{Kind: kind, Text: fmt.Sprintf(format, args...), At: now})
	}
}
