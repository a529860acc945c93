package control

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fedsub/fedsub/allocate"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/slurm"
)

// maxReplans is how often a pinned job is planned again before Slurm is left to choose.
const maxReplans = 3

func requestID(r *store.Run, parts []record.Part) string { return r.ID + "/" + parts[0].Group }

// slurmPart describes workers as Slurm tasks. Workers that share a GPU are one task.
func slurmPart(r *store.Run, part record.Part) allocate.Part {
	g := r.Spec.Group(part.Group)
	sharing := min(g.Resources.Sharing(), len(part.Ranks))
	return allocate.Part{Tasks: len(part.Tasks(&r.Spec)), Shape: allocate.Shape{
		CPUs: g.Resources.CPUs * sharing, MemoryMiB: g.Resources.MemoryMiB * sharing,
		GPUs: g.Resources.WholeGPUs(), GPUType: g.Resources.GPUType,
		Partition: g.Slurm.Partition, Constraint: g.Slurm.Constraint, Nodelist: g.Slurm.Nodelist, Exclude: g.Slurm.Exclude,
		Time: r.JobTime([]record.Part{part}).D(),
	}}
}

func (d *demand) request(exclude []string, whole bool) allocate.Request {
	first := d.want.Parts[0].Group
	request := allocate.Request{
		ID: requestID(d.run, d.want.Parts), Priority: d.run.Spec.Priority, Since: d.state.Since, Min: d.minTasks(whole),
	}
	if d.state.Groups[first].Replans < maxReplans {
		request.Placement = allocate.Placement(d.run.Spec.Group(first).Slurm.Placement)
	}
	for _, part := range d.want.Parts {
		p := slurmPart(d.run, part)
		p.Shape.Exclude = strings.Trim(p.Shape.Exclude+","+strings.Join(exclude, ","), ",")
		request.Parts = append(request.Parts, p)
	}
	return request
}

// inventory is the cluster as Slurm shows it.
type inventory struct {
	nodes      []slurm.Node
	partitions []slurm.Partition
}

// planSlurm turns demands into jobs. foreign are the claims of other users.
func planSlurm(demands []*demand, cluster inventory, l *load, foreign []allocate.Claim, limits spec.SlurmConfig, now time.Time) {
	snapshot := allocate.Snapshot{
		Nodes: cluster.nodes, Partitions: cluster.partitions, Claims: slices.Concat(foreign, l.claims),
		Limits: allocate.Limits{MaxJobs: limits.MaxJobs, MaxGPUs: limits.MaxGPUs}, Used: l.used,
	}
	byID := map[string]*demand{}
	for _, d := range demands {
		if d.want.After != 0 {
			continue
		}
		request := d.request(d.want.Unfit, false)
		if err := allocate.Refuse(snapshot, request); err != nil {
			d.refusal = err
			if len(d.want.Unfit) > 0 {
				d.refusal = fmt.Errorf("%w, as %s failed the GPU check", err, strings.Join(d.want.Unfit, ", "))
			}
			continue
		}
		// Wishes are granted as far as they leave the request possible.
		wary := slices.Concat(d.want.Unfit, d.want.Suspect)
		for _, better := range []allocate.Request{d.request(wary, false), d.request(d.want.Unfit, d.want.Whole), d.request(wary, d.want.Whole)} {
			if (d.want.Whole || len(d.want.Suspect) > 0) && allocate.Refuse(snapshot, better) == nil {
				request = better
			}
		}
		byID[request.ID] = d
		snapshot.Requests = append(snapshot.Requests, request)
	}
	plan := allocate.Decide(snapshot, now)
	for _, planned := range plan.Jobs {
		d := byID[planned.Request]
		job := d.take(planned.Tasks)
		job.Pinned, job.Fits, job.Forecast, job.Wait = planned.Pinned, planned.Fits, planned.Reason, planned.Reason
		for i := range job.Parts {
			job.Parts[i].Exclude = planned.Exclude[i]
			if planned.Nodes != nil {
				job.Parts[i].Nodes = planned.Nodes[i]
			}
		}
		l.addJob(d.run, job)
	}
	for _, wait := range plan.Waits {
		byID[wait.Request].reason = wait.Reason
	}
	for _, d := range demands {
		if d.want.After != 0 {
			planSuccessor(d, snapshot, l, limits)
		}
	}
}

// planSuccessor asks for what the job before has, on whichever nodes are free by then.
func planSuccessor(d *demand, snapshot allocate.Snapshot, l *load, limits spec.SlurmConfig) {
	before := d.state.Job(d.want.After)
	if limits.MaxJobs > 0 && l.used.Jobs >= limits.MaxJobs {
		d.reason = fmt.Sprintf("slurm.max_jobs is %d", limits.MaxJobs)
		return
	}
	avoid := d.want.Unfit
	if wary := slices.Concat(avoid, d.want.Suspect); len(d.want.Suspect) > 0 && allocate.Refuse(snapshot, d.request(wary, true)) == nil {
		avoid = wary
	}
	job := d.take([]int{d.minTasks(true)})
	job.AfterID = before.ID
	job.Parts[0].Exclude = strings.Trim(before.Parts[0].Exclude+","+strings.Join(avoid, ","), ",")
	l.used.Jobs++
}
