package place

import (
	"fmt"
	"slices"

	"github.com/fedsub/fedsub/allocate"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

// Slots, scripts and workers that span nodes are not packed: each task has a job of its own.

func (d Demand) group() *spec.Group { return d.Run.Spec.Group(d.Want.Group()) }

// nodesEach is how many of the allocator's tasks make one of the group's.
func nodesEach(g *spec.Group) int { return max(g.Resources.Nodes, 1) }

// addOwnJobs turns the allocator's jobs for a demand into a job for each task. The allocator has said
// how many fit now, and what the others wait for. Those that it has left out queue too, if no limit of
// the user's is in the way, since one array costs the scheduler no more for being longer.
func (o *Outcome) addOwnJobs(planned []allocate.Job, limits allocate.Limits, load *Load) {
	g := o.group()
	nodes, gpus := nodesEach(g), nodesEach(g)*g.Resources.WholeGPUs()
	fitting, exclude, forecast := 0, "", ""
	for _, job := range planned {
		exclude, forecast = job.Exclude[0], job.Reason
		if job.Fits {
			fitting += job.Tasks[0] / nodes
		}
	}
	for task := range o.allTasks() {
		if reason := load.whyFull(limits, gpus); reason != "" {
			o.Reason = reason
			return
		}
		job := o.addOwnJob(task)
		job.Parts[0].Exclude, job.Fits = exclude, task < fitting
		if !job.Fits {
			job.Forecast, job.Wait = forecast, forecast
		}
		if host := pinnedHost(planned, task); host != "" && nodes == 1 {
			job.Pinned, job.Parts[0].Nodes = true, []string{host}
		}
		load.addJob(o.Run, job)
	}
	o.Reason = ""
}

// addOwnJob makes a job of the want's nth task.
func (o *Outcome) addOwnJob(task int) *record.Job {
	part, size := o.Want.Parts[0], o.group().Resources.Sharing()
	part.Ranks = slices.Clone(part.Ranks[task*size : min((task+1)*size, len(part.Ranks))])
	job := &record.Job{Backend: o.Want.Backend, After: o.Want.After, Slot: o.Want.Slot, Parts: []record.Part{part}}
	o.Jobs = append(o.Jobs, job)
	return job
}

// pinnedHost returns the node that the nth task must run on, if the allocator has chosen one.
func pinnedHost(planned []allocate.Job, task int) string {
	for _, job := range planned {
		if task >= job.Tasks[0] {
			task -= job.Tasks[0]
			continue
		}
		if job.Pinned {
			return job.Nodes[0][task]
		}
		break
	}
	return ""
}

// whyFull says which of the user's limits leaves no room for one more job with so many GPUs.
func (l Load) whyFull(limits allocate.Limits, gpus int) string {
	switch {
	case !l.hasRoomForJob(limits):
		return fmt.Sprintf("max_jobs is %d, with %d queued or running", limits.MaxJobs, l.cluster.Jobs)
	case limits.MaxGPUs > 0 && gpus > 0 && l.cluster.GPUs+gpus > limits.MaxGPUs:
		return fmt.Sprintf("max_gpus is %d, with %d queued or running", limits.MaxGPUs, l.cluster.GPUs)
	}
	return ""
}

// placeScript leaves the placing to Slurm, as only that knows what a script's directives ask for.
// Its array goes in whole.
func placeScript(o *Outcome, limits allocate.Limits, load *Load) {
	o.Reason = load.whyFull(limits, 0)
	if o.Reason != "" {
		return
	}
	for task := range o.allTasks() {
		load.addJob(o.Run, o.addOwnJob(task))
	}
}

// refuseNodes says why a worker could never have as many nodes as it asks for, if that is so.
func (d Demand) refuseNodes(snapshot allocate.Snapshot) error {
	if nodes, has := d.group().Resources.Nodes, len(snapshot.Nodes); has > 0 && nodes > has {
		return fmt.Errorf("each worker needs %d nodes, and the cluster has %d; lower resources.nodes", nodes, has)
	}
	return nil
}

// formArray lets an outcome's jobs, which have their numbers, be requested together.
func (o *Outcome) formArray() {
	g := o.group()
	if len(o.Jobs) == 0 || !o.Kind().Arrays {
		return
	}
	first := o.Jobs[0]
	if g.Script != nil {
		indexes := g.Script.Indexes()
		for _, job := range o.Jobs {
			if len(indexes) > 0 {
				job.Array, job.Element = first.N, indexes[job.FirstWorker().Rank]
			}
		}
		return
	}
	// An array's elements are alike. The last task of workers that share GPUs may be smaller than the others.
	alike := slices.DeleteFunc(slices.Clone(o.Jobs), func(job *record.Job) bool {
		return job.Pinned || len(job.Parts[0].Ranks) != len(first.Parts[0].Ranks)
	})
	// A successor names its predecessor, and one element's would hold up the others.
	if !g.OwnsJob() || len(alike) < 2 || o.Want.After != 0 {
		return
	}
	for i, job := range alike {
		job.Array, job.Element = alike[0].N, i
	}
}

// Requests returns what the backend is to be asked for, once the outcome's jobs are on record.
func (o *Outcome) Requests() (requests []*record.Job) {
	own := record.State{Jobs: o.Jobs}
	for _, job := range o.Jobs {
		if job.N == job.RequestNumber() {
			requests = append(requests, record.Request(own.Requested(job.N)))
		}
	}
	return requests
}
