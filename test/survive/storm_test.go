//go:build linux

package survive

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/rig"
)

var (
	fixedSeed   = flag.Uint64("seed", 1, "seed of the tests' random choices, or 0 for a new one; timing adds chance of its own")
	stormRounds = flag.Int("storm-rounds", 30, "rounds of the kill storm, each with at least seven kills")
	stormStale  = flag.Bool("storm-stale", false, "give every node a stale view of the home during the kill storm")
)

func seed(t *testing.T) uint64 {
	n := *fixedSeed
	if n == 0 {
		n = rand.Uint64()
	}
	t.Logf("-seed=%d", n)
	return n
}

// storm kills a site's processes, and counts the kills that hit a live one.
type storm struct {
	*site
	files  *filesystem
	chance *rand.Rand
	mu     sync.Mutex
	kills  map[string]int
}

func TestKillStorm(t *testing.T) {
	parallel(t)
	const workers, clients = 3, 4
	files := interpose(t, commitCalls)
	s := &storm{files: files, site: newSite(t, rig.Quick+"heartbeat_timeout: 6s\n"), chance: rand.New(rand.NewPCG(seed(t), 0)), kills: map[string]int{}}
	spec := func(top string) string {
		return toySpec(workers, *stormRounds, "env: {TOY_SIZE: '100000'}\n"+top, fmt.Sprintf("clients: %d, strategy: fedadam", clients))
	}
	calm, want := undisturbed(t, spec(""))
	if *stormStale {
		for _, node := range []string{"a1", "a2", "v1", "c1"} {
			s.cache(node)
		}
	}
	var gates []gate
	for round := 1; round <= *stormRounds; round++ {
		gates = append(gates, s.shut(fmt.Sprint("before.", round)))
	}
	s.id = s.Submit(spec(spread))

	ctx, stop := context.WithCancel(t.Context())
	var login sync.WaitGroup
	defer login.Wait()
	defer stop()
	for i, args := range [][]string{{"tick"}, {"wait", s.id}} {
		chance := rand.New(rand.NewPCG(s.chance.Uint64(), uint64(i)))
		login.Go(func() { s.harass(ctx, chance, args) })
	}
	for i, gate := range gates {
		round := i + 1
		s.await("kills", func(status *view.Status) bool { return status.Round == i && s.total() >= 7*round })
		s.killCloser(round, gate)
		switch round % 10 {
		case 5:
			s.killNode()
		case 2, 8:
			s.killOne("supervisor", "agent")
		}
		s.killOne("agent", "worker")
	}
	s.await("the end", rig.Ended)
	stop()
	login.Wait()

	status := s.end(0)
	s.checkBytes(status, want)
	s.checkRounds(status, clients)
	// An early fault could fade from the final model, so every task's model is compared too.
	for round, sums := range s.tasks() {
		if want := calm.tasks()[round][0]; slices.ContainsFunc(sums, func(sum string) bool { return sum != want }) {
			t.Errorf("tasks of round %s had models %v, and in the undisturbed run %s", round, sums, want)
		}
	}
	t.Logf("%d kills: %v", s.total(), s.kills)
	for _, kind := range []string{"tick", "wait", "supervisor", "agent", "closer", "node"} {
		if s.kills[kind] == 0 {
			t.Errorf("no %s was killed", kind)
		}
	}
}

func (s *storm) count(kind string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.kills[kind]++
}

func (s *storm) total() (n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, kills := range s.kills {
		n += kills
	}
	return n
}

// harass starts a command on the login node again and again, and kills it at a random moment.
func (s *storm) harass(ctx context.Context, chance *rand.Rand, args []string) {
	// The span follows how long the command takes, so that kills fall all over its work on any machine.
	span := time.Second
	for ctx.Err() == nil {
		cmd, start := s.Command(args...), time.Now()
		if err := cmd.Start(); err != nil {
			s.t.Error(err)
			return
		}
		timer := time.AfterFunc(time.Duration(chance.Int64N(int64(span))), func() { _ = cmd.Process.Kill() })
		_ = cmd.Wait()
		timer.Stop()
		if cmd.ProcessState.Exited() {
			span = time.Since(start)
		} else {
			s.count(args[0])
			span = min(span*5/4, 1500*time.Millisecond)
		}
		time.Sleep(time.Duration(chance.IntN(400)) * time.Millisecond)
	}
}

// killOne kills one of the processes with a command, at a random moment.
func (s *storm) killOne(kind, command string) {
	time.Sleep(time.Duration(s.chance.IntN(150)) * time.Millisecond)
	if found := s.find(command); len(found) > 0 && syscall.Kill(found[s.chance.IntN(len(found))].pid, syscall.SIGKILL) == nil {
		s.count(kind)
	}
}

// killNode cuts the power of a node with a worker, and boots it again.
func (s *storm) killNode() {
	var hosts []string
	s.await("a worker", func(status *view.Status) bool {
		for _, w := range status.Workers {
			if w.State == record.Running {
				hosts = append(hosts, last(w).Host)
			}
		}
		return len(hosts) > 0
	})
	node := hosts[s.chance.IntN(len(hosts))]
	s.lab.KillNode(s.t, node)
	s.lab.StartNode(s.t, node)
	if *stormStale {
		s.cache(node)
	}
	s.count("node")
}

// killCloser lets a round begin, and kills the agent that closes it just before one of the steps
// from syncing the new model to committing it. If a tick or a waiter closes it, nobody is killed.
func (s *storm) killCloser(round int, g gate) {
	models, steps, closer := s.Open(s.id).Models(), s.chance.IntN(7), 0
	var killed atomic.Bool
	s.files.fail(s.Home, func(c call) syscall.Errno {
		var pid int
		_, group, _ := strings.Cut(s.Read(fmt.Sprintf("/proc/%d/status", c.thread)), "Tgid:")
		if _, err := fmt.Sscan(group, &pid); err != nil || killed.Load() {
			return 0
		}
		if closer == 0 && filepath.Dir(c.path) == models {
			closer = pid
		}
		if pid == closer {
			steps--
			if steps < 0 && syscall.Kill(pid, syscall.SIGKILL) == nil {
				s.count("closer")
				killed.Store(true)
			}
		}
		return 0
	})
	defer s.files.mend()
	g.open()
	s.await("the round's closer", func(status *view.Status) bool { return killed.Load() || status.Round >= round })
}
