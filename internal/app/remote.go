package app

import (
	"context"
	"maps"
	"slices"

	"github.com/fedsub/fedsub/internal/control"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/remote/desk"
	"github.com/fedsub/fedsub/internal/remote/ferry"
	"github.com/fedsub/fedsub/internal/remote/sshlink"
	"github.com/fedsub/fedsub/internal/remote/transport"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/worker/agent"
	"github.com/fedsub/fedsub/internal/worker/launch"
)

// ferryAgent is an agent whose ticks may end its own job, since it does not run in it.
func (a *App) ferryAgent(r *store.Run, job int, id record.WorkerID) *agent.Agent {
	ferryAgent := a.newAgent(r, job, id, 0)
	ferryAgent.OpenStrategy = launch.OpenStrategyOnThisHost(ferryAgent)
	return ferryAgent
}

// Ferry serves a job on a listed host or a rental.
func (a *App) Ferry(ctx context.Context, r *store.Run, n int) error {
	job, err := findJob(ctx, r, n)
	if job == nil {
		return err
	}
	f := &ferry.Ferry{Agent: a.ferryAgent(r, n, job.Workers()[0]), Latest: a.Latest}
	if job.Kind().Billed && a.Vast != nil {
		attaching, stopAttaching := context.WithCancel(ctx)
		defer stopAttaching()
		go a.attachKey(attaching, job)
		f.BootLog = a.provider().BootLog
	}
	return f.Serve(ctx, sshlink.New(f, a.linkOptions(job.Remote.Host)))
}

// linkOptions returns what the configuration says about a listed host. It says nothing of a rental.
func (a *App) linkOptions(name string) sshlink.Options {
	i := slices.IndexFunc(a.Config.Hosts, func(h spec.Host) bool { return h.Name == name })
	if i < 0 {
		return sshlink.Options{}
	}
	host := a.Config.Hosts[i]
	options := sshlink.Options{SharesProject: host.Shared}
	for _, variable := range slices.Sorted(maps.Keys(host.Env)) {
		options.Env = append(options.Env, variable+"="+host.Env[variable])
	}
	return options
}

// Desk serves a machine that has dialled in. ready is called with its name once it is registered.
func (a *App) Desk(ctx context.Context, conn *transport.Conn, ready func(name string)) error {
	d := &desk.Desk{
		Home: a.Home, Config: a.Config, Conn: conn, NewAgent: a.ferryAgent, Ready: ready, Log: a.Log,
		Tick: func(ctx context.Context) {
			if err := a.Exclusive(ctx, control.Scope{}); err != nil {
				a.Log.Debug(err)
			}
		},
	}
	return d.Serve(ctx)
}
