package ferry

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// The activities during which a machine is paid for nothing.
const (
	Idle           = "idle"
	WaitingForRoom = "waiting for room on the login node's disk"
)

// ErrReplaced means that another ferry serves the job, or that there is no job any more.
var ErrReplaced = errors.New("another process serves the job")

// Job returns the job's record as it was last read. It must not be changed.
func (f *Ferry) Job() *record.Job { return f.job.Load() }

// Report says what the ferry is doing. That reaches the job's record at the next look.
func (f *Ferry) Report(format string, args ...any) {
	activity := fmt.Sprintf(format, args...)
	f.activity.Store(&activity)
}

// ReportTrouble says what the user must look into. Empty text means that all is well again.
func (f *Ferry) ReportTrouble(text string) { f.trouble.Store(&text) }

// takeJob puts this process on record as the job's ferry.
func (f *Ferry) takeJob() error {
	home := f.run.Home
	state, err := f.run.Change(func(s *record.State) error {
		job := s.Job(f.Agent.Job)
		if job == nil || job.Remote.Over {
			return ErrReplaced
		}
		if !f.TakesOver && f.run.Served(job.Remote) {
			return ErrReplaced
		}
		job.Remote.Ferry = home.Self
		job.Remote.Beat = home.Now()
		return nil
	})
	if err != nil {
		return err
	}
	f.job.Store(state.Job(f.Agent.Job))
	return nil
}

// changeJob changes the job's record. It fails with ErrReplaced unless this is still its ferry.
func (f *Ferry) changeJob(change func(*record.State, *record.Job)) error {
	_, err := f.run.Change(func(s *record.State) error {
		job := s.Job(f.Agent.Job)
		if job == nil || job.Remote.Ferry != f.run.Home.Self {
			return ErrReplaced
		}
		change(s, job)
		return nil
	})
	return err
}

// ConfirmJob succeeds only if this is still the job's ferry. It writes to the record, since a read
// could be stale, and waits out faults of the filesystem.
func (f *Ferry) ConfirmJob(ctx context.Context) error {
	return f.retry(ctx, "confirm that this process still serves the job", sys.Transient, func() error {
		err := f.changeJob(func(_ *record.State, job *record.Job) { job.Remote.Beat = f.run.Home.Now() })
		if sys.Full(err) {
			return nil // The record was read, and on a full disk no other ferry can have taken the job.
		}
		return err
	})
}

// LogEvent puts an event in the run's journal, if it can. No work depends on that.
func (f *Ferry) LogEvent(kind, format string, args ...any) {
	_ = f.changeJob(func(s *record.State, _ *record.Job) { s.Log(f.run.Home.Now(), kind, format, args...) })
}

// Notify queues a notice, if the run sends any and the state can be written.
func (f *Ferry) Notify(kind, format string, args ...any) {
	if f.run.Notify {
		_ = f.changeJob(func(s *record.State, _ *record.Job) { s.Tell(f.run.Home.Now(), kind, format, args...) })
	}
}

// recordOver notes that the job needs no more ferrying, and why the machine was not used, if it was not.
func (f *Ferry) recordOver(ctx context.Context, refusal string) error {
	return f.retry(ctx, "record the job's end", sys.Transient, func() error {
		return f.changeJob(func(_ *record.State, job *record.Job) {
			job.Remote.Over = true
			job.Remote.Doing = refusal
		})
	})
}

// keepRecord follows the job's record, and keeps the ferry's heartbeat and activity there. It
// returns when ctx ends, or when the job is no longer this ferry's.
func (f *Ferry) keepRecord(ctx context.Context) {
	var last store.Version[record.State]
	for ctx.Err() == nil {
		_, state, err := f.run.Follow(last) // a later revision's state shows that the job is gone
		if err == nil {
			last = state
			if !f.followJob(ctx, state.Value) {
				return
			}
		} else if f.runGoneAfterWork() {
			f.runGone.Store(true)
			return
		}
		_ = f.clock.Sleep(ctx, f.Pace())
	}
}

// followJob acts on the run's newest state. It reports whether the job is still this ferry's.
func (f *Ferry) followJob(ctx context.Context, state *record.State) bool {
	job := state.Job(f.Agent.Job)
	if job == nil || job.Halted() || state.Phase.Ended() {
		f.noWorkLeft.Store(true)
	}
	if job == nil {
		// No other ferry will come for the command, so it is stopped before this one leaves.
		if f.occupiesSlot.Load() && f.Job().Kind().NamedHosts {
			f.link.StopCommand(ctx)
		}
		return false
	}
	if job.Remote.Ferry != f.run.Home.Self {
		return false
	}
	f.job.Store(job)
	f.chargeExtraTraffic()
	f.recordActivity(job)
	return true
}

// recordActivity writes the ferry's heartbeat and activity, if one is due or the other has changed.
func (f *Ferry) recordActivity(job *record.Job) {
	home := f.run.Home
	activity, trouble := *f.activity.Load(), ""
	if reported := f.trouble.Load(); reported != nil {
		trouble = *reported
	}
	_, dialErr := f.link.Contact()
	if dialErr != nil && job.HasStarted() {
		activity = "unreachable"
		trouble = fmt.Sprintf("%s cannot be reached over SSH: %s", job, Sanitize(dialErr.Error()))
	}
	beatIsDue := home.Now().Sub(job.Remote.Beat) >= f.config.Beat()
	hasNews := activity != job.Remote.Doing
	if job.Remote.Over || !beatIsDue && !hasNews {
		return
	}
	// If this fails, the next look tries again.
	_ = f.changeJob(func(s *record.State, job *record.Job) {
		now := home.Now()
		job.Remote.Beat = now
		if job.Remote.Over {
			return
		}
		job.Remote.Doing = activity
		isIdle := activity == Idle || activity == WaitingForRoom
		if !isIdle {
			job.Remote.Idle = time.Time{}
		} else if job.Remote.Idle.IsZero() {
			job.Remote.Idle = now
		}
		s.Trouble(now, job.String(), trouble)
	})
}
