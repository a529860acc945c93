package record

import (
	"maps"
	"slices"
)

// Clone returns a state that can be changed without changing s. Journal entries, metrics and
// digests are shared, since nothing changes those once they are made.
func (s *State) Clone() *State {
	c := *s
	c.Groups = maps.Clone(s.Groups)
	for name, g := range s.Groups {
		c.Groups[name] = g.clone()
	}
	c.Jobs = cloneEach(s.Jobs, (*Job).clone)
	c.Wants = cloneEach(s.Wants, (*Want).clone)
	c.Notices = cloneEach(s.Notices, (*Notice).clone)
	c.Holds = maps.Clone(s.Holds)
	c.Troubles = maps.Clone(s.Troubles)
	c.Suspects = slices.Clone(s.Suspects)
	c.Outbox = slices.Clone(s.Outbox)
	if s.Rounds != nil {
		c.Rounds = s.Rounds.clone()
	}
	return &c
}

func cloneEach[T any](values []T, clone func(T) T) []T {
	clones := slices.Clone(values)
	for i, value := range values {
		clones[i] = clone(value)
	}
	return clones
}

func (g *Group) clone() *Group {
	c := *g
	c.FalseStarts = maps.Clone(g.FalseStarts)
	c.Resting = maps.Clone(g.Resting)
	c.Cancelled = slices.Clone(g.Cancelled)
	return &c
}

func (j *Job) clone() *Job {
	c := *j
	c.Parts = cloneEach(j.Parts, Part.clone)
	c.Peers = slices.Clone(j.Peers)
	c.Left = slices.Clone(j.Left)
	if j.Remote != nil {
		c.Remote = new(*j.Remote)
		c.Remote.Cards = slices.Clone(j.Remote.Cards)
		c.Remote.Endpoints = slices.Clone(j.Remote.Endpoints)
	}
	return &c
}

func (p Part) clone() Part {
	p.Ranks = slices.Clone(p.Ranks)
	p.Nodes = slices.Clone(p.Nodes)
	p.GPUs = slices.Clone(p.GPUs)
	return p
}

func (w *Want) clone() *Want {
	c := *w
	c.Parts = cloneEach(w.Parts, Part.clone)
	c.To = slices.Clone(w.To)
	c.Unfit = slices.Clone(w.Unfit)
	c.Suspect = slices.Clone(w.Suspect)
	return &c
}

func (n *Notice) clone() *Notice {
	c := *n
	c.Sent = slices.Clone(n.Sent)
	return &c
}

func (r *Rounds) clone() *Rounds {
	c := *r
	c.Taken = maps.Clone(r.Taken)
	c.Privacy = Privacy{slices.Clone(r.Privacy.Secret), slices.Clone(r.Privacy.Spent), r.Privacy.Epsilon, slices.Clone(r.Privacy.Repeats)}
	if r.Strategy.Rank != nil {
		c.Strategy.Rank = new(*r.Strategy.Rank)
	}
	c.Models = cloneEach(r.Models, func(m *Model) *Model {
		model := *m
		model.NextClients = slices.Clone(m.NextClients)
		return &model
	})
	return &c
}
