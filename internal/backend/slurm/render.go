package slurm

import (
	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/slurm"
	"github.com/fedsub/fedsub/templates"
)

// Render returns the files of a job.
func Render(r *store.Run, job *record.Job) (templates.Files, error) {
	first := r.Spec.Group(job.Parts[0].Group)
	rendered := templates.Job{
		Name: r.Home.JobName(r.ID, job.N), Dir: r.JobPath(job.N), Log: r.JobLog(job.N),
		Agent: backend.AgentArgv(r, job), Time: r.JobTime(job.Parts).D(),
		Begin: first.Slurm.Begin, Deadline: first.Slurm.Deadline, After: slurm.JobID(job.AfterID),
	}
	if job.Immediate {
		rendered.Begin = "" // "22:00" would mean tomorrow's by now
	}
	for _, part := range job.Parts {
		g := r.Spec.Group(part.Group)
		shape := part.Shape(&r.Spec)
		p := templates.Part{
			Tasks: shape.Tasks, CPUs: shape.CPUs, MemoryMiB: shape.MemoryMiB, GPUs: shape.GPUs, GPUType: shape.GPUType,
			MemPerCPU: g.Slurm.MemPerCPU, Unbound: g.Unbound(),
			Partition: g.Slurm.Partition, Account: g.Slurm.Account, QOS: g.Slurm.QOS, Constraint: g.Slurm.Constraint,
			Exclude: part.Exclude, Options: g.Slurm.Options,
		}
		if job.Pinned {
			p.Nodes = part.Nodes
		}
		rendered.Parts = append(rendered.Parts, p)
	}
	return templates.Sbatch(rendered)
}
