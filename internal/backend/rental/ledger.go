package rental

import (
	"errors"
	"io/fs"
	"slices"

	"github.com/fedsub/fedsub/internal/backend/rental/money"
	"github.com/fedsub/fedsub/internal/store"
)

// LedgerCell is the home's ledger for a market.
func LedgerCell(h *store.Home, market string) store.Cell[money.Ledger] {
	return store.NewCell[money.Ledger](h.System, h.Path(store.MarketFile("money", market)))
}

// ReadLedger returns a market's ledger, which is empty if nothing was ever rented there.
func ReadLedger(h *store.Home, market string) (*money.Ledger, error) {
	// The home is listed first, as asking for a missing name can hide it for a while.
	names, err := h.FS.List(h.Dir)
	if !slices.Contains(names, store.MarketFile("money", market)) {
		if errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
		return &money.Ledger{}, err
	}
	v, err := LedgerCell(h, market).Read()
	return v.Value, err
}
