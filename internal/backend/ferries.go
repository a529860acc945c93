package backend

import (
	"context"
	"os"
	"strconv"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// Ferries starts the processes that serve remote machines.
type Ferries struct {
	Config spec.Config
	// Env is the ferries' environment. They tick, so it has the vast key if this process has.
	Env []string
}

// Start implements Backend for both kinds of remote job. Of two ferries, the second leaves at once.
func (f Ferries) Start(_ context.Context, r *store.Run, job *record.Job) error {
	if job.Remote.Over || r.Served(job.Remote) {
		return nil
	}
	if err := os.MkdirAll(r.JobPath(job.N), 0o700); err != nil {
		return err
	}
	_, err := sys.Detach([]string{r.Agent(), "ferry", r.Home.Dir, r.ID, strconv.Itoa(job.N)}, f.Env, r.JobLog(job.N))
	return err
}
