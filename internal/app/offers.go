package app

import (
	"context"

	"github.com/fedsub/fedsub/internal/backend/rental/vastai"
	"github.com/fedsub/fedsub/internal/store"
)

func (a *App) provider() vastai.Provider { return vastai.Provider{Client: a.Vast, URL: VastURL()} }

// Quotes lists the machines that a run would rent, the cheapest for that run first.
func (a *App) Quotes(ctx context.Context, r *store.Run) ([]vastai.Quote, error) {
	query, err := a.OfferQuery(r)
	if err != nil {
		return nil, err
	}
	return a.provider().Quotes(ctx, query)
}
