package ferry

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"math"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/fedsub/fedsub/internal/backend/rental"
	"github.com/fedsub/fedsub/internal/backend/rental/money"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/remote/runner"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
	"github.com/fedsub/fedsub/internal/worker/agent"
	"github.com/fedsub/fedsub/internal/worker/executor"
	"github.com/fedsub/fedsub/internal/worker/gpu"
)

// failingFS fails the next few listings of the folders whose path has a given part.
type failingFS struct {
	sys.FS
	part  string
	err   error
	times int
}

func (f *failingFS) fail(part string, err error, times int) {
	f.part, f.err, f.times = part, err, times
}

func (f *failingFS) List(dir string) ([]string, error) {
	if f.times > 0 && strings.Contains(dir, f.part) {
		f.times--
		return nil, f.err
	}
	return f.FS.List(dir)
}

// instantClock does not sleep.
type instantClock struct{ sys.Clock }

func (instantClock) Sleep(ctx context.Context, _ time.Duration) error { return context.Cause(ctx) }

// stubLink answers with a fixed Hello, and notes how the slot was left.
type stubLink struct {
	Link
	hello runner.Hello
	slot  string
}

func (l *stubLink) Hello(context.Context) (runner.Hello, error) { return l.hello, nil }
func (l *stubLink) EmptySlot(context.Context)                   { l.slot = "emptied" }
func (l *stubLink) StopCommand(context.Context)                 { l.slot = "only stopped" }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newFerry returns a ferry that has taken a job. The run has a dollar, and a gigabyte costs ten cents.
func newFerry(t *testing.T, backend string) (*Ferry, *failingFS, *stubLink) {
	t.Helper()
	system := sys.Real()
	files := &failingFS{FS: system.FS}
	system.FS, system.Clock = files, instantClock{system.Clock}
	home, err := store.Create(system, t.TempDir())
	must(t, err)
	config := spec.DefaultConfig()
	run := &store.Run{Run: record.Run{ID: "run", Config: config, Spec: spec.Spec{Groups: []spec.Group{{Name: "main", Count: 1}}}}}
	must(t, home.Add(run, nil, func(s *record.State) error {
		s.Budget = 1
		s.Add(&record.Job{Backend: backend, Remote: &record.Remote{Host: "attic", Cards: []int{0}, UpCost: 0.1}}, home.Now())
		return nil
	}))
	ledger := rental.LedgerCell(home, run.Market)
	must(t, ledger.Init())
	_, err = ledger.Update(func(l *money.Ledger) error {
		l.Rentals = []*money.Rental{{Run: run.ID, Job: 1}}
		return nil
	})
	must(t, err)
	log := logrus.New()
	log.Out = io.Discard
	link := &stubLink{}
	f := &Ferry{
		Agent:  &agent.Agent{Run: run, Config: config, Job: 1, ID: record.WorkerID{Group: "main"}, Log: log},
		Latest: func() spec.Config { return config },
		run:    run, config: config, clock: home.Clock, link: link,
	}
	must(t, f.takeJob())
	return f, files, link
}

func TestOnlyASpentBudgetRefusesTraffic(t *testing.T) {
	for _, c := range []struct {
		name, failing string
		err           error
		gigabytes     int64
		refused       bool
	}{
		{"the ledger cannot be read", "/money", syscall.EIO, 1, false},
		{"the ledger is hidden", "/money", fs.ErrNotExist, 1, false},
		{"the ledger seems damaged", "/money", store.ErrDamaged, 1, false},
		{"the state cannot be read", "/state", syscall.EIO, 1, false},
		{"the state's handle is stale", "/state", syscall.ESTALE, 1, false},
		{"the budget turns out to be spent", "/money", syscall.EIO, 11, true},
	} {
		t.Run(c.name, func(t *testing.T) {
			f, files, _ := newFerry(t, spec.Vast)
			files.fail(c.failing, c.err, 30)
			err := f.Reserve(t.Context(), Traffic{Received: c.gigabytes * 1e9})
			want := 0.1
			if c.refused {
				want = 0
				if !errors.Is(err, executor.ErrStopped) || !errors.Is(err, money.ErrSpent) {
					t.Fatalf("got %v", err)
				}
			} else {
				must(t, err)
			}
			ledger, err := rental.ReadLedger(f.run.Home, f.run.Market)
			must(t, err)
			if spent := ledger.Spend(&f.run.Run, time.Now()).Run; math.Abs(spent-want) > 1e-9 {
				t.Errorf("charged $%v, want $%v", spent, want)
			}
		})
	}
}

func TestAWaitForTheLedgerEndsWithItsContextOrItsRun(t *testing.T) {
	f, files, _ := newFerry(t, spec.Vast)
	files.fail("/money", syscall.EIO, math.MaxInt)
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(executor.ErrDetached)
	if err := f.Reserve(ctx, Traffic{Received: 1}); !errors.Is(err, executor.ErrDetached) {
		t.Errorf("with an ended context: %v", err)
	}
	f.runGone.Store(true)
	if err := f.Reserve(t.Context(), Traffic{Received: 1}); !errors.Is(err, errRunGone) {
		t.Errorf("with the run gone: %v", err)
	}
}

func TestABusyGPUIsRefusedThoughTheHostsRecordCannotBeRead(t *testing.T) {
	f, files, link := newFerry(t, spec.SSH)
	link.hello.Cards = []gpu.Card{{Name: "RTX 4090", Busy: true}}
	files.fail("/attic", syscall.EIO, math.MaxInt)
	if refusal := f.awaitMachine(t.Context()); refusal != "GPU busy" {
		t.Errorf("the refusal is %q", refusal)
	}
}

func TestAFailedReadIsNotTakenForADroppedJob(t *testing.T) {
	f, files, link := newFerry(t, spec.SSH)
	files.fail("/state", syscall.EIO, 3)
	f.freeSlot(t.Context())
	if link.slot != "emptied" {
		t.Errorf("the slot was %q", link.slot)
	}
}

func TestAFailedReadDoesNotConfirmAReplacedFerry(t *testing.T) {
	f, files, _ := newFerry(t, spec.SSH)
	must(t, f.changeJob(func(_ *record.State, job *record.Job) { job.Remote.Ferry.PID++ }))
	files.fail("/state", syscall.EIO, 3)
	if err := f.ConfirmJob(t.Context()); !errors.Is(err, ErrReplaced) {
		t.Errorf("got %v", err)
	}
}

func TestAFailedReadDoesNotHideAnUnfitHost(t *testing.T) {
	f, files, _ := newFerry(t, spec.SSH)
	_, err := f.run.Worker(f.Agent.ID).Update(func(w *record.Worker) error {
		w.Attempts = []*record.Attempt{{N: 1, Job: 1}}
		w.Attempts[0].Finish(time.Now(), record.Unfit, "no GPU answers")
		return nil
	})
	must(t, err)
	files.fail("/workers", syscall.EIO, 3)
	f.freeSlot(t.Context())
	host, err := f.run.Home.Machine("attic").Read()
	must(t, err)
	if host.Value.Problem != "no GPU answers" {
		t.Errorf("the host's problem is %q", host.Value.Problem)
	}
}
