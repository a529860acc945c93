package rental

import (
	"time"

	"github.com/fedsub/fedsub/internal/backend/rental/money"
	"github.com/fedsub/fedsub/internal/store"
)

// Ban keeps all of a home's runs from renting a machine. Its field names are a promise.
type Ban struct {
	Machine int64     `json:"machine"`
	Until   time.Time `json:"until"`
	Reason  string    `json:"reason"`
}

// Bans lists those in force on a market, by machine.
func Bans(h *store.Home, market string) ([]Ban, error) {
	ledger, err := ReadLedger(h, market)
	if err != nil {
		return nil, err
	}
	bans, reasons := []Ban{}, ReadNotes(h, market).Reasons
	for _, machine := range ledger.Avoid(h.Now()) {
		bans = append(bans, Ban{Machine: machine, Until: ledger.BannedUntil(machine), Reason: reasons[machine]})
	}
	return bans, nil
}

// Forgive ends every ban on a market, and returns how many there were.
func Forgive(h *store.Home, market string) (forgiven int, err error) {
	bans, err := Bans(h, market)
	if len(bans) == 0 {
		return 0, err // there may be no ledger to change
	}
	_, err = LedgerCell(h, market).Update(func(ledger *money.Ledger) error {
		ledger.Bad = nil
		return nil
	})
	return len(bans), err
}
