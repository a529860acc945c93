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
)

// Inbox is a listing of the folder that takes one round's updates. Its files are created
// exclusively and never changed, so one listing tells where every client stands:
//
//	CLIENT.TRY.take   a worker is training this client (only where ranks are not tied to clients)
//	CLIENT.TRY.done   its update
//	CLIENT.TRY.void   that try does not count, because its worker died or its update is damaged
//	quorum            when there were first enough updates
//	closer.N          the lock of the process that is averaging
type Inbox struct {
	run   *store.Run
	Name  string
	Round int

	selected      []int
	tries         map[int]clientTry
	hasQuorumFile bool
	// lastLock is the highest N of the closer.N files.
	lastLock int
}

// clientTry is a client's present try: the one after the last that is void.
type clientTry struct {
	n           int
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

// List reads the open round's inbox. The error matches fs.ErrNotExist if it has been retired.
func List(r *store.Run, rounds *record.Rounds) (*Inbox, error) {
	names, err := r.Home.FS.List(r.Models(rounds.Inbox))
	if err != nil {
		return nil, err
	}
	in := &Inbox{run: r, Name: rounds.Inbox, Round: rounds.Open(), tries: map[int]clientTry{}}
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

func (in *Inbox) path(name string) string { return in.run.Models(in.Name, name) }

func (in *Inbox) name(client int, kind string) string {
	return fmt.Sprintf("%d.%d.%s", client, in.tries[client].n, kind)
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

// Key names a client's present try. It is the same for every process that looks.
func (in *Inbox) Key(client int) string { return in.Name + "." + in.name(client, "task") }

// Deliver moves a checked update's file or folder into the inbox and publishes its record. If the client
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
