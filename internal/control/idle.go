package control

import (
	"github.com/fedsub/fedsub/internal/reconcile"
	"github.com/fedsub/fedsub/internal/round"
	"github.com/fedsub/fedsub/internal/store"
)

// readIdleRanks finds the trainers that have nothing to do in the open round, where that could save a rental.
func (t *tick) readIdleRanks(r *store.Run, snapshot *reconcile.Snapshot) {
	if !snapshot.MayRest(t.Home.Now()) {
		return
	}
	snapshot.OwesNothing = map[int]bool{}
	idle, err := round.IdleRanks(r, snapshot.State.Rounds)
	if err != nil {
		return // without InboxRead no rest begins or ends
	}
	snapshot.OwesNothing, snapshot.InboxRead = idle, snapshot.State.Rounds.Inbox
}
