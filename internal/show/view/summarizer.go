package view

import (
	"fmt"

	"github.com/fedsub/fedsub/internal/backend/rental"
	"github.com/fedsub/fedsub/internal/backend/rental/money"
	"github.com/fedsub/fedsub/internal/store"
)

// Summarizer summarizes many runs, and reads each market's ledger only once.
type Summarizer struct {
	// Problems say which ledgers could not be read.
	Problems []error

	ledgers map[string]*money.Ledger
}

// Summarize leaves out the cost of a run whose ledger cannot be read.
func (s *Summarizer) Summarize(r *store.Run) (Summary, error) {
	if s.ledgers == nil {
		s.ledgers = map[string]*money.Ledger{}
	}
	if _, read := s.ledgers[r.Market]; !read {
		ledger, err := rental.ReadLedger(r.Home, r.Market)
		if err != nil {
			ledger, s.Problems = nil, append(s.Problems, fmt.Errorf("costs are unknown: %w", err))
		}
		s.ledgers[r.Market] = ledger
	}
	return Summarize(r, s.ledgers[r.Market])
}
