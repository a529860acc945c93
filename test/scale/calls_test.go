//go:build linux

package scale

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

// call is a system call on a file in the home.
type call struct {
	at   time.Time
	line string
}

type calls []call

// traced are the calls that a network filesystem may have to ask its server about.
const traced = "trace=%file,getdents64,read,pread64,write,pwrite64,fsync,flock,copy_file_range"

func needStrace(t testing.TB) {
	t.Helper()
	testenv.Need(t, "strace")
	if exec.Command("strace", "-o", os.DevNull, "true").Run() != nil {
		testenv.Missing(t, "needs the right to trace processes")
	}
}

func strace(r *rig.Rig, args ...string) *exec.Cmd {
	cmd := exec.Command("strace", append([]string{"-f", "-y", "-ttt", "-s0", "-e", traced, "-e", "signal=none", "-o", r.Path("trace")}, args...)...)
	cmd.Dir, cmd.Env = r.Dir, r.Env
	return cmd
}

// trace returns the calls of a command and of all that it starts.
func trace(t testing.TB, r *rig.Rig, args ...string) calls {
	t.Helper()
	if out, err := strace(r, append([]string{"--seccomp-bpf"}, r.Command(args...).Args...)...).CombinedOutput(); err != nil {
		t.Fatalf("%v: %v\n%s", args, err, out)
	}
	return readTrace(r)
}

func readTrace(r *rig.Rig) (all calls) {
	for line := range strings.Lines(r.Read("trace")) {
		if fields := strings.Fields(line); strings.Contains(line, r.Home) && !strings.HasPrefix(fields[2], "<") {
			seconds, _ := strconv.ParseFloat(fields[1], 64)
			all = append(all, call{time.UnixMicro(int64(seconds * 1e6)), strings.Join(fields[2:], " ")})
		}
	}
	return all
}

func (c calls) between(from, to time.Time) calls {
	return slices.DeleteFunc(slices.Clone(c), func(c call) bool { return c.at.Before(from) || c.at.After(to) })
}

func (c calls) lines() (lines []string) {
	for _, c := range c {
		lines = append(lines, c.line)
	}
	return lines
}

// lookups keeps the calls that name a path, and drops those on a file that is already open.
func (c calls) lookups() calls {
	return slices.DeleteFunc(slices.Clone(c), func(c call) bool { return !strings.Contains(c.line, `"/`) })
}

// perRound returns the calls in a number of rounds that are neither the first nor the last.
func perRound(t testing.TB, config string, workers, rounds int) calls {
	t.Helper()
	r := newUser(t, 8)
	r.Configure(config)
	all := trace(t, r, "submit", r.Write("job.yaml", federated(workers, rounds+2, doNothing)))
	records := roundsOf(t, r, r.Status("job").ID)
	return all.between(records[1].Opened, records[rounds+1].Opened)
}

// How often an agent polls the state depends on how long a round takes, so that is left to the benchmark.
// So does the number of heartbeats in a round, which is why they are rare here.
func TestNoAgentReadsEveryOthersFiles(t *testing.T) {
	t.Parallel()
	needStrace(t)
	each := func(workers int) float64 {
		const rounds = 4
		return float64(count(perRound(t, rig.SlowBeats, workers, rounds).lookups().lines(), "/workers/", ".inbox")) / float64(workers*rounds)
	}
	if few, many := each(4), each(16); few == 0 || many > 1.25*few {
		t.Errorf("for each worker, a round looks up attempts and updates %.1f times with 4 workers, and %.1f with 16", few, many)
	}
}

func BenchmarkCallsPerRound(b *testing.B) {
	needStrace(b)
	const rounds = 8
	each := map[int]float64{}
	for b.Loop() {
		for _, workers := range []int{8, 64} {
			each[workers] = float64(len(perRound(b, "{}", workers, rounds))) / float64(workers*rounds)
			b.ReportMetric(each[workers], fmt.Sprintf("calls/worker@%d", workers))
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(each[64]/each[8], "x-linear")
}

// idle traces the agents of a run in which one command takes for ever and the others have
// reported, from when they have waited five seconds. It returns the calls, and the agents' seconds.
func idle(t testing.TB, workers int, span time.Duration) (calls, float64) {
	t.Helper()
	needStrace(t)
	r := newUser(t, 8)
	id := r.Submit(federated(workers, 1, `[ $FEDSUB_RANK != 0 ] || sleep 3600; `+doNothing))
	var args []string
	r.Await(id, "all updates but one", func(status *view.Status) bool {
		args = nil
		for _, w := range status.Workers {
			v, err := r.Open(id).Worker(w.WorkerID).Read()
			rig.Must(t, err)
			if a := v.Value.Last(); a != nil && (a.Progress || w.Rank == 0) {
				args = append(args, fmt.Sprint("--attach=", a.PID))
			}
		}
		return len(args) == workers
	})
	cmd := strace(r, args...)
	rig.Must(t, cmd.Start())
	from := time.Now().Add(5 * time.Second)
	time.Sleep(time.Until(from.Add(span))) // a rate is what is measured
	rig.Must(t, cmd.Process.Signal(os.Interrupt))
	_ = cmd.Wait()
	all := readTrace(r).between(from, from.Add(span))
	if len(all) == 0 {
		testenv.Missing(t, "needs the right to attach to processes")
	}
	return all, float64(workers) * span.Seconds()
}

func TestIdleAgentLooksOnceASecondAtMost(t *testing.T) {
	t.Parallel()
	all, seconds := idle(t, 2, 6*time.Second)
	if rate := float64(len(all.lookups())) / seconds; rate > 1 {
		t.Errorf("an idle agent looks up %.1f paths a second:\n%s", rate, strings.Join(all.lines(), "\n"))
	}
}

// Two minutes hold four heartbeats, and the ticks with which agents watch over each other.
func BenchmarkIdleAgent(b *testing.B) {
	for b.Loop() {
		all, seconds := idle(b, 8, 2*time.Minute)
		b.ReportMetric(float64(len(all.lookups()))/seconds, "lookups/s")
		b.ReportMetric(float64(len(all))/seconds, "calls/s")
	}
	b.ReportMetric(0, "ns/op")
}
