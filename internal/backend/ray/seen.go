package ray

import (
	"encoding/json"
	"fmt"

	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/backend/ray/jobsapi"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

// readJob says what has become of a job. stopped means that Ray has agreed to stop it.
func readJob(job jobsapi.Job, stopped bool, nodes []jobsapi.Node) listing.Seen {
	seen := listing.Seen{ID: job.ID, Name: job.ID, Stage: listing.Ended}
	switch {
	case job.Status == jobsapi.Pending && stopped:
		seen.Cause, seen.Detail = record.Cancelled, "was stopped before it started"
	case job.Status == jobsapi.Pending:
		seen.Stage, seen.Detail = listing.Queued, whyPending(job, nodes)
	case job.Status == jobsapi.Stopped:
		seen.Cause, seen.Detail = record.Cancelled, "was stopped"
	case job.Status == jobsapi.Succeeded:
		// Ray says STOPPED after every `ray job stop`. So an attempt that this job has left open, or
		// that was sent SIGTERM, was not cancelled by the user.
		seen.Cause, seen.Detail = record.Lost, "has ended"
	case job.Status == jobsapi.Failed && job.GaveUp:
		seen.Cause, seen.Detail = record.Preempted, "waited for longer than Ray keeps a job in its queue"
	case job.Status == jobsapi.Failed:
		// The command's own failures are its agent's to record, and never end the job this way.
		seen.Cause, seen.Detail = record.Lost, whyFailed(job)
	default:
		seen.Stage = listing.Running // a status that is new to fedsub is not known to be an end
	}
	return seen
}

func whyPending(job jobsapi.Job, nodes []jobsapi.Node) string {
	var need spec.Resources
	if json.Unmarshal([]byte(job.Metadata[resourcesKey]), &need) != nil {
		return "it waits for room"
	}
	if misfit := Misfit(need, nodes); misfit != "" {
		return misfit
	}
	return "it waits for a node with room for " + Describe(need)
}

func whyFailed(job jobsapi.Job) string {
	switch {
	case job.ExitCode == nil:
		return "failed: " + job.Message
	case *job.ExitCode == exitForeignHome:
		return "found that its node does not see FEDSUB_HOME at the same path, or that Ray runs as another user than that folder's owner"
	}
	return fmt.Sprint("failed with exit code ", *job.ExitCode)
}
