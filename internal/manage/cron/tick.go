package cron

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/fedsub/fedsub/internal/app"
	"github.com/fedsub/fedsub/internal/control"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
	"github.com/fedsub/fedsub/slurm"
)

// Pass is how an unattended tick went.
type Pass struct {
	Time  time.Time `json:"time"`
	Host  string    `json:"host"`
	Error string    `json:"error,omitempty"`
}

// lastTick returns how the last tick went, or nil if none has come.
func lastTick(home *store.Home) (*Pass, error) {
	data, err := home.FS.ReadFile(home.Path("cron", "last.json"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var last Pass
	if json.Unmarshal(data, &last) != nil {
		return nil, nil //nolint:nilerr // the next tick replaces it
	}
	return &last, nil
}

// Tick is what an entry or a job runs: it takes on the recorded environment, ticks, and notes how
// that went.
func Tick(ctx context.Context, log logrus.FieldLogger, dir string, tick func(context.Context, *app.App) error) error {
	r, err := awaitRecord(ctx, dir)
	if r == nil {
		return err
	}
	for name, value := range r.Env {
		if err := os.Setenv(name, value); err != nil {
			return fmt.Errorf("set %s: %w", name, err)
		}
	}
	home, err := store.Open(sys.Real(), dir)
	if err != nil {
		return err
	}
	// The job ends by itself well before its limit, and its successor takes over.
	stay, cancel := context.WithTimeout(ctx, jobTime-2*time.Minute)
	defer cancel()
	queued := make(chan error, 1)
	switch {
	case r.Via != Job:
		queued <- nil
	case !isCurrentJob(ctx, home):
		return nil
	default:
		// The chain needs no configuration, so a mistake in that cannot break it.
		bare := &app.App{Controller: &control.Controller{Home: home, Log: log}, Slurm: &slurm.Client{}}
		go func() { queued <- queueSuccessor(stay, bare, r) }()
	}
	var notified time.Time
	for {
		var a *app.App
		a, err = app.Open(log, false)
		if err == nil {
			notify := a.Notify
			a.Notify = func(r *store.Run) {
				notify(r)
				notified = time.Now()
			}
			err = tick(ctx, a)
		}
		saveResult(home, err)
		// Slurm ends a job's processes with it, so the job stays while there are ferries.
		mustStay := a != nil && r.OnCluster() && mayHaveFerries(home)
		if !mustStay {
			break
		}
		if home.Clock.Sleep(stay, min(a.Config.Vast.PollInterval.D(), r.Every)) != nil {
			break
		}
	}
	if r.OnCluster() && !notified.IsZero() { // the process that sends notices would end with the job too
		_ = home.Clock.Sleep(ctx, 30*time.Second-time.Since(notified))
	}
	if chainErr := <-queued; chainErr != nil && !errors.Is(chainErr, errReplaced) {
		err = errors.Join(err, chainErr)
		saveResult(home, err)
	}
	return err
}

// awaitRecord is Read, but gives a compute node time to see a new record.
func awaitRecord(ctx context.Context, dir string) (r *Record, err error) {
	inJob := os.Getenv("SLURM_JOB_ID") != ""
	err = app.Patiently(ctx, func() (err error) {
		r, err = Read(dir)
		if r == nil && err == nil && inJob {
			return fs.ErrNotExist
		}
		return err
	})
	if sys.MaybeStale(err) {
		return nil, nil
	}
	return r, err
}

// saveResult notes how a tick went, for `cron status`.
func saveResult(home *store.Home, err error) {
	_ = home.Sync() // the tick reports what is wrong with the disk
	result := Pass{Time: home.Now(), Host: home.Self.Host}
	if err != nil {
		result.Error = err.Error()
	}
	_ = writeJSON(home, home.Path("cron", "last.json"), result)
}
