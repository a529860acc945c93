package launch

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/fedsub/fedsub/internal/worker/agent"
)

// Slurm takes the supervisor for the batch shell, and signals in three ways: that process alone, as for
// --signal=B:; its process group, which has the agent too; or all of a job that it ends, CONT first and
// then TERM. Only the last reaches the script. So the supervisor passes each signal on to the agent,
// which tells the three apart by whether it got the signal too.

var scriptSignals = []os.Signal{
	syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2,
	syscall.SIGALRM, syscall.SIGTERM, syscall.SIGXCPU, syscall.SIGCONT,
}

// CatchSignals keeps the supervisor of a script alive through the signals that are meant for the script.
func CatchSignals() chan os.Signal {
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, scriptSignals...)
	return signals
}

// passSignalsOn writes each signal's number to the agent, until ctx ends.
func passSignalsOn(ctx context.Context, signals <-chan os.Signal, toAgent io.Writer) {
	for {
		select {
		case <-ctx.Done():
			return
		case sig := <-signals:
			_, _ = fmt.Fprintln(toAgent, int(sig.(syscall.Signal)))
		}
	}
}

// burst is the signals that came within a moment of each other.
type burst struct{ toAgent, toSupervisor []syscall.Signal }

// routing says what to do about a burst.
type routing struct {
	jobEnding         bool
	toGroup, toScript []syscall.Signal
}

func (b burst) route() (r routing) {
	if slices.Contains(b.toAgent, syscall.SIGTERM) && slices.Contains(b.toAgent, syscall.SIGCONT) {
		return routing{jobEnding: true}
	}
	for _, known := range scriptSignals {
		sig := known.(syscall.Signal)
		switch {
		case sig == syscall.SIGCONT:
		case slices.Contains(b.toAgent, sig):
			r.toGroup = append(r.toGroup, sig)
		case slices.Contains(b.toSupervisor, sig):
			r.toScript = append(r.toScript, sig)
		}
	}
	return r
}

// burstLength is how long Slurm may take to go through a job's processes.
const burstLength = 100 * time.Millisecond

// routeSignals sends the script the signals that are meant for it. The context that it returns is
// cancelled only if the job ends, or if there is no script yet to take a SIGTERM.
func routeSignals(parent context.Context, guard *Guard) context.Context {
	own := CatchSignals()
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(parent))
	if parent.Err() != nil {
		cancel(context.Cause(parent))
	}
	go func() {
		var lastContinued time.Time
		for {
			b := collectBurst(own, guard.signals)
			if slices.Contains(b.toAgent, syscall.SIGCONT) {
				lastContinued = time.Now()
			} else if time.Since(lastContinued) < 2*time.Second { // a busy node may deliver the two far apart
				b.toAgent = append(b.toAgent, syscall.SIGCONT)
			}
			r, script := b.route(), guard.command()
			terminates := slices.Contains(slices.Concat(r.toGroup, r.toScript), syscall.SIGTERM)
			if r.jobEnding || script == 0 && terminates {
				cancel(agent.ErrSignalled)
			}
			if script == 0 || ctx.Err() != nil {
				continue
			}
			for _, sig := range r.toGroup {
				_ = syscall.Kill(-script, sig) // it may have ended since
			}
			for _, sig := range r.toScript {
				_ = syscall.Kill(script, sig)
			}
		}
	}()
	return ctx
}

// collectBurst waits for a signal, and returns it with those that follow at once. A SIGTERM after a
// SIGCONT is returned without delay, since the script may already be exiting.
func collectBurst(own <-chan os.Signal, passedOn <-chan syscall.Signal) (b burst) {
	var over <-chan time.Time
	for !b.route().jobEnding {
		select {
		case sig := <-own:
			b.toAgent = append(b.toAgent, sig.(syscall.Signal))
		case sig := <-passedOn:
			b.toSupervisor = append(b.toSupervisor, sig)
		case <-over:
			return b
		}
		if over == nil {
			over = time.After(burstLength)
		}
	}
	return b
}
