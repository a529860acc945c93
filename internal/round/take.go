package round

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round/clients"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// take says who is training a client.
type take struct {
	Rank    int `json:"rank"`
	Attempt int `json:"attempt"`
}

// Take implements Source. It keeps others from taking the same client.
func (in *Inbox) Take(by Taker) (*Task, error) {
	s := &in.run.Spec
	if !clients.AreTaken(s, in.Round) {
		_, selected := slices.BinarySearch(in.selected, by.Rank)
		if selected && !in.tries[by.Rank].done && clients.Allowed(s, by.Rank, by.Place) {
			return in.task(by.Rank), nil
		}
		return nil, nil
	}
	for _, client := range in.freeClients(by.Rank, by.Place) {
		err := in.publish(in.name(client, "take"), take{by.Rank, by.Attempt})
		if err == nil {
			return in.task(client), nil
		}
		// If the file that is in the way could not be read, it may be this call's own.
		takenByOther := errors.Is(err, fs.ErrExist) && !sys.MaybeStale(err)
		if !takenByOther {
			return nil, err
		}
	}
	return nil, nil
}

// freeClients lists the clients that a worker could take, in the order in which to try them. Workers
// start at different clients, so that they seldom race. Pinned clients come first, since others may
// not be able to train those.
func (in *Inbox) freeClients(rank int, place clients.Place) []int {
	s := &in.run.Spec
	free := slices.DeleteFunc(in.Owing(), func(client int) bool { return in.tries[client].taken || !clients.Allowed(s, client, place) })
	start := rank * len(free) / s.Group(s.Federate.Group).Count
	var pinned, others []int
	for _, client := range slices.Concat(free[start:], free[:start]) {
		if s.Federate.Pinned(client) {
			pinned = append(pinned, client)
		} else {
			others = append(others, client)
		}
	}
	return append(pinned, others...)
}

// Held implements Source.
func (in *Inbox) Held(by Taker) (*Task, error) {
	for _, client := range in.Owing() {
		var t take
		if !in.tries[client].taken {
			continue
		}
		if err := in.read(in.name(client, "take"), &t); err != nil {
			return nil, err
		}
		if t == (take{by.Rank, by.Attempt}) {
			return in.task(client), nil
		}
	}
	return nil, nil
}

// Free voids the takes of attempts that have ended, so that others can train those clients.
func (in *Inbox) Free() error {
	for _, client := range in.Owing() {
		if !in.tries[client].taken {
			continue
		}
		if err := in.freeIfAbandoned(client); err != nil {
			return err
		}
	}
	return nil
}

func (in *Inbox) freeIfAbandoned(client int) error {
	var t take
	if abandoned, err := in.isAbandoned(in.name(client, "take"), &t); !abandoned {
		return err
	}
	// The attempt may have delivered between this listing and its end. Asking for that name
	// could hide it from this host for a minute, so list again.
	names, err := in.list()
	if err != nil || slices.Contains(names, in.name(client, "done")) {
		return err
	}
	_, err = in.void(client, fmt.Sprintf("rank %d left it unfinished", t.Rank))
	return err
}

// isAbandoned reads the take of that name into t, and reports that its attempt has ended or that it is damaged.
func (f *folder) isAbandoned(name string, t *take) (bool, error) {
	err := f.read(name, t)
	if errors.Is(err, store.ErrDamaged) {
		return true, nil
	} else if err != nil {
		return false, err
	}
	worker, err := f.run.Worker(record.WorkerID{Group: f.run.Spec.Federate.Group, Rank: t.Rank}).Read()
	if err != nil {
		return false, err
	}
	attempts := worker.Value.Attempts
	shown := t.Attempt <= len(attempts) // a stale read may lack it
	return shown && !attempts[t.Attempt-1].Live(), nil
}
