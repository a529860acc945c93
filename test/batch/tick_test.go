package batch

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

// heldBack submits a run that only a later tick can put into Slurm.
func heldBack(r *rig.Rig, spec string) string {
	wrap(r, "sbatch", "echo 'sbatch: error: AssocMaxSubmitJobLimit' >&2; exit 1")
	id := r.Submit(spec)
	rig.Must(r.T, os.Remove(r.Path("site/sbatch")))
	return id
}

// tickUntilEnded repeats a tick, which must be silent, until the run has finished and is cleaned up.
func tickUntilEnded(r *rig.Rig, id string, tick func() rig.Result) {
	r.T.Helper()
	state := r.Open(id).State()
	testenv.Await(r.T, "ticks to end the run", func() bool {
		rig.Equal(r.T, "the tick", rig.Result{}, tick())
		v, err := state.Read()
		return r.T.Failed() || err == nil && v.Value.Clean
	})
	rig.Equal(r.T, "the state", record.Finished, r.Status(id).State)
}

func TestTickWithNothingToDo(t *testing.T) {
	r := rig.Local(t)
	rig.Equal(t, "before any run", rig.Result{}, r.Run("tick"))
	rig.Equal(t, "a home was made", false, r.Exists(r.Home))
	id := r.Submit("command: touch up; ./gate go")
	r.AwaitFile("up")
	rig.Equal(t, "during a run", rig.Result{}, r.Run("tick"))
	r.Write("go", "")
	tickUntilEnded(r, id, func() rig.Result { return r.Run("tick") })
}

func TestWaitRetiresARunThatAKilledTickLeftInTheIndex(t *testing.T) {
	r := rig.Local(t)
	id := r.Submit("command: 'true'", "--wait")
	home := r.Open(id).Home
	rig.Must(t, home.Activate(id, 0))
	r.Wait(0, id)
	rig.Equal(t, "that it is in the index", false, r.Exists(home.IndexEntry(id, 0)))
}

func TestBrokenRunDoesNotStopOthers(t *testing.T) {
	r := rig.Local(t)
	broken, sound := r.Submit("name: a\ncommand: touch up; sleep 600"), r.Submit("name: b\ncommand: 'true'")
	r.AwaitFile("up")
	rig.Must(t, os.WriteFile(r.Open(broken).Path("run.json"), []byte("{"), 0o600))
	state := r.Open(sound).State()
	testenv.Await(t, "ticks to clean up the sound run", func() bool {
		rig.Mentions(t, r.Expect(1, "tick").Stderr, broken)
		v, err := state.Read()
		return err == nil && v.Value.Clean
	})
	r.Submit("command: 'true'", "--wait")
}

func TestTickAnywhere(t *testing.T) {
	l := cluster(t)
	const spec = "command: echo $FROZEN $SLURM_JOB_PARTITION $CUDA_VISIBLE_DEVICES >>ran\nresources: {memory: 200M}"
	t.Run("with a bare environment", func(t *testing.T) {
		r := sharing(t, l)
		r.Home = filepath.Join(r.Root, ".local/state/fedsub")
		r.Env = append(r.Env, "FEDSUB_HOME=", "FEDSUB_CONFIG=", "FROZEN=kept")
		r.Write("../.config/fedsub/config.yaml", rig.Quick)
		id := heldBack(r, spec)
		r.Submit("command: 'true'") // fedsub now remembers the real sbatch, and not the wrapper
		rig.Equal(t, "what ran before the ticks", "", r.Read("ran"))
		// Without the last two, a test would reach for other hosts.
		r.Env = append([]string{"HOME=" + r.Root, "VAST_URL=http://127.0.0.1:1"}, l.Env()...)
		tickUntilEnded(r, id, func() rig.Result { return r.Run("tick") })
		rig.Equal(t, "what ran", "kept main\n", r.Read("ran"))
	})
	t.Run("inside another job", func(t *testing.T) {
		r := sharing(t, l)
		r.Env = append(r.Env, "FROZEN=kept")
		id := heldBack(r, spec)
		outer := r.Command()
		outer.Path, outer.Args = "/bin/sh", []string{"sh", "-c", `sbatch --wait -Q -p scavenge --gres=gpu:1 --mem-per-cpu=100M -o ticks --wrap \
			'set -e; until [ -e ran ]; do FROZEN=outer fedsub tick; sleep 0.5; done'`}
		if out, err := outer.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s%s", err, out, r.Read("ticks"))
		}
		unattended(r, id, record.Finished)
		rig.Equal(t, "what the ticks said", "", r.Read("ticks"))
		rig.Equal(t, "what ran", "kept main\n", r.Read("ran"))
	})
	t.Run("beside one in mid-pass", func(t *testing.T) {
		r := sharing(t, l)
		id := r.Submit("command: touch up; ./gate go")
		r.AwaitFile("up")
		wrap(r, "squeue", `echo >>asked; ./gate answer; exec $real "$@"`)
		loop := r.Command()
		loop.Path, loop.Args = "/bin/sh", []string{"sh", "-c", "until [ -e asked ]; do fedsub tick; sleep 0.2; done"}
		rig.Must(t, loop.Start())
		r.AwaitFile("asked")
		// These span a poll interval, so one that did not leave at once would ask too, and hang.
		for start := time.Now(); time.Since(start) < 1500*time.Millisecond; time.Sleep(200 * time.Millisecond) {
			rig.Equal(t, "the second tick", rig.Result{}, r.Run("tick"))
		}
		rig.Equal(t, "the queries", "\n", r.Read("asked"))
		r.Write("answer", "")
		rig.Must(t, loop.Wait())
		r.Write("go", "")
		r.Wait(0, id)
	})
}

func TestOneQueryPerPollInterval(t *testing.T) {
	r, l := rig.Alone(t)
	const poll = 2 * time.Second
	// Short heartbeats make the agents tick too.
	r.Configure("heartbeat_timeout: 12s\nslurm: {poll_interval: " + poll.String() + "}")
	ids := strings.Fields(r.Submit("sweep: {N: [1, 2, 3]}\ncount: 2\ncommand: echo >>up; ./gate go"))
	ids = append(ids, r.Submit("command: 'true'\nslurm: {begin: now+1hour}"))
	awaitLines(r, "up", 6)
	for _, id := range ids {
		r.Start("wait", id)
	}
	const squeue, nodeQuery = "REQUEST_JOB_USER_INFO", "REQUEST_NODE_INFO"
	start := time.Now()
	squeues, nodeQueries := l.RPCs(t, squeue), l.RPCs(t, nodeQuery)
	asked := 0
	testenv.Await(t, "four polls", func() bool {
		r.Expect(0, "tick")
		r.Status(ids[0])
		asked = l.RPCs(t, squeue) - squeues
		return asked >= 4
	})
	// One query may have been booked before the start, and one at it.
	if elapsed := time.Since(start); asked > int(elapsed/poll)+2 {
		t.Errorf("%d queries in %s", asked, elapsed)
	}
	rig.Equal(t, "the node queries with nothing to allocate", 0, l.RPCs(t, nodeQuery)-nodeQueries)
	if nodeQueries == 0 {
		t.Error("sdiag did not count the node queries of submit")
	}
}

func TestLeavingWaitInMidTick(t *testing.T) {
	l := cluster(t)
	// interrupt sends Ctrl-C to a wait once it has started that command.
	interrupt := func(t *testing.T, r *rig.Rig, id, program string) {
		wrap(r, program, `touch called; ./gate answer; exec $real "$@"`)
		wait := r.Start("wait", id)
		r.AwaitFile("called")
		rig.Must(t, wait.Process.Signal(os.Interrupt))
		if program == "sbatch" { // which is not cut short
			time.Sleep(200 * time.Millisecond)
			r.Write("answer", "")
		}
		_ = wait.Wait()
		r.Write("answer", "")
	}
	t.Run("squeue", func(t *testing.T) {
		r := sharing(t, l)
		id := r.Submit("command: 'true'\nslurm: {begin: now+1hour}")
		interrupt(t, r, id, "squeue")
		r.Configure(rig.SlowPolls)
		r.Expect(0, "tick")
		rig.Equal(t, "the troubles", []string{}, r.Status(id).Troubles)
		r.Expect(0, "cancel", id)
	})
	t.Run("scontrol", func(t *testing.T) {
		r := sharing(t, l)
		id := heldBack(r, "command: 'true'")
		interrupt(t, r, id, "scontrol")
		r.Configure(rig.SlowPolls)
		r.Expect(0, "tick")
		if reason := r.Status(id).Reason; strings.Contains(reason, "cannot be reached") {
			t.Fatal(reason)
		}
		unattended(r, id, record.Finished)
	})
	t.Run("sbatch", func(t *testing.T) {
		r := sharing(t, l)
		id := heldBack(r, "command: 'true'")
		interrupt(t, r, id, "sbatch")
		if queue := l.Run(t, "squeue", "-h", "-o", "%j %r"); regexp.MustCompile(id + `\S* JobHeld`).MatchString(queue) {
			t.Fatalf("the job was left on hold:\n%s", queue)
		}
		unattended(r, id, record.Finished)
	})
}
