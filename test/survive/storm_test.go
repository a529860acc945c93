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

func newStorm(t *testing.T) *storm {
	parallel(t)
	files := interpose(t, commitCalls)
	return &storm{files: files, site: newSite(t, rig.Quick+"heartbeat_timeout: 6s\n"), chance: rand.New(rand.NewPCG(seed(t), 0)), kills: map[string]int{}}
}

func TestKillStorm(t *testing.T) {
	const workers, clients = 3, 4
	s := newStorm(t)
	spec := func(top string) string {
		return toySpec(workers, *stormRounds, "env: {TOY_SIZE: '100000'}\n"+top, fmt.Sprintf("clients: %d, strategy: fedadam", clients))
	}
	calm, want := undisturbed(t, spec(""))
	status := s.rage(spec(spread), *stormRounds, s.killCloser)
	s.checkBytes(status, want)
	s.checkRounds(status, clients)
	// An early fault could fade from the final model, so every task's model is compared too.
	for round, sums := range s.tasks() {
		if want := calm.tasks()[round][0]; slices.ContainsFunc(sums, func(sum string) bool { return sum != want }) {
			t.Errorf("tasks of round %s had models %v, and in the undisturbed run %s", round, sums, want)
		}
	}
	s.checkKills("tick", "wait", "supervisor", "agent", "closer", "node")
}

func TestKillStormWithAsync(t *testing.T) {
	const buffer = 4 // more than the workers, or one gate would let several rounds close
	s, rounds := newStorm(t), *stormRounds/2
	spec := toySpec(3, rounds, spread, fmt.Sprintf("clients: 4, strategy: fedadam, async: {buffer: %d, max_staleness: 2}", buffer))
	status := s.rage(spec, rounds, s.killCloser)
	s.checkRounds(status, buffer)
	s.Replay(status)
	used := map[int64]bool{}
	for _, round := range s.Records(s.id, "round") {
		for _, update := range round.Clients {
			if used[update.Late.Seed] {
				t.Errorf("round %d uses rank %d's update again", round.Round, update.Rank)
			}
			used[update.Late.Seed] = true
		}
	}
	s.checkKills("agent", "closer")
}

func TestKillStormWithSharedAveraging(t *testing.T) {
	const workers, rounds, top = 4, 4, "env: {TOY_SIZE: '17000000'}\n"
	const strategy = "strategy: {name: fedavgm, clip: 20000}"
	s := newStorm(t)
	_, want := undisturbed(t, toySpec(1, rounds, top, fmt.Sprintf("clients: %d, %s", workers, strategy))) // one worker averages alone
	status := s.rage(toySpec(workers, rounds, top, strategy), rounds, func(round int, g gate) {
		s.killAt("sharer", round, g, func(c call) bool { return strings.HasSuffix(filepath.Dir(c.path), ".parts") })
	})
	s.checkBytes(status, want)
	s.checkRounds(status, workers)
	s.checkKills("agent", "sharer")
}

// rage runs a spec to its end under kills. letRoundClose opens each round's gate.
func (s *storm) rage(spec string, rounds int, letRoundClose func(round int, g gate)) *view.Status {
	if *stormStale {
		for _, node := range []string{"a1", "a2", "v1", "c1"} {
			s.cache(node)
		}
	}
	gates, calm := s.begin(spec, rounds)
	defer calm()
	for i, gate := range gates {
		round := i + 1
		// With async, rounds may close on updates of earlier gates.
		status := s.await("kills", func(status *view.Status) bool {
			return status.Round == rounds || status.Round >= i && s.total() >= 7*round
		})
		if status.Round == rounds {
			break
		}
		letRoundClose(round, gate)
		switch round % 10 {
		case 5:
			s.killNode()
		case 2, 8:
			s.killOne("supervisor", "agent")
		}
		s.killOne("agent", "worker")
	}
	s.await("the end", rig.Ended)
	calm()
	return s.end(0)
}

// begin submits a spec with a shut gate before each round, and harasses it from the login node until calm is called.
func (s *storm) begin(spec string, rounds int) (gates []gate, calm func()) {
	for round := 1; round <= rounds; round++ {
		gates = append(gates, s.shut(fmt.Sprint("before.", round)))
	}
	s.id = s.Submit(spec)
	ctx, stop := context.WithCancel(s.t.Context())
	var login sync.WaitGroup
	for i, args := range [][]string{{"tick"}, {"wait", s.id}} {
		chance := rand.New(rand.NewPCG(s.chance.Uint64(), uint64(i)))
		login.Go(func() { s.harass(ctx, chance, args) })
	}
	return gates, func() {
		stop()
		login.Wait()
	}
}

func (s *storm) checkKills(kinds ...string) {
	s.t.Logf("%d kills: %v", s.total(), s.kills)
	for _, kind := range kinds {
		if s.kills[kind] == 0 {
			s.t.Errorf("no %s was killed", kind)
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
	models := s.Open(s.id).Models()
	s.killAt("closer", round, g, func(c call) bool { return filepath.Dir(c.path) == models })
}

// killAt lets a round begin, and kills the first process that makes a marked call, at that call or one of its next few.
func (s *storm) killAt(kind string, round int, g gate, marked func(call) bool) {
	steps, victim := s.chance.IntN(7), 0
	var killed atomic.Bool
	s.files.fail(s.Home, func(c call) syscall.Errno {
		var pid int
		_, group, _ := strings.Cut(s.Read(fmt.Sprintf("/proc/%d/status", c.thread)), "Tgid:")
		if _, err := fmt.Sscan(group, &pid); err != nil || killed.Load() {
			return 0
		}
		if victim == 0 && marked(c) {
			victim = pid
		}
		if pid == victim {
			steps--
			if steps < 0 && syscall.Kill(pid, syscall.SIGKILL) == nil {
				s.count(kind)
				killed.Store(true)
			}
		}
		return 0
	})
	defer s.files.mend()
	g.open()
	s.await("the round's closer", func(status *view.Status) bool { return killed.Load() || status.Round >= round })
}
