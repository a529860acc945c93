package report

import (
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/fedsub/fedsub/internal/backend/rental/money"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round/closing"
	"github.com/fedsub/fedsub/internal/show/view"
)

// card is one of the figures at the top of a run's page.
type card struct{ Label, Value, Note string }

func (r *Report) cards(all totals) []card {
	elapsed := card{"Elapsed", duration(r.offset(r.Until)), "since submit"}
	return slices.Concat(r.roundCards(), r.bestModelCard(), r.privacyCard(), r.goodputCards(), []card{elapsed, r.workersCard(), r.gpuCard(all), r.costCard()})
}

func (r *Report) roundCards() []card {
	s := r.Status
	if s.Spec.Federate == nil {
		return nil
	}
	rounds := card{Label: "Rounds", Value: fmt.Sprintf("%d of %d", s.Round, s.Rounds)}
	var times []float64
	for _, round := range r.trained() {
		times = append(times, round.busy)
	}
	if len(times) > 0 {
		rounds.Note = "median " + duration(seconds(median(times)))
	}
	if s.SecondsLeft <= 0 {
		return []card{rounds}
	}
	const longest = 9e9 // seconds, which is about what a time.Duration holds
	left := max(seconds(min(s.SecondsLeft, longest)), time.Second)
	return []card{rounds, {"Time left", view.Span(left), "by the recent rounds"}}
}

// bestModelCard returns no card unless the run keeps a best model.
func (r *Report) bestModelCard() []card {
	federate := r.Status.Spec.Federate
	if federate == nil {
		return nil
	}
	best := closing.Best(r.facts.state.Rounds, federate)
	if best == nil {
		return nil
	}
	value, scored := best.Scores[federate.Keep.Metric]
	if !scored {
		value = best.Metrics[federate.Keep.Metric]
	}
	return []card{{"Best model", fmt.Sprint("round ", best.Round), brief(federate.Keep.Metric + " " + view.Number(value))}}
}

func (r *Report) privacyCard() []card {
	if r.Status.Epsilon == nil {
		return nil
	}
	rule := r.facts.run.Spec.Federate.Privacy
	return []card{{"Epsilon", fmt.Sprintf("%.4g", *r.Status.Epsilon), fmt.Sprintf("at delta %g; it does not cover this page", rule.Delta)}}
}

func (r *Report) goodputCards() (cards []card) {
	s := r.Status
	if s.Goodput != nil {
		note := "of the workers' time went into the model"
		if s.Dropped > 0 {
			note += "; " + view.Count(s.Dropped, "task") + " came too late"
		}
		cards = append(cards, card{"Goodput", fmt.Sprintf("%.0f%%", *s.Goodput*100), note})
	}
	if s.Sent+s.Received > 0 {
		note := fmt.Sprintf("%s sent, %s received", humanize.Bytes(uint64(s.Sent)), humanize.Bytes(uint64(s.Received)))
		cards = append(cards, card{"Moved", humanize.Bytes(uint64(s.Sent + s.Received)), note})
	}
	return cards
}

func (r *Report) workersCard() card {
	attempts, failed := 0, 0
	for _, w := range r.workers {
		for _, a := range w.attempts {
			attempts++
			if a.Phase() == record.Errored {
				failed++
			}
		}
	}
	return card{"Workers", fmt.Sprint(len(r.workers)), fmt.Sprintf("%s, %d failed", view.Count(attempts, "attempt"), failed)}
}

func (r *Report) gpuCard(all totals) card {
	use := card{Label: "GPU-hours", Value: view.Number(r.totalGPUHours())}
	if held := all.sum() - all[queued] - all[booting]; held > 0 && r.Status.Spec.Federate != nil {
		use.Note = fmt.Sprintf("%.0f%% of the time waiting", 100*float64(all[waiting])/float64(held))
	}
	return use
}

func (r *Report) costCard() card {
	s := r.Status
	cost := card{"Cost", money.Dollars(s.Cost), "no rentals"}
	if s.Budget > 0 {
		cost.Note = money.Dollars(s.Left) + " left of " + money.Dollars(s.Budget)
	}
	if s.Pretend {
		cost.Label = "Pretend cost"
	}
	if s.Rate > 0 {
		cost.Note += ", at " + money.Dollars(s.Rate) + " an hour"
	}
	return cost
}
