package control

import (
	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/backend/kind"
	"github.com/fedsub/fedsub/internal/store"
)

// service is a backend at one address. A listing speaks only for the service that gave it.
type service struct {
	kind *kind.Kind
	// backend is nil if this process must leave the service alone.
	backend backend.Backend
	// name tells it from every other service, and names its listing's cell.
	name string
}

// serviceFor returns the service that has a run's jobs on a backend.
func (c *Controller) serviceFor(r *store.Run, k *kind.Kind) service {
	if c.usesOtherMarket(r, k) {
		return service{kind: k}
	}
	if !k.RunChoosesAddress {
		return c.ownService(k)
	}
	connected := c.Connect(r)
	if connected == nil {
		return service{kind: k}
	}
	return service{kind: k, backend: connected, name: store.MarketFile(k.Name, connected.Address())}
}

// ownService returns the service that this process's environment leads to.
func (c *Controller) ownService(k *kind.Kind) service {
	own := service{kind: k, backend: c.Backends[k.Name], name: k.Name}
	if k.Billed {
		own.name = store.MarketFile(k.Name, c.MarketURL)
	}
	return own
}

// backendFor returns the backend for a run's job, or nil if this process must leave that alone.
func (c *Controller) backendFor(r *store.Run, name string) backend.Backend {
	return c.serviceFor(r, kind.Of(name)).backend
}

// usesOtherMarket reports that the run rents at another address than this process does, as in a rehearsal.
func (c *Controller) usesOtherMarket(r *store.Run, k *kind.Kind) bool {
	return k.Billed && r.Market != c.MarketURL
}

func (c *Controller) hasBackend(name string) bool { return c.Backends[name] != nil }
