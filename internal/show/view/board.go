package view

import (
	"cmp"
	"regexp"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/tty"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

const (
	// lookCost paces watchers: each run or worker adds this much to the time between two looks, so
	// the filesystem sees no more of 1,000 workers than of 20.
	lookCost = 20 * time.Millisecond
	// backlog is how many earlier events are told when watching begins.
	backlog = 20
	// settled is how long a reason to wait must stand before it is news.
	settled = 2 * time.Second
)

// Board watches the runs of one command.
type Board struct {
	// Statuses are the last that could be read, in the order of the runs.
	Statuses []*Status

	runs    []*watched
	changed time.Time
}

type watched struct {
	*Watcher
	status *Status
	// reason is the shape of what the run waits for, since when, and whether that was told.
	reason string
	since  time.Time
	told   bool
}

// Item is an event of one of a board's runs.
type Item struct {
	Run string
	Event
}

// NewBoard watches at least one run.
func NewBoard(runs []*store.Run) *Board {
	b := &Board{}
	patterns := &compiledPatterns{} // the runs of a sweep have the same ones
	for _, r := range runs {
		watcher := Watch(r)
		watcher.patterns = patterns
		b.runs = append(b.runs, &watched{Watcher: watcher})
	}
	return b
}

func (b *Board) now() time.Time { return b.runs[0].run.Home.Now() }

// live lists the runs that can still change.
func (b *Board) live() []*watched {
	return slices.DeleteFunc(slices.Clone(b.runs), func(w *watched) bool { return w.status != nil && w.status.State.Ended() && !w.status.Cleaning })
}

// Look reads the runs and returns what is new. One that cannot be read keeps its last status.
func (b *Board) Look() (news []Item, err error) {
	live, workers, now := b.live(), 0, b.now()
	for _, w := range live {
		workers += len(w.workers)
	}
	for _, w := range live {
		w.Pace = time.Duration(workers) * lookCost
		status, readErr := w.Read()
		if readErr != nil {
			err = cmp.Or(err, readErr)
			continue
		}
		events := w.News()
		if w.status == nil {
			events = last(thisLife(events), max(backlog/len(b.runs), 1))
			if status.State.Ended() && !status.Cleaning {
				events = nil
			}
		}
		w.status = status
		for _, e := range append(events, w.wait(now)...) {
			if e.Kind == "job" || e.Kind == string(record.Errored) { // the attempt's own event has told it
				e.Text = status.withoutFailure(e.Text)
			}
			news = append(news, Item{status.ID, e})
		}
	}
	b.Statuses = nil
	for _, w := range b.runs {
		if w.status != nil {
			b.Statuses = append(b.Statuses, w.status)
		}
	}
	if len(news) > 0 || b.changed.IsZero() {
		b.changed = now
	}
	return news, err
}

// thisLife leaves out what came before the last resume.
func thisLife(events []Event) []Event {
	for i, e := range slices.Backward(events) {
		if e.Kind == "resumed" {
			return events[i:]
		}
	}
	return events
}

var digits = regexp.MustCompile(`[0-9.]+`)

// wait tells why a run waits, once for each reason. Figures that move do not make a new one.
func (w *watched) wait(now time.Time) []Event {
	if shape := digits.ReplaceAllString(w.status.Reason, "0"); shape != w.reason {
		w.reason, w.since, w.told = shape, now, false
	}
	if w.told || w.reason == "" || w.status.State.Ended() || now.Sub(w.since) < settled {
		return nil
	}
	w.told = true
	return []Event{{Time: now, Kind: "waiting", Text: w.status.Reason}}
}

// Pause is the time until the next look: short after news, and longer with many runs.
func (b *Board) Pause() time.Duration {
	return max(min(sys.Backoff(b.now().Sub(b.changed), 200*time.Millisecond), time.Second), time.Duration(len(b.live()))*lookCost)
}

// Frame lays out the runs to be redrawn in place.
func (b *Board) Frame(style tty.Style) []tty.Line {
	style.Width-- // a Screen leaves the last column free
	if len(b.runs) == 1 && len(b.Statuses) == 1 {
		return b.Statuses[0].Frame(style, b.now())
	}
	return overview(style, b.Statuses, b.now())
}

// Page lays out the runs to be left on the screen.
func (b *Board) Page(style tty.Style) []tty.Line {
	if len(b.runs) == 1 && len(b.Statuses) == 1 {
		return b.Statuses[0].Page(style, b.now())
	}
	style.Height = 0
	return sections(overview(style, b.Statuses, b.now()), b.Failures(style))
}

// Failures shows what went wrong in the first few runs in which something did.
func (b *Board) Failures(style tty.Style) (lines []tty.Line) {
	shown := 0
	for _, s := range b.Statuses {
		if len(s.Failures) == 0 || shown == maxFailures {
			continue
		}
		shown++
		own := s.failureLines(style, len(b.runs) == 1)
		if len(b.runs) > 1 {
			own = slices.Insert(own, 0, tty.Bold.Text(s.ID))
		}
		lines = sections(lines, own)
	}
	return lines
}
