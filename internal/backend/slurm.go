package backend

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/slurm"
	"github.com/fedsub/fedsub/templates"
)

// Slurm runs jobs on the cluster. A job is submitted on hold and released once its id is
// recorded, so one whose id was lost never runs.
type Slurm struct {
	Home   *store.Home
	Client slurm.Client
}

// Render returns the files of a job.
func Render(r *store.Run, job *record.Job) (templates.Files, error) {
	first := r.Spec.Group(job.Parts[0].Group)
	rendered := templates.Job{
		Name: r.Home.JobName(r.ID, job.N), Dir: r.JobPath(job.N), Log: r.JobLog(job.N),
		Agent: AgentArgv(r, job), Time: r.JobTime(job.Parts).D(),
		Begin: first.Slurm.Begin, Deadline: first.Slurm.Deadline, After: slurm.JobID(job.AfterID),
	}
	if job.Immediate {
		rendered.Begin = "" // "22:00" would mean tomorrow's by now
	}
	for _, part := range job.Parts {
		g := r.Spec.Group(part.Group)
		sharing := min(g.Resources.Sharing(), len(part.Ranks))
		p := templates.Part{
			Tasks: len(part.Tasks(&r.Spec)), CPUs: g.Resources.CPUs * sharing, MemoryMiB: g.Resources.MemoryMiB * sharing,
			MemPerCPU: g.Slurm.MemPerCPU, GPUs: g.Resources.WholeGPUs(), GPUType: g.Resources.GPUType, Unbound: g.Unbound(),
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

// AgentArgv is the command that starts a job's agents.
func AgentArgv(r *store.Run, job *record.Job) []string {
	return []string{r.Agent(), "agent", r.Home.Dir, r.ID, strconv.Itoa(job.N)}
}

// Submit implements Backend.
func (s Slurm) Submit(ctx context.Context, r *store.Run, job *record.Job) (string, error) {
	files, err := Render(r, job)
	if err != nil {
		return "", classed{err, ErrRefused}
	}
	err = os.MkdirAll(r.JobPath(job.N), 0o700)
	for _, file := range files {
		if err == nil {
			err = os.WriteFile(r.JobPath(job.N, file.Name), file.Content, 0o600)
		}
	}
	if err != nil {
		return "", classed{err, ErrLater}
	}
	id, err := s.Client.Submit(ctx, r.JobPath(job.N, files[0].Name))
	switch {
	case errors.Is(err, slurm.ErrLimit), errors.Is(err, slurm.ErrUnreachable):
		err = classed{err, ErrLater}
	case errors.Is(err, slurm.ErrRejected):
		err = classed{s.advise(ctx, err), ErrRefused}
	}
	return string(id), err
}

// advise lists the partitions when sbatch does not know one. That is not checked sooner, since a
// site may hide partitions, or make up their names in a submit plugin.
func (s Slurm) advise(ctx context.Context, refusal error) error {
	if !strings.Contains(strings.ToLower(refusal.Error()), "invalid partition") {
		return refusal
	}
	partitions, _ := s.Client.Partitions(ctx)
	var names []string
	for _, p := range partitions {
		names = append(names, p.Name)
	}
	if len(names) == 0 {
		return refusal
	}
	return fmt.Errorf("%w; set slurm.partition to one of %s", refusal, strings.Join(names, ", "))
}

// Start implements Backend.
func (s Slurm) Start(ctx context.Context, _ *store.Run, job *record.Job) error {
	return s.Client.Release(ctx, slurm.JobID(job.ID))
}

// Cancel implements Backend.
func (s Slurm) Cancel(ctx context.Context, _ *store.Run, job *record.Job) error {
	return s.Client.Cancel(ctx, slurm.JobID(job.ID))
}

// List implements Backend.
func (s Slurm) List(ctx context.Context, q Query) ([]listing.Seen, error) {
	jobs, err := s.Client.Queue(ctx, q.Scopes...)
	return s.ours(jobs), err
}

// Recall implements Cluster.
func (s Slurm) Recall(ctx context.Context, ids []string) []listing.Seen {
	var jobIDs []slurm.JobID
	for _, id := range ids {
		jobIDs = append(jobIDs, slurm.JobID(id))
	}
	jobs, _ := s.Client.Accounting(ctx, jobIDs...)
	return s.ours(jobs)
}

// Inventory implements Cluster.
func (s Slurm) Inventory(ctx context.Context) ([]slurm.Node, []slurm.Partition, error) {
	nodes, err := s.Client.Nodes(ctx)
	if err != nil {
		return nil, nil, err
	}
	partitions, err := s.Client.Partitions(ctx)
	return nodes, partitions, err
}

// ours keeps the jobs that this home made. Going by name also sees through a reused id.
func (s Slurm) ours(jobs []slurm.Job) []listing.Seen {
	var seen []listing.Seen
	for _, job := range jobs {
		if _, _, ok := s.Home.ParseJobName(job.Name); ok {
			seen = append(seen, readJob(job))
		}
	}
	return seen
}

var slurmCauses = map[slurm.State]record.Cause{
	slurm.Completed: record.Done, slurm.Cancelled: record.Cancelled, slurm.Timeout: record.Limit,
	slurm.Preempted: record.Preempted, slurm.NodeFail: record.Lost, slurm.BootFail: record.Lost,
	slurm.OutOfMemory: record.Failed,
}

func readJob(job slurm.Job) listing.Seen {
	seen := listing.Seen{ID: string(job.ID), Name: job.Name, Stage: listing.Running}
	switch {
	case job.State.Ended():
		seen.Stage, seen.Cause, seen.Fatal = listing.Ended, slurmCauses[job.State], job.State == slurm.Deadline
		seen.Detail = "ended as " + string(job.State)
		if job.KilledStep != "" {
			seen.Detail += ", with a step that was killed: " + job.KilledStep
		} else if job.ExitCode != 0 {
			seen.Detail += fmt.Sprint(" with exit code ", job.ExitCode)
		}
	case job.State == slurm.Completing:
		// Only the reason tells these from a scancel, and the job's own agents will see nothing later.
		seen.Stage = listing.Ending
		switch job.Reason {
		case "TimeLimit":
			seen.Cause, seen.Detail = record.Limit, "was ended by Slurm at its time limit"
		case "NodeDown":
			seen.Cause, seen.Detail = record.Lost, "lost a node"
		}
	case job.State == slurm.Running:
		if job.End.After(job.Start) && !job.Start.IsZero() {
			seen.Time = spec.Duration(job.End.Sub(job.Start))
		}
	case job.State == slurm.Pending || job.State == "CONFIGURING":
		seen.Stage, seen.Detail = listing.Queued, explain(job.Reason)
		if strings.HasPrefix(job.Reason, "JobHeld") {
			seen.Stage = listing.Held
		}
		// A job that is submitted on hold skips some of Slurm's checks, and would pend for ever.
		seen.Fatal = job.Stuck()
	}
	if job.Preempted {
		seen.Cause, seen.Detail = record.Preempted, "was preempted"
	}
	return seen
}

var slurmReasons = map[string]string{
	"Resources":          "it is next, and waits for resources",
	"Priority":           "other jobs are ahead of it",
	"BeginTime":          "its `begin` time has not come",
	"Dependency":         "it follows another job",
	"JobHeldUser":        "it is on hold",
	"JobHeldAdmin":       "an administrator has put it on hold",
	"PartitionTimeLimit": "it asks for more time than the partition allows, and will not start as it stands",
	"PartitionDown":      "the partition is down",
}

func explain(reason string) string {
	if words, ok := slurmReasons[reason]; ok {
		return fmt.Sprintf("%s (%s)", words, reason)
	} else if reason == "None" {
		return ""
	}
	return reason
}
