package place

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fedsub/fedsub/allocate"
	"github.com/fedsub/fedsub/internal/backend/kind"
	"github.com/fedsub/fedsub/internal/record"
)

// maxReplans is how often a pinned job is planned again before the cluster is left to choose.
const maxReplans = 3

// Cluster is what is known of the cluster.
type Cluster struct {
	// Inventory has the nodes and the partitions, which are empty where the site hides them; the user's
	// limits; and as its claims those of other users.
	Inventory allocate.Snapshot
	// Unreachable is why the nodes could not be listed.
	Unreachable error
	// Architectures has, by run, those of the nodes on which its agent can run. No entry means all.
	Architectures map[string][]string
}

// NeedsNodes reports whether a job may come of listing the cluster's nodes.
func NeedsNodes(demands []Demand, load Load, limits allocate.Limits) bool {
	mayPlace := load.hasRoomForJob(limits) && load.unknown[kind.OnNodes] == nil
	return mayPlace && slices.ContainsFunc(demands, func(d Demand) bool {
		// A successor asks for what its predecessor has, unless there are nodes to avoid.
		choosesNodes := d.Want.After == 0 || len(d.Want.Suspect) > 0
		return d.Kind().Placement == kind.OnNodes && choosesNodes && d.group().Script == nil
	})
}

func (l Load) hasRoomForJob(limits allocate.Limits) bool {
	return limits.MaxJobs == 0 || l.cluster.Jobs < limits.MaxJobs
}

func placeOnNodes(outcomes []*Outcome, cluster Cluster, load *Load, now time.Time) {
	if len(outcomes) == 0 {
		return
	}
	if cluster.Unreachable != nil {
		for _, o := range outcomes {
			o.Reason = fmt.Sprintf("%s cannot be reached: %v", o.Kind().Service, cluster.Unreachable)
		}
		return
	}
	snapshot := cluster.Inventory
	snapshot.Claims = slices.Concat(snapshot.Claims, load.claims)
	snapshot.Used = load.cluster
	byRequest := map[string]*Outcome{}
	for _, o := range outcomes {
		if o.Want.After != 0 || o.group().Script != nil {
			continue
		}
		o.Refusal = o.refusalBy(snapshot)
		if o.Refusal == nil {
			request := o.bestRequest(snapshot)
			if byRequest[request.ID] != nil { // a group has several wants if its workers' needs differ
				request.ID += fmt.Sprint(".", o.Want.Parts[0].Ranks[0])
			}
			byRequest[request.ID] = o
			snapshot.Requests = append(snapshot.Requests, request)
		}
	}
	plan := allocate.Decide(snapshot, now)
	for _, wait := range plan.Waits {
		byRequest[wait.Request].Reason = wait.Reason
	}
	for rest := plan.Jobs; len(rest) > 0; {
		o, count := byRequest[rest[0].Request], 1
		for count < len(rest) && rest[count].Request == rest[0].Request {
			count++
		}
		o.addPlannedJobs(rest[:count], snapshot.Limits, load)
		rest = rest[count:]
	}
	for _, o := range outcomes {
		if o.Want.After != 0 {
			placeSuccessor(o, snapshot, load)
		} else if o.group().Script != nil {
			placeScript(o, snapshot.Limits, load)
		}
	}
}

// addPlannedJobs checks the limits again, since the allocator counts several own jobs as one.
func (o *Outcome) addPlannedJobs(planned []allocate.Job, limits allocate.Limits, load *Load) {
	if o.group().OwnsJob() {
		o.addOwnJobs(planned, limits, load)
		return
	}
	for _, job := range planned {
		if reason := load.whyFull(limits, 0); reason != "" {
			o.Reason = reason
			return
		}
		load.addJob(o.Run, o.addPlannedJob(job))
	}
}

// refusalBy says why the cluster could never run the demand, if that is so.
func (d Demand) refusalBy(snapshot allocate.Snapshot) error {
	if d.group().Script != nil {
		return nil
	}
	if err := d.refuseNodes(snapshot); err != nil {
		return err
	}
	err := allocate.Refuse(snapshot, d.request(d.Want.Unfit, d.fewestTasks()))
	if err != nil && len(d.Want.Unfit) > 0 {
		return fmt.Errorf("%w, as %s failed the GPU check", err, strings.Join(d.Want.Unfit, ", "))
	}
	return cmp.Or(d.blameArchitecture(err, snapshot), d.refusalByPolicy())
}

// bestRequest avoids suspect nodes, and keeps the group in one job, unless the request could then never run.
func (d Demand) bestRequest(snapshot allocate.Snapshot) allocate.Request {
	plain := d.request(d.Want.Unfit, d.fewestTasks())
	if !d.Want.Whole && len(d.Want.Suspect) == 0 {
		return plain
	}
	together := d.fewestTasks()
	if d.Want.Whole {
		together = d.allTasks()
	}
	allBad := slices.Concat(d.Want.Unfit, d.Want.Suspect)
	bestFirst := []allocate.Request{d.request(allBad, together), d.request(d.Want.Unfit, together), d.request(allBad, d.fewestTasks())}
	for _, request := range bestFirst {
		if allocate.Refuse(snapshot, request) == nil {
			return request
		}
	}
	return plain
}

func (o *Outcome) addPlannedJob(planned allocate.Job) *record.Job {
	job := o.addJob(planned.Tasks)
	job.Pinned, job.Fits = planned.Pinned, planned.Fits
	job.Forecast, job.Wait = planned.Reason, planned.Reason
	for i := range job.Parts {
		job.Parts[i].Exclude = planned.Exclude[i]
		if planned.Nodes != nil {
			job.Parts[i].Nodes = planned.Nodes[i]
		}
	}
	return job
}

// placeSuccessor asks for what the predecessor has, on whichever nodes are free by then.
func placeSuccessor(o *Outcome, snapshot allocate.Snapshot, load *Load) {
	if !load.hasRoomForJob(snapshot.Limits) {
		o.Reason = fmt.Sprintf("slurm.max_jobs is %d", snapshot.Limits.MaxJobs)
		return
	}
	avoid := o.Want.Unfit
	allBad := slices.Concat(o.Want.Unfit, o.Want.Suspect)
	if len(o.Want.Suspect) > 0 && allocate.Refuse(snapshot, o.request(allBad, o.allTasks())) == nil {
		avoid = allBad
	}
	predecessor := o.State.Job(o.Want.After)
	job := o.addJob(o.tasks())
	job.AfterID = predecessor.ID
	job.Parts[0].Exclude = addToHostList(predecessor.Parts[0].Exclude, avoid)
	load.cluster.Jobs++
}

// request describes the demand to the allocator. No job gets fewer than fewestTasks.
func (d Demand) request(exclude []string, fewestTasks int) allocate.Request {
	group := d.Want.Group()
	request := allocate.Request{ID: requestID(d.Run, group), Priority: d.Run.Spec.Priority, Since: d.State.Since, Min: fewestTasks * nodesEach(d.group())}
	if d.State.Groups[group].Replans < maxReplans {
		request.Placement = allocate.Placement(d.Run.Spec.Group(group).Slurm.Placement)
	}
	for _, part := range d.Want.Parts {
		tasks := clusterPart(d.Run, part)
		tasks.Shape.Exclude = addToHostList(tasks.Shape.Exclude, exclude)
		request.Parts = append(request.Parts, tasks)
	}
	return d.fitToSite(request)
}

func requestID(r *record.Run, group string) string { return r.ID + "/" + group }

func clusterPart(r *record.Run, part record.Part) allocate.Part {
	g := r.Spec.Group(part.Group)
	shape, options := part.Shape(&r.Spec), g.Slurm
	return allocate.Part{Tasks: shape.Tasks * nodesEach(g), Shape: allocate.Shape{
		CPUs: shape.CPUs, MemoryMiB: shape.MemoryMiB, GPUs: shape.GPUs, GPUType: shape.GPUType,
		Partition: options.Partition, Constraint: options.Constraint, Nodelist: options.Nodelist, Exclude: options.Exclude,
		Time: r.JobTime([]record.Part{part}).D(),
	}}
}

func addToHostList(list string, hosts []string) string {
	return strings.Trim(list+","+strings.Join(hosts, ","), ",")
}
