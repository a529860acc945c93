// Package host is the backend of the user's own machines.
package host

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
)

// Backend runs jobs on the user's own machines. Such a job is nothing but its record and its ferry.
type Backend struct{ backend.Ferries }

// Submit implements backend.Backend.
func (Backend) Submit(_ context.Context, _ *store.Run, job *record.Job) (string, error) {
	return job.Remote.Host + "/" + strconv.Itoa(job.Remote.Slot), nil
}

// Start implements backend.Backend. A joined machine's desk has the connection, so it does the ferrying.
func (h Backend) Start(ctx context.Context, r *store.Run, job *record.Job) error {
	if !job.Remote.Joined {
		return h.Ferries.Start(ctx, r, job)
	}
	_, err := r.Home.Machine(job.Remote.Host).Update(func(m *record.Machine) error {
		if ref := (record.JobRef{Run: r.ID, N: job.N}); !slices.Contains(m.Jobs, ref) && !job.Remote.Over {
			m.Jobs = append(m.Jobs, ref)
		}
		return nil
	})
	return err
}

// Cancel implements backend.Backend. The ferry follows the job's record by itself.
func (Backend) Cancel(context.Context, *store.Run, *record.Job) error { return nil }

// List implements backend.Backend. A stopped job ends when its ferry has cleaned up, or has had time to.
func (Backend) List(_ context.Context, q backend.Query) ([]listing.Seen, error) {
	patience := q.Run.Config.StopGrace.D() + q.Run.Config.HeartbeatTimeout.D()
	return q.ListFromRecords(func(job *record.Job) (string, bool) {
		overdue := job.Stop != "" && q.Run.Home.Now().Sub(job.Stopped) > patience
		return strings.TrimSuffix("is over: "+job.Remote.Doing, ": "), job.Remote.Over || overdue
	}), nil
}
