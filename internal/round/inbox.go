// Package round runs federated rounds through the shared filesystem: where updates go, who closes a
// round, and how it commits. Any process may do any of it.
package round

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round/clients"
	"github.com/fedsub/fedsub/internal/store"
)

// Inbox is a listing of the folder that takes one round's updates, or one model's scores. Its files
// are created exclusively and never changed, so one listing tells where every client stands:
//
//	CLIENT.TRY.take   a worker is training this client (only where ranks are not tied to clients)
//	CLIENT.TRY.done   its update
//	CLIENT.TRY.void   that try does not count, because its worker died or its update is damaged
//	quorum            when there were first enough updates
//	closer.N          the lock of the process that is averaging
type Inbox struct {
	folder
	Round int
	// model is what its tasks begin with, and scores means that they evaluate it.
	model  *record.Model
	scores bool

	selected      []int
	tries         map[int]clientTry
	hasQuorumFile bool
}

// clientTry is a client's present try: the one after the last that is void.
type clientTry struct {
	n           int
	taken, done bool
}

// List reads the open round's inbox. The error matches fs.ErrNotExist if it has been retired.
func List(r *store.Run, rounds *record.Rounds) (*Inbox, error) {
	in := &Inbox{folder: folder{run: r, Name: rounds.Inbox}, Round: rounds.Open(), model: rounds.Newest()}
	in.selected = clients.OfOpenRound(&r.Spec, rounds)
	return in, in.readNames()
}

func (in *Inbox) readNames() error {
	names, err := in.list()
	in.tries = map[int]clientTry{}
	for _, name := range names {
		in.note(name)
	}
	return err
}

func (in *Inbox) note(name string) {
	first, rest, _ := strings.Cut(name, ".")
	second, kind, _ := strings.Cut(rest, ".")
	client, clientErr := strconv.Atoi(first)
	try, tryErr := strconv.Atoi(second)
	switch {
	case name == "quorum":
		in.hasQuorumFile = true
	case first == "closer":
		in.lastLock = max(in.lastLock, try)
	case clientErr == nil && tryErr == nil:
		in.tries[client] = in.tries[client].with(try, kind)
	}
}

// with returns a client's present try, given one more of its files.
func (t clientTry) with(n int, kind string) clientTry {
	if kind == "void" {
		n++
	}
	if n > t.n {
		t = clientTry{n: n}
	}
	if n == t.n {
		t.taken = t.taken || kind == "take"
		t.done = t.done || kind == "done"
	}
	return t
}

func (in *Inbox) name(client int, kind string) string {
	return fmt.Sprintf("%d.%d.%s", client, in.tries[client].n, kind)
}

func (in *Inbox) publish(name string, value any) error {
	err := in.folder.publish(name, value)
	if err == nil || errors.Is(err, fs.ErrExist) {
		in.note(name)
	}
	return err
}

// Progress counts the clients that have reported, and those that were selected.
func (in *Inbox) Progress() (reported, selected int) {
	return len(in.selected) - len(in.Owing()), len(in.selected)
}

// Owing lists the selected clients that have not reported.
func (in *Inbox) Owing() []int {
	return slices.DeleteFunc(slices.Clone(in.selected), func(client int) bool { return in.tries[client].done })
}

// reported lists the selected clients that have reported.
func (in *Inbox) reported() []int {
	return slices.DeleteFunc(slices.Clone(in.selected), func(client int) bool { return !in.tries[client].done })
}

// update reads the report of a client that has made one.
func (in *Inbox) update(client int) (u Update, err error) {
	err = in.read(in.name(client, "done"), &u)
	return u, err
}

// Contributions returns the parts of the clients that have reported, but for any that cannot be read.
func (in *Inbox) Contributions() (parts []record.Contribution) {
	for _, client := range in.reported() {
		if u, err := in.update(client); err == nil {
			parts = append(parts, u.Contribution)
		}
	}
	return parts
}

// task describes a client's present try.
func (in *Inbox) task(client int) *Task {
	s := &in.run.Spec
	return &Task{
		Round: in.Round, Client: client, Seed: clients.Seed(s, in.Round, client), Model: in.model, Scores: in.scores, Selected: in.selected,
		OthersOwed: clients.Pooled(s) && len(in.Owing()) > 1, NextIsReady: in.scores,
		inbox: in.folder, name: fmt.Sprintf("%d.%d", client, in.tries[client].n), emptyKind: "done",
	}
}

// Awaits implements Source.
func (in *Inbox) Awaits(t *Task) bool {
	return t.inbox.Name == in.Name && !in.tries[t.Client].done && t.name == in.task(t.Client).name
}

// void discards a client's present try, so that it is trained again. The entry in the journal is
// also what wakes idle workers.
func (in *Inbox) void(client int, why string) (*record.State, error) {
	if err := in.publish(in.name(client, "void"), struct{}{}); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	return in.run.Change(func(s *record.State) error {
		verb := "trains"
		if in.scores {
			verb = "scores"
		}
		s.Log(in.run.Home.Now(), "trouble", "client %d %s round %d again: %s", client, verb, in.Round, why)
		return nil
	})
}

// gather implements intake.
func (in *Inbox) gather() (*batch, error) {
	b := &batch{folder: &in.folder}
	reported := in.reported()
	b.discard = func(i int, why error) (*record.State, error) { return in.discard(reported[i], why) }
	for i, client := range reported {
		update, err := in.update(client)
		if err != nil {
			return b, b.blame(i, err)
		}
		b.updates = append(b.updates, update)
	}
	return b, b.summarize(in.Round)
}

// maxTries is how often a client is trained again because its update was unusable.
const maxTries = 8

// discard has a client trained again, unless that has not helped before.
func (in *Inbox) discard(client int, why error) (*record.State, error) {
	if in.tries[client].n >= maxTries {
		return nil, badRound{fmt.Errorf("client %d's update was unusable again and again: %w", client, why)}
	}
	return in.void(client, why.Error())
}
