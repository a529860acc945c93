package rent

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/backend/rental/money"
	"github.com/fedsub/fedsub/internal/backend/rental/offer"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

var now = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

// wanting is a federated run whose three workers are wanted elsewhere, and have been offered to hosts.
func wanting(t *testing.T, pin string) (*record.Run, *record.State) {
	yaml := "{command: work, count: 3, resources: {gpus: 2}, burst: {budget: 9, disk: 20G}, federate: {rounds: 60" + pin + "}}"
	specs, err := spec.Parse("job.yaml", []byte(yaml), "/", spec.Options{})
	if err != nil {
		t.Fatal(err)
	}
	parts := []record.Part{{Group: "main", Ranks: []int{0, 1, 2}}}
	return &record.Run{ID: "run", Submission: "run", Spec: specs[0], Notify: true}, &record.State{
		Groups: map[string]*record.Group{"main": {}}, Rounds: &record.Rounds{Target: 60},
		Wants: []*record.Want{{Backend: spec.Slurm, Parts: parts}, {Backend: record.Elsewhere, Parts: parts, Min: 3, Planned: now}},
	}
}

func TestPinsCanPutAQuorumOutOfReach(t *testing.T) {
	if need := Next(wanting(t, "")); fmt.Sprint(need.Workers) != "[main.2 main.1 main.0]" || need.Obstacle().Reason != "" {
		t.Errorf("%+v", need)
	}
	need := Next(wanting(t, ", pin: {1: [slurm]}"))
	if got := need.Obstacle().Reason; got != "nothing is rented, as a quorum needs 3 more workers and `pin` lets 2 be rented" {
		t.Error(got)
	}
}

func TestChoose(t *testing.T) {
	for name, c := range map[string]struct {
		least, offers int
		dollars       float64
		want          string
	}{
		"plenty":                       {1, 20, 100, "3 workers, 11 offers, 30m0s"},
		"first leases share the rest":  {1, 20, 1.3, "3 workers, 11 offers, 20m0s"},
		"fewer rather than too short":  {1, 20, 0.8, "2 workers, 10 offers, 18m0s"},
		"but not fewer than a quorum":  {3, 20, 0.8, "no money"},
		"few offers":                   {1, 2, 100, "2 workers, 2 offers, 30m0s"},
		"too few offers for a quorum":  {3, 1, 100, "vast.ai has 1 matching offer, and the run needs 3; `fedsub offers` shows them"},
		"the image alone costs it all": {1, 20, 0.1, "no money"},
	} {
		offers := slices.Repeat([]offer.Offer{{Rate: 1, DownCost: 0.01}}, c.offers)
		funds := Funds{Dollars: c.dollars, IfTooFew: record.Hold{Reason: "no money"}}
		choice := Choose(Need{Workers: make([]record.WorkerID, 3), Least: c.least}, offers, funds, 30*time.Minute)
		got := cmp.Or(choice.Hold.Reason, fmt.Sprintf("%d workers, %d offers, %s", len(choice.Workers), len(choice.Offers), choice.Lease.Round(time.Second)))
		if got != c.want {
			t.Errorf("%s: %s", name, got)
		}
	}
}

func TestMoneyIsFinalOnlyWhenNoLeaseHoldsAny(t *testing.T) {
	r, _ := wanting(t, "")
	l, limits, o := &money.Ledger{}, money.Limits{Budget: 0.7}, offer.Offer{ID: 4, Rate: 1, DownCost: 0.01}
	job := NewJob(record.WorkerID{Group: "main"}, o)
	job.Created = now
	for range 2 { // a change to a cell may run again
		if until, err := Reserve(l, r, job, o, 30*time.Minute, limits); err != nil || until.Sub(now) != 30*time.Minute {
			t.Fatal(until, err)
		}
	}
	if funds := Afford(r, l, limits, now); math.Abs(funds.Dollars-0.1) > 1e-9 || funds.IfTooFew.Final {
		t.Errorf("with an open lease: %+v", funds)
	}
	job.N++
	if _, err := Reserve(l, r, job, o, 30*time.Minute, limits); !errors.Is(err, money.ErrSpent) {
		t.Errorf("a second lease: %v", err)
	}
	l.Rentals[0].Close(now.Add(time.Hour))
	if funds := Afford(r, l, limits, now); !funds.IfTooFew.Final {
		t.Errorf("with none: %+v", funds)
	}
}

func TestAQueryCountsTheModelsTraffic(t *testing.T) {
	r, s := wanting(t, "")
	if got := Query(r, s, "main", TrafficOf(r, "main", ModelSize{}), []int64{7}); got.GPUs != 2 || got.Avoid[0] != 7 || got.Usage != (offer.Usage{DiskGB: 20, SetupGB: 10}) {
		t.Errorf("with no model: %+v", got)
	}
	s.Rounds.Seconds, s.Rounds.Models = 1800, []*record.Model{{Round: 50}}
	r.SyncBytes = map[string]int64{"main": 200e9}
	for compress, perHour := range map[string]float64{spec.CompressNone: 2, spec.CompressLossless: 1.6, spec.CompressInt4: 0.2578125} {
		r.Spec.Federate.Compress = compress
		got := Query(r, s, "main", TrafficOf(r, "main", ModelSize{Bytes: 1e9}), nil).Usage
		if math.Abs(got.UpGBPerHour-perHour) > 1e-6 || got.DownGBPerHour != got.UpGBPerHour || got.SetupGB != 211 || got.Hours != 5 {
			t.Errorf("with a model and %s: %+v", compress, got)
		}
	}
}

func TestWhenASearchBegins(t *testing.T) {
	config := spec.DefaultConfig()
	for name, c := range map[string]struct {
		change func(*record.Run, *record.State)
		begins bool
	}{
		"hosts had no room":    {func(*record.Run, *record.State) {}, true},
		"hosts were not tried": {func(_ *record.Run, s *record.State) { s.Wants[1].Planned = time.Time{} }, false},
		"nothing is wanted":    {func(_ *record.Run, s *record.State) { s.Wants = s.Wants[:1] }, false},
		"the provider is down": {func(_ *record.Run, s *record.State) { s.Trouble(now, "vast.ai", "down") }, false},
		"another tick has":     {func(r *record.Run, s *record.State) { BeginSearch(r, s, config, now) }, false},
	} {
		r, s := wanting(t, "")
		c.change(r, s)
		if BeginSearch(r, s, config, now) != c.begins {
			t.Errorf("%s: a search begins: %t", name, !c.begins)
		}
	}
}

func TestHowLongASearchHoldsOffTheNext(t *testing.T) {
	r, s := wanting(t, "")
	config := spec.DefaultConfig()
	allRefused := func() Setback { return AllRefused(s, errors.New("no"), config, now) }
	for i, step := range []struct {
		setback func() Setback
		want    time.Duration
	}{
		{allRefused, 150 * time.Second},
		{allRefused, 30 * time.Minute},
		{func() Setback { return Setback{Hold: record.Hold{Reason: "no offers"}} }, time.Minute},
		{allRefused, 150 * time.Second},
		{func() Setback { return Setback{Hold: record.Hold{Reason: "no money", Final: true}} }, time.Hour},
	} {
		EndSearch(r, s, step.setback(), config, now)
		if got := s.RentalHold().Until.Sub(now); got != step.want {
			t.Errorf("search %d: %s", i, got)
		}
	}
	if len(s.Notices) != 1 || s.Notices[0].Text != "run: no money" {
		t.Errorf("the notices are %+v", s.Notices)
	}
}

func TestARunThatFindsNothingSpendsUnderHalfOfADaysQuota(t *testing.T) {
	const quota = 20_000
	for _, workers := range []int{3, 500} {
		r, s := wanting(t, "")
		s.Wants[1].Parts = []record.Part{{Group: "main", Ranks: make([]int, workers)}}
		config, query, fetched := spec.DefaultConfig(), Query(r, s, "main", Traffic{}, nil), 0
		for at := now; at.Sub(now) < 24*time.Hour; at = s.RentalHold().Until {
			EndSearch(r, s, Fruitless(record.Hold{Reason: "too dear"}, query, config, at), config, at)
			fetched += query.Limit
		}
		if query.Limit < workers || fetched > quota/2 {
			t.Errorf("for %d workers it fetched %d offers at a time, and %d in a day", workers, query.Limit, fetched)
		}
	}
}

func TestAnOfferMustOutlastTheRun(t *testing.T) {
	const day = 24 * time.Hour
	r, s := wanting(t, "")
	s.Rounds.Models = []*record.Model{{}}
	for round, want := range map[time.Duration]time.Duration{time.Minute: day, time.Hour: 5 * day, day: 7 * day} {
		s.Rounds.Seconds = round.Seconds()
		if got := Query(r, s, "main", Traffic{}, nil).MinDuration; got != want {
			t.Errorf("for 60 rounds of %s: %s", round, got)
		}
	}
}
