// Package round runs federated rounds through the shared filesystem: where updates go, who closes a
// round, and how it commits. Any process may do any of it.
package round

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/fedsub/fedsub/aggregate/weights"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round/clients"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// Inbox is a listing of the folder that takes one round's updates. Its files are created
// exclusively and never changed, so one listing tells where every client stands:
//
//	CLIENT.TRY.take   a worker is training this client (only where ranks are not tied to clients)
//	CLIENT.TRY.done   its update
//	CLIENT.TRY.void   that try does not count, because its worker died or its update is damaged
//	quorum            when there were first enough updates
//	closer.N          the lease of the process that is averaging
type Inbox struct {
	run   *store.Run
	Name  string
	Round int

	selected []int
	slots    map[int]slot
	quorum   bool
	lease    int
}

// slot is a client's present try: the one after the last that is void.
type slot struct {
	try         int
	taken, done bool
}

// Update is a client's report.
type Update struct {
	record.Contribution
	// File is empty if the client had no samples.
	File    string         `json:"file,omitempty"`
	Digest  weights.Digest `json:"digest,omitzero"`
	Buffers []string       `json:"buffers,omitempty"`
}

// take says who is training a client.
type take struct {
	Rank    int `json:"rank"`
	Attempt int `json:"attempt"`
}

// List reads the open round's inbox. The error matches fs.ErrNotExist if it has been retired.
func List(r *store.Run, rounds *record.Rounds) (*Inbox, error) {
	names, err := r.Home.FS.List(r.Models(rounds.Inbox))
	if err != nil {
		return nil, err
	}
	in := &Inbox{run: r, Name: rounds.Inbox, Round: rounds.Open(), slots: map[int]slot{}}
	in.selected = clients.Selected(&r.Spec, in.Round)
	for _, name := range names {
		in.note(name)
	}
	return in, nil
}

func (in *Inbox) note(name string) {
	first, rest, _ := strings.Cut(name, ".")
	second, kind, _ := strings.Cut(rest, ".")
	client, clientErr := strconv.Atoi(first)
	try, tryErr := strconv.Atoi(second)
	switch {
	case name == "quorum":
		in.quorum = true
	case first == "closer":
		in.lease = max(in.lease, try)
	case clientErr == nil && tryErr == nil:
		if kind == "void" {
			try++
		}
		s := in.slots[client]
		if try > s.try {
			s = slot{try: try}
		}
		if try == s.try {
			s.taken, s.done = s.taken || kind == "take", s.done || kind == "done"
		}
		in.slots[client] = s
	}
}

func (in *Inbox) path(name string) string { return in.run.Models(in.Name, name) }

func (in *Inbox) name(client int, kind string) string {
	return fmt.Sprintf("%d.%d.%s", client, in.slots[client].try, kind)
}

func (in *Inbox) publish(name string, value any) error {
	data, err := json.Marshal(value)
	if err == nil {
		err = store.Publish(in.run.Home.System, in.path(name), data)
	}
	if err == nil || errors.Is(err, fs.ErrExist) {
		in.note(name)
	}
	return err
}

func (in *Inbox) read(name string, value any) error {
	data, err := in.run.Home.FS.ReadFile(in.path(name))
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, value); err != nil {
		return fmt.Errorf("%s is %w: %w", in.path(name), store.ErrDamaged, err)
	}
	return nil
}

// Progress counts the clients that have reported, and those that were selected.
func (in *Inbox) Progress() (reported, selected int) {
	return len(in.selected) - len(in.Owing()), len(in.selected)
}

// Owing lists the selected clients that have not reported.
func (in *Inbox) Owing() []int {
	return slices.DeleteFunc(slices.Clone(in.selected), func(client int) bool { return in.slots[client].done })
}

// Contributions returns the parts of the clients that have reported, but for any that cannot be read.
func (in *Inbox) Contributions() (parts []record.Contribution) {
	for _, client := range in.selected {
		var u Update
		if in.slots[client].done && in.read(in.name(client, "done"), &u) == nil {
			parts = append(parts, u.Contribution)
		}
	}
	return parts
}

// Take finds the next client for a worker to train, and keeps others from training it too.
// After an error it may have taken one, which Held finds.
func (in *Inbox) Take(rank, attempt int, place clients.Place) (client int, ok bool, err error) {
	s := &in.run.Spec
	if !clients.Pooled(s) && in.Round > 0 {
		_, selected := slices.BinarySearch(in.selected, rank)
		return rank, selected && !in.slots[rank].done && clients.Allowed(s, rank, place), nil
	}
	free := slices.DeleteFunc(in.Owing(), func(c int) bool { return in.slots[c].taken || !clients.Allowed(s, c, place) })
	// Workers start at different clients, so that they seldom race, and take first the pinned
	// ones, which others may not be able to.
	if len(free) > 0 {
		start := rank * len(free) / s.Group(s.Federate.Group).Count
		free = slices.Concat(free[start:], free[:start])
	}
	pinned := slices.DeleteFunc(slices.Clone(free), func(client int) bool { return !s.Federate.Pinned(client) })
	free = slices.Concat(pinned, slices.DeleteFunc(free, s.Federate.Pinned))
	for _, client := range free {
		if err := in.publish(in.name(client, "take"), take{rank, attempt}); !errors.Is(err, fs.ErrExist) || sys.MaybeStale(err) {
			return client, err == nil, err
		}
	}
	return 0, false, nil
}

// Held returns the client that an attempt has taken and not yet delivered.
func (in *Inbox) Held(rank, attempt int) (client int, ok bool, err error) {
	for _, client := range in.Owing() {
		var t take
		if !in.slots[client].taken {
			continue
		}
		if err := in.read(in.name(client, "take"), &t); err != nil || t == (take{rank, attempt}) {
			return client, err == nil, err
		}
	}
	return 0, false, nil
}

// Key names a client's present try. It is the same for every process that looks.
func (in *Inbox) Key(client int) string { return in.Name + "." + in.name(client, "task") }

// Deliver moves a checked update's file into the inbox and publishes its record. If the client
// has reported already, the first report stands.
func (in *Inbox) Deliver(u *Update, path string) error {
	if path != "" && u.File == "" {
		name := in.run.Home.Nonce() + ".update" + filepath.Ext(path)
		if err := in.run.Home.FS.Rename(path, in.path(name)); err != nil {
			return err
		}
		u.File = name // so that a second call, after a failure below, carries on from here
	}
	if err := in.publish(in.name(u.Client, "done"), u); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// void discards a client's present try, so that it is trained again. The entry in the journal is
// also what wakes idle workers.
func (in *Inbox) void(client int, why string) (*record.State, error) {
	if err := in.publish(in.name(client, "void"), struct{}{}); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	return in.run.Change(func(s *record.State) error {
		s.Log(in.run.Home.Now(), "trouble", "client %d trains round %d again: %s", client, in.Round, why)
		return nil
	})
}

// Free voids the takes of attempts that have ended.
func (in *Inbox) Free() error {
	for _, client := range in.Owing() {
		if !in.slots[client].taken {
			continue
		}
		var t take
		err := in.read(in.name(client, "take"), &t)
		if err == nil {
			var w store.Version[record.Worker]
			w, err = in.worker(t.Rank)
			if err != nil {
				return err
			}
			if t.Attempt > len(w.Value.Attempts) || w.Value.Attempts[t.Attempt-1].Live() {
				continue
			}
		} else if !errors.Is(err, store.ErrDamaged) {
			return err
		}
		// The attempt may have delivered between this listing and its end. Asking for that name
		// could hide it from this host for a minute, so list again.
		names, err := in.run.Home.FS.List(in.path(""))
		if err != nil {
			return err
		}
		if slices.Contains(names, in.name(client, "done")) {
			continue
		}
		if _, err := in.void(client, fmt.Sprintf("rank %d left it unfinished", t.Rank)); err != nil {
			return err
		}
	}
	return nil
}

func (in *Inbox) worker(rank int) (store.Version[record.Worker], error) {
	return in.run.Worker(record.WorkerID{Group: in.run.Spec.Federate.Group, Rank: rank}).Read()
}
