package runner

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/fedsub/fedsub/internal/remote/transport"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
	"github.com/fedsub/fedsub/internal/worker/executor"
	"github.com/fedsub/fedsub/internal/worker/gpu"
	"github.com/fedsub/fedsub/templates"
)

// Server answers a ferry.
type Server struct {
	// Root is fedsub's own folder on this machine. Nothing outside it is written.
	Root string
	// Offer is set on a machine that has joined.
	Offer *Offer

	starting sync.Mutex
}

// Serve answers until the connection ends.
func (s *Server) Serve(ctx context.Context, in io.Reader, out io.Writer) error {
	methods := map[string]func(context.Context, json.RawMessage) (any, error){
		MethodHello: method(s.hello), MethodPulse: method(s.pulse), MethodEnter: method(s.enter),
		MethodStart: method(s.start), MethodDo: method(s.do), MethodClear: method(s.clear), MethodMeasure: method(s.measure),
		MethodDropUnchanged: method(s.dropUnchanged), MethodHold: method(s.hold),
	}
	return transport.Serve(ctx, in, out, s.Root, func(ctx context.Context, name string, body json.RawMessage) (any, error) {
		if methods[name] == nil {
			return nil, fmt.Errorf("this fedsub does not know %q; use the same version at both ends", name)
		}
		return methods[name](ctx, body)
	})
}

func method[In, Out any](f func(context.Context, In) (Out, error)) func(context.Context, json.RawMessage) (any, error) {
	return func(ctx context.Context, body json.RawMessage) (any, error) {
		var in In
		if err := json.Unmarshal(body, &in); err != nil {
			return nil, err
		}
		return f(ctx, in)
	}
}

// path resolves a name from a call. An empty name stays empty.
func (s *Server) path(name string) string {
	if name == "" {
		return ""
	}
	return filepath.Join(s.Root, filepath.Clean("/"+name))
}

// environment is this session's, under that of a rental's container, which SSH sessions lack.
func (s *Server) environment() []string {
	env := os.Environ()
	if saved, err := os.ReadFile(s.path("env")); err == nil {
		env = append(env, strings.Split(string(saved), "\x00")...)
	}
	return slices.DeleteFunc(env, func(entry string) bool {
		return !strings.Contains(entry, "=") || strings.HasPrefix(entry, "VAST_API_KEY=") || strings.HasPrefix(entry, "CONTAINER_API_KEY=")
	})
}

func (s *Server) hello(ctx context.Context, _ struct{}) (Hello, error) {
	hello := Hello{Protocol: store.Protocol, Offer: s.Offer}
	var err error
	hello.Cards, err = gpu.List(ctx, s.environment())
	if err != nil {
		hello.NoCards = err.Error()
	}
	verdict, _ := os.ReadFile(s.path("watchdog"))
	hello.Watchdog = strings.TrimSpace(string(verdict))
	return hello, nil
}

func (s *Server) pulse(_ context.Context, p Pulse) (ok bool, err error) {
	if p.Lease > 0 {
		err = replace(s.path("lease"), fmt.Appendln(nil, int64(p.Lease.Seconds())))
	}
	if err == nil {
		err = os.MkdirAll(s.path(p.Slot), 0o700)
	}
	if err == nil {
		err = replace(filepath.Join(s.path(p.Slot), "pulse"), strconv.AppendInt(nil, time.Now().UnixNano(), 10))
	}
	return err == nil, err
}

func (s *Server) hold(ctx context.Context, slot string) (ok bool, _ error) {
	const prefix = "server-"
	dir, self := s.path(slot), sys.Real().Self
	mine := fmt.Sprint(prefix, self.PID, ".json")
	// On a full disk the ferry must still get in, to make room.
	_ = os.MkdirAll(dir, 0o700)
	_ = save(filepath.Join(dir, mine), self)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if file := filepath.Join(dir, entry.Name()); strings.HasPrefix(entry.Name(), prefix) && entry.Name() != mine {
			kill(ctx, file, false)
			_ = os.Remove(file)
		}
	}
	return true, nil
}

func (s *Server) enter(ctx context.Context, a Attempt) (started bool, err error) {
	entries, _ := os.ReadDir(s.path(a.Slot))
	for _, entry := range entries {
		dir := filepath.Join(s.path(a.Slot), entry.Name())
		switch {
		case a.Name != "" && dir == s.path(a.Dir()):
			_, err := os.Stat(filepath.Join(dir, "runner.json"))
			started = err == nil
			continue
		case strings.HasPrefix(entry.Name(), attemptPrefix):
			evict(ctx, dir)
		case a.Name != "" || !strings.Contains(entry.Name(), "params"):
			continue
		}
		if err := os.RemoveAll(dir); err != nil {
			return false, err
		}
	}
	return started, nil
}

// evict kills an attempt's runner and command. Whatever they were at is no longer wanted.
func evict(ctx context.Context, dir string) {
	var leader sys.Process
	running := load(filepath.Join(dir, "command.json"), &leader) == nil && leader.PID > 1
	// The command comes first: its leader dies with the runner, and then its group cannot be told apart.
	kill(ctx, filepath.Join(dir, "command.json"), true)
	kill(ctx, filepath.Join(dir, "runner.json"), true)
	if running {
		killStrays(dir)
	}
}

// killStrays ends what an attempt's command started and its group does not reach, such as torchrun's
// children, or all that a killed runner left. On Linux, their environment tells them.
func killStrays(dir string) {
	mark := []byte("\x00" + executor.Announce(dir) + "\x00")
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		if env, _ := os.ReadFile(filepath.Join("/proc", entry.Name(), "environ")); bytes.Contains(append([]byte{0}, env...), mark) {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	}
}

// kill ends the process that a file names, or the group that it leads, and waits a while for that.
func kill(ctx context.Context, file string, group bool) {
	machine := sys.Real()
	var p sys.Process
	if load(file, &p) != nil || p.PID <= 1 || !machine.Self.Near(p) || machine.Gone(p) {
		return
	}
	target := p.PID
	if group {
		target = -target
	}
	_ = syscall.Kill(target, syscall.SIGKILL)
	for tries := 0; tries < 500 && !machine.Gone(p) && machine.Clock.Sleep(ctx, 10*time.Millisecond) == nil; tries++ {
	}
}

func (s *Server) start(ctx context.Context, start Start) (ok bool, err error) {
	s.starting.Lock()
	defer s.starting.Unlock()
	dir, plan := s.path(start.Dir()), &start.Plan
	if _, err := os.Stat(filepath.Join(dir, "runner.json")); err == nil {
		return true, nil
	}
	resolve := func(name string) string {
		if filepath.IsAbs(name) {
			return name // a machine that shares the project's files
		}
		return s.path(name)
	}
	plan.Workdir, plan.States, plan.Log, plan.Mounts = resolve(plan.Workdir), s.path(plan.States), s.path(start.Log()), []string{s.Root}
	for i, output := range plan.Outputs {
		plan.Outputs[i] = resolve(output)
	}
	python := filepath.Join(dir, "python")
	dirs := []string{python}
	if strings.HasPrefix(plan.Workdir, s.Root) {
		dirs = append(dirs, plan.Workdir)
	}
	for _, dir := range dirs {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return false, err
		}
	}
	if err := errors.Join(save(filepath.Join(dir, "sent.json"), s.stamps(plan.Outputs)), s.noteCopies(start.Code)); err != nil {
		return false, err
	}
	env := s.environment()
	if cards, _ := gpu.List(ctx, env); len(cards) > 0 && len(start.Cards) > 0 {
		var ids []string
		for _, position := range start.Cards {
			ids = append(ids, strconv.Itoa(cards[position%len(cards)].Index))
		}
		env = append(env, gpu.Visible(ids)...)
	}
	// A machine's own variables come after the spec's, since they say where things are on it.
	plan.Env = append(plan.Env, start.Env...)
	if s.Offer != nil {
		plan.Env = append(plan.Env, s.Offer.Env...)
	}
	plan.Settle(env, python, dir)
	self, err := os.Executable()
	err = errors.Join(err, replace(filepath.Join(python, "fedsub.py"), templates.Python()), save(filepath.Join(dir, "plan.json"), start))
	if err != nil {
		return false, err
	}
	// The runner does nothing until this record names it, so a second start cannot double it.
	runner, err := sys.Detach([]string{self, "runner", dir}, os.Environ(), plan.Log)
	if err == nil {
		err = save(filepath.Join(dir, "runner.json"), runner)
	}
	return err == nil, err
}

func (s *Server) do(ctx context.Context, order Order) (reply Reply, err error) {
	dir, machine := s.path(order.Dir()), sys.Real()
	outcome := filepath.Join(s.path(order.OrderDir(order.Task.Key)), "outcome.json")
	if load(outcome, &reply) == nil {
		return reply, nil
	}
	var runner sys.Process
	if err := load(filepath.Join(dir, "runner.json"), &runner); err != nil {
		return Reply{Dead: true}, nil
	}
	task := &order.Task
	task.Params, task.Output, task.Result = s.path(task.Params), s.path(task.Output), s.path(task.Result)
	if err := save(filepath.Join(dir, "order.json"), order); err != nil {
		return reply, err
	}
	for start := time.Now(); time.Since(start) < 5*time.Second; {
		// After a reboot the runner's place is another, and it is gone all the same.
		dead := machine.Gone(runner) || !machine.Self.Near(runner)
		if load(outcome, &reply) == nil || dead {
			reply.Dead = !reply.Done
			break
		}
		if err := machine.Clock.Sleep(ctx, min(sys.Backoff(time.Since(start), time.Millisecond), 50*time.Millisecond)); err != nil {
			return reply, err
		}
	}
	return reply, nil
}
