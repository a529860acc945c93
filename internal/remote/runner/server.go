package runner

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/fedsub/fedsub/internal/remote/transport"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
	"github.com/fedsub/fedsub/internal/worker/gpu"
)

// Server answers a ferry.
type Server struct {
	// Root is fedsub's own folder on this machine. Nothing outside it is written.
	Root string
	// Offer is set on a machine that has joined.
	Offer *Offer

	starting sync.Mutex
	// modelLocks has a *sync.Mutex for the path of each slot's model.
	modelLocks sync.Map
}

// Serve answers until the connection ends.
func (s *Server) Serve(ctx context.Context, in io.Reader, out io.Writer) error {
	shells := &shellSessions{server: s, streams: map[int]io.ReadWriteCloser{}}
	defer shells.dropAll()
	methods := map[string]func(context.Context, json.RawMessage) (any, error){
		MethodHello: method(s.hello), MethodPulse: method(s.pulse), MethodEnter: method(s.enter),
		MethodStart: method(s.start), MethodDo: method(s.do), MethodClear: method(s.clear), MethodMeasure: method(s.measure),
		MethodDropUnchanged: method(s.dropUnchanged), MethodHold: method(s.hold), MethodRoom: method(s.room),
		MethodDescribeModel: method(s.describeModel), MethodDecodeModel: method(s.decodeModel),
		MethodEncodeUpdate: method(s.encodeUpdate), MethodKeepResidual: method(s.keepResidual),
		MethodCounters:  method(readCounters),
		MethodShellOpen: method(shells.open), MethodShellRead: method(shells.read),
		MethodShellWrite: method(shells.write), MethodShellClose: method(shells.close),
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

// environment is this session's variables, and then those of a rental's container, which SSH
// sessions lack. It leaves out the keys to vast.ai.
func (s *Server) environment() []string {
	env := os.Environ()
	if saved, err := os.ReadFile(s.path("env")); err == nil {
		env = withImagePython(append(env, strings.Split(string(saved), "\x00")...))
	}
	return slices.DeleteFunc(env, func(entry string) bool {
		return !strings.Contains(entry, "=") || strings.HasPrefix(entry, "VAST_API_KEY=") || strings.HasPrefix(entry, "CONTAINER_API_KEY=")
	})
}

func (s *Server) hello(ctx context.Context, _ struct{}) (Hello, error) {
	hello := Hello{Protocol: store.Protocol, Offer: s.Offer, Room: sys.Real().FS.Free(s.Root)}
	var err error
	hello.Cards, err = gpu.List(ctx, s.environment())
	if err != nil {
		hello.NoCards = err.Error()
	}
	verdict, _ := os.ReadFile(s.path("watchdog"))
	hello.Watchdog = strings.TrimSpace(string(verdict))
	return hello, nil
}

func (s *Server) room(context.Context, struct{}) (int64, error) {
	return sys.Real().FS.Free(s.Root), nil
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
	task.In, task.Out = s.path(task.In), s.path(task.Out)
	if err := save(filepath.Join(dir, "order.json"), order); err != nil {
		return reply, err
	}
	for start := time.Now(); time.Since(start) < 5*time.Second; {
		// A runner from before a reboot is no longer near this process.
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
