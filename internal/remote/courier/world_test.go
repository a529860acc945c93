package courier

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/fedsub/fedsub/aggregate/weights"
	"github.com/fedsub/fedsub/internal/remote/runner"
	"github.com/fedsub/fedsub/internal/remote/transport"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

const (
	// values makes a model of more than leastSize.
	values    = 70_000
	modelSize = 4 * values
	farParams = "slot/params.safetensors"
)

var attempt = runner.Attempt{Slot: "slot", Name: "1"}

// world is a courier, and a real server at the far end of a pipe.
type world struct {
	t        *testing.T
	federate *spec.Federate
	courier  *Courier
	// near is the attempt's scratch folder, and far the server's root.
	near, far string
	conn      *transport.Conn

	// before may fail a call or a transfer, by its method or as "push" or "pull". after runs once a step has succeeded.
	before func(step string) error
	after  func(step string)
	// twice makes each call again, as after a connection that dropped before the answer.
	twice bool

	pushed, pulled int64
	warnings       []string
	chance         *rand.Rand
	tasks, epoch   int
}

func newWorld(t *testing.T, compress string, seed uint64) *world {
	w := &world{t: t, federate: &spec.Federate{Compress: compress}, near: t.TempDir(), far: t.TempDir(), chance: rand.New(rand.NewPCG(seed, 0))}
	nearIn, farOut := io.Pipe()
	farIn, nearOut := io.Pipe()
	served := make(chan error)
	go func() { served <- (&runner.Server{Root: w.far}).Serve(context.Background(), farIn, farOut) }()
	w.conn = transport.NewConn(nearIn, nearOut)
	t.Cleanup(func() {
		_ = w.conn.Close()
		<-served
	})
	w.newFerry()
	return w
}

func (w *world) newFerry() { w.courier = New(w, w.federate, w.near) }

func (w *world) check(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) step(name string, do func() error) error {
	if w.before != nil {
		if err := w.before(name); err != nil {
			return err
		}
	}
	err := do()
	if err == nil && w.after != nil {
		w.after(name)
	}
	return err
}

func (w *world) Call(ctx context.Context, method string, in, out any) error {
	return w.step(method, func() error {
		if w.twice {
			_ = w.conn.Call(ctx, method, in, nil)
		}
		return w.conn.Call(ctx, method, in, out)
	})
}

func (w *world) Push(ctx context.Context, local, far string) error {
	var meter transport.Meter
	defer func() { w.pushed += meter.Sent.Load() }()
	return w.step("push", func() error { return w.conn.Push(meter.Counting(ctx), local, far, nil) })
}

func (w *world) Pull(ctx context.Context, far, local string, size int64, _ bool) error {
	w.pulled += size
	return w.step("pull", func() error { return w.conn.Pull(ctx, far, local, size, nil) })
}

func (w *world) Warn(text string) { w.warnings = append(w.warnings, text) }

// noisy returns values with normal noise added, as float32 holds them.
func (w *world) noisy(start []float64, deviation float64) []float64 {
	result := make([]float64, values)
	copy(result, start)
	for i := range result {
		result[i] = float64(float32(result[i] + deviation*w.chance.NormFloat64()))
	}
	return result
}

func (w *world) write(path string, model []float64) string {
	w.t.Helper()
	w.check(os.MkdirAll(filepath.Dir(path), 0o700))
	w.check(os.RemoveAll(path))
	w.check(weights.Write(path, weights.Safetensors, []weights.Array{{Name: "w", DType: weights.F32, Shape: []int{len(model)}, Values: model}}))
	return path
}

func (w *world) read(path string) []float64 {
	w.t.Helper()
	file, err := weights.Open(path)
	w.check(err)
	defer file.Close()
	model, err := file.Values("w")
	w.check(err)
	return model
}

// task is one client's turn on the machine.
type task struct {
	model  Model
	update Update
	// got is the model that its command found, and trained the one that it wrote.
	got, trained []float64
}

func (w *world) newTask(model []float64) *task {
	w.tasks++
	key := fmt.Sprint("task", w.tasks)
	dir := filepath.Join(w.near, key)
	far := executor.Task{Key: key, State: "client", Epoch: w.epoch, Params: farParams, Output: attempt.OrderDir(key) + "/output.safetensors"}
	return &task{
		model:  Model{Local: w.write(dir+"/params.safetensors", model), Far: farParams, Trained: true, Epoch: w.epoch},
		update: Update{Attempt: attempt, Task: far, Local: dir + "/output.safetensors", Limit: 8 * modelSize},
	}
}

// send takes the link for a slow one, whatever the pipe's speed.
func (w *world) send(task *task) error {
	w.pushed, w.pulled = 0, 0
	w.courier.down, w.courier.up = gauge{}, gauge{}
	return w.courier.Send(w.t.Context(), task.model)
}

// train is the task's command, which adds a change to the model that it finds.
func (w *world) train(task *task, change []float64) {
	task.got = w.read(filepath.Join(w.far, farParams))
	task.trained = make([]float64, values)
	for i := range change {
		task.trained[i] = float64(float32(task.got[i] + change[i]))
	}
	size, _, err := executor.SizeOf(w.write(filepath.Join(w.far, task.update.Task.Output), task.trained))
	w.check(err)
	task.update.Size = size
}

func (w *world) fetch(task *task) error { return w.courier.Fetch(w.t.Context(), task.update) }

// round runs a whole task, and returns it with the update that came home. The agent then removes the task's folder.
func (w *world) round(model, change []float64) (*task, []float64) {
	w.t.Helper()
	task := w.newTask(model)
	w.check(w.send(task))
	w.train(task, change)
	w.check(w.fetch(task))
	update := w.read(task.update.Local)
	w.check(os.RemoveAll(filepath.Dir(task.update.Local)))
	return task, update
}

func largestGap(a, b []float64) (gap float64) {
	for i := range a {
		gap = max(gap, math.Abs(a[i]-b[i]))
	}
	return gap
}

var errFault = errors.New("a fault")
