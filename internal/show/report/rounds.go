package report

import (
	"maps"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/record"
)

// commit is one closing of a round. A round has several if the run fell back to an earlier model.
type commit struct {
	// The record lacks its Clients, which are nearly all of a journal. Report.eachRound reads them again.
	record.RoundRecord
	// entry and scoreEntry are the numbers of the journal's entries. The second is 0 without an evaluation.
	entry, scoreEntry int

	closed  time.Time
	updates int
	// busy is the seconds from the first task's start, which leave out the queue before a first round.
	busy      float64
	scores    map[string]float64
	nanScores []string
	// ranges and scoreRanges span the clients' own values of each metric.
	ranges, scoreRanges []valueRange
	// superseded means that its model was given up.
	superseded bool
}

type valueRange struct {
	name      string
	low, high float64
}

func newCommit(entry *record.Entry) *commit {
	parts := entry.Round.Clients
	c := &commit{RoundRecord: *entry.Round, entry: entry.N, closed: entry.Time, updates: len(parts), busy: entry.Round.Seconds, ranges: rangesOf(parts)}
	c.Clients = nil
	if len(parts) > 0 {
		first := slices.MinFunc(parts, func(a, b record.Contribution) int { return a.Start.Compare(b.Start) })
		c.busy = max(min(c.Seconds, c.closed.Sub(first.Start).Seconds()), 0)
	}
	return c
}

func rangesOf(parts []record.Contribution) (ranges []valueRange) {
	places := map[string]int{}
	for _, part := range parts {
		for name, value := range part.Metrics {
			i, known := places[name]
			if !known {
				places[name] = len(ranges)
				ranges = append(ranges, valueRange{name, value, value})
				continue
			}
			ranges[i].low, ranges[i].high = min(ranges[i].low, value), max(ranges[i].high, value)
		}
	}
	return slices.Clip(ranges)
}

// readJournal goes through the entries once, and keeps of each only what a report needs.
func (r *Report) readJournal() error {
	f := r.facts
	trainers := slices.DeleteFunc(slices.Clone(r.workers), func(w *worker) bool { return !f.run.Trains(w.Group) })
	var standing []*commit
	supersede := func(from int) {
		for len(standing) > 0 && standing[len(standing)-1].Round >= from {
			standing[len(standing)-1].superseded = true
			standing = standing[:len(standing)-1]
		}
	}
	byRound := map[int]*commit{}
	err := f.journal.Each(0, func(entry *record.Entry) error {
		r.Until = latest(r.Until, entry.Time)
		switch round := entry.Round; {
		case round == nil:
			r.noteEvent(entry)
		case entry.Kind == "round":
			supersede(round.Round)
			c := newCommit(entry)
			r.rounds, standing, byRound[c.Round] = append(r.rounds, c), append(standing, c), c
			owing := r.noteRound(trainers, round, entry.Time, false)
			if c.Round > 0 {
				notePace(trainers, round, owing)
				r.clients.add(c, false, round.Clients)
			}
		case entry.Kind == "score":
			r.noteScore(trainers, round)
			if c := byRound[round.Round]; c != nil {
				c.scoreEntry, c.scores, c.nanScores, c.scoreRanges = entry.N, round.Metrics, round.NaN, rangesOf(round.Clients)
				r.clients.add(c, true, round.Clients)
			}
		}
		return nil
	})
	rounds := f.state.Rounds
	if err != nil || rounds == nil {
		return err
	}
	supersede(rounds.Open())
	if !rounds.Complete() {
		r.noteRound(trainers, &record.RoundRecord{Round: rounds.Open(), Opened: rounds.Opened, Clients: f.open}, r.Until, true)
	}
	return nil
}

func (r *Report) noteEvent(entry *record.Entry) {
	r.allEvents++
	r.events = append(r.events, *entry)
	r.events = r.events[max(len(r.events)-maxEvents, 0):]
}

// trained leaves out round 0, which only makes the first model.
func (r *Report) trained() []*commit {
	return slices.DeleteFunc(slices.Clone(r.rounds), func(c *commit) bool { return c.Round == 0 })
}

// names lists the workers' metrics and the evaluation's.
func (r *Report) names() (metrics, scores []string) {
	m, s := map[string]float64{}, map[string]float64{}
	for _, c := range r.trained() {
		maps.Copy(m, record.WithNaN(c.Metrics, c.NaN))
		maps.Copy(s, record.WithNaN(c.scores, c.nanScores))
	}
	return slices.Sorted(maps.Keys(m)), slices.Sorted(maps.Keys(s))
}

// eachRound visits the trained rounds with their clients' parts in training and in evaluation.
func (r *Report) eachRound(visit func(c *commit, trained, scored []record.Contribution) error) error {
	defer r.facts.journal.Close()
	for _, c := range r.trained() {
		trained, err := r.contributions(c.entry)
		if err != nil {
			return err
		}
		scored, err := r.contributions(c.scoreEntry)
		if err != nil {
			return err
		}
		if err := visit(c, trained, scored); err != nil {
			return err
		}
	}
	return nil
}

func (r *Report) contributions(entryNumber int) ([]record.Contribution, error) {
	if entryNumber == 0 {
		return nil, nil
	}
	entry, err := r.facts.journal.Entry(entryNumber)
	if entry == nil || entry.Round == nil {
		return nil, err
	}
	return entry.Round.Clients, nil
}
