package view

import (
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/record"
)

const (
	// maxPoints bounds the rounds that are remembered, and maxSeries the metrics.
	maxPoints = 500
	maxSeries = 64
	// recentRounds is how many rounds the estimate of the time left goes by.
	recentRounds = 15
)

// history is what the recent rounds' records come to.
type history struct {
	points  map[string][]point
	results map[int]map[string]float64 // by rank
	seconds []float64
	scored  map[string]bool
}

type point struct {
	round int
	value float64
}

func (h *history) add(entries []record.Entry) {
	if h.points == nil {
		h.points, h.results, h.scored = map[string][]point{}, map[int]map[string]float64{}, map[string]bool{}
	}
	for _, entry := range entries {
		round := entry.Round
		if round == nil || round.Round == 0 {
			continue
		}
		score := entry.Kind == "score"
		for name, value := range round.Metrics {
			h.plot(name, score, point{round.Round, value})
		}
		if !score {
			h.seconds = last(append(h.seconds, round.Seconds), recentRounds)
			for _, client := range round.Clients {
				h.results[client.Rank] = record.WithNaN(client.Metrics, client.NaN)
			}
		}
	}
}

// plot adds a point. An evaluation's metric replaces the workers' of the same name, as in Status.
func (h *history) plot(name string, score bool, p point) {
	points, known := h.points[name]
	noRoom := !known && len(h.points) >= maxSeries
	replaced := h.scored[name] && !score
	if noRoom || replaced {
		return
	}
	if score && !h.scored[name] {
		points, h.scored[name] = nil, true
	}
	for len(points) > 0 && points[len(points)-1].round >= p.round { // given up in a fallback
		points = points[:len(points)-1]
	}
	h.points[name] = last(append(points, p), maxPoints)
}

func (h *history) series() map[string][]float64 {
	series := map[string][]float64{}
	for name, points := range h.points {
		for _, p := range points {
			series[name] = append(series[name], p.value)
		}
	}
	return series
}

// secondsLeft goes by the median round, so that one that sat in a queue does not count. It is zero
// if there is nothing to go by.
func (h *history) secondsLeft(rounds int, open time.Duration) float64 {
	typical := h.typicalRound()
	return float64(rounds)*typical - min(max(open.Seconds(), 0), 0.9*typical)
}

// typicalRound is the median of the recent rounds' seconds, or zero.
func (h *history) typicalRound() float64 {
	if len(h.seconds) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(h.seconds))[(len(h.seconds)-1)/2]
}

func last[T any](values []T, n int) []T { return values[max(len(values)-n, 0):] }
