// Package desk is the login node's end of a machine that has dialled in with `fedsub join`. It
// keeps the machine's record, and runs a ferry for each job that ticks give the machine.
package desk

import (
	"context"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/remote/runner"
	"github.com/fedsub/fedsub/internal/remote/transport"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/worker/agent"
)

// Desk serves one connection of a joined machine.
type Desk struct {
	Home   *store.Home
	Config spec.Config
	Conn   *transport.Conn
	// NewAgent returns the agent for a ferry.
	NewAgent func(r *store.Run, job int, id record.WorkerID) *agent.Agent
	// Tick ticks for all runs.
	Tick func(context.Context)
	// Ready is called once the machine is registered.
	Ready func(name string)
	Log   logrus.FieldLogger

	offer runner.Offer
	cell  store.Cell[record.Machine]
}

// Serve returns when the connection or ctx ends, when the machine has dialled in anew, or when its
// record has been deleted with the home.
func (d *Desk) Serve(ctx context.Context) error {
	if err := d.register(ctx); err != nil {
		return err
	}
	d.emptyUnusedSlots(ctx)

	ctx, leave := context.WithCancel(ctx)
	defer leave()
	var wg sync.WaitGroup
	wg.Go(func() {
		d.keepRecord(ctx)
		leave()
	})
	wg.Go(func() { d.keepTicking(ctx) })
	wg.Go(func() { d.Ready(d.offer.Name) })
	d.startFerries(ctx, &wg)
	leave()
	wg.Wait()

	// If this fails, ticks miss the machine a little later.
	_ = d.changeRecord(func(m *record.Machine) { m.Beat = time.Time{} })
	return nil
}

// keepTicking gets the machine waiting work, whether or not anyone is logged in.
func (d *Desk) keepTicking(ctx context.Context) {
	for ctx.Err() == nil {
		d.Tick(ctx)
		_ = d.Home.Clock.Sleep(ctx, d.Config.Beat())
	}
}
