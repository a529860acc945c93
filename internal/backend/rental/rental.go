// Package rental is the backend of machines that are rented, from any provider, and the ledger of
// what they cost.
package rental

import (
	"context"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/backend/rental/offer"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
)

// Provider is a service that rents out machines.
type Provider interface {
	backend.Market
	// Rent spends money and is not safe to repeat. Its results are as for Backend.Submit: after an
	// error with no class the machine may exist, and is to be looked for by its label.
	Rent(ctx context.Context, order Order) (id string, err error)
	// Destroy ends a rental and its billing. It is safe to repeat, also once the rental is gone.
	Destroy(ctx context.Context, id string) error
	// List returns all of the account's rentals, each with its label as its name. None is ever Ended,
	// since a rental bills for as long as it is listed.
	List(ctx context.Context) ([]listing.Seen, error)
}

// Order asks for the machine of one offer.
type Order struct {
	Offer  int64
	Label  string
	Image  string
	DiskGB float64
	Bid    float64
	// Login is zero unless the image is private.
	Login Login
	// PublicKey is let in over SSH.
	PublicKey string
	// Lease is how long after its first start the machine must destroy itself, unless that is renewed.
	Lease time.Duration
}

// Login is that of an image's registry.
type Login struct{ Registry, User, Password string }

// Backend runs each job on a rental.
type Backend struct {
	backend.Ferries
	Home     *store.Home
	Provider Provider
	// Key returns the public half of the SSH key that fedsub uses for rentals.
	Key func() (string, error)
}

// Submit implements backend.Backend.
func (b Backend) Submit(ctx context.Context, r *store.Run, job *record.Job) (string, error) {
	key, err := b.Key()
	if err != nil {
		return "", backend.Classify(err, backend.ErrLater)
	}
	login, err := loginOf(r)
	if err != nil {
		return "", backend.Classify(err, backend.ErrLater)
	}
	return b.Provider.Rent(ctx, Order{
		Offer: job.Remote.Offer, Label: b.Home.JobName(r.ID, job.N), Image: r.Spec.Burst.Image, DiskGB: r.Spec.Burst.DiskGB,
		Bid: job.Remote.Bid, PublicKey: key, Lease: job.Term(b.Config), Login: login,
	})
}

func loginOf(r *store.Run) (Login, error) {
	burst := r.Burst()
	if burst.Login.Secret == "" {
		return Login{}, nil
	}
	secrets, err := r.PresentSecrets()
	return Login{Registry: offer.RegistryOf(burst.Image), User: burst.Login.User, Password: secrets[burst.Login.Secret]}, err
}

// Cancel implements backend.Backend.
func (b Backend) Cancel(ctx context.Context, _ *store.Run, job *record.Job) error {
	return b.Provider.Destroy(ctx, job.ID)
}

// List implements backend.Backend.
func (b Backend) List(ctx context.Context, _ backend.Query) ([]listing.Seen, error) {
	rentals, err := b.Provider.List(ctx)
	return slices.DeleteFunc(rentals, func(seen listing.Seen) bool {
		_, _, ours := b.Home.ParseJobName(seen.Name)
		return !ours
	}), err
}
