package command

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/fedsub/fedsub/aggregate/weights"
	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/internal/testing/testenv"
	"github.com/fedsub/fedsub/templates"
)

const preamble = `import fedsub, numpy, os, sys, time
model = {"w": numpy.zeros(2, "float32")}
def until(name):
    print("ready", flush=True)
    while not os.path.exists(name): time.sleep(0.005)
`

// resident is a bench whose command is a Python script that can import fedsub.
func resident(t testing.TB, script string, modules ...string) *bench {
	b := newBench(t, list(testenv.Python(t, append(modules, "numpy")...), "worker.py"))
	b.Rounds, b.Env = true, append(b.Env, "OMP_NUM_THREADS=1")
	b.write("fedsub.py", string(templates.Python()), 0o644)
	b.write("worker.py", preamble+script, 0o644)
	if err := weights.Write(b.model(0), weights.Safetensors, []weights.Array{{Name: "w", DType: weights.F32, Shape: []int{2}, Values: []float64{10, 20}}}); err != nil {
		t.Fatal(err)
	}
	return b
}

func (b *bench) model(round int) string {
	return filepath.Join(b.Workdir, fmt.Sprintf("é %d.safetensors", round))
}

// task trains the model that the round before wrote.
func (b *bench) task(round int) map[string]string {
	env := map[string]string{
		"FEDSUB_ROUND": strconv.Itoa(round), "FEDSUB_OUTPUT": b.model(round), "FEDSUB_RESULT": filepath.Join(b.Workdir, "result"),
		"FEDSUB_CLIENT": strconv.Itoa(2 * round), "FEDSUB_CLIENTS": "9", "FEDSUB_SEED": "5", "FEDSUB_STATE": b.Workdir,
	}
	if round > 0 {
		env["FEDSUB_PARAMS"] = b.model(round - 1)
	}
	return env
}

func (b *bench) expectModel(round int, want string) {
	b.Helper()
	file, err := weights.Open(b.model(round))
	if err != nil {
		b.Fatal(err)
	}
	defer file.Close()
	if values, err := file.Values(file.Tensors()[0].Name); err != nil || fmt.Sprint(values) != want {
		b.Fatalf("round %d wrote %v (%v), want %s", round, values, err, want)
	}
}

func TestOneProcessServesEveryRound(t *testing.T) {
	t.Parallel()
	b := resident(t, `
print("started")
for task in fedsub.rounds(model):
    print(task.round, task.client, task.clients, task.seed, task.rank, task.state == fedsub.Path.cwd(), os.environ.get("ONCE"))
    model["w"] += task.round
    task.submit(model, samples=numpy.int64(600), metrics={"loss": numpy.float32(0.5), "lost": float("nan")})
time.sleep(0.05)
print("after")
`)
	b.Env, b.Grace = append(b.Env, "FEDSUB_RANK=3", "LOCAL_RANK=1", "LOCAL_WORLD_SIZE=4", "LC_ALL=C"), 0
	r := b.runner()
	for round, want := range []string{"[0 0]", "[1 1]", "[3 3]"} {
		env := b.task(round)
		if round == 1 {
			env["ONCE"] = oddText
		}
		out := r.Run(t.Context(), env)
		b.expect(out, "", "")
		b.expectModel(round, want)
		if out.ExitCode != nil || out.Versions["python"] == "" || out.Versions["numpy"] == "" {
			t.Errorf("got %+v", out)
		}
	}
	if got := b.read("result"); got != `{"metrics": {"loss": 0.5, "lost": "NaN"}, "samples": 600}` {
		t.Errorf("the result is %s", got)
	}
	r.Close(t.Context())
	if got, want := b.log(), "started\n1 2 9 5 3 True "+oddText+"\n2 4 9 5 3 True None\nafter\n"; got != want {
		t.Errorf("the log is\n%s\nwant\n%s", got, want)
	}
}

func TestAResidentThatLeavesIsStartedAgain(t *testing.T) {
	t.Parallel()
	for _, leave := range []string{"break", "sys.exit()"} {
		b := resident(t, "for task in fedsub.rounds(model):\n    model['w'] += 1\n    task.submit()\n    "+leave)
		r := b.runner()
		for round := 1; round <= 3; round++ {
			b.expect(r.Run(t.Context(), b.task(round)), "", "")
		}
		b.expectModel(3, "[13 23]")
	}
}

func TestResidentMistakes(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ body, failure, log string }{
		{"pass", "code 1", "round 2 ended without a call of task.submit(model)"},
		{"break", "without submitting", ""},
		{"raise ValueError('mine')", "code 1", "ValueError: mine"},
		{"task.report({})", "code 1", "this worker trains"},
		{"task.submit(samples=0.5)", "code 1", "whole number"},
		{"task.submit(metrics={'a': model['w']})", "code 1", "the metric 'a' must be one number"},
		{"next(fedsub.rounds(model))", "more processes than the 1", ""},
	} {
		b := resident(t, "for task in fedsub.rounds(model):\n    if task.round == 1: task.submit()\n    else: "+c.body)
		r := b.runner()
		b.expect(r.Run(t.Context(), b.task(1)), "", "")
		b.expect(r.Run(t.Context(), b.task(2)), c.failure, c.log)
		b.expect(r.Run(t.Context(), b.task(1)), "", "") // a retry has a new process
	}
	b := resident(t, "fedsub._PROTOCOL = 2\nnext(fedsub.rounds(model))")
	b.expect(b.run(), "protocol 2", "")
}

func TestEvaluator(t *testing.T) {
	t.Parallel()
	b := resident(t, "for task in fedsub.rounds(model): task.report({'sum': model['w'].sum()})")
	env := b.task(1)
	delete(env, "FEDSUB_OUTPUT")
	b.expect(b.runner().Run(t.Context(), env), "", "")
	if got := b.read("result"); got != `{"metrics": {"sum": 30.0}}` {
		t.Errorf("the result is %s", got)
	}
}

func TestWithoutAnAgent(t *testing.T) {
	t.Parallel()
	b := resident(t, "for task in fedsub.rounds(model):\n    print('turn', task.round, task.client, task.state.is_dir())\n    task.submit(samples=3)")
	b.Rounds = false
	b.expect(b.run(), "", `"samples": 3`)
	// As the command of federate.init.
	b.expect(b.runner().Run(t.Context(), map[string]string{"FEDSUB_RUN": "r", "FEDSUB_OUTPUT": b.model(5)}), "", "turn 1 0 True")
	b.expectModel(5, "[0 0]")
	if turns := strings.Count(b.log(), "turn"); turns != 1 {
		t.Errorf("%d turns of the loop, want 1", turns)
	}
}

const waitsInRoundOne = `
for task in fedsub.rounds(model):
    if task.round == 1: until("go")
    task.submit()
`

func TestSpareLetsTheTaskEnd(t *testing.T) {
	t.Parallel()
	b := resident(t, "print('started')"+waitsInRoundOne)
	r := b.runner()
	ctx, stop := context.WithCancelCause(t.Context())
	ended := b.background(ctx, r, b.task(1))
	stop(Stop{Spare: true})
	b.write("go", "", 0o644)
	if out := <-ended; !out.Stopped {
		t.Errorf("got %+v", out)
	}
	b.expect(r.Run(t.Context(), b.task(2)), "", "")
	if starts := strings.Count(b.log(), "started"); starts != 1 {
		t.Errorf("%d starts, want 1", starts)
	}
}

// overdue has a deadline that has passed without cancelling it.
type overdue struct{ context.Context }

func (overdue) Deadline() (time.Time, bool) { return time.Now(), true }

func TestADeadlineEndsASparedResident(t *testing.T) {
	t.Parallel()
	b := resident(t, waitsInRoundOne)
	ctx, stop := context.WithCancelCause(t.Context())
	ended := b.background(overdue{ctx}, b.runner(), b.task(1))
	stop(Stop{Spare: true})
	b.expectCode(<-ended, signalBase+int(syscall.SIGTERM))
}

func TestALaterStopEndsASparedResident(t *testing.T) {
	t.Parallel()
	b := resident(t, waitsInRoundOne)
	outer, leave := context.WithCancelCause(t.Context())
	ctx, stop := context.WithCancelCause(outer)
	ended := b.background(ctx, b.runner(), b.task(1))
	stop(Stop{Spare: true, Until: outer})
	leave(Stop{Signal: syscall.SIGHUP})
	b.expectCode(<-ended, signalBase+int(syscall.SIGHUP))
}

func TestCloseStopsAResidentThatLingers(t *testing.T) {
	t.Parallel()
	b := resident(t, "for task in fedsub.rounds(model): task.submit()\nopen('pid', 'w').write(str(os.getpid()))\nuntil('never')")
	r := b.runner()
	b.expect(r.Run(t.Context(), b.task(1)), "", "")
	ctx, stop := context.WithCancel(t.Context())
	closed := make(chan bool)
	go func() { r.Close(ctx); close(closed) }()
	testenv.Await(t, "the code after the loop", func() bool { return b.log() != "" })
	stop()
	<-closed
	if b.alive("pid") {
		t.Error("it lives on")
	}
}

func TestAnotherUserGetsNoTask(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has abstract sockets")
	}
	b := resident(t, fmt.Sprintf(`
if os.fork() == 0:
    os.setuid(%d)
    try:
        for task in fedsub.rounds(model): print("got a task")
    except Exception as error:
        print(repr(error))
    print("refused", flush=True)
    os._exit(0)
os.wait()
`, lab.User(t, 0).Uid))
	out := b.runner().Run(t.Context(), b.task(1))
	b.expect(out, "", "refused")
	if out.Versions != nil {
		t.Errorf("it was heard: %+v", out)
	}
}

func TestTorchrun(t *testing.T) {
	t.Parallel()
	b := resident(t, `
import torch, torch.distributed as dist
dist.init_process_group("gloo")
open(f"pid{dist.get_rank()}", "w").write(str(os.getpid()))
layer = torch.nn.Linear(2, 1, bias=False)
torch.nn.init.zeros_(layer.weight)
model = torch.nn.parallel.DistributedDataParallel(layer)
optimizer = torch.optim.SGD(model.parameters(), lr=1)
for task in fedsub.rounds(model):
    if task.round == 3:
        dist.barrier()
        until("never")
    optimizer.zero_grad()
    model(torch.eye(2)[dist.get_rank()] * task.client).sum().backward()
    optimizer.step()
    with torch.no_grad(): layer.weight += 100 * dist.get_rank()  # only the first may write
    task.submit(model, samples=1 + dist.get_rank())
    time.sleep(0.1 * dist.get_rank())
    open(f"done{dist.get_rank()}", "w").write(str(task.round))
`, "torch")
	b.Command = list(b.Command.Argv[0], "-m", "torch.distributed.run", "--nproc-per-node=2",
		"--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "worker.py")
	if runtime.GOOS == "linux" {
		b.Env = append(b.Env, "GLOO_SOCKET_IFNAME=lo")
	}
	var launcher atomic.Int64
	r := New(b.Setup, func(pgid int) { launcher.Store(int64(pgid)) })
	defer r.Close(t.Context())
	for round, want := range []string{"[0 0]", "[-1 -1]", "[-3 -3]"} {
		b.expect(r.Run(t.Context(), b.task(round)), "", "")
		b.expectModel(round, want)
	}
	var result struct{ Samples int }
	if err := json.Unmarshal([]byte(b.read("result")), &result); err != nil || result.Samples != 1 || b.read("done1") != "2" {
		t.Errorf("the result is %s, and the second process has done %q", b.read("result"), b.read("done1"))
	}

	// Its processes have groups of their own, and must not outlive it.
	ended := b.background(t.Context(), r, b.task(3))
	if pid := int(launcher.Load()); pid > 0 {
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
	b.expect(<-ended, "SIGKILL", "")
	if runtime.GOOS != "linux" {
		for _, name := range []string{"pid0", "pid1"} {
			pid, _ := strconv.Atoi(b.read(name))
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	} else if b.alive("pid0") || b.alive("pid1") {
		t.Error("torchrun's processes live on")
	}
}

func BenchmarkResidentTask(b *testing.B) {
	bench := resident(b, "for task in fedsub.rounds(model): task.submit(samples=1)")
	r, env := bench.runner(), bench.task(1)
	bench.expect(r.Run(b.Context(), env), "", "")
	for b.Loop() {
		os.Remove(env["FEDSUB_OUTPUT"]) // ext4 flushes a file that is written over
		os.Remove(env["FEDSUB_RESULT"])
		bench.expect(r.Run(b.Context(), env), "", "")
	}
}
