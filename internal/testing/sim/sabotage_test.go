package sim

import (
	"context"
	"errors"
	"io/fs"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// hasty has no durable intent: a job is on record only once its request has been answered.
type hasty struct{ backend.Backend }

func (h hasty) Submit(ctx context.Context, r *store.Run, job *record.Job) (string, error) {
	_, err := r.Change(func(s *record.State) error {
		s.Drop(job.N)
		if s.LastJob == job.N {
			s.LastJob--
		}
		return nil
	})
	if err != nil {
		return "", backend.ErrLater
	}
	id, failure := h.Backend.Submit(ctx, r, job)
	_, _ = r.Change(func(s *record.State) error {
		s.Drop(job.N)
		s.Jobs, s.LastJob = append(s.Jobs, job), max(s.LastJob, job.N)
		return nil
	})
	return id, failure
}

// lax has no exclusive commit of a run's state: a writer that lost the race goes on.
type lax struct{ sys.FS }

func (l lax) Rename(from, to string) error {
	err := l.FS.Rename(from, to)
	if errors.Is(err, fs.ErrNotExist) && strings.Contains(from, "/state/head.") {
		return l.Create(to, nil, 0o600)
	}
	return err
}

func TestSabotageIsCaught(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name     string
		sabotage Sabotage
		broken   Rule
	}{
		{"no durable intent", Sabotage{Backend: func(b backend.Backend) backend.Backend { return hasty{b} }}, OneRequest},
		{"no exclusive commit", Sabotage{FS: func(f sys.FS) sys.FS { return lax{f} }}, CommitsOnce},
	} {
		t.Run(c.name, func(t *testing.T) {
			const most = 1000
			for seed := uint64(1); seed <= most; seed++ {
				if v := Run(seed, Options{Sabotage: c.sabotage}).Violation; v != nil && v.Rule == c.broken {
					if sound := Run(seed, Options{}).Violation; sound != nil {
						t.Fatalf("seed %d fails without sabotage too: %v", seed, sound)
					}
					if again := Run(seed, Options{Sabotage: c.sabotage}).Violation; again == nil || *again != *v {
						t.Fatalf("seed %d gave %v, and then %v", seed, v, again)
					}
					t.Logf("seed %d: %v", seed, v)
					return
				}
			}
			t.Errorf("%d seeds never broke the rule that %s", most, c.broken)
		})
	}
}
