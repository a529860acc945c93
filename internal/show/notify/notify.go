// Package notify delivers the notices that ticks have queued in a run's state.
//
// A notice is claimed before it is sent, and each channel's success is recorded at once. So racing
// processes send it once, and it is sent twice only if one dies between sending and recording.
package notify

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-multierror"
	"github.com/sirupsen/logrus"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

const (
	// deadline bounds one try on one channel.
	deadline = 30 * time.Second
	// claimFor outlasts a try on both channels. A dead process's claim ends with it.
	claimFor = 2*deadline + 15*time.Second
	// patience is how long one process retries. Ticks start the later tries.
	patience   = 5 * time.Minute
	firstPause = 2 * time.Second
	longPause  = 30 * time.Minute
	giveUpAt   = 24 * time.Hour
)

// Sender delivers one run's notices.
type Sender struct {
	Run *store.Run
	Log logrus.FieldLogger
	// Settings is asked before each try, so that a corrected address takes effect.
	Settings func() (spec.Notify, error)
	// Deadline replaces the usual limit of one try on one channel, if it is not zero.
	Deadline time.Duration
}

// Configured reads where a run's notices go. Only a configuration that can be read, and names no
// channel, says that they are no longer wanted.
func Configured(r *store.Run) (spec.Notify, error) {
	config, _, err := spec.LoadConfig(func(name string) string {
		if name == "FEDSUB_CONFIG" {
			return r.ConfigPath
		}
		return os.Getenv(name)
	})
	if err != nil {
		// Its message may quote the line with the address.
		return spec.Notify{}, fmt.Errorf("%s has a mistake, which `fedsub doctor` shows", r.ConfigPath)
	}
	if _, err := os.Stat(r.ConfigPath); err != nil && len(channels(config.Notify)) == 0 {
		// Only the host that started the run is known to have seen the file.
		if v, err := r.State().Read(); err != nil || v.Value.Host != r.Home.Self.Host {
			return spec.Notify{}, fmt.Errorf("%s cannot be read on %s", r.ConfigPath, r.Home.Self.Host)
		}
	}
	return config.Notify, nil
}

// Deliver sends every notice that is due, and stays a few minutes to try again those that fail.
func (c Sender) Deliver(ctx context.Context) error {
	home := c.Run.Home
	if err := home.Sync(); err != nil {
		return err
	}
	leave := home.Now().Add(patience)
	var retries []time.Time
	for ctx.Err() == nil {
		notice, err := c.claim()
		if err != nil {
			return err
		}
		if notice != nil {
			next, err := c.settle(notice, c.try(ctx, notice))
			if err != nil {
				return err
			} else if !next.IsZero() && next.Before(leave) {
				retries = append(retries, next)
			}
			continue
		}
		// A retry that another process has claimed is that one's to follow up.
		if len(retries) == 0 {
			return nil
		}
		slices.SortFunc(retries, time.Time.Compare)
		_ = home.Clock.Sleep(ctx, retries[0].Sub(home.Now())+time.Millisecond)
		retries = retries[1:]
	}
	return context.Cause(ctx)
}

// changeState goes by the run's present revision, as the run may be resumed while a notice is on its way.
func (c Sender) changeState(change func(*record.State) error) error {
	current, _, _ := c.Run.Follow(store.Version[record.State]{}) // Change meets the same error
	_, err := current.Change(change)
	return err
}

// claim takes the oldest notice that is due, if there is one.
func (c Sender) claim() (claimed *record.Notice, err error) {
	err = c.changeState(func(s *record.State) error {
		now := c.Run.Home.Now()
		i := slices.IndexFunc(s.Notices, func(n *record.Notice) bool { return !n.Done && !now.Before(n.Next) })
		if i < 0 {
			return errNothing
		}
		claimed = s.Notices[i]
		claimed.Tries, claimed.Next = claimed.Tries+1, now.Add(claimFor)
		return nil
	})
	if errors.Is(err, errNothing) {
		return nil, nil
	}
	return claimed, err
}

var (
	errNothing  = errors.New("nothing to change")
	errUnwanted = errors.New("the configuration no longer has `notify`")
)

// amend changes the stored copy of a notice, unless it is done.
func (c Sender) amend(notice *record.Notice, change func(*record.State, *record.Notice)) error {
	err := c.changeState(func(s *record.State) error {
		for _, n := range s.Notices {
			if n.Kind == notice.Kind && n.At.Equal(notice.At) && !n.Done {
				change(s, n)
			}
		}
		return nil
	})
	return err
}

// try sends a notice on each channel that has not taken it.
func (c Sender) try(ctx context.Context, notice *record.Notice) error {
	settings, err := c.Settings()
	if err != nil {
		return err
	}
	all := channels(settings)
	if len(all) == 0 {
		return errUnwanted
	}
	m := compose(c.Run, notice)
	failures := &multierror.Error{ErrorFormat: func(errs []error) string { return strings.ReplaceAll(errors.Join(errs...).Error(), "\n", "; ") }}
	for _, ch := range all {
		if slices.Contains(notice.Sent, ch.name) {
			continue
		}
		if err := c.send(ctx, ch, m); err != nil {
			failures = multierror.Append(failures, fmt.Errorf("the %s %w", ch.name, err))
			continue
		}
		failures = multierror.Append(failures, c.amend(notice, func(_ *record.State, n *record.Notice) { n.Sent = append(n.Sent, ch.name) }))
	}
	return failures.ErrorOrNil()
}

func (c Sender) send(ctx context.Context, ch channel, m message) error {
	limit := deadline
	if c.Deadline > 0 {
		limit = c.Deadline
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := ch.send(ctx, m)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("took over %s", limit)
	}
	return err
}

// settle records how a try went, and returns when the next is due, if there is to be one.
func (c Sender) settle(notice *record.Notice, failure error) (next time.Time, err error) {
	if failure != nil {
		c.Log.Warnf("the %q notice, try %d: %v", notice.Kind, notice.Tries, failure)
	}
	err = c.amend(notice, func(s *record.State, n *record.Notice) {
		now := c.Run.Home.Now()
		next = (time.Time{})
		switch {
		case failure == nil:
			n.Done, n.Next = true, next
			s.Log(now, "notice", "sent the %q notice", n.Kind)
		case n.Tries != notice.Tries: // the claim ran out, and another process has it
		case errors.Is(failure, errUnwanted) || now.Sub(n.At) >= giveUpAt:
			n.Done, n.Next = true, next
			s.Log(now, "notice", "gave up on the %q notice: %v", n.Kind, failure)
		default:
			next = now.Add(min(firstPause<<min(n.Tries-1, 16), longPause))
			n.Next = next
			if n.Tries == 1 {
				s.Log(now, "notice", "the %q notice will be tried again: %v", n.Kind, failure)
			}
		}
	})
	return next, err
}
