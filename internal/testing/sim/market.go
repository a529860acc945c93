package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/backend/rental/offer"
	"github.com/fedsub/fedsub/internal/backend/rental/vastai"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/vast"
)

const (
	marketSize = 12
	imageGB    = 10
)

// market is a vast.ai with a meter.
type market struct {
	w         *world
	rentals   []*rental
	downUntil time.Duration
}

type rental struct {
	*box
	id, name string
	run      *run
	worker   record.WorkerID
	offer    vast.Offer
	diskGB   float64

	// These are never until they happen. It bills for its disk from created to destroyed, and for
	// its GPU from started to halted.
	created, started, halted, destroyed time.Duration
	// promised is when its first lease ends, and lease when it destroys itself once it runs.
	promised, lease time.Duration
	// traffic is what the models that it was sent have cost.
	traffic float64
	// overlooked means that fedsub was misled about it, so that it could not know of it.
	overlooked bool
}

func offerFor(id int64) vast.Offer {
	return vast.Offer{
		ID: vast.OfferID(id), Machine: vast.MachineID(id), GPUs: 1, GPUName: "RTX 4090",
		Prices: vast.Prices{GPU: 0.5 + float64(id)/50, Disk: 0.0002, Down: 0.0005},
	}
}

// bill is what the rental has cost. idle is the part that no budget covers: the disk of one that
// does not run, and so cannot destroy itself, after its lease.
func (r *rental) bill(now time.Duration) (total, idle float64) {
	end, disk := min(now, r.destroyed), r.offer.Disk*r.diskGB
	total = disk*(end-r.created).Hours() + r.traffic
	if r.started < end {
		total += r.offer.GPU*(min(end, r.halted)-r.started).Hours() + imageGB*r.offer.Down
	}
	return total, disk * max(end-r.promised, 0).Hours()
}

func (m *market) find(id string) *rental {
	if n, err := strconv.Atoi(id); err == nil && n >= 1 && n <= len(m.rentals) {
		return m.rentals[n-1]
	}
	return nil
}

func (m *market) existing() []*rental {
	return slices.DeleteFunc(slices.Clone(m.rentals), func(r *rental) bool { return r.destroyed != never })
}

func (m *market) create(r *store.Run, job record.Job, term time.Duration, overlooked bool) *rental {
	w := m.w
	made := &rental{
		box: &box{}, id: strconv.Itoa(len(m.rentals) + 1), name: r.Home.JobName(r.ID, job.N), run: w.runOf(r), worker: job.Workers()[0],
		offer: offerFor(job.Remote.Offer), diskGB: r.Burst().DiskGB, overlooked: overlooked,
		created: w.now, started: never, halted: never, destroyed: never, promised: w.now + term,
	}
	w.logf("vast creates %s as %s", made.name, made.id)
	w.requested(made.name)
	w.rented(made)
	m.rentals = append(m.rentals, made)
	made.unfit = w.mishap(w.weather.badMachines)
	switch {
	case w.mishap(w.weather.badMachines):
		w.logf("FAULT rental %s will never boot", made.id)
		if w.chance(0.5) {
			w.after(w.between(0, time.Minute), func() { m.halt(made) })
		}
	default:
		w.after(w.between(10*time.Second, 2*time.Minute), func() {
			if made.halted == never {
				made.up, made.started, made.lease = true, w.now, w.now+term
				m.watchdog(made)
			}
		})
	}
	return made
}

func (m *market) watchdog(r *rental) {
	switch {
	case r.halted != never:
	case r.lease > m.w.now:
		m.w.after(r.lease-m.w.now, func() { m.watchdog(r) })
	default:
		m.w.logf("rental %s destroys itself", r.id)
		m.destroy(r)
	}
}

func (m *market) halt(r *rental) {
	r.halted = min(r.halted, m.w.now)
	m.w.powerOff(r.box)
}

func (m *market) destroy(r *rental) {
	m.halt(r)
	r.destroyed = min(r.destroyed, m.w.now)
}

// vastClient is the market as a backend.Backend and backend.Market of one process.
type vastClient struct {
	*market
	ferries
}

var errGateway = errors.New("502 bad gateway")

func (v vastClient) call(risk float64, do func()) error {
	v.p.brink(risk)
	v.p.pause(v.w.between(100*time.Millisecond, 2*time.Second))
	if v.w.now < v.downUntil {
		return errGateway
	}
	do()
	v.p.brink(risk)
	return nil
}

func (v vastClient) taken(id int64) bool {
	return slices.ContainsFunc(v.existing(), func(r *rental) bool { return int64(r.offer.ID) == id })
}

func (v vastClient) Submit(_ context.Context, r *store.Run, job *record.Job) (id string, err error) {
	w, term := v.w, job.Term(v.w.config)
	callErr := v.call(40, func() {
		// A requester that stood still between its last look at the clock and the request was given up on.
		late := epoch.Add(w.now).Sub(job.Created) > record.SubmitTimeout
		switch {
		case v.taken(job.Remote.Offer) || w.chance(w.weather.takenOffers):
			err = fmt.Errorf("offer %d: %w", job.Remote.Offer, backend.ErrTaken)
		case w.mishap(w.weather.badMachines / 4):
			made := v.create(r, *job, term, late)
			v.halt(made)
			id, err = made.id, errors.New("refused, yet made")
		case w.mishap(w.weather.unclear):
			w.logf("FAULT the create of job %d gets no answer", job.N)
			if record := *job; w.chance(w.weather.arrives) {
				w.after(w.between(0, 20*time.Second), func() { v.create(r, record, term, late) })
			}
			err = errGateway
		default:
			id = v.create(r, *job, term, late).id
		}
	})
	return id, errors.Join(err, callErr)
}

func (v vastClient) Cancel(_ context.Context, _ *store.Run, job *record.Job) error {
	return v.call(10, func() {
		if r := v.find(job.ID); r != nil {
			v.w.logf("%s destroys rental %s", v.p, r.id)
			v.destroy(r)
		}
	})
}

func (v vastClient) List(context.Context, backend.Query) (seen []listing.Seen, err error) {
	err = v.call(1, func() {
		if v.w.mishap(v.w.weather.emptyLists) {
			v.w.logf("FAULT vast lists nothing")
			v.w.weather.emptyLists = 0 // two in a row would be proof of absence
			return
		}
		for _, r := range v.existing() {
			s := listing.Seen{ID: r.id, Name: r.name, Stage: listing.Queued, Rate: r.offer.Cost(vast.Usage{DiskGB: r.diskGB})}
			if r.up {
				s.Stage, s.Endpoints = listing.Running, []record.Endpoint{{Host: "rental" + r.id, Port: 22}}
			} else if r.halted != never {
				s.Stage, s.Cause, s.Detail = listing.Ending, record.Lost, "is dead"
			}
			seen = append(seen, s)
		}
	})
	return seen, err
}

func (v vastClient) Search(_ context.Context, q offer.Query) ([]offer.Offer, error) {
	var offers []vast.Offer
	err := v.call(1, func() {
		for id := int64(1); len(offers) < marketSize; id++ {
			if !v.taken(id) && !slices.Contains(q.Avoid, id) {
				offers = append(offers, offerFor(id))
			}
		}
	})
	return vastai.Offers(vastai.Rank(offers, q.Usage)), err
}
