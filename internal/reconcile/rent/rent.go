// Package rent decides which workers to rent machines for, which offers to take, and for how long.
// It is pure. A search costs time and is rationed, so the decision has three steps, each of which can
// end it with a hold that says why nothing is rented: Next, Afford and Choose.
package rent

import (
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/fedsub/fedsub/internal/backend/kind"
	"github.com/fedsub/fedsub/internal/backend/rental/money"
	"github.com/fedsub/fedsub/internal/backend/rental/offer"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round/clients"
)

// spareOffers is how many taken offers one tick falls through. A provider allows an order every few seconds.
const spareOffers = 8

// Need is workers of one group that may be rented for.
type Need struct {
	// Workers has the highest rank first.
	Workers []record.WorkerID
	// Least is the fewest of them that are of any use.
	Least int
	// HostsTried means that the user's own machines have had their chance at these workers.
	HostsTried bool
}

// Next returns the need of the first want that may be rented for. It has no workers if there is none.
func Next(r *record.Run, s *record.State) Need {
	rental := clients.Place{Backend: kind.Rentals().Name}
	for _, want := range s.Wants {
		if want.Backend != record.Elsewhere {
			continue
		}
		need := Need{Least: want.Min, HostsTried: !want.Planned.IsZero()}
		for _, rank := range slices.Backward(want.Parts[0].Ranks) {
			if id := (record.WorkerID{Group: want.Group(), Rank: rank}); clients.WorkerFits(r, id, rental) {
				need.Workers = append(need.Workers, id)
			}
		}
		if len(need.Workers) > 0 {
			return need
		}
	}
	return Need{}
}

// Obstacle returns the hold for a need that its pins put out of reach, or the zero Hold.
func (n Need) Obstacle() record.Hold {
	if len(n.Workers) >= n.Least {
		return record.Hold{}
	}
	return record.Hold{Reason: fmt.Sprintf("nothing is rented, as a quorum needs %s and `pin` lets %d be rented", english.Plural(n.Least, "more worker", ""), len(n.Workers))}
}

// Funds is what a run may still spend on leases.
type Funds struct {
	Dollars float64
	// SetupGB must be paid for each rental, beside its image, before it is of any use.
	SetupGB float64
	// IfTooFew is the hold to set if they buy nothing.
	IfTooFew record.Hold
}

// Afford works out a run's funds.
func Afford(r *record.Run, l *money.Ledger, limits money.Limits, now time.Time) Funds {
	dollars, refusal := l.Left(r.Submission, limits, now)
	mayGetSomeBack := l.Spend(r, now).Open > 0 // a lease that ends early frees its rest
	return Funds{Dollars: dollars, IfTooFew: record.Hold{Reason: "nothing more is rented: " + refusal.Error(), Final: !mayGetSomeBack}}
}

// Choice is what to rent.
type Choice struct {
	// Workers each get the first of the Offers that is still to be had.
	Workers []record.WorkerID
	Offers  []offer.Offer
	// Lease is the first lease of each.
	Lease time.Duration
	// Hold says why there are no Workers.
	Hold record.Hold
}

// Choose rents for as many workers as the funds give half a lease each, but for none unless they do
// so for the least that are of use. offers has the cheapest first.
func Choose(need Need, offers []offer.Offer, funds Funds, fullLease time.Duration) Choice {
	if len(offers) < need.Least {
		found := english.Plural(len(offers), "matching offer", "")
		return Choice{Hold: record.Hold{Reason: fmt.Sprintf("%s has %s, and the run needs %d; `fedsub offers` shows them", kind.Rentals().Service, found, need.Least)}}
	}
	for count := min(len(need.Workers), len(offers)); count >= max(need.Least, 1); count-- {
		// The first leases share what is left, so that one rental does not take it all from the next.
		hours := affordableHours(offers[:count], funds)
		if hours >= fullLease.Hours()/2 {
			return Choice{
				Workers: need.Workers[:count],
				Offers:  offers[:min(len(offers), count+spareOffers)],
				Lease:   time.Duration(min(hours, fullLease.Hours()) * float64(time.Hour)),
			}
		}
	}
	return Choice{Hold: funds.IfTooFew}
}

func affordableHours(offers []offer.Offer, funds Funds) float64 {
	var setup, rate float64
	for _, o := range offers {
		setup += setupCost(o) + funds.SetupGB*o.DownCost
		rate += o.Rate
	}
	return (funds.Dollars - setup) / rate
}

func setupCost(o offer.Offer) float64 { return offer.ImageGB * o.DownCost }

// NewJob is the job that runs a worker on an offer.
func NewJob(id record.WorkerID, o offer.Offer) *record.Job {
	return &record.Job{
		Backend: kind.Rentals().Name,
		Parts:   []record.Part{{Group: id.Group, Ranks: []int{id.Rank}}},
		Remote:  &record.Remote{Offer: o.ID, Machine: o.Machine, Model: o.Model, Rate: o.Rate, Bid: o.Bid, DownCost: o.DownCost, UpCost: o.UpCost},
	}
}

// Reserve opens in l the account of a recorded job, with its first lease, and returns when that ends.
func Reserve(l *money.Ledger, r *record.Run, job *record.Job, o offer.Offer, lease time.Duration, limits money.Limits) (time.Time, error) {
	l.Forget(r.ID, job.N) // an earlier try at this change may have committed
	account := &money.Rental{Run: r.ID, Job: job.N, Submission: r.Submission, Rate: o.Rate}
	shortest := lease * 99 / 100 // rounding must not refuse what Choose allowed
	err := l.Reserve(account, setupCost(o), shortest, lease, limits, job.Created)
	return account.Until, err
}
