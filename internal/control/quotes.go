package control

import (
	"context"
	"errors"
	"math"
	"os"
	"time"

	"github.com/fedsub/fedsub/aggregate/weights"
	"github.com/fedsub/fedsub/internal/backend/rental"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/vast"
)

const (
	// imageGB is what a rental is assumed to download before it starts. vast does not say.
	imageGB = 10
	// assumedRound is the length of a round until the run has shown its own.
	assumedRound = 5 * time.Minute
	gigabyte     = 1e9
)

// Quote is an offer with what it would cost a run.
type Quote struct {
	vast.Offer
	// Rate is dollars an hour for GPUs and disk. Total adds the run's traffic.
	Rate  float64 `json:"rate"`
	Total float64 `json:"total"`
}

// Quotes searches for machines that could run one worker of a group, the cheapest for this run first.
func (c *Controller) Quotes(ctx context.Context, r *store.Run, s *record.State, group string) ([]Quote, error) {
	if c.Market == nil {
		return nil, errors.New(c.Absent[spec.Vast])
	}
	ledger, err := rental.ReadLedger(c.Home, c.MarketURL)
	if err != nil {
		return nil, err
	}
	burst, resources := r.Burst(), r.Spec.Group(group).Resources
	query := vast.Query{
		GPUs: max(resources.WholeGPUs(), 1), GPUNames: burst.GPU.Names, MinVRAMGB: burst.GPU.MinVRAMGB, MinCUDA: burst.GPU.MinCUDA,
		MinReliability: burst.MinReliability, MaxPrice: burst.MaxPrice, DiskGB: burst.DiskGB, Interruptible: burst.Interruptible,
		MinCPUs: float64(resources.CPUs), MinRAMGB: float64(resources.MemoryMiB) / 1024, Arch: "amd64",
	}
	for _, machine := range ledger.Avoid(c.Home.Now()) {
		query.Avoid = append(query.Avoid, vast.MachineID(machine))
	}
	offers, err := c.Market.Search(ctx, query)
	usage := usageOf(r, s, group)
	var quotes []Quote
	for _, offer := range vast.Rank(offers, usage) {
		quotes = append(quotes, Quote{offer, offer.Cost(vast.Usage{DiskGB: burst.DiskGB}), offer.Cost(usage)})
	}
	return quotes, err
}

// Estimate is Quotes for a run that has not been submitted.
func (c *Controller) Estimate(ctx context.Context, r *store.Run) ([]Quote, error) {
	s, group := c.unborn(r).state, r.Spec.Groups[len(r.Spec.Groups)-1].Name
	if f := r.Spec.Federate; f != nil {
		group = f.Group
		if info, err := os.Stat(f.Init.File); err == nil {
			s.Rounds.Models = []*record.Model{{Digest: weights.Digest{Size: info.Size()}}}
		}
	}
	return c.Quotes(ctx, r, s, group)
}

// usageOf estimates what one worker asks of a rental: a model down and an update up in each round.
func usageOf(r *store.Run, s *record.State, group string) vast.Usage {
	usage := vast.Usage{DiskGB: r.Burst().DiskGB, SetupGB: imageGB}
	if s.Rounds == nil || s.Rounds.Newest() == nil || r.Batch(group) {
		return usage
	}
	length := assumedRound
	if s.Rounds.Seconds > 0 {
		length = time.Duration(max(s.Rounds.Seconds, 1) * float64(time.Second))
	}
	perHour := float64(s.Rounds.Newest().Digest.Size) / gigabyte / length.Hours()
	usage.DownGBPerHour, usage.UpGBPerHour = perHour, perHour
	usage.Hours = math.Max(float64(s.Rounds.Target-s.Rounds.Committed())*length.Hours(), 0.25)
	return usage
}
