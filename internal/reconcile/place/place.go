// Package place finds jobs for the wants of all runs together: on a cluster's nodes, on this
// machine's GPUs, or in the slots of the user's own machines. It is pure.
package place

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/backend/kind"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

// Demand is one want of one run.
type Demand struct {
	Run   *record.Run
	State *record.State
	Want  *record.Want

	// cluster is what it is placed on, if it goes to a cluster.
	cluster Cluster
}

// Capacity is what there is to place jobs on.
type Capacity struct {
	Cluster Cluster
	// LocalGPUs has, by run, the cards of this machine that the run may use.
	LocalGPUs map[string][]string
	Hosts     []Host
	// Unknown says, by placement, why it is not known what there is.
	Unknown map[kind.Placement]error
}

// Outcome is what is decided for a demand.
type Outcome struct {
	Demand
	// Jobs have no numbers yet. Record gives them those.
	Jobs []*record.Job
	// Reason says why the workers that got no job wait.
	Reason string
	// Refusal says why they could never run.
	Refusal error
	// Postponed means that something could not be read, so that the demand has not had its chance.
	Postponed bool
}

// Decide returns an outcome for each demand, in the same order, and the load with the new jobs added.
func Decide(demands []Demand, before Load, capacity Capacity, now time.Time) ([]*Outcome, Load) {
	load := before.clone()
	var outcomes []*Outcome
	by := map[kind.Placement][]*Outcome{}
	for _, demand := range demands {
		demand.cluster = capacity.Cluster
		outcome := &Outcome{Demand: demand}
		outcomes = append(outcomes, outcome)
		if why := demand.whyUnknown(load, capacity); why != nil {
			outcome.Reason, outcome.Postponed = why.Error(), true
			continue
		}
		by[demand.Kind().Placement] = append(by[demand.Kind().Placement], outcome)
	}
	placeOnNodes(by[kind.OnNodes], capacity.Cluster, &load, now)
	placeOnLocalGPUs(by[kind.OnLocalGPUs], capacity.LocalGPUs, &load)
	placeOnHosts(by[kind.OnHostSlots], capacity.Hosts, &load)
	for _, outcome := range by[kind.ByBackend] {
		giveEachWorkerAJob(outcome)
	}
	return outcomes, load
}

// Demands lists the wants of a run that a tick on host may place now. usable says which backends it has.
func Demands(r *record.Run, s *record.State, host string, usable func(backend string) bool) (demands []Demand) {
	for _, want := range s.Wants {
		demand := Demand{Run: r, State: s, Want: want}
		backend := demand.Kind()
		_, onHold := s.Holds[want.Backend]
		_, unreachable := s.Troubles[backend.Service]
		onAnotherHost := backend.BoundToHost && s.Host != host
		predecessorGone := want.After != 0 && s.Job(want.After) == nil
		backendTakesJobs := usable(backend.Name) && !onHold && !unreachable
		if backendTakesJobs && !onAnotherHost && !predecessorGone {
			demands = append(demands, demand)
		}
	}
	return demands
}

// Kind is the backend on which a demand is placed. Workers that go elsewhere try the user's own
// machines here, and package rent sees to those that are left.
func (d Demand) Kind() *kind.Kind {
	if d.Want.Backend == record.Elsewhere {
		return kind.Hosts()
	}
	return kind.Of(d.Want.Backend)
}

// Due reports whether a demand is worth planning: it is new, or something may have changed for it.
func (d Demand) Due(load Load, config spec.Config, now time.Time) bool {
	interval := min(config.Beat(), 5*time.Second)
	if backend := d.Kind(); backend.Placement == kind.OnNodes {
		interval = backend.PollInterval(config) // planning asks the cluster for its nodes
	}
	return d.Want.Load != load.Mark() || now.Sub(d.Want.Planned) >= interval
}

// tasks counts the tasks of each of the want's parts.
func (d Demand) tasks() (counts []int) {
	for _, part := range d.Want.Parts {
		counts = append(counts, len(part.Tasks(&d.Run.Spec)))
	}
	return counts
}

func (d Demand) allTasks() (total int) {
	for _, count := range d.tasks() {
		total += count
	}
	return total
}

// fewestTasks is the want's Min in tasks.
func (d Demand) fewestTasks() int {
	if d.Want.Min == 0 {
		return d.allTasks()
	}
	workersPerTask := d.Run.Spec.Group(d.Want.Group()).Resources.Sharing()
	return min((d.Want.Min+workersPerTask-1)/workersPerTask, d.allTasks())
}

// addJob makes a job of the next tasks of each part that have none yet.
func (o *Outcome) addJob(tasks []int) *record.Job {
	job := &record.Job{Backend: o.Want.Backend, After: o.Want.After, Slot: o.Want.Slot}
	for i, part := range o.Want.Parts {
		placed := 0
		for _, earlier := range o.Jobs {
			placed += len(earlier.Parts[i].Ranks)
		}
		rest := part.Ranks[placed:]
		workers := min(tasks[i]*o.Run.Spec.Group(part.Group).Resources.Sharing(), len(rest))
		job.Parts = append(job.Parts, record.Part{Group: part.Group, Ranks: slices.Clone(rest[:workers]), MemoryMiB: part.MemoryMiB})
	}
	o.Jobs = append(o.Jobs, job)
	return job
}

// NeverRuns words the Refusal for the user.
func (o *Outcome) NeverRuns() error {
	if len(o.Run.Spec.Groups) == 1 {
		return fmt.Errorf("this can never run: %w", o.Refusal)
	}
	return fmt.Errorf("group %s can never run: %w", o.Want.Group(), o.Refusal)
}

// inTurn sorts by priority, then by age.
func inTurn(outcomes []*Outcome) {
	slices.SortStableFunc(outcomes, func(a, b *Outcome) int {
		return cmp.Or(cmp.Compare(b.Run.Spec.Priority, a.Run.Spec.Priority), a.State.Since.Compare(b.State.Since))
	})
}

// giveEachWorkerAJob is the placement of a backend that queues jobs and shares out GPUs by itself.
func giveEachWorkerAJob(o *Outcome) {
	if len(o.Want.Parts) > 1 || o.Run.Spec.Group(o.Want.Group()).Gang != "" {
		o.Refusal = fmt.Errorf("%s cannot start a gang's workers together", o.Kind().Service)
		return
	}
	for _, rank := range o.Want.Parts[0].Ranks {
		part := record.Part{Group: o.Want.Group(), Ranks: []int{rank}, MemoryMiB: o.Want.Parts[0].MemoryMiB}
		o.Jobs = append(o.Jobs, &record.Job{Backend: o.Want.Backend, Slot: o.Want.Slot, Parts: []record.Part{part}})
	}
}
