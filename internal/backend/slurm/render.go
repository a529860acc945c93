package slurm

import (
	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/slurm"
	"github.com/fedsub/fedsub/templates"
)

// Request is what sbatch is given for a job.
type Request struct {
	// Files go in the job's folder. The first is the script to submit.
	Files templates.Files
	// Options go on sbatch's command line.
	Options []string
}

// Render returns the request for a job, or for the array that record.Request has made it stand for.
func Render(r *store.Run, job *record.Job) (request Request, err error) {
	switch g := r.Spec.Group(job.Group()); {
	case g.Script != nil:
		return renderScript(r, job)
	case g.OwnsJob():
		request.Files, err = templates.OwnSbatch(ownJob(r, job))
	default:
		request.Files, err = templates.Sbatch(packedJob(r, job))
	}
	return request, err
}

func packedJob(r *store.Run, job *record.Job) templates.Job {
	first := r.Spec.Group(job.Group())
	packed := templates.Job{
		Name: r.Home.JobName(r.ID, job.N), Dir: r.JobPath(job.N), Log: r.JobLog(job.N),
		Agent: backend.AgentArgv(r, job), Time: r.JobTime(job.Parts).D(),
		Begin: beginOf(first, job), Deadline: first.Slurm.Deadline, After: slurm.JobID(job.AfterID),
	}
	for _, part := range job.Parts {
		packed.Parts = append(packed.Parts, partOf(r, job, part))
	}
	return packed
}

func beginOf(g *spec.Group, job *record.Job) string {
	if job.Immediate {
		return "" // "22:00" would mean tomorrow's by now
	}
	return g.Slurm.Begin
}

func partOf(r *store.Run, job *record.Job, part record.Part) templates.Part {
	g, shape := r.Spec.Group(part.Group), part.Shape(&r.Spec)
	p := templates.Part{
		Tasks: shape.Tasks, CPUs: shape.CPUs, MemoryMiB: shape.MemoryMiB, GPUs: shape.GPUs, GPUType: shape.GPUType,
		MemPerCPU: g.Slurm.MemPerCPU, Unbound: g.Unbound(),
		Partition: g.Slurm.Partition, Account: g.Slurm.Account, QOS: g.Slurm.QOS, Constraint: g.Slurm.Constraint,
		Exclude: part.Exclude, Options: g.Slurm.Options,
	}
	if job.Pinned {
		p.Nodes = part.Nodes
	}
	return p
}
