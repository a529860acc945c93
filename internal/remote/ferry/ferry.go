// Package ferry serves a job on a machine that cannot see the shared filesystem. It runs the
// ordinary agent on this side, so claims, heartbeats and rounds have no remote case, and reaches
// the machine through a Link. Nothing that comes from the far side is trusted.
//
// The simulation drives this package, so it does all its I/O through sys.System and the Link.
package ferry

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
	"github.com/fedsub/fedsub/internal/worker/agent"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// Ferry serves one remote job.
type Ferry struct {
	// Agent lacks only its machine, which the ferry gives it.
	Agent *agent.Agent
	// TakesOver makes the ferry take the job even from a live ferry. A desk sets it, since its
	// connection is the machine's newest.
	TakesOver bool
	// Latest returns the configuration as it is now. Only a rental's ferry needs it.
	Latest func() spec.Config
	// BootLog, if set, returns the provider's log of a rental: the container's if it has run, and else the host's.
	BootLog func(ctx context.Context, id string, hasRun bool) (string, error)
	// Poll is the longest time between two looks at the job's record. Zero means a second.
	Poll time.Duration

	run    *store.Run
	config spec.Config
	clock  sys.Clock
	link   Link

	// job is the job's record as last read, and activity is what to write there.
	job      atomic.Pointer[record.Job]
	activity atomic.Pointer[string]
	// trouble is recorded with the next activity or heartbeat.
	trouble atomic.Pointer[string]
	// occupiesSlot means that an attempt has been opened on the machine, and not yet cleared away.
	occupiesSlot atomic.Bool
	// noWorkLeft means that the job has ended or been told to, and runGone that its run has been deleted.
	noWorkLeft, runGone atomic.Bool
	// paidSent and paidReceived are the bytes that this ferry has charged to the budget.
	paidSent, paidReceived atomic.Int64
	// countedDollars has the bits of the cost up to which the machine's own counters have been charged.
	countedDollars atomic.Uint64
	// chargingExtra keeps two calls of chargeExtraTraffic from charging the same bytes.
	chargingExtra atomic.Bool
}

// Serve works until the job is over, its run is deleted, or ctx ends. Only in the last case does
// the far command go on, for the next ferry to take up. Serve closes the link.
func (f *Ferry) Serve(ctx context.Context, link Link) error {
	f.run = f.Agent.Run
	f.config = f.Agent.Config
	f.clock = f.run.Home.Clock
	f.link = link
	f.stopTicksOnceRunIsGone()

	_ = f.run.Home.Sync() // The tick reports what is wrong with the disk.
	f.Report("connecting")
	err := f.takeJob()
	if errors.Is(err, ErrReplaced) {
		return nil
	}
	if err != nil {
		return err
	}

	// Whatever ends serving, its cause is ErrDetached, so that the agent leaves the command running.
	serving, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	leave := func() { cancel(executor.ErrDetached) }
	watching, stopWatching := context.WithCancel(ctx)
	waits := []func(){
		f.clock.Go(func() {
			f.sleepUntilDone(watching)
			leave()
		}),
		f.clock.Go(func() {
			f.keepRecord(serving)
			leave()
		}),
		f.clock.Go(func() {
			f.awaitRunGone(serving)
			leave()
		}),
		f.clock.Go(func() { f.keepTicking(serving, ctx) }),
	}

	if f.work(serving) {
		f.tickUntilJobIsGone(serving, ctx)
	}

	leave()
	stopWatching()
	if f.runGone.Load() && f.occupiesSlot.Load() {
		link.StopCommand(context.WithoutCancel(ctx))
	}
	link.Close()
	for _, wait := range waits {
		wait()
	}
	return nil
}

// work runs the job's worker, if the machine is fit for it. It reports whether the job is now on
// record as over. If it is not, the next tick starts a ferry that goes on from here.
func (f *Ferry) work(ctx context.Context) (over bool) {
	refusal := ""
	if !f.Job().HasStarted() {
		refusal = f.awaitMachine(ctx)
	}
	if ctx.Err() != nil {
		return false
	}
	if refusal != "" {
		f.noWorkLeft.Store(true)
		f.keepBootLog(ctx)
		return !f.attemptLives(ctx) && f.recordOver(ctx, refusal) == nil
	}

	stopPulses := f.startPulses(ctx)
	defer stopPulses()
	f.giveAgentItsMachine()
	// The regular charges could miss the upload of fedsub, or the last bytes, of a job that is over in a moment.
	f.chargeExtraTraffic()
	f.Agent.Work(ctx)
	f.chargeExtraTraffic()
	f.chargeCountedTraffic(ctx)
	if ctx.Err() != nil || f.attemptLives(ctx) {
		return false
	}
	f.noWorkLeft.Store(true)
	f.freeSlot(ctx)
	stopPulses()
	return f.recordOver(ctx, "") == nil
}

// attemptLives reports that the agent has left its attempt to another ferry, or may have.
func (f *Ferry) attemptLives(ctx context.Context) bool {
	attempt, err := f.LastAttempt(ctx)
	return err != nil || attempt.Live()
}

func (f *Ferry) sleepUntilDone(ctx context.Context) {
	for ctx.Err() == nil {
		_ = f.clock.Sleep(ctx, time.Hour)
	}
}
