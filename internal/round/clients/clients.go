// Package clients decides which clients a round has, where each may be trained, and how many make
// a quorum. It is pure.
package clients

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

// Count is the number of data shards.
func Count(s *spec.Spec) int {
	if Pooled(s) {
		return s.Federate.Clients
	}
	return s.Group(s.Federate.Group).Count
}

// Pooled reports whether any worker may train any client. Otherwise a rank trains its namesake.
func Pooled(s *spec.Spec) bool { return s.Federate.Clients > 0 }

// AreTaken reports whether workers must take a round's clients one by one, so that no two train the
// same. That is so where clients are pooled, and for round 0, which any rank may do.
func AreTaken(s *spec.Spec, round int) bool { return Pooled(s) || round == 0 }

// draw is a hash and not a generator, so that it stays the same in every version of Go.
func draw(seed int64, purpose byte, round, client int) uint64 {
	buf := binary.LittleEndian.AppendUint64([]byte{purpose}, uint64(seed))
	buf = binary.LittleEndian.AppendUint64(buf, uint64(round))
	return xxh3.Hash(binary.LittleEndian.AppendUint64(buf, uint64(client)))
}

// Seed is a client's FEDSUB_SEED in a round. It has 31 bits, which every library accepts.
func Seed(s *spec.Spec, round, client int) int64 {
	return int64(draw(s.Federate.Seed, 's', round, client) >> 33)
}

// Selected lists, in ascending order, the clients that federate.seed draws for a round. Round 0 has
// the one that makes the first model.
func Selected(s *spec.Spec, round int) []int {
	if round == 0 {
		return []int{0}
	}
	return drawShare(s, s.Federate.Fraction, 'c', round)
}

// OfOpenRound lists the open round's clients in ascending order. A strategy's program may have chosen them.
// In a private run there may be none.
func OfOpenRound(s *spec.Spec, rounds *record.Rounds) []int {
	if newest := rounds.Newest(); newest != nil && len(newest.NextClients) > 0 {
		return newest.NextClients
	}
	if s.Federate.Privacy != nil && rounds.Open() > 0 {
		return rounds.Privacy.Secret.Draw(rounds.Open(), Count(s), s.Federate.Fraction)
	}
	return Selected(s, rounds.Open())
}

// NoneIsDrawn reports an open round with no client, which only a private run can have.
func NoneIsDrawn(s *spec.Spec, rounds *record.Rounds) bool {
	return s.Federate.Privacy != nil && len(OfOpenRound(s, rounds)) == 0
}

// Scoring lists the clients that score a round's model, in ascending order.
func Scoring(s *spec.Spec, round int) []int {
	return drawShare(s, s.Federate.Evaluate.Clients, 'e', round)
}

func drawShare(s *spec.Spec, share float64, purpose byte, round int) []int {
	all := make([]int, Count(s))
	for i := range all {
		all[i] = i
	}
	n := max(1, int(math.Round(share*float64(len(all)))))
	if n >= len(all) {
		return all
	}
	for i := range n {
		j := i + int(draw(s.Federate.Seed, purpose, round, i)%uint64(len(all)-i))
		all[i], all[j] = all[j], all[i]
	}
	slices.Sort(all[:n])
	return all[:n]
}

// AsyncSeed is the FEDSUB_SEED of a rank's nth task with async, where a client may train one model several times.
func AsyncSeed(s *spec.Spec, rank, n int) int64 {
	return int64(draw(s.Federate.Seed, 'a', n, rank) >> 33)
}

// DrawOne picks the client of a rank's nth task with async.
func DrawOne(s *spec.Spec, among []int, rank, n int) int {
	return among[draw(s.Federate.Seed, 'o', n, rank)%uint64(len(among))]
}

// Quorum is the fewest clients with whose updates a round of that many may close.
func Quorum(s *spec.Spec, selected int) int {
	if s.Federate.Async != nil {
		return 1
	}
	if q := s.Federate.Quorum; q > 0 {
		return min(q, selected)
	}
	return selected
}

// Place is where a worker runs.
type Place struct {
	Backend string
	Host    string // the name of one of the user's own machines
}

// Anywhere is the place of a worker that has yet to be put somewhere.
var Anywhere Place

// PlaceOf is where an attempt runs.
func PlaceOf(a *record.Attempt) Place {
	if a.Kind().NamedHosts {
		return Place{a.Backend, a.Host}
	}
	return Place{Backend: a.Backend}
}

// Allowed reports whether a client's data may be trained on in a place.
func Allowed(s *spec.Spec, client int, p Place) bool {
	return p == Anywhere || s.Federate.Allows(client, p.Backend, p.Host)
}

// WorkerPinned reports a trainer whose own client has a pin.
func WorkerPinned(r *record.Run, id record.WorkerID) bool {
	return r.Trains(id.Group) && !Pooled(&r.Spec) && r.Spec.Federate.Pinned(id.Rank)
}

// WorkerFits reports whether a worker of any group would be of use in a place. Only trainers have pins.
func WorkerFits(r *record.Run, id record.WorkerID, p Place) bool {
	return !r.Trains(id.Group) || Fits(&r.Spec, id.Rank, p)
}

// Fits reports whether a worker of the federated group would be of any use in a place.
func Fits(s *spec.Spec, rank int, p Place) bool {
	if !Pooled(s) {
		return Allowed(s, rank, p)
	}
	for client := range Count(s) {
		if Allowed(s, client, p) {
			return true
		}
	}
	return false
}

// Crew is a set of ranks and their places.
type Crew map[int]Place

// Quorate reports whether a crew alone could bring the open round to its quorum. Once training is
// over, that is the scoring of the last models.
func Quorate(s *spec.Spec, rounds *record.Rounds, crew Crew) bool {
	var selected []int
	switch {
	case rounds.Open() == 0:
		selected = Selected(s, 1)
	case rounds.Complete() && s.Federate.ClientsEvaluate():
		selected = Scoring(s, rounds.Committed())
	default:
		selected = OfOpenRound(s, rounds)
	}
	able := 0
	for _, client := range selected {
		if crew.trains(s, client) {
			able++
		}
	}
	return able >= Quorum(s, len(selected))
}

func (crew Crew) trains(s *spec.Spec, client int) bool {
	if !Pooled(s) {
		_, ok := crew[client]
		return ok
	}
	for _, place := range crew {
		if Allowed(s, client, place) {
			return true
		}
	}
	return false
}

// Needed is the fewest workers with which every round can reach its quorum.
func Needed(s *spec.Spec) int {
	if Pooled(s) {
		return 1
	}
	selected := len(Selected(s, 1))
	return Count(s) - selected + Quorum(s, selected)
}
