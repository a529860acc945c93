package place

import (
	"fmt"
	"maps"
	"slices"

	"github.com/fedsub/fedsub/allocate"
	"github.com/fedsub/fedsub/internal/backend/kind"
	"github.com/fedsub/fedsub/internal/record"
)

// Load is what a home's live jobs hold. The zero Load is that of a home with none.
type Load struct {
	// cluster counts against the user's limits, and claims are the jobs that the nodes do not show yet.
	cluster allocate.Used
	claims  []allocate.Claim
	// localGPUs says how much of each of this machine's cards is handed out.
	localGPUs map[string]share
	// hosts are the jobs on each of the user's own machines.
	hosts map[string][]*record.Remote
	// unknown says, by placement, why the above may be incomplete.
	unknown map[kind.Placement]error
}

// Add counts a run's jobs.
func (l *Load) Add(r *record.Run, s *record.State) {
	for _, job := range s.Jobs {
		waitsForPredecessor := !job.HasStarted() && s.Job(job.After) != nil
		if waitsForPredecessor {
			l.cluster.Jobs++ // it will have its predecessor's GPUs
		} else {
			l.addJob(r, job)
		}
	}
}

func (l *Load) addJob(r *record.Run, job *record.Job) {
	switch job.Kind().Placement {
	case kind.OnNodes:
		l.addClusterJob(r, job)
	case kind.OnLocalGPUs:
		l.addLocalJob(r, job)
	case kind.OnHostSlots:
		if l.hosts == nil {
			l.hosts = map[string][]*record.Remote{}
		}
		l.hosts[job.Remote.Host] = append(l.hosts[job.Remote.Host], job.Remote)
	}
}

func (l *Load) addClusterJob(r *record.Run, job *record.Job) {
	l.cluster.Jobs++
	if r.Spec.Group(job.Group()).Script != nil {
		return // only Slurm knows what its directives ask for
	}
	queued := !job.HasStarted() && job.Running.IsZero() && !job.Halted()
	for _, part := range job.Parts {
		tasks := clusterPart(r, part)
		l.cluster.GPUs += tasks.Tasks * tasks.Shape.GPUs
		if !queued {
			continue
		}
		claim := allocate.Claim{Shape: tasks.Shape, Tasks: tasks.Tasks, Nodes: part.Nodes}
		// The allocator rations a request's queued jobs. An array's elements are rationed when they are wanted.
		if !r.Spec.Group(part.Group).OwnsJob() {
			claim.Request = requestID(r, job.Group())
		}
		l.claims = append(l.claims, claim)
	}
}

func (l *Load) addLocalJob(r *record.Run, job *record.Job) {
	if job.Spent {
		return
	}
	if l.localGPUs == nil {
		l.localGPUs = map[string]share{}
	}
	for _, part := range job.Parts {
		resources, tasks := r.Spec.Group(part.Group).Resources, part.Tasks(&r.Spec)
		for i, card := range part.GPUs {
			workers := len(tasks[i/resources.WholeGPUs()])
			l.localGPUs[card] += shareOf(resources.GPUs, workers)
		}
	}
}

// Mark changes whenever a want that had to wait might no longer have to.
func (l Load) Mark() string {
	local, hosts := share(0), 0
	for _, used := range l.localGPUs {
		local += used
	}
	for _, jobs := range l.hosts {
		hosts += len(jobs)
	}
	return fmt.Sprint(l.cluster.Jobs, l.cluster.GPUs, local, hosts)
}

// NodeClaims are the claims on particular nodes, as other users may see them: shapes and nodes, and nothing else.
func (l Load) NodeClaims() (claims []allocate.Claim) {
	for _, claim := range l.claims {
		if claim.Nodes != nil {
			claim.Request = ""
			claims = append(claims, claim)
		}
	}
	return claims
}

func (l Load) clone() Load {
	l.claims = slices.Clone(l.claims)
	l.localGPUs = maps.Clone(l.localGPUs)
	l.hosts = maps.Clone(l.hosts)
	for name, jobs := range l.hosts {
		l.hosts[name] = slices.Clone(jobs)
	}
	return l
}
