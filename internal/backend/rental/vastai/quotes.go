package vastai

import (
	"context"
	"fmt"

	"github.com/fedsub/fedsub/internal/backend/rental/offer"
	"github.com/fedsub/fedsub/vast"
)

// Quote is all that vast.ai says of an offer, with what it would cost a run. `fedsub offers --json` prints these.
type Quote struct {
	vast.Offer
	// Rate is dollars an hour for GPUs and disk. Total adds the run's traffic.
	Rate  float64 `json:"rate"`
	Total float64 `json:"total"`
	// Work adds to Total the rent for the time that the traffic takes. It is what an hour of work costs.
	Work float64 `json:"work"`
}

// Quotes is Search with every detail.
func (p Provider) Quotes(ctx context.Context, q offer.Query) ([]Quote, error) {
	query := vast.Query{
		GPUs: q.GPUs, GPUNames: q.GPU.Names, MinVRAMGB: q.GPU.MinVRAMGB, MinCUDA: max(q.GPU.MinCUDA, q.Fit.MinCUDA),
		MinReliability: q.MinReliability, MaxPrice: q.MaxPrice, DiskGB: q.Usage.DiskGB, Interruptible: q.Interruptible,
		MinCPUs: q.CPUs, MinRAMGB: q.MemoryGB, Arch: "amd64",
		Vendor: q.Fit.Vendor, MinCapability: q.Fit.MinCapability, MaxCapability: q.Fit.MaxCapability,
		MinDownMbps: q.MinDownMbps, MinUpMbps: q.MinUpMbps, MinDuration: q.MinDuration, DirectPort: q.DirectPort,
		Countries: q.Countries, Datacenter: q.Datacenter, Limit: q.Limit,
	}
	for _, machine := range q.Avoid {
		query.Avoid = append(query.Avoid, vast.MachineID(machine))
	}
	offers, err := p.Client.Search(ctx, query)
	return Rank(offers, q.Usage), err
}

// Rank prices offers for a usage, the cheapest first.
func Rank(offers []vast.Offer, usage offer.Usage) []Quote {
	var quotes []Quote
	for _, o := range vast.Rank(offers, vast.Usage(usage)) {
		quotes = append(quotes, Quote{
			Offer: o, Rate: o.Cost(vast.Usage{DiskGB: usage.DiskGB}), Total: o.Cost(vast.Usage(usage)), Work: o.CostWithWaits(vast.Usage(usage)),
		})
	}
	return quotes
}

// Search implements rental.Provider.
func (p Provider) Search(ctx context.Context, q offer.Query) ([]offer.Offer, error) {
	quotes, err := p.Quotes(ctx, q)
	return Offers(quotes), err
}

// Offers keeps of each quote what choosing a rental needs.
func Offers(quotes []Quote) []offer.Offer {
	var offers []offer.Offer
	for _, q := range quotes {
		offers = append(offers, offer.Offer{
			ID: int64(q.ID), Machine: int64(q.Machine), Model: fmt.Sprintf("%d x %s", q.GPUs, q.GPUName),
			Rate: q.Rate, Bid: q.Bid, DownCost: q.Down, UpCost: q.Up,
		})
	}
	return offers
}
