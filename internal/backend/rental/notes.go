package rental

import (
	"maps"
	"slices"

	"github.com/fedsub/fedsub/internal/backend/rental/money"
	"github.com/fedsub/fedsub/internal/backend/rental/offer"
	"github.com/fedsub/fedsub/internal/store"
)

// Notes hold what the ledger cannot, since older builds share that. They are a hint: without them a
// ban lacks its reason, and an account keeps its worst case.
type Notes struct {
	// Reasons say why machines were banned. The ledger alone says which are.
	Reasons   map[int64]string  `json:"reasons,omitempty"`
	Searches  offer.Ration      `json:"searches,omitzero"`
	Unsettled []money.Unsettled `json:"unsettled,omitempty"`
}

func notesName(market string) string { return store.MarketFile("rentals", market) }

func notesCell(h *store.Home, market string) store.Cell[Notes] {
	return store.NewCell[Notes](h.System, h.Path("cache", notesName(market)))
}

// ReadNotes returns a market's notes, or empty ones if they cannot be read.
func ReadNotes(h *store.Home, market string) Notes {
	// The folder is listed first, as asking for a missing name can hide it for a while.
	if names, _ := h.FS.List(h.Path("cache")); !slices.Contains(names, notesName(market)) {
		return Notes{}
	}
	version, err := notesCell(h, market).Read()
	if err != nil {
		return Notes{}
	}
	return *version.Value
}

// ChangeNotes changes a market's notes. change may be called more than once.
func ChangeNotes(h *store.Home, market string, change func(*Notes)) error {
	cell := notesCell(h, market)
	if err := cell.Init(); err != nil {
		return err
	}
	_, err := cell.Update(func(notes *Notes) error {
		change(notes)
		return nil
	})
	return err
}

// Explain gives the reason for a machine's ban, and forgets those of machines that are no longer banned.
func (n *Notes) Explain(machine int64, reason string, banned []int64) {
	maps.DeleteFunc(n.Reasons, func(other int64, _ string) bool { return !slices.Contains(banned, other) })
	if n.Reasons == nil {
		n.Reasons = map[int64]string{}
	}
	n.Reasons[machine] = reason
}
