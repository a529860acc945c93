package round

import (
	"context"
	"errors"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round/closing"
	"github.com/fedsub/fedsub/internal/store"
)

// intake is a closer's view of where the open round's updates wait.
type intake interface {
	Source
	due(*record.State) (closing.Decision, error)
	lock(ctx context.Context, term time.Duration) (lock *closingLock, again time.Time, err error)
	// gather reads the updates that make the round. The batch can discard, even with an error.
	gather() (*batch, error)
}

func openIntake(r *store.Run, rounds *record.Rounds) (intake, error) {
	if r.Spec.Federate.Async != nil && rounds.Open() > 0 {
		return listBuffer(r, rounds)
	}
	return List(r, rounds)
}

// batch is the updates that close one round.
type batch struct {
	*folder
	updates []Update
	// weights has each update's. It is zero for one that is not used.
	weights []int64
	// bases has the model that each update began with. It is nil if all began with the newest.
	bases   []*record.Model
	summary record.RoundRecord
	// discard gets rid of the update with that index.
	discard func(index int, why error) (*record.State, error)
	// take, if set, notes in the commit which updates it has taken. The inbox then stays for the next round.
	take func(*record.Rounds)
}

// damagedUpdate is a fault of a batch's update with that index, which no second try would mend.
type damagedUpdate struct {
	error
	index int
}

// blame marks an error in reading an update's record as that update's fault, if it is.
func (*batch) blame(index int, err error) error {
	if errors.Is(err, store.ErrDamaged) {
		return damagedUpdate{err, index}
	}
	return err
}

func (b *batch) summarize(round int) (err error) {
	var parts []record.Contribution
	for _, update := range b.updates {
		parts = append(parts, update.Contribution)
	}
	if b.run.Spec.Federate.Privacy != nil && round > 0 {
		b.summary, b.weights = closing.SummarizePrivately(round, parts)
		return nil
	}
	b.summary, b.weights, err = closing.Summarize(round, parts)
	if err != nil {
		return badRound{err}
	}
	return nil
}

// used lists the indexes of the updates that have any weight.
func (b *batch) used() (indexes []int) {
	for i, weight := range b.weights {
		if weight > 0 {
			indexes = append(indexes, i)
		}
	}
	return indexes
}
