package control

import (
	"fmt"

	"github.com/fedsub/fedsub/allocate"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

// load is what this home's live jobs hold.
type load struct {
	used   allocate.Used
	claims []allocate.Claim
	// localGPUs says how much of each of this machine's cards is handed out.
	localGPUs map[string]int
	// hosts are the jobs on each of the user's own machines.
	hosts map[string][]*record.Remote
}

// add counts a run's jobs.
func (l *load) add(r *store.Run, s *record.State) {
	for _, job := range s.Jobs {
		if job.Started.IsZero() && s.Job(job.After) != nil {
			l.used.Jobs++ // a successor will have the GPUs of the job before it
		} else {
			l.addJob(r, job)
		}
	}
}

func (l *load) addJob(r *store.Run, job *record.Job) {
	switch job.Backend {
	case spec.SSH:
		if l.hosts == nil {
			l.hosts = map[string][]*record.Remote{}
		}
		l.hosts[job.Remote.Host] = append(l.hosts[job.Remote.Host], job.Remote)
	case spec.Local:
		if l.localGPUs == nil {
			l.localGPUs = map[string]int{}
		}
		for _, part := range job.Parts {
			if job.Spent {
				break
			}
			resources, tasks := r.Spec.Group(part.Group).Resources, part.Tasks(&r.Spec)
			for i, card := range part.GPUs {
				l.localGPUs[card] += shareOf(resources, len(tasks[i/resources.WholeGPUs()]))
			}
		}
	case spec.Slurm:
		l.used.Jobs++
		for _, part := range job.Parts {
			p := slurmPart(r, part)
			l.used.GPUs += p.Tasks * p.Shape.GPUs
			if job.Started.IsZero() && job.Running.IsZero() && job.Stop == "" {
				l.claims = append(l.claims, allocate.Claim{Request: requestID(r, job.Parts), Shape: p.Shape, Tasks: p.Tasks, Nodes: part.Nodes})
			}
		}
	}
}

// mark changes whenever a want that had to wait might no longer have to.
func (l *load) mark() string {
	local, hosts := 0, 0
	for _, share := range l.localGPUs {
		local += share
	}
	for _, jobs := range l.hosts {
		hosts += len(jobs)
	}
	return fmt.Sprint(l.used.Jobs, l.used.GPUs, local, hosts)
}
