package app

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"sync"
	"time"

	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/backend/ray"
	"github.com/fedsub/fedsub/internal/backend/ray/jobsapi"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

// ErrNoRay means that neither the configuration nor the environment names a Ray cluster.
var ErrNoRay = errors.New("no cluster is named; set ray.address in the configuration, or RAY_ADDRESS, to its dashboard, such as http://head:8265")

// RayPatience is how long someone at a terminal waits for Ray's answer to a question.
const RayPatience = 30 * time.Second

// Ray returns a client of the cluster that new runs go to. The configuration comes first, because
// Ray sets RAY_ADDRESS on its own nodes, and to another port than the dashboard's.
func (a *App) Ray() (jobsapi.Client, error) {
	source, text := "ray.address", a.Config.Ray.Address
	if text == "" {
		source, text = "RAY_ADDRESS", os.Getenv("RAY_ADDRESS")
	}
	if text == "" {
		return jobsapi.Client{}, ErrNoRay
	}
	address, err := jobsapi.ParseAddress(text)
	if err != nil {
		return jobsapi.Client{}, fmt.Errorf("%s: %w", source, err)
	}
	return jobsapi.Client{Address: address, Token: jobsapi.FindToken(os.Getenv)}, nil
}

// configFor returns the configuration to store with a new run. One on Ray keeps its cluster's
// address for good, so that address must answer now. Any other run has no Ray settings, and so stays in format 1.
func (a *App) configFor(ctx context.Context, s *spec.Spec) (spec.Config, error) {
	config := a.Config
	if s.Backend != spec.Ray {
		config.Ray = spec.RayConfig{}
		return config, nil
	}
	client, err := a.Ray()
	if err != nil {
		return config, fmt.Errorf("backend ray: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, RayPatience)
	defer cancel()
	if _, err := client.Version(ctx); err != nil {
		return config, fmt.Errorf("backend ray: %w; `fedsub doctor` checks the cluster", err)
	}
	nodes, _ := client.Nodes(ctx) // without them there is no warning
	for _, g := range s.Groups {
		if misfit := ray.Misfit(g.Resources, nodes); misfit != "" {
			a.Log.Warnf("group %s: %s", g.Name, misfit)
		}
	}
	config.Ray.Address = client.Address
	return config, nil
}

// BackendsFor returns Backends and Absent with Ray among them, for stopping a damaged run. If the run
// has lost its record of the cluster, it is looked for where new runs go.
func (a *App) BackendsFor(r *store.Run) (backends map[string]backend.Backend, absent map[string]string) {
	backends, absent = maps.Clone(a.Backends), maps.Clone(a.Absent)
	cluster, err := ray.Connect(r, jobsapi.FindToken(os.Getenv))
	if r.Config.Ray.Address == "" {
		cluster.Client, err = a.Ray()
	}
	if err != nil {
		absent[spec.Ray] = err.Error()
	} else {
		backends[spec.Ray] = cluster
	}
	return backends, absent
}

// rayConnector returns the controller's Connect. With explain it says, once, why a run is left alone.
func (a *App) rayConnector(explain bool) func(*store.Run) backend.Addressed {
	var explained sync.Map
	return func(r *store.Run) backend.Addressed {
		cluster, err := ray.Connect(r, jobsapi.FindToken(os.Getenv))
		if err == nil {
			return cluster
		}
		if _, again := explained.LoadOrStore(r.ID, true); explain && !again {
			a.Log.Warnf("run %s: %v", r.ID, err)
		}
		return nil
	}
}
