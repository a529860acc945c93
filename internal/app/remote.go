package app

import (
	"context"
	"maps"
	"slices"

	"github.com/fedsub/fedsub/internal/control"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/remote/ferry"
	"github.com/fedsub/fedsub/internal/remote/transport"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/worker/agent"
)

// ferryAgent is an agent whose ticks may end its own job, since it does not run in it.
func (a *App) ferryAgent(r *store.Run, job int, id record.WorkerID) *agent.Agent {
	return a.newAgent(r, job, id, 0)
}

// Ferry serves a job on a listed host or a rental.
func (a *App) Ferry(ctx context.Context, r *store.Run, n int) error {
	job, err := findJob(ctx, r, n)
	if job == nil {
		return err
	}
	f := &ferry.Ferry{Agent: a.ferryAgent(r, n, job.Workers()[0]), Latest: a.Latest}
	if i := slices.IndexFunc(a.Config.Hosts, func(h spec.Host) bool { return h.Name == job.Remote.Host }); i >= 0 {
		host := a.Config.Hosts[i]
		f.Shared = host.Shared
		for _, name := range slices.Sorted(maps.Keys(host.Env)) {
			f.Env = append(f.Env, name+"="+host.Env[name])
		}
	}
	return f.Serve(ctx)
}

// Desk serves a machine that has dialled in. ready is called with its name once it is registered.
func (a *App) Desk(ctx context.Context, conn *transport.Conn, ready func(name string)) error {
	desk := &ferry.Desk{
		Home: a.Home, Config: a.Config, Conn: conn, NewAgent: a.ferryAgent, Ready: ready, Log: a.Log,
		Tick: func(ctx context.Context) {
			if err := a.Exclusive(ctx, control.Scope{}); err != nil {
				a.Log.Debug(err)
			}
		},
	}
	return desk.Serve(ctx)
}
