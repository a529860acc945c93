package round

import (
	"maps"
	"slices"

	"github.com/fedsub/fedsub/internal/backend/kind"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round/clients"
	"github.com/fedsub/fedsub/internal/store"
)

// IdleRanks has the ranks for which no source has a task.
func IdleRanks(r *store.Run, rounds *record.Rounds) (map[int]bool, error) {
	sources, err := Sources(r, rounds)
	if err != nil || len(sources) == 0 {
		return map[int]bool{}, err
	}
	idle := sources[0].IdleRanks()
	for _, source := range sources[1:] {
		alsoIdle := source.IdleRanks()
		maps.DeleteFunc(idle, func(rank int, _ bool) bool { return !alsoIdle[rank] })
	}
	// A round that has all its updates needs an agent for the strategy's program.
	if r.Spec.Federate.HasOwnStrategy() && len(sources[len(sources)-1].Owing()) == 0 {
		clear(idle)
	}
	return idle, nil
}

// IdleRanks implements Source.
func (in *Inbox) IdleRanks() map[int]bool {
	s, owing := &in.run.Spec, in.Owing()
	pooled := clients.AreTaken(s, in.Round)
	anyIsFree := pooled && len(in.freeClients(0, clients.Place{Backend: kind.Rentals().Name})) > 0
	idle := map[int]bool{}
	for rank := range s.Group(s.Federate.Group).Count {
		_, owesItsOwn := slices.BinarySearch(owing, rank)
		if pooled && !anyIsFree || !pooled && !owesItsOwn {
			idle[rank] = true
		}
	}
	return idle
}

// OwingRanks lists, ascending, the ranks whose updates the round waits for. It passes over a client that
// nobody has taken, and one whose take cannot be read.
func (in *Inbox) OwingRanks() (ranks []int) {
	if !clients.AreTaken(&in.run.Spec, in.Round) {
		return in.Owing()
	}
	for _, client := range in.Owing() {
		var t take
		if in.tries[client].taken && in.read(in.name(client, "take"), &t) == nil {
			ranks = append(ranks, t.Rank)
		}
	}
	slices.Sort(ranks)
	return slices.Compact(ranks)
}
