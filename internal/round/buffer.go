package round

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round/clients"
	"github.com/fedsub/fedsub/internal/round/closing"
	"github.com/fedsub/fedsub/internal/store"
)

// buffer is a listing of the inbox of a run with async, which stays from round to round. Each rank
// numbers its tasks, and a commit records how far it has taken them, so none is used twice.
//
//	RANK.N.CLIENT.BASE.take    the rank's Nth task trains that client on the model of round BASE
//	RANK.N.CLIENT.BASE.done    its update
//	RANK.N.CLIENT.BASE.empty   its report that the client has no samples
//	RANK.N.CLIENT.BASE.void    its attempt has ended without either, so others may train the client
//	closer.N                   the lock of the process that is averaging
type buffer struct {
	folder
	rounds *record.Rounds
	// arrivals are the reports that no commit has taken.
	arrivals []closing.Arrival
	// last has each rank's newest task, and delivered says whether that has reported.
	last      map[int]closing.Arrival
	delivered map[int]bool
	// void holds the tasks that were left unfinished.
	void map[closing.Arrival]bool
}

func listBuffer(r *store.Run, rounds *record.Rounds) (*buffer, error) {
	b := &buffer{folder: folder{run: r, Name: rounds.Inbox}, rounds: rounds, last: map[int]closing.Arrival{}, delivered: map[int]bool{}}
	b.void = map[closing.Arrival]bool{}
	names, err := b.list()
	reported := map[[2]int]bool{}
	for _, name := range names {
		if number, isLock := strings.CutPrefix(name, "closer."); isLock {
			n, _ := strconv.Atoi(number)
			b.lastLock = max(b.lastLock, n)
		}
		a, kind, ok := parseArrival(name)
		if !ok {
			continue
		}
		if a.N > b.last[a.Rank].N {
			b.last[a.Rank] = a
		}
		if kind == "void" {
			b.void[a] = true
		}
		// An attempt that was given up on may have reported under the same number as its successor.
		task := [2]int{a.Rank, a.N}
		if isReport(kind) && !reported[task] && a.N > rounds.Taken[a.Rank].UpTo {
			b.arrivals = append(b.arrivals, a)
		}
		reported[task] = reported[task] || isReport(kind)
	}
	for rank, a := range b.last {
		b.delivered[rank] = reported[[2]int{rank, a.N}] || a.N <= rounds.Taken[rank].UpTo
	}
	return b, err
}

func isReport(kind string) bool { return kind == "done" || kind == "empty" }

// parseArrival reads the name of any of a task's files. kind is what follows its numbers.
func parseArrival(name string) (a closing.Arrival, kind string, ok bool) {
	fields := strings.SplitN(name, ".", 5)
	if len(fields) < 5 {
		return a, "", false
	}
	for i, number := range []*int{&a.Rank, &a.N, &a.Client, &a.Base} {
		value, err := strconv.Atoi(fields[i])
		if err != nil {
			return a, "", false
		}
		*number = value
	}
	a.Empty = fields[4] == "empty"
	return a, fields[4], true
}

func taskName(a closing.Arrival) string {
	return fmt.Sprintf("%d.%d.%d.%d", a.Rank, a.N, a.Client, a.Base)
}

func (b *buffer) choose() closing.Choice {
	async := b.run.Spec.Federate.Async
	return closing.Choose(b.arrivals, b.rounds, async.Buffer, async.MaxStaleness)
}

// Progress implements Source.
func (b *buffer) Progress() (reported, wanted int) {
	return len(b.choose().Used), b.run.Spec.Federate.Async.Buffer
}

// Owing implements Source. Every client that has samples always has more to do.
func (b *buffer) Owing() []int {
	empty := map[int]bool{}
	for _, a := range b.arrivals {
		empty[a.Client] = empty[a.Client] || a.Empty
	}
	return slices.DeleteFunc(clients.Selected(&b.run.Spec, b.rounds.Open()), func(client int) bool { return empty[client] })
}

// OwingRanks implements Source. A round waits for nobody in particular.
func (*buffer) OwingRanks() []int { return nil }

// IdleRanks implements Source.
func (*buffer) IdleRanks() map[int]bool { return map[int]bool{} }

// Contributions implements Source.
func (b *buffer) Contributions() (parts []record.Contribution) {
	for _, a := range b.choose().Used {
		var u Update
		if b.read(taskName(a)+".done", &u) == nil {
			parts = append(parts, u.Contribution)
		}
	}
	return parts
}

// Take implements Source. It has no task while so many updates wait that the closing must have fallen behind.
func (b *buffer) Take(by Taker) (*Task, error) {
	s := &b.run.Spec
	candidates := b.candidates(by)
	if len(candidates) == 0 || b.choose().Left >= s.Group(s.Federate.Group).Count {
		return nil, nil
	}
	a := closing.Arrival{Rank: by.Rank, N: max(b.last[by.Rank].N, b.rounds.Taken[by.Rank].UpTo) + 1, Base: b.rounds.Committed()}
	a.Client = clients.DrawOne(s, candidates, a.Rank, a.N)
	if err := b.publish(taskName(a)+".take", take{by.Rank, by.Attempt}); err != nil {
		return nil, err
	}
	return b.task(a), nil
}

// candidates lists the clients that a worker may train next. It leaves out those that other workers are at.
func (b *buffer) candidates(by Taker) []int {
	s := &b.run.Spec
	busy := map[int]bool{}
	for rank, a := range b.last {
		if rank != by.Rank && b.isUnderWay(a) {
			busy[a.Client] = true
		}
	}
	allowed := slices.DeleteFunc(b.Owing(), func(client int) bool {
		isOthers := !clients.Pooled(s) && client != by.Rank
		return isOthers || !clients.Allowed(s, client, by.Place)
	})
	free := slices.DeleteFunc(slices.Clone(allowed), func(client int) bool { return busy[client] })
	if len(free) == 0 {
		return allowed // those workers may be dead, and nothing else would move the rounds on
	}
	return free
}

// isUnderWay reports that a rank's newest task may yet give an update that counts.
func (b *buffer) isUnderWay(a closing.Arrival) bool {
	return !b.delivered[a.Rank] && !b.void[a] && b.mayBeBase(a.Base)
}

func (b *buffer) mayBeBase(round int) bool {
	return closing.MayBeBase(b.rounds, round, b.run.Spec.Federate.Async.MaxStaleness)
}

func (b *buffer) task(a closing.Arrival) *Task {
	s := &b.run.Spec
	return &Task{
		Round: a.Base + 1, Client: a.Client, Seed: clients.AsyncSeed(s, a.Rank, a.N), Model: b.rounds.Model(a.Base),
		Selected: clients.Selected(s, a.Base+1), NextIsReady: true,
		inbox: b.folder, name: taskName(a), filePrefix: taskName(a) + ".", emptyKind: "empty",
	}
}

// Held implements Source.
func (b *buffer) Held(by Taker) (*Task, error) {
	a, hasTask := b.last[by.Rank]
	if !hasTask || b.delivered[by.Rank] || !b.mayBeBase(a.Base) {
		return nil, nil
	}
	var t take
	err := b.read(taskName(a)+".take", &t)
	if errors.Is(err, store.ErrDamaged) || errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil || t.Attempt != by.Attempt {
		return nil, err
	}
	return b.task(a), nil
}

// Awaits implements Source.
func (b *buffer) Awaits(t *Task) bool {
	a, _, ok := parseArrival(t.name + ".take")
	isRanksNewest := ok && t.inbox.Name == b.Name && b.last[a.Rank] == a
	return isRanksNewest && !b.delivered[a.Rank] && b.mayBeBase(a.Base)
}

// Free implements Source. It only lets others draw those clients: a rank's next attempt simply takes its next number.
func (b *buffer) Free() error {
	for _, rank := range slices.Sorted(maps.Keys(b.last)) {
		a := b.last[rank]
		if !b.isUnderWay(a) {
			continue
		}
		abandoned, err := b.isAbandoned(taskName(a)+".take", new(take))
		if abandoned {
			err = b.publish(taskName(a)+".void", struct{}{})
		}
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

// due implements intake.
func (b *buffer) due(*record.State) (closing.Decision, error) {
	if b.choose().Due {
		return closing.Decision{Due: true}, nil
	}
	if len(b.Owing()) == 0 {
		return closing.Decision{}, badRound{errors.New("no client has any samples, so there is nothing to average")}
	}
	return closing.Decision{}, nil
}

// gather implements intake.
func (b *buffer) gather() (*batch, error) {
	choice := b.choose()
	out := &batch{folder: &b.folder, take: choice.Take}
	out.discard = func(i int, why error) (*record.State, error) { return b.discard(choice.Used[i], why) }
	var staleness []int
	for i, a := range choice.Used {
		var update Update
		if err := b.read(taskName(a)+".done", &update); err != nil {
			return out, out.blame(i, err)
		}
		out.updates = append(out.updates, update)
		out.bases = append(out.bases, b.rounds.Model(a.Base))
		staleness = append(staleness, b.rounds.Committed()-a.Base)
	}
	if err := out.summarize(b.rounds.Open()); err != nil {
		return out, err
	}
	out.weights = closing.Discount(out.weights, staleness)
	for i, a := range choice.Used {
		out.summary.Clients[i].Late = &record.Late{Staleness: staleness[i], Seed: clients.AsyncSeed(&b.run.Spec, a.Rank, a.N), Weight: out.weights[i]}
	}
	out.summary.Dropped = choice.Dropped(b.rounds)
	return out, nil
}

// discard removes an unusable update. Its worker has long gone on.
func (b *buffer) discard(a closing.Arrival, why error) (*record.State, error) {
	if err := b.run.Home.FS.Remove(b.path(taskName(a) + ".done")); err != nil {
		return nil, err
	}
	return b.run.Change(func(s *record.State) error {
		s.Log(b.run.Home.Now(), "trouble", "an update of client %d is unusable, and is left out: %v", a.Client, why)
		return nil
	})
}

// tidyBuffer removes the files of the tasks that commits have taken. Each rank's last report stays,
// so that an agent which has read an older state still counts on from it.
func tidyBuffer(r *store.Run, rounds *record.Rounds) error {
	inbox := folder{run: r, Name: rounds.Inbox}
	names, err := inbox.list()
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, name := range names {
		a, kind, ok := parseArrival(name)
		upTo := rounds.Taken[a.Rank].UpTo
		if ok && (a.N < upTo || a.N == upTo && !isReport(kind)) {
			err = errors.Join(err, r.Home.FS.Remove(inbox.path(name)))
		}
	}
	return err
}
