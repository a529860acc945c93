//go:build linux

package scale

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/internal/testing/rig"
)

// crowd is a user with many runs of ten workers, each with a job in a real queue. No machine could
// start them all, so the jobs never begin, and the workers' live attempts are written here.
type crowd struct {
	*rig.Rig
	model *store.Run
}

func newCrowd(t testing.TB, runs int) crowd {
	t.Helper()
	l := lab.Start(t)
	c := crowd{Rig: newUser(t, 8)}
	c.Configure("heartbeat_timeout: 24h\nslurm: {poll_interval: 1ms, max_jobs: 100000}\n")
	for _, name := range []string{"sbatch", "squeue", "scontrol", "scancel", "sacct", "sinfo"} {
		program, err := exec.LookPath(name)
		rig.Must(t, err)
		path := t.TempDir() + "/" + name
		rig.Must(t, os.WriteFile(path, fmt.Appendf(nil, "#!/bin/sh\necho %s >>'%s'\nexec '%s' \"$@\"\n", name, c.Path("asked"), program), 0o755))
		rig.Must(t, os.Symlink(path, c.Path(name)))
	}
	c.Env = append(append(c.Env, l.Env()...), "PATH="+c.Dir+":"+os.Getenv("PATH"))
	c.model = c.Open(c.Submit(federated(10, 100, doNothing) + "slurm: {begin: now+1day}"))
	for range runs - 1 {
		var job *record.Job
		run := c.add(t, func(r *store.Run, s *record.State) {
			id := l.Run(t, "sbatch", "--parsable", "--begin=now+1day", "--wrap=true", "--job-name="+r.Home.JobName(r.ID, 1))
			job = s.Jobs[0]
			job.ID, job.Started, s.Started, s.Phase = id, r.Created, r.Created, record.Running
		})
		for _, id := range run.Workers() {
			_, err := run.Worker(id).Update(func(w *record.Worker) error {
				w.Attempts = []*record.Attempt{{N: 1, Job: 1, Backend: spec.Slurm, JobID: job.ID, Host: "a1", Token: run.Home.Nonce(), Start: run.Created, Beat: run.Created}}
				return nil
			})
			rig.Must(t, err)
		}
	}
	c.tick(t) // the first one has news to record
	return c
}

// add records another run like the one that was submitted.
func (c crowd) add(t testing.TB, change func(*store.Run, *record.State)) *store.Run {
	t.Helper()
	v, err := c.model.State().Read()
	rig.Must(t, err)
	run := *c.model
	run.ID = "run-" + run.Home.Nonce()
	rig.Must(t, run.Home.Add(&run, nil, func(s *record.State) (err error) {
		*s = *v.Value
		s.Rounds, err = round.Closer{Run: &run, Weights: round.Files{}, Config: run.Config}.Begin(t.Context())
		change(&run, s)
		return err
	}))
	return &run
}

// withEnded returns the same user with a copy of the home, which has further runs that have ended.
func (c crowd) withEnded(t testing.TB, runs int) crowd {
	t.Helper()
	other := *c.Rig
	other.Home = c.Home + "2"
	other.Env = append(slices.Clone(c.Env), "FEDSUB_HOME="+other.Home)
	rig.Must(t, exec.Command("cp", "-a", c.Home, other.Home).Run())
	c = crowd{&other, other.Open(c.model.ID)}
	for range runs {
		run := c.add(t, func(_ *store.Run, s *record.State) { s.Phase, s.Clean, s.Jobs = record.Aborted, true, nil })
		rig.Must(t, run.Home.Retire(run.ID, 0))
	}
	return c
}

// tick returns the seconds that a tick took, and the Slurm commands that it ran.
func (c crowd) tick(t testing.TB) (seconds float64, asked []string) {
	t.Helper()
	c.Write("asked", "")
	start := time.Now()
	c.Expect(0, "tick")
	return time.Since(start).Seconds(), strings.Fields(c.Read("asked"))
}

// peakMiB watches a tick's own high-water mark. The one that wait reports includes its parent's.
func (c crowd) peakMiB(t testing.TB) float64 {
	t.Helper()
	cmd := c.Command("tick")
	rig.Must(t, cmd.Start())
	var kib float64
	for {
		_, rest, found := strings.Cut(c.Read(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid)), "VmHWM:")
		if !found {
			break
		}
		_, _ = fmt.Sscan(rest, &kib)
		time.Sleep(time.Millisecond)
	}
	rig.Must(t, cmd.Wait())
	return kib / 1024
}

func TestTickAsksSlurmOnceAndReadsNoEndedRun(t *testing.T) {
	t.Parallel()
	needStrace(t)
	c := newCrowd(t, 20)
	if _, asked := c.tick(t); !slices.Equal(asked, []string{"squeue"}) {
		t.Errorf("a tick ran %v", asked)
	}
	before, err := c.model.Home.Runs()
	rig.Must(t, err)
	c = c.withEnded(t, 20)
	after, err := c.model.Home.Runs()
	rig.Must(t, err)
	ended := slices.DeleteFunc(after, func(id string) bool { return slices.Contains(before, id) })
	rig.Equal(t, "the ended runs", 20, len(ended))
	lookups := trace(t, c.Rig, "tick").lookups().lines()
	if inActive, inEnded := count(lookups, before...), count(lookups, ended...); inActive == 0 || inEnded > 0 {
		t.Errorf("a tick makes %d lookups in active runs, and %d in ended ones", inActive, inEnded)
	}
}

func BenchmarkTick(b *testing.B) {
	tenth, whole := newCrowd(b, 100), newCrowd(b, 1000)
	crowds := []crowd{tenth, whole, whole.withEnded(b, 10000)}
	times, commands := make([][]float64, len(crowds)), 0
	for b.Loop() {
		for range 15 {
			for i, c := range crowds {
				seconds, asked := c.tick(b)
				times[i], commands = append(times[i], seconds), max(commands, len(asked))
			}
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(times[1])*1000, "ms/tick")
	b.ReportMetric(median(times[1])/median(times[0]), "x-a-tenth")
	b.ReportMetric(median(times[2])/median(times[1]), "x-with-ended-runs")
	b.ReportMetric(float64(commands), "slurm-commands")
	b.ReportMetric(whole.peakMiB(b), "peak-MiB")
}
