package view

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/tty"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// Logs prints workers' output, worker by worker and attempt by attempt, and then as it comes.
type Logs struct {
	Run *store.Run
	// Workers are those to show. If there are several, each line names its own.
	Workers []record.WorkerID
	Attempt int // zero: all
	Tail    int // how many of each worker's lines to start with; negative: all
	Follow  bool
	Style   tty.Style

	width int // of the longest attempt's name
}

// source is one worker's logs.
type source struct {
	id      record.WorkerID
	version store.Version[record.Worker]
	cursors []*cursor // by attempt
}

// Print returns once it has shown what there is or, with Follow, once the run has ended. It
// reports whether any of the attempts exists.
func (l Logs) Print(ctx context.Context, to io.Writer) (found bool, err error) {
	out := bufio.NewWriterSize(to, 64<<10)
	sources := make([]source, len(l.Workers))
	for i, id := range l.Workers {
		w, err := l.Run.Worker(id).Read()
		if err != nil {
			return false, err
		}
		attempts := len(w.Value.Attempts)
		if l.Follow {
			attempts = max(attempts, 2) // room for a retry that is yet to come
		}
		sources[i].id, l.width = id, max(l.width, len(attemptName(id, cmp.Or(l.Attempt, attempts))))
	}
	var state store.Version[record.State]
	home := l.Run.Home
	for active, ending := home.Now(), false; ; {
		l.Run, state, err = l.Run.Follow(state)
		if err != nil {
			return found, err
		}
		s, live := state.Value, false
		for i := range sources {
			src := &sources[i]
			if err := l.open(src, i); err != nil {
				return found, err
			}
			for n, c := range src.cursors {
				if c == nil || c.closed {
					continue
				}
				// A ferry may bring the end of a log after the end of its attempt.
				a := src.version.Value.Attempts[n]
				job := s.Job(a.Job)
				ferryAtWork := job != nil && job.Remote != nil && !job.Remote.Over
				growing := a.Live() || ferryAtWork
				moved, err := c.advance(ctx, out, home.Now(), !l.Follow || ending || !growing)
				if err != nil && !errors.Is(err, fs.ErrNotExist) {
					return found, errors.Join(err, out.Flush())
				}
				found, live = true, live || growing
				if moved {
					active = home.Now()
				}
			}
		}
		noMoreOutput := ending || (s.Phase.Ended() && !live)
		if err := out.Flush(); err != nil || !l.Follow || noMoreOutput {
			return found, err
		}
		ending = pastStopping(l.Run, s)
		pause := max(min(sys.Backoff(home.Now().Sub(active), 100*time.Millisecond), time.Second), time.Duration(len(sources))*lookCost)
		if err := home.Clock.Sleep(ctx, pause); err != nil {
			return found, err
		}
	}
}

// PrintStrategy is Print for the output of the user's strategy. Workers and Attempt do not apply.
func (l Logs) PrintStrategy(ctx context.Context, to io.Writer) error {
	out, home := bufio.NewWriter(to), l.Run.Home
	c := &cursor{path: l.Run.StrategyLog(), widest: 1 << 20}
	if l.Tail >= 0 {
		c.rewind(l.Tail)
	}
	var state store.Version[record.State]
	for {
		var err error
		l.Run, state, err = l.Run.Follow(state)
		if err != nil {
			return err
		}
		isLastLook := !l.Follow || state.Value.Clean || pastStopping(l.Run, state.Value)
		if _, err := c.advance(ctx, out, home.Now(), isLastLook); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return errors.Join(err, out.Flush())
		}
		if err := out.Flush(); err != nil || isLastLook {
			return err
		}
		if err := home.Clock.Sleep(ctx, 500*time.Millisecond); err != nil {
			return err
		}
	}
}

var prefixColours = []tty.Colour{tty.Cyan, tty.Green, tty.Yellow, tty.Blue, tty.Magenta}

// open gives the nth source a cursor for each new attempt that is wanted.
func (l Logs) open(src *source, nth int) (err error) {
	first := src.version.Value == nil
	src.version, err = l.Run.Worker(src.id).Refresh(src.version)
	if err != nil {
		return err
	}
	for _, a := range src.version.Value.Attempts[min(len(src.cursors), len(src.version.Value.Attempts)):] {
		var c *cursor
		if l.Attempt == 0 || l.Attempt == a.N {
			c = &cursor{path: l.Run.Log(src.id, a.N), prefix: l.prefix(nth, a.N), widest: 1 << 20}
			if l.Style.Width > 0 {
				c.widest = 4 << 10
			}
		}
		src.cursors = append(src.cursors, c)
	}
	for i, lines := len(src.cursors)-1, l.Tail; first && l.Tail >= 0 && i >= 0; i-- {
		if c := src.cursors[i]; c != nil {
			lines -= c.rewind(lines)
		}
	}
	return nil
}

func (l Logs) prefix(nth, attempt int) string {
	if len(l.Workers) == 1 {
		return ""
	}
	name := attemptName(l.Workers[nth], attempt)
	return l.Style.Render(prefixColours[nth%len(prefixColours)].Text(fmt.Sprintf("%-*s |", l.width, name))) + " "
}

func attemptName(id record.WorkerID, attempt int) string {
	if attempt > 1 {
		return fmt.Sprintf("%s#%d", id, attempt)
	}
	return id.String()
}
