// Package app puts fedsub together on a real machine: the home, the configuration, the backends
// that this process can reach, and the tick that uses them.
package app

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/backend/host"
	"github.com/fedsub/fedsub/internal/backend/local"
	"github.com/fedsub/fedsub/internal/backend/rental"
	slurmbackend "github.com/fedsub/fedsub/internal/backend/slurm"
	"github.com/fedsub/fedsub/internal/control"
	"github.com/fedsub/fedsub/internal/round"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
	"github.com/fedsub/fedsub/slurm"
	"github.com/fedsub/fedsub/vast"
)

// App is fedsub as one process has it.
type App struct {
	*control.Controller
	Defaults spec.Defaults
	// Slurm and Vast are nil where there is no sbatch, or no key.
	Slurm *slurm.Client
	Vast  *vast.Client

	chores chores
}

// Open reads the configuration and opens the user's home. Only with create does it write anything.
func Open(log logrus.FieldLogger, create bool) (*App, error) {
	config, defaults, err := spec.LoadConfig(os.Getenv)
	if err != nil {
		return nil, err
	}
	dir, err := HomeDir()
	if err != nil {
		return nil, err
	}
	open := store.Open
	if create {
		open = store.Create
	}
	home, err := open(sys.Real(), dir)
	if err != nil {
		return nil, err
	}
	a := assemble(home, config, log, true)
	a.Defaults, a.Reload = defaults, func() (spec.Config, error) {
		config, _, err := spec.LoadConfig(os.Getenv)
		return config, err
	}
	return a, nil
}

// OpenRun opens a run for one of its own processes, which may be on a host that is slow to see its
// files or lacks the configuration. Only with remote may its ticks reach hosts and rentals.
func OpenRun(ctx context.Context, log logrus.FieldLogger, dir, id string, remote bool) (*App, *store.Run, error) {
	var r *store.Run
	err := Patiently(ctx, func() error {
		home, err := store.Open(sys.Real(), dir)
		if err == nil && home.Installation == "" {
			err = fmt.Errorf("%s: %w; compute nodes must see FEDSUB_HOME", dir, os.ErrNotExist)
		}
		if err == nil {
			r, err = home.Run(id)
		}
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	config, err := configAt(r.ConfigPath)
	if err != nil {
		config = r.Config
	}
	r.Home.OtherArchitecture = architectureOfCopy(r, os.Args[0])
	a := assemble(r.Home, config, log, remote)
	a.Reload = func() (spec.Config, error) { return configAt(r.ConfigPath) }
	return a, r, nil
}

// configAt reads the configuration with the user's file at path. That file must be there, since
// this host may be one that cannot see it.
func configAt(path string) (spec.Config, error) {
	if _, err := os.Stat(path); err != nil {
		return spec.Config{}, err
	}
	config, _, err := spec.LoadConfig(func(name string) string {
		if name == "FEDSUB_CONFIG" {
			return path
		}
		return os.Getenv(name)
	})
	return config, err
}

// Patiently repeats a read for as long as a shared filesystem may take to show a new file.
func Patiently(ctx context.Context, read func() error) error {
	const staleFor = 75 * time.Second
	for start := time.Now(); ; {
		err := read()
		if !sys.WorthRereading(err) || time.Since(start) > staleFor {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(sys.Backoff(time.Since(start), 20*time.Millisecond)):
		}
	}
}

func assemble(home *store.Home, config spec.Config, log logrus.FieldLogger, reachRemote bool) *App {
	a := &App{Controller: &control.Controller{
		Home: home, Config: config, Weights: round.Files{}, Log: log, User: userName(), LocalGPUs: localGPUs(),
		Backends: map[string]backend.Backend{spec.Local: local.Backend{Env: withoutSecrets(os.Environ())}},
		Absent:   map[string]string{},
	}}
	a.Notify = func(r *store.Run) { a.notify(r, !reachRemote) }
	a.Upkeep = a.keepUp
	a.Connect = a.rayConnector(reachRemote)
	var noSlurm error
	a.Slurm, noSlurm = a.findSlurm()
	if a.Slurm != nil {
		cluster := slurmbackend.Backend{Home: home, Client: *a.Slurm}
		a.Backends[spec.Slurm], a.Cluster = cluster, cluster
		a.Policy, a.Architectures = cluster.PolicyReader(), a.architectures()
	} else if reachRemote {
		a.Absent[spec.Slurm] = "Slurm cannot be reached: " + noSlurm.Error()
	}
	if !reachRemote {
		return a
	}
	ferries := backend.Ferries{Config: config, Env: os.Environ()}
	a.Backends[spec.SSH] = host.Backend{Ferries: ferries}
	if address := strings.TrimRight(VastURL(), "/"); address != vast.DefaultURL {
		a.MarketURL = address
	}
	key, _ := vast.FindKey(os.Getenv)
	if key == "" {
		a.Absent[spec.Vast] = "there is no vast.ai key: set VAST_API_KEY, or put it in ~/.config/vastai/vast_api_key"
		return a
	}
	a.Vast = vast.New(VastURL(), key)
	a.Vast.FallBackTo(vast.FindPermanentKey(os.Getenv))
	if rental.Pretend(VastURL()) {
		a.Vast.Pace = min(1, config.Vast.PollInterval.D().Seconds()/30) // a rehearsal may run faster than life
	}
	a.Market, a.Bills = a.provider(), a.provider()
	a.Backends[spec.Vast] = rental.Backend{Ferries: ferries, Home: home, Provider: a.provider(), Key: a.rentalKey}
	return a
}

// notify delivers in a process of its own, so that a slow webhook never holds up a tick. An agent
// does give it a moment, since a cluster ends that process with the job.
func (a *App) notify(r *store.Run, inJob bool) {
	p, err := sys.Detach([]string{r.Agent(), "notify", a.Home.Dir, r.ID}, withoutSecrets(os.Environ()), r.Path("notify.log"))
	if err != nil {
		a.Log.WithError(err).Warnf("run %s: cannot send its notices", r.ID)
		return
	}
	for start := time.Now(); inJob && !r.Kind().BoundToHost && !a.Home.Gone(p) && time.Since(start) < 5*time.Second; {
		time.Sleep(20 * time.Millisecond)
	}
}
