package store_test

import (
	"context"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// scriptedLooks answers each listing with the next letter of a script, and ends the wait after the last.
type scriptedLooks struct {
	sys.FS
	sys.Clock
	script string
	slept  time.Duration
}

func (s *scriptedLooks) Sleep(_ context.Context, d time.Duration) error {
	if s.script == "" {
		return context.Canceled
	}
	s.slept += d
	return nil
}

func (s *scriptedLooks) List(string) ([]string, error) {
	answer := s.script[0]
	s.script = s.script[1:]
	switch answer {
	case 'm':
		return nil, syscall.ENOENT
	case 'l':
		return []string{"logs"}, nil
	case 'e':
		return nil, syscall.EIO
	case 's':
		return nil, syscall.ESTALE
	}
	return []string{"logs", "run.json"}, nil
}

func TestARunIsGoneOnlyAfterAWholeTimeoutOfMisses(t *testing.T) {
	for _, c := range []struct {
		name, script string
		gone         bool
	}{
		{"it exists", "..........", false},
		{"its folder was deleted", "..mmmmmmm", true},
		{"only leftovers are in its folder", "lllllll", true},
		{"a cache hides it, twice", "mmmmmm.mmmmmm.", false},
		{"the server fails", strings.Repeat("e", 50), false},
		{"handles are stale", strings.Repeat("s", 50), false},
		{"an outage interrupts the misses", "mmmmemmmm", false},
	} {
		looks := &scriptedLooks{script: c.script}
		r := &store.Run{Home: &store.Home{System: sys.System{FS: looks, Clock: looks}}}
		r.Config.HeartbeatTimeout = spec.Duration(time.Minute)
		gone := r.AwaitGone(t.Context())
		if gone != c.gone || gone && looks.slept < time.Minute {
			t.Errorf("%s: gone is %v after %s", c.name, gone, looks.slept)
		}
	}
}
