// Package record is runs, jobs, attempts and rounds as plain values, and the questions that can be
// answered from those alone. Their JSON is the state format. Package store reads and writes them.
package record

import (
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/backend/kind"
	"github.com/fedsub/fedsub/internal/privacy"
	"github.com/fedsub/fedsub/internal/spec"
)

// Run is what was submitted. It never changes, but a resume can make a revision of it.
type Run struct {
	Format     int       `json:"format"`
	Protocol   int       `json:"protocol"`
	ID         string    `json:"id"`
	Submission string    `json:"submission"` // the runs of one sweep share this, and a budget
	Created    time.Time `json:"created"`
	Host       string    `json:"host"` // where it was submitted
	Spec       spec.Spec `json:"spec"`
	// Build is the folder under bin/ with the copy of fedsub that serves as this run's agent.
	Build string `json:"build"`
	// Config is the configuration at submit, for agents that cannot read ConfigPath.
	Config     spec.Config `json:"config"`
	ConfigPath string      `json:"config_path,omitempty"`
	// Market is the address of the vast.ai stand-in that the run rents from, or empty for vast
	// itself. Only a process with the same address may touch its rentals.
	Market string `json:"market,omitempty"`
	Notify bool   `json:"notify,omitempty"`
	// SyncBytes is, for each group of a run that may leave the cluster, what sync would have sent to one machine at submit.
	SyncBytes map[string]int64 `json:"sync_bytes,omitempty" format:"2"`
	// Changes are all that resumes have changed, up to this Revision.
	Revision Revision `json:"revision,omitempty" format:"2"`
	Changes  []Change `json:"changes,omitempty" format:"2"`
	Fork     *Fork    `json:"fork,omitempty" format:"2"`
	// PrivacySpent is the account of the run that this one was recovered or forked from.
	PrivacySpent privacy.Account `json:"privacy_spent,omitempty" format:"2"`
}

// Workers lists every worker, by group and rank.
func (r *Run) Workers() []WorkerID {
	var ids []WorkerID
	for _, g := range r.Spec.Groups {
		for rank := range g.Count {
			ids = append(ids, WorkerID{g.Name, rank})
		}
	}
	return ids
}

// UnstartedWorkers returns the run's workers as they are before any has started. They share one value.
func (r *Run) UnstartedWorkers() Workers {
	ids, unstarted := r.Workers(), &Worker{}
	workers := make(Workers, len(ids))
	for _, id := range ids {
		workers[id] = unstarted
	}
	return workers
}

// Trains reports whether a group is the one that trains in rounds.
func (r *Run) Trains(group string) bool {
	return r.Spec.Federate != nil && r.Spec.Federate.Group == group
}

// Evaluates reports whether a group is the one that scores models.
func (r *Run) Evaluates(group string) bool {
	return r.Spec.Federate != nil && r.Spec.Federate.HasEvaluator() && group == spec.EvaluateGroup
}

// TrainersAreDone reports that the federated group has no round left to train, nor any model to score.
func (r *Run) TrainersAreDone(rounds *Rounds) bool {
	return rounds.Complete() && (!r.Spec.Federate.ClientsEvaluate() || rounds.Unscored() == nil)
}

// Batch reports whether a group's command runs once, rather than once for each task.
func (r *Run) Batch(group string) bool { return !r.Trains(group) && !r.Evaluates(group) }

// Burst returns the settings for workers elsewhere. A client that is pinned to a host needs them
// in a run that has no such section.
func (r *Run) Burst() *spec.Burst {
	if r.Spec.Burst != nil {
		return r.Spec.Burst
	}
	return &spec.Burst{To: []string{spec.ToHosts}, BootTimeout: spec.Duration(15 * time.Minute), MaxOutputMiB: 10 << 10}
}

// Settings returns the present configuration with the timings that the run's agents go by. Those
// cannot change in mid-run, or a tick would expect heartbeats that are not coming.
func (r *Run) Settings(c spec.Config) spec.Config {
	c.HeartbeatTimeout, c.StopGrace = r.Config.HeartbeatTimeout, r.Config.StopGrace
	return c
}

// Members lists a group's workers, by rank.
func Members(g *spec.Group) []WorkerID {
	ids := make([]WorkerID, g.Count)
	for rank := range ids {
		ids[rank] = WorkerID{Group: g.Name, Rank: rank}
	}
	return ids
}

// Kind is what the run's own backend can do.
func (r *Run) Kind() *kind.Kind { return kind.Of(r.Spec.Backend) }

// Rents reports whether the run may rent machines.
func (r *Run) Rents() bool { return slices.Contains(r.Burst().To, kind.Rentals().Name) }

// JobTime is the limit of a job with these parts: the longest that any asks for.
func (r *Run) JobTime(parts []Part) (limit spec.Duration) {
	for _, part := range parts {
		limit = max(limit, r.Spec.Group(part.Group).Time)
	}
	return limit
}

// FetchTime is how long the outputs of a remote worker that was stopped have to come home.
func (r *Run) FetchTime(group string) time.Duration {
	if len(r.Spec.Group(group).Outputs) == 0 {
		return 0
	}
	return r.Config.HeartbeatTimeout.D() / 3
}

// Gang lists the groups that start together with a group, itself included.
func (r *Run) Gang(group string) []*spec.Group {
	own := r.Spec.Group(group)
	if own.Gang == "" {
		return []*spec.Group{own}
	}
	var gang []*spec.Group
	for i := range r.Spec.Groups {
		if g := &r.Spec.Groups[i]; g.Gang == own.Gang {
			gang = append(gang, g)
		}
	}
	// The leader's first worker is rank 0 of the gang.
	if i := slices.IndexFunc(gang, func(g *spec.Group) bool { return g.Leader }); i > 0 {
		leader := gang[i]
		gang = slices.Insert(slices.Delete(gang, i, i+1), 0, leader)
	}
	return gang
}

// Before lists the groups that must finish before a group, or its gang, starts.
func (r *Run) Before(group string) []string {
	var before []string
	for _, g := range r.Gang(group) {
		before = append(before, g.After...)
	}
	slices.Sort(before)
	return slices.Compact(before)
}
