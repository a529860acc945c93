package rent

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/backend/kind"
	"github.com/fedsub/fedsub/internal/backend/rental/offer"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

const (
	// assumedRound is the length of a round until the run has shown its own.
	assumedRound = 5 * time.Minute
	gigabyte     = 1e9

	// leastVRAMGB keeps out the old cards that are the cheapest of all, unless the spec says which GPUs it wants.
	leastVRAMGB = 8
	// On a slower link, pulling an image alone would take up most of boot_timeout.
	leastDownMbps, leastUpMbps = 100, 50
	// An offer must last twice as long as the run is expected to, within these bounds.
	shortestOffer, longestNeeded = 24 * time.Hour, 7 * 24 * time.Hour
	// A search fetches enough offers to rank them by more than their price, and never a large share of a day's quota.
	fewestOffers, mostOffers = 32, 2000
)

// Query describes the machines that could run one worker of a group. avoid lists those that failed lately.
func Query(r *record.Run, s *record.State, group string, traffic Traffic, avoid []int64) offer.Query {
	burst, resources := r.Burst(), r.Spec.Group(group).Resources
	workers := min(r.Spec.Group(group).Count, burst.MaxWorkers)
	for _, want := range s.Wants {
		if want.Backend == record.Elsewhere && want.Group() == group {
			resources = want.Parts[0].Resources(&r.Spec)
			workers = len(want.Parts[0].Ranks)
		}
	}
	avoid = slices.Clone(avoid)
	for _, suspect := range s.Suspects {
		avoid = append(avoid, suspect.Machine)
	}
	use := usage(r, s, group, traffic)
	expected := max(time.Duration(min(use.Hours, longestNeeded.Hours())*float64(time.Hour)), r.Spec.Group(group).Time.D())
	gpu, fit := gpusFor(burst)
	return offer.Query{
		GPUs: max(resources.WholeGPUs(), 1), GPU: gpu, Fit: fit,
		CPUs: float64(resources.CPUs), MemoryGB: float64(resources.MemoryMiB) / 1024,
		MinReliability: burst.MinReliability, MaxPrice: burst.MaxPrice, Interruptible: burst.Interruptible,
		MinDownMbps: leastDownMbps, MinUpMbps: leastUpMbps, MinDuration: min(max(2*expected, shortestOffer), longestNeeded), DirectPort: true,
		Countries: burst.Countries, Datacenter: burst.Datacenter,
		Limit: min(max(workers+spareOffers, fewestOffers), mostOffers), Avoid: avoid, Usage: use,
	}
}

// gpusFor adds to the spec's filter what its image needs, and defaults where it names no models.
func gpusFor(burst *spec.Burst) (spec.BurstGPU, offer.Fit) {
	gpu, fit := burst.GPU, offer.FitOf(burst.Image)
	if len(gpu.Names) == 0 {
		gpu.MinVRAMGB = cmp.Or(gpu.MinVRAMGB, leastVRAMGB)
		fit.Vendor = cmp.Or(fit.Vendor, offer.NVIDIA) // which is what pip installs torch for
	}
	return gpu, fit
}

// usage estimates what one worker asks of a rental.
func usage(r *record.Run, s *record.State, group string, traffic Traffic) offer.Usage {
	u := offer.Usage{DiskGB: r.Burst().DiskGB, SetupGB: offer.ImageGB + traffic.SetupGB()}
	if r.Batch(group) || s.Rounds.Newest() == nil && traffic.FirstModel == 0 {
		return u
	}
	round := assumedRound
	if s.Rounds.Seconds > 0 {
		round = time.Duration(max(s.Rounds.Seconds, 1) * float64(time.Second))
	}
	u.DownGBPerHour = float64(traffic.Down) / gigabyte / round.Hours()
	u.UpGBPerHour = float64(traffic.Up) / gigabyte / round.Hours()
	roundsLeft := s.Rounds.Target - s.Rounds.Committed()
	u.Hours = max(float64(roundsLeft)*round.Hours(), 0.25)
	return u
}

// searchPause is the least time between two searches for one run.
func searchPause(config spec.Config) time.Duration {
	return max(2*kind.Rentals().PollInterval(config), time.Second)
}

// BeginSearch reports whether a run should search now, and if so sets a hold in s. That keeps other
// ticks from searching too, and this run from searching again too soon.
func BeginSearch(r *record.Run, s *record.State, config spec.Config, now time.Time) bool {
	rentals, need := kind.Rentals(), Next(r, s)
	_, onHold := s.Holds[rentals.Name]
	unreachable := s.Troubles[rentals.Service] != ""
	if onHold || unreachable || !need.HostsTried {
		return false
	}
	if s.Holds == nil {
		s.Holds = map[string]record.Hold{}
	}
	s.Holds[rentals.Name] = record.Hold{Until: now.Add(searchPause(config)), Reason: cmp.Or(s.Searched, "it is looking for a rental")}
	return true
}

// ProlongSearch renews the hold of a search whose offers are still being rented. That takes minutes for
// many workers, in which other ticks would search too, and compete for the provider's few orders a minute.
func ProlongSearch(s *record.State, config spec.Config, now time.Time) {
	rentals := kind.Rentals().Name
	if hold, held := s.Holds[rentals]; held {
		hold.Until = record.Latest(hold.Until, now.Add(searchPause(config)))
		s.Holds[rentals] = hold
	}
}

// Setback is why a search left workers without a rental. It is zero if it did not.
type Setback struct {
	record.Hold
	OffersRefused bool
}

// EndSearch records a setback in s, with a hold that lasts until the run may search again.
func EndSearch(r *record.Run, s *record.State, setback Setback, config spec.Config, now time.Time) {
	hold := setback.Hold
	hold.Until = record.Latest(hold.Until, now.Add(searchPause(config)))
	if hold.Final {
		hold = record.FinalHold(now, hold.Reason)
	}
	s.Pause(now, kind.Rentals().Name, hold)
	s.NoteSearch(hold.Reason, setback.OffersRefused)
	if hold.Final && r.Notify {
		s.Tell(now, "budget", "%s: %s", r.ID, hold.Reason)
	}
}

// Fruitless is the setback of a search, begun at that time, that led to no rental. The more offers it asked
// for, the longer the next one waits, so that a run which keeps looking spends under half of a day's quota.
func Fruitless(hold record.Hold, q offer.Query, config spec.Config, began time.Time) Setback {
	const offersPerPoll = 3
	hold.Until = began.Add(time.Duration(q.Limit) * kind.Rentals().PollInterval(config) / offersPerPoll)
	return Setback{Hold: hold}
}

// Rationed is the setback of a search that must wait for its share of the day's quota.
func Rationed(until time.Time) Setback {
	return Setback{Hold: record.Hold{Until: until, Reason: "it waits its turn to search, as " + kind.Rentals().Service + " has a daily quota"}}
}

// AllRefused is the setback of a search, begun at that time, whose best offers were all refused.
func AllRefused(s *record.State, lastRefusal error, config spec.Config, began time.Time) Setback {
	rentals := kind.Rentals()
	// Twice in a row, the order is more likely at fault than the offers, and searches are rationed.
	polls := time.Duration(5)
	if s.OffersWereRefused() {
		polls = 60
	}
	reason := fmt.Sprintf("the best offers on %s were all refused: %v", rentals.Service, lastRefusal)
	return Setback{Hold: record.Hold{Until: began.Add(polls * rentals.PollInterval(config)), Reason: reason}, OffersRefused: true}
}
