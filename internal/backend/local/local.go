// Package local is the backend of this machine.
package local

import (
	"context"
	"errors"
	"os"
	"strconv"
	"strings"
	"syscall"

	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// Backend runs a job as a detached process on the machine where its run was submitted. The process
// does nothing until the state names it as the job, so one whose id was lost never works.
type Backend struct {
	// Env is the environment of the agents.
	Env []string
}

// JobID is the job id of a process: its number, and what tells it from a later one with that number.
func JobID(p sys.Process) string { return strconv.Itoa(p.PID) + "@" + p.Birth }

// process undoes JobID. Jobs are made in their submitter's place.
func process(job *record.Job) sys.Process {
	p := job.By
	pid, birth, _ := strings.Cut(job.ID, "@")
	p.PID, _ = strconv.Atoi(pid)
	p.Birth = birth
	return p
}

// Submit implements backend.Backend.
func (l Backend) Submit(_ context.Context, r *store.Run, job *record.Job) (string, error) {
	if err := os.MkdirAll(r.JobPath(job.N), 0o700); err != nil {
		return "", backend.Classify(err, backend.ErrLater)
	}
	p, err := sys.Detach(backend.AgentArgv(r, job), l.Env, r.JobLog(job.N))
	switch {
	case errors.Is(err, os.ErrNotExist), errors.Is(err, os.ErrPermission):
		return "", backend.Classify(errors.Join(err, errors.New("FEDSUB_HOME must be on a filesystem that lets programs run")), backend.ErrRefused)
	case err != nil:
		return "", backend.Classify(err, backend.ErrLater)
	}
	return JobID(p), nil
}

// Start implements backend.Backend.
func (Backend) Start(context.Context, *store.Run, *record.Job) error { return nil }

// Cancel implements backend.Backend. A second call kills.
func (Backend) Cancel(_ context.Context, r *store.Run, job *record.Job) error {
	p := process(job)
	if !r.Home.Self.Near(p) {
		return errors.New("it can be ended only from " + p.Host)
	}
	if r.Home.Gone(p) || p.PID <= 1 {
		return nil
	}
	err := syscall.Kill(p.PID, syscall.SIGTERM)
	if !job.Cancelled.IsZero() {
		err = syscall.Kill(-p.PID, syscall.SIGKILL)
	}
	if errors.Is(err, syscall.ESRCH) {
		return nil
	}
	return err
}

// List implements backend.Backend. From another host a job is taken to run until its agents have left.
func (Backend) List(_ context.Context, q backend.Query) ([]listing.Seen, error) {
	home := q.Run.Home
	return q.ListFromRecords(func(job *record.Job) (string, bool) {
		abandoned := job.Stop != "" && home.Now().Sub(job.Stopped) > q.Run.Config.HeartbeatTimeout.D()
		p := process(job)
		return "is gone", home.Gone(p) || !home.Self.Near(p) && abandoned
	}), nil
}
