package setup

import (
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/box"
	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
	"github.com/fedsub/fedsub/vast/vasttest"
)

// tickJobs returns the ids of the ticks' jobs in those states.
func tickJobs(t *testing.T, l *lab.Lab, states string) (ids []string) {
	t.Helper()
	for line := range strings.Lines(l.Run(t, "squeue", "-h", "-t", states, "-o", "%A %j")) {
		if id, name, _ := strings.Cut(line, " "); strings.HasPrefix(name, "fedsub-cron-") {
			ids = append(ids, id)
		}
	}
	return ids
}

// awaitTicks waits for more jobs to complete.
func awaitTicks(t *testing.T, l *lab.Lab, more int) {
	t.Helper()
	awaitCompletedTicks(t, l, len(tickJobs(t, l, "CD"))+more)
}

// awaitCompletedTicks meanwhile checks that only one job is ever free to start.
func awaitCompletedTicks(t *testing.T, l *lab.Lab, want int) {
	t.Helper()
	testenv.Await(t, strconv.Itoa(want)+" ticks in all", func() bool {
		free := 0
		for line := range strings.Lines(l.Run(t, "squeue", "-h", "-t", "PD", "-o", "%j %r")) {
			if strings.HasPrefix(line, "fedsub-cron-") && !strings.Contains(line, "JobHeld") {
				free++
			}
		}
		if free > 1 {
			t.Fatalf("the job has multiplied:\n%s", l.Run(t, "squeue"))
		}
		return len(tickJobs(t, l, "CD")) >= want
	})
}

// denyTables makes the rig a user at a site that allows neither table.
func denyTables(r *rig.Rig) {
	shadow(r, "crontab", "echo 'You (me) are not allowed to use this program (crontab)' >&2; exit 1")
	shadow(r, "scrontab", "echo 'scrontab: fatal: scrontab is disabled on this cluster' >&2; exit 1")
}

func TestJobChain(t *testing.T) {
	slow(t)
	l := lab.Start(t)
	r := rig.OnLab(t, l, lab.User(t, 0))
	denyTables(r)
	id := heldRun(r)
	rig.Mentions(t, r.Expect(0, "cron", "install").Stderr, "not allowed to use this program", "scrontab is disabled")
	var installing sync.WaitGroup
	for range 3 {
		installing.Go(func() {
			if result := r.Run("cron", "install", "--every", "1s", "--set", "slurm.nodelist=c1"); result.Code != 0 {
				t.Error(result.Stderr)
			}
		})
	}
	installing.Wait()
	awaitTicks(t, l, 2)
	if s := r.Await(id, "the run's end", rig.Ended); s.State != "finished" {
		t.Errorf("the run %s: %s", s.State, s.Reason)
	}
	if s := cronStatus(t, r); s.Via != "job" || s.LastTick.Host != "c1" || len(s.Problems) > 0 {
		t.Errorf("status: %+v", s)
	}

	// Neither a copy of the job nor a broken configuration changes the number of chains.
	r.Configure("stop_grace: soon\n")
	script := r.Read(r.Home + "/cron/job.sh")
	l.Run(t, l.Commands(t, r.As)+"/sbatch", "--job-name=copy", r.Write("copy.sh", script))
	testenv.Await(t, "two failed ticks", func() bool { return len(tickJobs(t, l, "F")) >= 2 })
	r.Configure(rig.Quick)
	awaitTicks(t, l, 2)

	// A failed install leaves the chain as it is, also for the jobs that start meanwhile.
	sbatch, _ := exec.LookPath("sbatch")
	shadow(r, "sbatch", `if grep -qs absent "$3"; then touch "$HOME/asked"; until [ -e "$HOME/answer" ]; do sleep 0.05; done; fi; exec `+sbatch+` "$@"`)
	installing.Go(func() {
		if result := r.Run("cron", "install", "--set", "slurm.partition=absent"); result.Code != 1 {
			t.Errorf("installing on a partition that does not exist gave %+v", result)
		}
	})
	r.AwaitFile("../asked")
	awaitTicks(t, l, 2)
	r.Write("../answer", "")
	installing.Wait()
	awaitTicks(t, l, 2)

	r.Expect(0, "cron", "remove")
	if live := tickJobs(t, l, "PD,R,CG"); len(live) > 0 {
		t.Errorf("after remove, jobs %v are left", live)
	}

	// A user's scancel ends the chain, and status says so.
	// Its one tick may be over before the install returns, so the count is taken first.
	completed := len(tickJobs(t, l, "CD"))
	r.Expect(0, "cron", "install", "--via", "job", "--every", "1h")
	awaitCompletedTicks(t, l, completed+1)
	l.Run(t, "scancel", cronStatus(t, r).NextJob)
	if s := cronStatus(t, r); !s.Stopped {
		t.Errorf("status: %+v", s)
	}
}

func TestJobChainOutlivesLostAnswers(t *testing.T) {
	slow(t)
	l := lab.Start(t)
	r := rig.OnLab(t, l, nil)
	real, _ := exec.LookPath("sbatch")
	// Inside a job, every other sbatch is carried out and then reports a time-out.
	shadow(r, "sbatch", `if [ -e "$HOME/armed" ] && ! rmdir "$HOME/lost" 2>/dev/null; then
	mkdir "$HOME/lost"; `+real+` "$@" >/dev/null
	echo 'sbatch: error: Batch job submission failed: Socket timed out on send/recv operation' >&2; exit 1
fi
exec `+real+` "$@"`)
	r.Expect(0, "cron", "install", "--via", "job", "--every", "1s")
	armed := r.Write("../armed", "")
	awaitTicks(t, l, 4)
	if err := os.Remove(armed); err != nil {
		t.Fatal(err)
	}
	if pending, cancelled := tickJobs(t, l, "PD"), tickJobs(t, l, "CA"); len(pending) > 2 || len(cancelled) < 2 {
		t.Errorf("jobs %v are pending and %v cancelled", pending, cancelled)
	}
	r.Expect(0, "cron", "remove")
	if live := tickJobs(t, l, "PD,R,CG"); len(live) > 0 {
		t.Errorf("after remove, jobs %v are left", live)
	}
}

func TestRouteIsTriedFromAComputeNode(t *testing.T) {
	slow(t)
	l := lab.Start(t)
	r := rig.OnLab(t, l, nil)
	server := serveVast(r, vasttest.Config{})
	r.Write("../.config/vastai/vast_api_key", server.Key)
	install := []string{"cron", "install", "--via", "job", "--set", "slurm.nodelist=c1"}
	if said := r.Expect(0, install...).Stderr; strings.Contains(said, "warning") {
		t.Error(said)
	}
	if out, err := l.On("c1", "mount", "-t", "tmpfs", "none", r.Root+"/.config").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	rig.Mentions(t, r.Expect(0, install...).Stderr, "ticks cannot use vast.ai from c1", "the key's file")
	// Installing again keeps the placement, and tries the route from there.
	for _, again := range [][]string{{"cron", "install"}, {"cron", "install", "--via", "job"}} {
		rig.Mentions(t, r.Expect(0, again...).Stderr, "ticks cannot use vast.ai from c1")
		rig.Mentions(t, r.Read(r.Home+"/cron.json"), "--nodelist=c1")
	}
	r.Expect(0, "cron", "remove")
}

// Debian 12's Slurm has no scrontab. Here crontab, which takes the same arguments, keeps the table,
// and sbatch runs the entry with its options. Package slurm24 tests the real one.
func TestScrontabEntry(t *testing.T) {
	slow(t)
	l := lab.Start(t)
	r := rig.OnLab(t, l, nil)
	table := shadow(r, "scrontab", "exec "+privateCron(r, false)+` "$@"`)
	const foreign = "#SCRON --time=1\n0 3 1 1 * true\n"
	run(r, table, r.Write("mine", foreign))
	id := heldRun(r)
	for range 2 {
		r.Expect(0, "cron", "install", "--via", "scrontab", "--set", "slurm.nodelist=c1")
	}
	options, command, _ := strings.Cut(strings.TrimPrefix(run(r, table, "-l"), foreign+"#SCRON "), "\n*/5 * * * * ")
	if strings.Count(command, "\n") != 1 {
		t.Fatalf("the table:\n%s", run(r, table, "-l"))
	}
	testenv.Await(t, "the run's end", func() bool {
		l.Run(t, "sbatch", "--wait", "--export=NONE", r.Write("entry", "#!/bin/sh\n#SBATCH "+options+"\n"+command))
		status, err := view.Read(r.Open(id))
		return err == nil && status.State == "finished"
	})
	if s := cronStatus(t, r); s.LastTick == nil || s.LastTick.Host != "c1" || len(s.Problems) > 0 {
		t.Errorf("status: %+v", s)
	}
	// Another way takes its place.
	r.Expect(0, "cron", "install", "--via", "job")
	if left := run(r, table, "-l"); left != foreign {
		t.Errorf("left in the table: %q", left)
	}
	r.Expect(0, "cron", "remove")
}

func TestJobStaysForItsFerry(t *testing.T) {
	slow(t)
	l := lab.Start(t)
	r := rig.OnLab(t, l, nil)
	b := box.Start(t, box.Options{})
	r.Configure(rig.Quick + "hosts: [" + b.Alias + "]\nssh_options: [-F, " + b.Config + "]\n")
	id := r.Submit("backend: ssh\ncommand: 'until [ -e " + r.Path("gate") + " ]; do sleep 0.1; done'\n")
	r.Await(id, "the worker", func(s *view.Status) bool { return s.Workers[0].State == "running" })
	r.Expect(0, "cron", "install", "--via", "job", "--every", "1h")
	passes := map[string]bool{}
	testenv.Await(t, "three passes of the one job", func() bool {
		if len(tickJobs(t, l, "CD")) > 0 {
			t.Fatal("the job did not stay")
		}
		passes[r.Read(r.Home+"/cron/last.json")] = true
		return len(passes) > 3
	})
	r.Write("gate", "")
	testenv.Await(t, "the job's end", func() bool { return len(tickJobs(t, l, "CD")) == 1 })
	if s := r.Status(id); s.State != "finished" {
		t.Errorf("after the job, the run is %s: %s", s.State, s.Reason)
	}
	r.Expect(0, "cron", "remove")
}
