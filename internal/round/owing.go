package round

import (
	"slices"

	"github.com/fedsub/fedsub/internal/backend/kind"
	"github.com/fedsub/fedsub/internal/round/clients"
)

// IdleRanks has the ranks that would find no client to train if they started on a rental now.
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
