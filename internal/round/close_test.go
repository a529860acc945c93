package round

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/fedsub/fedsub/aggregate"
	"github.com/fedsub/fedsub/aggregate/weights"
	"github.com/fedsub/fedsub/internal/reconcile"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round/clients"
	"github.com/fedsub/fedsub/internal/round/closing"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// sums is a Weights whose files hold one number. It notes the last request.
type sums struct {
	Files
	last aggregate.Request
	// failure, if set, is what Run returns.
	failure error
}

func (s *sums) Run(_ context.Context, r aggregate.Request) (aggregate.Result, error) {
	s.last = r
	if s.failure != nil {
		return aggregate.Result{}, s.failure
	}
	total := 0
	for _, input := range r.Inputs {
		data, err := os.ReadFile(input.Path)
		if err != nil {
			return aggregate.Result{}, err
		}
		value, _ := strconv.Atoi(string(data))
		total += value * int(input.Weight)
	}
	if err := os.WriteFile(r.Output, fmt.Append(nil, total), 0o600); err != nil {
		return aggregate.Result{}, err
	}
	digest, err := s.Sum(r.Output)
	return aggregate.Result{Format: "txt", Digest: digest}, err
}

func (s *sums) Check(_ context.Context, path, _ string) (weights.Digest, error) {
	digest, err := s.Sum(path)
	if err == nil && digest.Size == 0 {
		err = errors.New("it is empty")
	}
	return digest, err
}

func (*sums) Sum(path string) (weights.Digest, error) { return weights.Sum(path) }

// aheadClock runs ahead of the true time by as much as a test says.
type aheadClock struct {
	sys.Clock
	ahead atomic.Int64
}

func (c *aheadClock) Now() time.Time { return c.Clock.Now().Add(time.Duration(c.ahead.Load())) }

// fixture is a run of three live trainers in round 1.
type fixture struct {
	testing.TB
	Closer
	sums  *sums
	clock *aheadClock
	// mayHelp goes into its updates.
	mayHelp bool
}

func newFixture(t *testing.T, federate string) *fixture {
	dir, system := t.TempDir(), sys.Real()
	f := &fixture{TB: t, sums: &sums{}, clock: &aheadClock{Clock: system.Clock}}
	system.Clock = f.clock
	home, err := store.Create(system, filepath.Join(dir, "home"))
	f.must(err)
	specs, err := spec.Parse("job.yaml", []byte("{command: work, count: 3, retries: 0, federate: {rounds: 9, "+federate+"}}"), dir, spec.Options{})
	f.must(err)
	specs[0].Federate.Init.File = filepath.Join(dir, "first")
	f.must(os.WriteFile(specs[0].Federate.Init.File, []byte("0"), 0o600))
	f.Closer = Closer{Run: &store.Run{Run: record.Run{ID: "run", Spec: specs[0]}}, Weights: f.sums, Config: spec.DefaultConfig()}
	f.must(home.Add(f.Run, nil, func(s *record.State) (err error) {
		s.Groups = map[string]*record.Group{"main": {}}
		s.Rounds, err = f.Begin(t.Context())
		return err
	}))
	for rank := range 3 {
		f.setAttempt(rank, "")
	}
	return f
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) wait(d time.Duration) { f.clock.ahead.Add(int64(d)) }

// setAttempt gives a rank one attempt, which has ended for that cause or is live.
func (f *fixture) setAttempt(rank int, cause record.Cause) {
	_, err := f.Run.Worker(record.WorkerID{Group: "main", Rank: rank}).Update(func(w *record.Worker) error {
		w.Attempts = []*record.Attempt{{N: 1, Backend: spec.Slurm, Cause: cause}}
		return nil
	})
	f.must(err)
}

func (f *fixture) state() *record.State {
	version, err := f.Run.State().Read()
	f.must(err)
	return version.Value
}

func (f *fixture) inbox() *Inbox {
	in, err := List(f.Run, f.state().Rounds)
	f.must(err)
	return in
}

// deliver reports for clients. Each one's value is ten to the power of its number.
func (f *fixture) deliver(samples int64, clients ...int) {
	for _, client := range clients {
		path := ""
		if samples > 0 {
			path = f.Run.Data("work", "output")
			f.must(os.WriteFile(path, fmt.Append(nil, int(math.Pow10(client))), 0o600))
		}
		f.must(f.inbox().task(client).Deliver(&Update{Contribution: record.Contribution{Client: client, Rank: client, Samples: &samples, End: f.clock.Now()}, MayHelp: f.mayHelp}, path, ""))
	}
}

func (f *fixture) tryClose() Closing {
	f.Helper()
	result, err := f.Close(f.Context(), f.state())
	f.must(err)
	return result
}

// expect tries to close the round, and checks the committed rounds and the newest model.
func (f *fixture) expect(rounds int, model string) {
	f.Helper()
	f.tryClose()
	s := f.state()
	data, err := os.ReadFile(f.Run.Models(s.Rounds.Newest().File))
	f.must(err)
	if s.Rounds.Committed() != rounds || string(data) != model || s.Phase.Ended() {
		f.Fatalf("round %d is committed with the model %s, not %d with %s; the run is %q: %s", s.Rounds.Committed(), data, rounds, model, s.Phase, s.Reason)
	}
}

func (f *fixture) modelFiles() int {
	names, err := os.ReadDir(f.Run.Models())
	f.must(err)
	return len(names)
}

func TestARoundClosesWithItsLastUpdateAndOnlyOnce(t *testing.T) {
	f := newFixture(t, "")
	f.deliver(2, 2, 0)
	f.expect(0, "0")
	f.deliver(3, 1, 0) // client 0's first report stands
	before := f.state()
	f.expect(1, "232")
	if late, err := f.Close(t.Context(), before); err != nil || late.State != nil {
		t.Errorf("a closer that slept: %+v, %v", late, err)
	}
	f.deliver(1, 0, 1, 2)
	f.expect(2, "111")
	f.must(Seal(f.Run))
	if got := f.modelFiles(); got != 3 {
		t.Errorf("%d files are left, not two models and an inbox", got)
	}
}

func TestGraceRunsFromTheQuorum(t *testing.T) {
	f := newFixture(t, "quorum: 2, grace: 1h")
	f.wait(5 * time.Hour)
	f.deliver(1, 0, 1)
	f.expect(0, "0")
	f.wait(50 * time.Minute)
	f.expect(0, "0")
	f.wait(10 * time.Minute)
	f.expect(1, "11")
}

func TestGraceStartsAgainAfterAResume(t *testing.T) {
	f := newFixture(t, "quorum: 1, grace: 1h")
	f.deliver(1, 0)
	f.expect(0, "0")
	f.wait(5 * time.Hour)
	_, err := f.Run.Change(func(s *record.State) (err error) {
		s.Phase, s.Clean = record.Aborted, true
		next, err := reconcile.Resume(&f.Run.Run, s, reconcile.Resumption{}, f.clock.Now())
		*s = *next
		return err
	})
	f.must(err)
	f.expect(0, "0")
	f.deliver(1, 1)
	f.wait(time.Hour)
	f.expect(1, "11")
}

func TestAnEmptyClientStartsNoGrace(t *testing.T) {
	f := newFixture(t, "quorum: 1, grace: 1h")
	f.deliver(0, 0)
	f.expect(0, "0")
	f.wait(5 * time.Hour)
	f.expect(0, "0")
	f.deliver(1, 1)
	f.expect(0, "0")
	f.wait(time.Hour)
	f.expect(1, "10")
}

func TestAFailedWorkerIsNotWaitedFor(t *testing.T) {
	f := newFixture(t, "quorum: 2")
	f.deliver(1, 0, 2)
	f.expect(0, "0")
	f.setAttempt(1, record.Failed)
	f.expect(1, "101")
}

func TestALiveCloserIsLeftToIt(t *testing.T) {
	f := newFixture(t, "")
	f.deliver(1, 0, 1, 2)
	lock, _, err := f.inbox().lock(t.Context(), time.Hour)
	f.must(err)
	if result := f.tryClose(); result.State != nil || result.Again.IsZero() {
		t.Errorf("beside another closer: %+v", result)
	}
	lock.release(true)
	f.expect(1, "111")
}

func TestWhatAFailedAveragingLeadsTo(t *testing.T) {
	bad := func(index int, cause error) error { return &aggregate.InputError{Index: index, Err: cause} }
	for name, c := range map[string]struct {
		failure error
		later   time.Duration
		want    string
	}{
		"an outage":                {syscall.EIO, 0, "round 2 owed by [], epoch 0, error true"},
		"an update that is late":   {bad(1, fs.ErrNotExist), 0, "round 2 owed by [], epoch 0, error true"},
		"an update that is gone":   {bad(1, fs.ErrNotExist), time.Hour, "round 2 owed by [1], epoch 0, error false"},
		"a damaged update":         {bad(2, aggregate.ErrDigest), 0, "round 2 owed by [2], epoch 0, error false"},
		"a damaged model":          {bad(-1, aggregate.ErrDigest), 0, "round 1 owed by [0 1 2], epoch 1, error false"},
		"a result that overflows ": {errors.New("infinite"), 0, "round 2 failed: infinite"},
	} {
		f := newFixture(t, "")
		f.deliver(1, 0, 1, 2)
		f.expect(1, "111")
		f.deliver(1, 0, 1, 2)
		f.wait(c.later)
		f.sums.failure = c.failure
		_, err := f.Close(t.Context(), f.state())
		s := f.state()
		got := cmp.Or(s.Reason, fmt.Sprintf("round %d owed by %v, epoch %d, error %t", s.Rounds.Open(), f.inbox().Owing(), s.Rounds.Epoch, err != nil))
		if got != c.want {
			t.Errorf("%s: %s", name, got)
		}
	}
}

func TestAnInboxThatStaysMissingIsMadeAgain(t *testing.T) {
	f := newFixture(t, "")
	f.must(os.RemoveAll(f.Run.Models(f.state().Rounds.Inbox)))
	if _, err := f.Close(t.Context(), f.state()); !sys.MaybeStale(err) {
		t.Errorf("at first: %v", err)
	}
	f.wait(time.Hour)
	f.tryClose()
	f.deliver(1, 0, 1, 2)
	f.expect(1, "111")
}

func TestADamagedModelIsNeitherTrainedOnNorScored(t *testing.T) {
	f := newFixture(t, "evaluate: {command: score}")
	for round := 1; round <= 2; round++ {
		f.deliver(1, 0, 1, 2)
		f.expect(round, "111")
	}
	rounds := f.state().Rounds
	for _, model := range rounds.Models {
		f.must(f.Verify(rounds, model))
		f.must(os.WriteFile(f.Run.Models(model.File), []byte("999"), 0o600))
		if err := f.Verify(rounds, model); !errors.Is(err, aggregate.ErrDigest) {
			t.Errorf("round %d: %v", model.Round, err)
		}
	}
	if after := f.state().Rounds; after.Committed() != 1 || after.Epoch != 1 || after.Unscored() != nil {
		t.Errorf("%+v", after)
	}
}

func TestAWorkerHasOneVoteOnBuffersHoweverManyClientsItTrains(t *testing.T) {
	f := newFixture(t, "clients: 3")
	by := func(rank int, buffers ...string) Update {
		return Update{Contribution: record.Contribution{Rank: rank}, Buffers: buffers}
	}
	updates := []Update{by(0, "mean", "weight"), by(0, "mean", "weight"), by(1, "mean")}
	request := f.request(f.state().Rounds, &batch{folder: &f.inbox().folder, updates: updates, weights: []int64{1, 1, 1}})
	if got := request.Strategy.Buffers; !slices.Equal(got, []string{"mean"}) {
		t.Error(got)
	}
}

func TestPooledClientsAreTakenOnceAndFreedWithTheirAttempt(t *testing.T) {
	f := newFixture(t, "clients: 3, pin: {2: [slurm]}")
	stale := f.inbox()
	take := func(in *Inbox, rank int, backend string) any {
		task, err := in.Take(Taker{rank, 1, clients.Place{Backend: backend}})
		f.must(err)
		if task == nil {
			return "none"
		}
		return task.Client
	}
	got := fmt.Sprintln(take(f.inbox(), 0, spec.Slurm), take(f.inbox(), 1, spec.Vast), take(stale, 2, spec.Slurm), take(f.inbox(), 0, spec.Slurm))
	if got != "2 0 1 none\n" {
		t.Errorf("taken: %s", got)
	}
	f.deliver(1, 1)
	f.setAttempt(0, record.Lost)
	f.setAttempt(2, record.Lost)
	f.must(f.inbox().Free())
	held, err := f.inbox().Held(Taker{Rank: 1, Attempt: 1})
	f.must(err)
	got = fmt.Sprintln(held.Client, take(f.inbox(), 1, spec.Vast), take(f.inbox(), 1, spec.Slurm), len(f.inbox().Contributions()))
	if got != "0 none 2 1\n" {
		t.Errorf("afterwards: %s", got)
	}
}

func TestAFallBackUndoesAnyStopButTheUsers(t *testing.T) {
	for reason, stays := range map[string]bool{closing.StoppedByUser: true, "the target is met": false} {
		f := newFixture(t, "")
		for round := 1; round <= 2; round++ {
			f.train("", "", "")
			f.expect(round, "12")
		}
		s := f.state()
		closing.Stop(s, f.Run.Spec.Federate, reason, f.clock.Now())
		closing.FallBack(s, f.Run.Spec.Federate, errors.New("damaged"), f.clock.Now())
		equal(t, "that training is over after "+reason, stays, s.Rounds.Complete())
	}
}
