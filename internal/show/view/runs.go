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
	// queuedSlowdown is how many times longer that time may grow while all the runs wait in a queue.
	queuedSlowdown = 3
	// backlog is how many earlier events are told when watching begins.
	backlog = 20
	// settled is how long a reason to wait must stand before it is news.
	settled = 2 * time.Second
)

// RunsWatcher watches the runs of one command.
type RunsWatcher struct {
	// Statuses are the last that could be read, in the order of the runs.
	Statuses []*Status

	runs    []*watched
	changed time.Time
}

type watched struct {
	*Watcher
	status *Status
	// reason is why the run waits, with its figures blanked out. since is when that began, and told
	// is whether it has been reported.
	reason string
	since  time.Time
	told   bool
}

// Item is an event of one of the watched runs.
type Item struct {
	Run string
	Event
}

// WatchRuns watches at least one run.
func WatchRuns(runs []*store.Run) *RunsWatcher {
	rw := &RunsWatcher{}
	patterns := &compiledPatterns{} // the runs of a sweep have the same ones
	for _, r := range runs {
		watcher := Watch(r)
		watcher.patterns = patterns
		rw.runs = append(rw.runs, &watched{Watcher: watcher})
	}
	return rw
}

func (rw *RunsWatcher) now() time.Time { return rw.runs[0].run.Home.Now() }

// live lists the runs that can still change.
func (rw *RunsWatcher) live() []*watched {
	return slices.DeleteFunc(slices.Clone(rw.runs), func(w *watched) bool { return w.status != nil && w.status.State.Ended() && !w.status.Cleaning })
}

// Look reads the runs and returns what is new. One that cannot be read keeps its last status.
func (rw *RunsWatcher) Look() (news []Item, err error) {
	live, workers, now := rw.live(), 0, rw.now()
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
			events = last(thisLife(events), max(backlog/len(rw.runs), 1))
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
	rw.Statuses = nil
	for _, w := range rw.runs {
		if w.status != nil {
			rw.Statuses = append(rw.Statuses, w.status)
		}
	}
	if len(news) > 0 || rw.changed.IsZero() {
		rw.changed = now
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
	waiting := w.reason != "" && !w.status.State.Ended()
	if !waiting || w.told || now.Sub(w.since) < settled {
		return nil
	}
	w.told = true
	return []Event{{Time: now, Kind: "waiting", Text: w.status.Reason}}
}

// Pause is the time until the next look: short after news, and longer with many runs.
func (rw *RunsWatcher) Pause() time.Duration {
	live, still := rw.live(), rw.now().Sub(rw.changed)
	forNews := min(sys.Backoff(still, 200*time.Millisecond), time.Second)
	forRuns := time.Duration(len(live)) * lookCost
	isUnderWay := func(w *watched) bool { return w.status == nil || w.status.State != record.Scheduling }
	if !slices.ContainsFunc(live, isUnderWay) {
		forRuns = min(max(forRuns, 2*still), queuedSlowdown*forRuns)
	}
	return max(forNews, forRuns)
}

// Frame lays out the runs to be redrawn in place.
func (rw *RunsWatcher) Frame(style tty.Style) []tty.Line {
	style.Width-- // a Screen leaves the last column free
	if len(rw.runs) == 1 && len(rw.Statuses) == 1 {
		return rw.Statuses[0].Frame(style, rw.now())
	}
	return overview(style, rw.Statuses, rw.now())
}

// Page lays out the runs to be left on the screen.
func (rw *RunsWatcher) Page(style tty.Style) []tty.Line {
	if len(rw.runs) == 1 && len(rw.Statuses) == 1 {
		rw.Statuses[0].FindWritten()
		return rw.Statuses[0].Page(style, rw.now())
	}
	style.Height = 0
	return sections(overview(style, rw.Statuses, rw.now()), rw.Failures(style))
}

// Failures shows what went wrong in the first few runs in which something did.
func (rw *RunsWatcher) Failures(style tty.Style) (lines []tty.Line) {
	shown := 0
	for _, s := range rw.Statuses {
		if len(s.Failures) == 0 || shown == maxFailures {
			continue
		}
		shown++
		own := s.failureLines(style, len(rw.runs) == 1)
		if len(rw.runs) > 1 {
			own = slices.Insert(own, 0, tty.Bold.Text(s.ID))
		}
		lines = sections(lines, own)
	}
	return lines
}
