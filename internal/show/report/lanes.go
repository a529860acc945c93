package report

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/fedsub/fedsub/internal/record"
)

// These bound the size of a page.
const (
	maxLanes      = 512
	maxBars       = 4000   // in one timeline; beyond that it is condensed
	maxLaneBars   = 600    // narrower bars cannot be seen
	maxColumns    = 24_000 // of all condensed lanes together
	closeUpRounds = 12

	// A lane is a picture of this size, stretched to fit.
	laneWidth, laneHeight = 1000.0, 20.0
)

// timeline is the workers' lanes over one window, ready to draw.
type timeline struct {
	Title     string
	Condensed bool
	Dense     bool // so many lanes that they are drawn thin
	Omitted   int
	Lanes     []lane
	Ticks     []tick // in percent
}

type lane struct {
	Name   string
	Bars   []bar
	Areas  []area
	Faults []tick
}

type bar struct {
	Activity        activity
	X, Width, Label string
}

type area struct {
	Activity activity
	Path     string
}

// timelines shows the whole run, and where single rounds are lost in that, its last few too.
func (r *Report) timelines() []timeline {
	all := r.timeline("Timeline", r.whole())
	if !all.Condensed || len(r.rounds) <= closeUpRounds {
		return []timeline{all}
	}
	n := min(max(maxBars/(5*len(all.Lanes)), 2), closeUpRounds)
	last := window{r.offset(r.rounds[len(r.rounds)-n].Opened), r.whole().to}
	if last.from >= last.to {
		return []timeline{all}
	}
	return []timeline{all, r.timeline(fmt.Sprintf("The last %d rounds", n), last)}
}

func (r *Report) timeline(title string, v window) timeline {
	workers := r.workers[:min(len(r.workers), maxLanes)]
	t := timeline{Title: title, Dense: len(workers) > 32, Omitted: len(r.workers) - len(workers), Ticks: v.ticks()}
	bars := 0
	for _, w := range workers {
		n := len(v.within(r.spans(w)))
		bars += n
		t.Condensed = n > maxLaneBars || bars > maxBars
		if t.Condensed {
			break
		}
	}
	for _, w := range workers {
		l := lane{Name: w.String()}
		if t.Condensed {
			l.Areas = v.areas(r.spans(w), min(maxColumns/len(workers), 200))
		} else {
			l.Bars = v.bars(w, r.spans(w))
		}
		for _, a := range slices.Backward(w.attempts) {
			at := r.offset(a.End)
			inWindow := at >= v.from && at <= v.to
			hasRoom := len(l.Faults) < maxBars/len(workers)
			if a.Phase() == record.Errored && inWindow && hasRoom {
				l.Faults = append(l.Faults, tick{coordinate(v.place(at)), fmt.Sprintf("attempt %d %s", a.N, a.Cause)})
			}
		}
		t.Lanes = append(t.Lanes, l)
	}
	return t
}

func (v window) place(at time.Duration) float64 {
	return laneWidth * min(max(float64(at-v.from)/float64(v.to-v.from), 0), 1)
}

func (v window) bars(w *worker, spans []span) (bars []bar) {
	for _, s := range v.within(spans) {
		from, to := math.Round(10*v.place(s.from))/10, math.Round(10*v.place(s.to))/10
		if from == to {
			continue
		}
		label := w.name(s.activity) + " " + duration(s.to-s.from)
		if s.round != none {
			label += fmt.Sprint(", round ", s.round)
		}
		if s.client != none && int(s.client) != w.Rank {
			label += fmt.Sprint(", client ", s.client)
		}
		bars = append(bars, bar{s.activity, coordinate(from), coordinate(to - from), label})
	}
	return bars
}

// areas stack each activity's share of n columns. Each area reaches down to the lane's floor, and
// is painted over the one before.
func (v window) areas(spans []span, n int) (areas []area) {
	columns, step := v.condense(spans, n), v.step(n)
	for _, a := range []activity{waiting, queued, booting, unreported, transferring, scoring, working} {
		var path strings.Builder
		height, shows := 0.0, false
		for i := range columns {
			h := math.Round(laneHeight * float64(columns[i].sum()) / float64(step))
			if h != height {
				fmt.Fprintf(&path, "H%.0fV%.0f", laneWidth*float64(i)/float64(n), laneHeight-h)
			}
			height, shows = h, shows || columns[i][a] > 0
			columns[i][a] = 0
		}
		if shows {
			areas = append(areas, area{a, fmt.Sprintf("M0 %[1]g%[2]sH%[3]gV%[1]gZ", laneHeight, path.String(), laneWidth)})
		}
	}
	return areas
}

// ticks mark round times since submit.
func (v window) ticks() (ticks []tick) {
	const ms, s, m, h = time.Millisecond, time.Second, time.Minute, time.Hour
	steps := []time.Duration{10 * ms, 50 * ms, 100 * ms, 200 * ms, 500 * ms, s, 2 * s, 5 * s, 10 * s, 30 * s, m, 2 * m, 5 * m, 10 * m, 30 * m, h, 2 * h, 6 * h, 12 * h, 24 * h}
	rough := (v.to - v.from) / 8
	step := rough.Truncate(24*h) + 24*h
	if i := slices.IndexFunc(steps, func(step time.Duration) bool { return step >= rough }); i >= 0 {
		step = steps[i]
	}
	// A close-up counts from its own start.
	for at := time.Duration(0); at < (v.to-v.from)/25*24; at += step {
		ticks = append(ticks, tick{coordinate(v.place(v.from+at) / laneWidth * 100), duration(at)})
	}
	return ticks
}
