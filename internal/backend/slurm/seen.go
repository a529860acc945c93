package slurm

import (
	"fmt"
	"strings"

	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/slurm"
)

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
	case job.State == "SUSPENDED" || job.State == "STOPPED":
		seen.Stage = listing.Suspended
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
		if job.TooLarge() {
			seen.MarkTooLarge()
		}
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
