package agent

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/sirupsen/logrus"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
	"github.com/fedsub/fedsub/internal/worker/command"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// bench is a run in a temporary home, whose job 1 holds all its workers. It lives in a synctest
// bubble, so time.Sleep moves a virtual clock and takes no time.
type bench struct {
	t    *testing.T
	run  *store.Run
	disk *faultyDisk
	// ticks counts the agents' ticks, which do nothing but call onTick, if that is set.
	ticks  atomic.Int32
	onTick func(eager bool) error
}

// onBench runs a subtest on a bench with that spec.
func onBench(t *testing.T, name, specText string, test func(*bench)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { test(newBench(t, specText)) })
	})
}

func newBench(t *testing.T, specText string) *bench {
	system := sys.Real()
	b := &bench{t: t, disk: &faultyDisk{FS: system.FS}}
	system.FS = b.disk
	home, err := store.Create(system, t.TempDir())
	must(t, err)
	b.run = &store.Run{Run: *runOf(t, specText)}
	must(t, home.Add(b.run, nil, func(s *record.State) (err error) {
		*s = *stateOf(&b.run.Run)
		if b.run.Spec.Federate != nil {
			s.Rounds, err = round.Closer{Run: b.run, Weights: round.Files{}, Config: b.run.Config}.Begin(t.Context())
		}
		return err
	}))
	return b
}

func runOf(t *testing.T, specText string) *record.Run {
	t.Helper()
	specs, err := spec.Parse("job.yaml", []byte(specText), os.TempDir(), spec.Options{})
	must(t, err)
	return &record.Run{ID: "run", Spec: specs[0], Config: spec.DefaultConfig()}
}

// stateOf returns a state in which job 1, on Slurm, holds all the run's workers and has not started.
func stateOf(r *record.Run) *record.State {
	s := &record.State{Phase: record.Scheduling, Groups: map[string]*record.Group{}}
	job := &record.Job{Backend: spec.Slurm, ID: "41"}
	for _, g := range r.Spec.Groups {
		s.Groups[g.Name] = &record.Group{}
		part := record.Part{Group: g.Name}
		for rank := range g.Count {
			part.Ranks = append(part.Ranks, rank)
		}
		job.Parts = append(job.Parts, part)
	}
	s.Add(job, time.Now())
	return s
}

func rank(n int) record.WorkerID { return record.WorkerID{Group: "main", Rank: n} }

func (b *bench) agent(id record.WorkerID, m *fakeMachine) *Agent {
	log := logrus.New()
	log.SetOutput(io.Discard)
	return &Agent{
		Run: b.run, Config: b.run.Config, Job: 1, ID: id, Host: "node", Machine: m, Weights: round.Files{}, Log: log,
		FreePort: func() int { return 1234 },
		Tick: func(_ context.Context, eager bool) error {
			b.ticks.Add(1)
			if b.onTick == nil {
				return nil
			}
			return b.onTick(eager)
		},
	}
}

// working is an agent that has been started.
type working struct {
	t      *testing.T
	cancel context.CancelCauseFunc
	left   chan struct{}
}

// start starts an agent, and returns once it has nothing to do but wait.
func (b *bench) start(a *Agent) *working {
	ctx, cancel := context.WithCancelCause(context.Background())
	w := &working{t: b.t, cancel: cancel, left: make(chan struct{})}
	go func() {
		defer close(w.left)
		a.Work(ctx)
	}()
	synctest.Wait()
	return w
}

// work runs the agent of rank 0 to its end.
func (b *bench) work(m *fakeMachine) { b.start(b.agent(rank(0), m)).wait() }

func (w *working) wait() {
	w.t.Helper()
	select {
	case <-w.left:
	case <-time.After(time.Hour):
		w.t.Fatal("the agent has not left after an hour")
	}
}

func (w *working) hasLeft() bool {
	select {
	case <-w.left:
		return true
	default:
		return false
	}
}

func (b *bench) state() *record.State {
	v, err := b.run.State().Read()
	must(b.t, err)
	return v.Value
}

func (b *bench) changeState(change func(*record.State)) {
	_, err := b.run.Change(func(s *record.State) error {
		change(s)
		return nil
	})
	must(b.t, err)
}

func (b *bench) worker(id record.WorkerID) *record.Worker {
	v, err := b.run.Worker(id).Read()
	must(b.t, err)
	return v.Value
}

func (b *bench) changeWorker(id record.WorkerID, change func(*record.Worker)) {
	_, err := b.run.Worker(id).Update(func(w *record.Worker) error {
		change(w)
		return nil
	})
	must(b.t, err)
}

// giveUpOn ends a worker's attempt, as a tick does when heartbeats stop.
func (b *bench) giveUpOn(id record.WorkerID) {
	b.changeWorker(id, func(w *record.Worker) { w.Last().Finish(time.Now(), record.Lost, "no heartbeat") })
}

// expectAttempts checks that each of a worker's attempts reads "CAUSE: REASON", or starts so.
func (b *bench) expectAttempts(id record.WorkerID, want ...string) {
	b.t.Helper()
	var got []string
	for i, attempt := range b.worker(id).Attempts {
		text := fmt.Sprintf("%s: %s", attempt.Cause, attempt.Reason)
		if attempt.Live() {
			text = "live"
		}
		if i < len(want) && strings.HasPrefix(text, want[i]) {
			text = want[i]
		}
		got = append(got, text)
	}
	equal(b.t, "the attempts of "+id.String(), want, got)
}

func (b *bench) scratchFolders() int {
	names, err := b.disk.FS.List(b.run.Data("work"))
	must(b.t, err)
	return len(names)
}

// faultyDisk is the real filesystem on the bubble's clock, with faults that a test chooses.
type faultyDisk struct {
	sys.FS
	fault atomic.Pointer[func(op, path string) error]
}

// fail has an operation ("list", "read" or "create", or with "" all three) fail on paths that contain part.
func (d *faultyDisk) fail(op, part string, err error) {
	d.before(func(gotOp, path string) error {
		if (op == "" || op == gotOp) && strings.Contains(path, part) {
			return err
		}
		return nil
	})
}

func (d *faultyDisk) before(fault func(op, path string) error) { d.fault.Store(&fault) }

func (d *faultyDisk) mend() { d.fault.Store(nil) }

func (d *faultyDisk) faultOf(op, path string) error {
	if fault := d.fault.Load(); fault != nil {
		return (*fault)(op, path)
	}
	return nil
}

func (d *faultyDisk) List(dir string) ([]string, error) {
	if err := d.faultOf("list", dir); err != nil {
		return nil, err
	}
	return d.FS.List(dir)
}

func (d *faultyDisk) ReadFile(path string) ([]byte, error) {
	if err := d.faultOf("read", path); err != nil {
		return nil, err
	}
	return d.FS.ReadFile(path)
}

// Create does not sync, which would take most of these tests' time.
func (d *faultyDisk) Create(path string, data []byte, perm fs.FileMode) error {
	if err := d.faultOf("create", path); err != nil {
		return err
	}
	if err := d.FS.Create(path, nil, perm); err != nil {
		return err
	}
	return os.WriteFile(path, data, perm)
}

func (d *faultyDisk) SyncDir(string) error { return nil }

func (d *faultyDisk) Touch(string) (time.Time, error) { return time.Now(), nil }

// fakeCommand stands in for a user's command.
type fakeCommand func(context.Context, executor.Task) executor.Outcome

// fakeMachine is a Machine, and the Executor of each of its attempts.
type fakeMachine struct {
	command fakeCommand
	// check, if set, is the GPU check.
	check    func() error
	closeErr error
	// remote makes it a ferry's machine.
	remote bool
	cutOff atomic.Bool

	mu       sync.Mutex
	tasks    []executor.Task
	warnedAt time.Time
	// stoppedBy is the cause with which the context of the last task had ended when that returned.
	stoppedBy error
}

func (m *fakeMachine) Open(*record.Attempt) executor.Executor { return m }
func (m *fakeMachine) OutlivesAgent() bool                    { return m.remote }
func (m *fakeMachine) Remote() bool                           { return m.remote }
func (m *fakeMachine) Reachable() bool                        { return !m.cutOff.Load() }
func (m *fakeMachine) Close(context.Context) error            { return m.closeErr }

func (m *fakeMachine) Check(context.Context) error {
	if m.check == nil {
		return nil
	}
	return m.check()
}

func (m *fakeMachine) Run(ctx context.Context, task executor.Task) executor.Outcome {
	if ctx.Err() != nil {
		return stopped
	}
	m.mu.Lock()
	m.tasks = append(m.tasks, task)
	m.mu.Unlock()
	outcome := m.command(ctx, task)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stoppedBy = context.Cause(ctx)
	return outcome
}

func (m *fakeMachine) Warn() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.warnedAt = time.Now()
}

func (m *fakeMachine) tasksRun() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.tasks)
}

var stopped = executor.Outcome{Outcome: command.Outcome{Stopped: true, Failure: "was stopped"}}

func exited(code int) executor.Outcome {
	outcome := executor.Outcome{Outcome: command.Outcome{ExitCode: &code}}
	if code != 0 {
		outcome.Failure = fmt.Sprint("exited with code ", code)
	}
	return outcome
}

// inTurn is a command that has these outcomes, one each time it runs.
func inTurn(outcomes ...executor.Outcome) fakeCommand {
	return func(context.Context, executor.Task) executor.Outcome {
		next := outcomes[0]
		outcomes = outcomes[1:]
		return next
	}
}

// sleeps is a command that succeeds after a while, unless it is stopped.
func sleeps(d time.Duration) fakeCommand {
	return func(ctx context.Context, _ executor.Task) executor.Outcome {
		select {
		case <-ctx.Done():
			return stopped
		case <-time.After(d):
			return exited(0)
		}
	}
}

var neverEnds = sleeps(1000 * time.Hour)

// writeModel saves a safetensors file with one number.
func writeModel(t *testing.T, path string, value float64) {
	const header = `{"w":{"dtype":"F64","shape":[1],"data_offsets":[0,8]}}  `
	data := binary.LittleEndian.AppendUint64(nil, uint64(len(header)))
	data = append(data, header...)
	data = binary.LittleEndian.AppendUint64(data, math.Float64bits(value))
	writeFile(t, path, string(data))
}

func readModel(t *testing.T, path string) float64 {
	data, err := os.ReadFile(path)
	if err != nil {
		t.Error(err)
		return math.NaN()
	}
	return math.Float64frombits(binary.LittleEndian.Uint64(data[len(data)-8:]))
}

func writeFile(t *testing.T, path, text string) {
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Error(err)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, what string, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmp.AllowUnexported(ending{}, schedule{})); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}
