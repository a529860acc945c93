package app

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/remote/sshlink"
	"github.com/fedsub/fedsub/internal/remote/transport"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

// checkSSH refuses a run that would pay for machines, or wait for hosts, which ssh cannot reach.
func (a *App) checkSSH(ctx context.Context, r *store.Run) error {
	mayRent := r.Rents() && a.Vast != nil
	mayDialHosts := r.Spec.Burst != nil && slices.Contains(r.Burst().To, spec.ToHosts) && len(a.Config.Hosts) > 0
	if !mayRent && !mayDialHosts {
		return nil
	}
	if _, err := sshlink.ClientVersion(ctx); err != nil {
		return fmt.Errorf("%w; %s", err, sshlink.UpgradeAdvice)
	}
	return nil
}

// rentalKey returns the public half of the SSH key for rentals, which it makes if there is none.
func (a *App) rentalKey() (string, error) {
	if err := store.MkdirAll(a.Home.FS, a.Home.Path("ssh")); err != nil {
		return "", err
	}
	return transport.EnsureKey(a.Home.Path("ssh", "key"))
}

// attachKey tells the provider of the key that a rental's start script lets in, and tries until that
// has worked or ctx ends. Every ferry does so, since the process that rented may have been killed.
func (a *App) attachKey(ctx context.Context, job *record.Job) {
	const firstPause = 5 * time.Second
	for start := time.Now(); ; {
		key, err := a.rentalKey()
		if err == nil {
			err = a.provider().AttachKey(ctx, job.ID, key)
		}
		if err == nil || ctx.Err() != nil {
			return
		}
		a.Log.WithError(err).Debug("cannot attach the key")
		if a.Home.Clock.Sleep(ctx, max(time.Since(start), firstPause)) != nil {
			return
		}
	}
}
