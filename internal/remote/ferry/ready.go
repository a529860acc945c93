package ferry

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/remote/runner"
)

// awaitMachine waits until the machine is ready for the worker, or ctx ends. If the machine will
// not be ready, it returns the reason.
func (f *Ferry) awaitMachine(ctx context.Context) (refusal string) {
	start := f.clock.Now()
	for ctx.Err() == nil {
		job := f.Job()
		if job.Halted() {
			return job.Stop
		}
		if job.Kind().NamedHosts {
			return f.checkHost(ctx, job)
		}
		ready, refusal := f.checkRental(ctx, job)
		if ready || refusal != "" {
			return refusal
		}
		// A boot can take many minutes, so the looks become rarer.
		waited := f.clock.Now().Sub(start)
		_ = f.clock.Sleep(ctx, min(f.Pace()+waited/20, 5*f.poll()))
	}
	return ""
}

// checkRental looks once at a rental. It is ready when it has proved that it can destroy itself.
func (f *Ferry) checkRental(ctx context.Context, job *record.Job) (ready bool, refusal string) {
	if len(job.Remote.Endpoints) == 0 {
		f.Report("booting")
		return false, ""
	}
	hello, err := f.link.Hello(ctx)
	switch {
	case ctx.Err() != nil:
		return false, ""
	case err != nil:
		f.Report("%s: %s", record.AwaitingSSH, Sanitize(err.Error()))
		return false, ""
	case hello.Watchdog == runner.WatchdogOK:
		return true, ""
	case hello.Watchdog == "":
		f.Report("proving that it can destroy itself")
		f.pulse(ctx) // The first lease may be running out.
		return false, ""
	}
	refusal = fmt.Sprintf("%s could not destroy itself if it had to: %s", job, Sanitize(hello.Watchdog))
	// If this fails the rental is still destroyed, as one that was not used.
	_ = f.changeJob(func(_ *record.State, job *record.Job) {
		job.Halt(f.run.Home.Now(), "%s", refusal)
		job.Remote.Faulty = true
	})
	return false, refusal
}

// checkHost looks once at one of the user's own machines. A job does not wait for such a machine,
// since another may be free.
func (f *Ferry) checkHost(ctx context.Context, job *record.Job) (refusal string) {
	hello, err := f.link.Hello(ctx)
	if ctx.Err() != nil {
		return ""
	}
	// A precheck stands in for fedsub's own test, and may know of GPUs that fedsub cannot list.
	hasPrecheck := !f.run.Spec.Group(f.Agent.ID.Group).Precheck.IsZero()
	lacksGPUs := len(job.Remote.Cards) > 0 && len(hello.Cards) == 0
	problem := ""
	if err != nil {
		problem = "it cannot be used: " + Sanitize(err.Error())
	} else if lacksGPUs && !hasPrecheck {
		problem = "it has no usable GPU: " + Sanitize(cmp.Or(hello.NoCards, "none is listed"))
	} else if f.diskIsStillFull(hello.Room) {
		problem = fmt.Sprintf("it %s: the %s that are free under ~/.fedsub were too few", record.HasFullDisk, humanize.Bytes(uint64(max(hello.Room, 0))))
	}
	f.noteHost(func(m *record.Machine) {
		m.Problem = problem
		if err == nil {
			DescribeGPUs(m, hello)
		}
	})
	if problem == "" && anyUnavailable(job.Remote.Cards, hello) {
		return "GPU busy"
	}
	return problem
}

// anyUnavailable reports whether a machine that lists its GPUs lacks one of the cards, or has it in use.
func anyUnavailable(cards []int, hello runner.Hello) bool {
	if len(hello.Cards) == 0 {
		return false
	}
	return slices.ContainsFunc(cards, func(card int) bool {
		return card >= len(hello.Cards) || hello.Cards[card].Busy
	})
}
