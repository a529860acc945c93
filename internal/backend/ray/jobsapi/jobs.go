package jobsapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
)

// Request asks for a job.
type Request struct {
	// ID is the caller's choice. Ray takes each only once.
	ID string `json:"submission_id"`
	// Entrypoint is a line for /bin/sh.
	Entrypoint  string             `json:"entrypoint"`
	CPUs        float64            `json:"entrypoint_num_cpus"`
	GPUs        float64            `json:"entrypoint_num_gpus,omitempty"`
	MemoryBytes int64              `json:"entrypoint_memory,omitempty"`
	Resources   map[string]float64 `json:"entrypoint_resources,omitempty"`
	RuntimeEnv  RuntimeEnv         `json:"runtime_env"`
	Metadata    map[string]string  `json:"metadata,omitempty"`
}

// RuntimeEnv applies to the entrypoint, and to the process of Ray's that supervises it.
type RuntimeEnv struct {
	Variables map[string]string `json:"env_vars,omitempty"`
}

// Job is a job as Ray lists it.
type Job struct {
	ID     string `json:"submission_id"`
	Status string `json:"status"`
	// Message is one line. For a failed entrypoint it is the last of its output.
	Message   string            `json:"message"`
	ErrorType string            `json:"error_type"`
	ExitCode  *int              `json:"driver_exit_code"`
	Metadata  map[string]string `json:"metadata"`
	// EndMillis is when it ended, as a Unix time on the cluster's clock, or zero.
	EndMillis int64 `json:"end_time"`
	// GaveUp means that it failed only because it was pending for too long, by default 15 minutes.
	GaveUp bool `json:"-"`
}

// The statuses of a job.
const (
	Pending   = "PENDING"
	Running   = "RUNNING"
	Stopped   = "STOPPED"
	Succeeded = "SUCCEEDED"
	Failed    = "FAILED"
)

// Submit requests a job. That one with this id exists already is no error.
func (c Client) Submit(ctx context.Context, request Request) error {
	var answer struct {
		ID string `json:"submission_id"`
	}
	err := c.call(ctx, http.MethodPost, "/api/jobs/", request, &answer)
	status, refused := errors.AsType[*StatusError](err)
	switch {
	case refused && strings.Contains(status.Text, request.ID+" already exists"):
		return nil
	case err == nil && answer.ID != request.ID:
		return fmt.Errorf("%s answered with the job %q, not %s", c.Address, c.gist(answer.ID), request.ID)
	}
	return err
}

// Stop sends SIGTERM to every process of a job, without waiting. A job that is gone is no error.
// A pending job stays pending, and is stopped only once it starts.
func (c Client) Stop(ctx context.Context, id string) error {
	err := c.call(ctx, http.MethodPost, "/api/jobs/"+url.PathEscape(id)+"/stop", nil, &struct{}{})
	// A proxy that has lost the cluster answers 404 too, but not in these words.
	if status, ok := errors.AsType[*StatusError](err); ok && status.Code == http.StatusNotFound && strings.Contains(status.Text, "does not exist") {
		return nil
	}
	return err
}

// Jobs lists the jobs of all users, ended ones too.
func (c Client) Jobs(ctx context.Context) ([]Job, error) {
	var jobs []Job
	if err := c.call(ctx, http.MethodGet, "/api/jobs/", nil, &jobs); err != nil {
		return nil, err
	}
	if jobs == nil {
		return nil, fmt.Errorf("%s does not answer as Ray's dashboard does: it gives no list of jobs", c.Address)
	}
	for i := range jobs {
		job := &jobs[i]
		// Older versions of Ray have no error types.
		job.GaveUp = job.ErrorType == "JOB_SUPERVISOR_ACTOR_START_TIMEOUT" || strings.HasPrefix(job.Message, "Job supervisor actor failed to start within")
		job.Message = c.gist(job.Message)
	}
	return jobs, nil
}
