package templates_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/internal/testing/testenv"
	"github.com/fedsub/fedsub/slurm"
	"github.com/fedsub/fedsub/templates"
)

// probe stands where the agent would. It notes where it runs, then runs the test's shell code.
const probe = `#!/bin/bash
task=$(($3 + $4))
started() { touch "started.$task"; }
linger() { started; until [ -e stop ]; do sleep 0.05; done; }
printf '%s\n' "$SLURMD_NODENAME" "${CUDA_VISIBLE_DEVICES-}" "$(id -u)" "$1" >"task.$task"
echo "output of task $task"
eval "$2"
`

type labJob struct {
	templates.Job
	lab    *lab.Lab
	client slurm.Client
	id     slurm.JobID
}

const oddArgument = `a b 'c' "d" %t $HOME #é\`

func newLabJob(t *testing.T, l *lab.Lab, folder, code string, parts ...templates.Part) *labJob {
	t.Helper()
	dir := filepath.Join(l.TempDir(t), folder)
	if err := os.Mkdir(dir, 0o777); err != nil {
		t.Fatal(err)
	}
	if err := os.Chmod(dir, 0o777); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(dir, "probe"), []byte(probe), 0o755); err != nil {
		t.Fatal(err)
	}
	return &labJob{lab: l, client: slurm.Client{Env: append(os.Environ(), l.Env()...)}, Job: templates.Job{
		Name: folder, Dir: dir, Log: filepath.Join(dir, "log"), Time: 10 * time.Minute,
		Agent: []string{filepath.Join(dir, "probe"), oddArgument, code}, Parts: parts,
	}}
}

func (j *labJob) write(t *testing.T) (script string) {
	t.Helper()
	files, err := templates.Sbatch(j.Job)
	if err != nil {
		t.Fatal(err)
	}
	for _, file := range files {
		if err := os.WriteFile(filepath.Join(j.Dir, file.Name), file.Content, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	t.Cleanup(func() {
		if t.Failed() {
			log, _ := os.ReadFile(j.Log)
			t.Logf("script:\n%s\nlog:\n%s", files[0].Content, log)
		}
	})
	return filepath.Join(j.Dir, files[0].Name)
}

func (j *labJob) submit(t *testing.T) {
	t.Helper()
	var err error
	j.id, err = j.client.Submit(t.Context(), j.write(t))
	if err != nil {
		t.Fatal(err)
	}
	if err := j.client.Release(t.Context(), j.id); err != nil {
		t.Fatal(err)
	}
}

func (j *labJob) state(t *testing.T) slurm.Job {
	t.Helper()
	jobs, err := j.client.Queue(t.Context())
	at := slices.IndexFunc(jobs, func(job slurm.Job) bool { return job.ID == j.id })
	if at < 0 {
		t.Fatalf("job %s is not in %v: %v", j.id, jobs, err)
	}
	return jobs[at]
}

func (j *labJob) end(t *testing.T) (job slurm.Job) {
	t.Helper()
	testenv.Await(t, "the job to end", func() bool {
		job = j.state(t)
		return job.State.Ended()
	})
	return job
}

func (j *labJob) count(prefix string) int {
	entries, _ := os.ReadDir(j.Dir)
	return len(slices.DeleteFunc(entries, func(e os.DirEntry) bool { return !strings.HasPrefix(e.Name(), prefix) }))
}

func (j *labJob) await(t *testing.T, prefix string, n int) {
	t.Helper()
	testenv.Await(t, prefix, func() bool {
		ended := j.state(t).State.Ended()
		if ended && j.count(prefix) < n {
			t.Fatalf("the job ended with %d of %d %s files", j.count(prefix), n, prefix)
		}
		return j.count(prefix) == n
	})
}

// check waits for success, checks what each task saw against its part, and returns their hosts.
func (j *labJob) check(t *testing.T, uid uint32) (hosts []string) {
	t.Helper()
	if job := j.end(t); job.State != slurm.Completed || job.ExitCode != 0 || job.Signal != 0 || job.Name != j.Name {
		t.Fatalf("job ended as %+v", job)
	}
	log, err := os.ReadFile(j.Log)
	if err != nil {
		t.Fatal(err)
	}
	owner := map[string]int{}
	for _, part := range j.Parts {
		for i := range part.Tasks {
			task := len(hosts)
			text, err := os.ReadFile(filepath.Join(j.Dir, fmt.Sprint("task.", task)))
			if err != nil {
				t.Fatal(err)
			}
			saw := strings.Split(string(text), "\n")
			host, gpus := saw[0], strings.FieldsFunc(saw[1], func(r rune) bool { return r == ',' })
			if len(gpus) != part.GPUs || saw[2] != fmt.Sprint(uid) || saw[3] != oddArgument || part.Nodes != nil && host != part.Nodes[i] {
				t.Errorf("task %d of %+v saw %q", task, part, saw)
			}
			for _, gpu := range gpus {
				if other, taken := owner[host+gpu]; taken {
					t.Errorf("tasks %d and %d share GPU %s of %s", other, task, gpu, host)
				}
				owner[host+gpu] = task
			}
			if !strings.Contains(string(log), fmt.Sprintf("output of task %d\n", task)) {
				t.Errorf("the log lacks task %d", task)
			}
			hosts = append(hosts, host)
		}
	}
	if j.count("task.") != len(hosts) {
		t.Errorf("%d tasks ran, want %d", j.count("task."), len(hosts))
	}
	return hosts
}

func pinned(gpus int, hosts ...string) templates.Part {
	return templates.Part{Tasks: len(hosts), CPUs: 2, MemoryMiB: 1000, GPUs: gpus, Nodes: hosts}
}

// barrier makes each task wait for all the others, so steps that run in turn fail.
func barrier(parts []templates.Part) string {
	tasks := 0
	for _, part := range parts {
		tasks += part.Tasks
	}
	return fmt.Sprintf(`until [ $(ls task.* | wc -l) = %d ]; do ((SECONDS < 60)) || exit 1; sleep 0.05; done`, tasks)
}

// quickBackfill starts heterogeneous jobs sooner; only the backfill scheduler starts them.
const quickBackfill = "SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1"

func TestSbatchPlacesTasksOnRealSlurm(t *testing.T) {
	t.Parallel()
	l := lab.Start(t, quickBackfill)
	workers := templates.Part{Tasks: 6, CPUs: 2, MemoryMiB: 1001, GPUs: 1, GPUType: "a100"}
	for name, parts := range map[string][]templates.Part{
		"six GPUs over two nodes":  {workers},
		"two GPUs each":            {{Tasks: 3, GPUs: 2, Constraint: "ib"}},
		"pinned 1+3":               {pinned(1, "a1", "a2", "a2", "a2")},
		"pinned evenly backwards":  {pinned(1, "v1", "v1", "a2", "a2", "a1", "a1")},
		"pinned without GPUs":      {pinned(0, "c1", "c1", "c1", "a1", "v1")},
		"pinned gang on one node":  {pinned(0, "a1"), pinned(1, "a1", "a1"), pinned(2, "a1")},
		"pinned gang, overlapping": {pinned(0, "c1", "a1"), pinned(1, "a2", "a1", "a1", "v1"), {Tasks: 1, Nodes: []string{"c1"}}},
		"CPU leader, all GPUs":     {{Tasks: 1, CPUs: 8}, {Tasks: 10, GPUs: 1}},
		"excludes stay apart":      {{Tasks: 2, GPUs: 1, Exclude: "a1,v1"}, {Tasks: 1, GPUs: 1, GPUType: "v100"}, {Tasks: 1, CPUs: 16}},
		"memory stays apart":       {{Tasks: 1, GPUs: 1, MemoryMiB: 20000, Nodes: []string{"a1"}}, {Tasks: 1, Nodes: []string{"c1"}}},
		"CPU leader":               {{Tasks: 1, CPUs: 4, MemoryMiB: 2000}, workers},
		"GPU leader":               {{Tasks: 1, GPUs: 1, GPUType: "v100", MemoryMiB: 300, MemPerCPU: true}, {Tasks: 3}, pinned(1, "a2")},
		"threads":                  {{Tasks: 3, MemoryMiB: 100, Exclude: "a[1-2],v1"}},
	} {
		t.Run(name, func(t *testing.T) {
			j := newLabJob(t, l, "job", barrier(parts), parts...)
			j.submit(t)
			hosts := j.check(t, 0)
			if name == "six GPUs over two nodes" && !cmp.Equal(slices.Compact(hosts), []string{"a1", "a2"}) {
				t.Errorf("ran on %v", hosts)
			}
		})
	}
}

// The script is submitted by plain sbatch here, so that an enclosing job's variables do reach it.
func TestSbatchOddPathsAsPlainUserInsideAnotherJob(t *testing.T) {
	t.Parallel()
	l := lab.Start(t, quickBackfill)
	user := lab.User(t, 0)
	for _, c := range []struct {
		folder string
		part   templates.Part
	}{
		{`it's "100%j" $HOME #1 é`, pinned(1, "a1", "a2", "a2")},
		{`back\slash %j ;*`, templates.Part{Tasks: 2, GPUs: 1, GPUType: "v100", MemoryMiB: 100}},
		{"plain", templates.Part{Tasks: 1, MemoryMiB: 100, Options: []string{`--comment=it's "a" #1 \ $x`}}},
	} {
		j := newLabJob(t, l, c.folder, "", c.part)
		sbatch := exec.Command("sbatch", "--parsable", j.write(t))
		sbatch.Dir, sbatch.SysProcAttr = j.Dir, &syscall.SysProcAttr{Credential: user}
		sbatch.Env = append(l.Env(), "PATH="+os.Getenv("PATH"), "SLURM_MEM_PER_CPU=9000", "SLURM_MEM_PER_NODE=90000",
			"SLURM_CPU_BIND=mask_cpu:0xf0", "SRUN_CPUS_PER_TASK=9", "SLURM_NTASKS=9", "SLURM_GPUS=7")
		out, err := sbatch.CombinedOutput()
		if err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		j.id = slurm.JobID(strings.TrimSpace(string(out)))
		j.client.Dir = l.Commands(t, user)
		j.check(t, user.Uid)
		if c.part.Options != nil {
			if got := l.Run(t, "squeue", "-h", "-t", "all", "-j", string(j.id), "-o", "%k"); "--comment="+got != c.part.Options[0] {
				t.Errorf("the comment became %q", got)
			}
		}
	}
}

func TestSbatchLifecycleOnRealSlurm(t *testing.T) {
	t.Parallel()
	l := lab.Start(t, quickBackfill, "KillOnBadExit=1", "WaitTime=1", "KillWait=60")
	for name, part := range map[string]templates.Part{"plain": {Tasks: 3}, "heterogeneous": pinned(0, "a1", "a1", "a2")} {
		t.Run(name+" survives a task's failure", func(t *testing.T) {
			// The others outlast the site's WaitTime.
			j := newLabJob(t, l, "job", `[ $task = 0 ] && exit 7; sleep 2; touch survived.$task`, part)
			if err := os.WriteFile(j.Log, []byte("earlier\n"), 0o644); err != nil {
				t.Fatal(err)
			}
			j.submit(t)
			if job := j.end(t); job.State != slurm.Failed || job.ExitCode != 7 || j.count("survived") != 2 {
				t.Errorf("%d survived, and the job ended as %+v", j.count("survived"), job)
			}
			if log, _ := os.ReadFile(j.Log); !strings.HasPrefix(string(log), "earlier\n") {
				t.Error("the log was overwritten")
			}
		})
		t.Run(name+" is signalled and cancelled", func(t *testing.T) {
			const code = `trap 'touch usr1.$task' USR1; trap 'trap "" TERM; sleep 1; touch saved.$task; exit' TERM; linger`
			j := newLabJob(t, l, "job", code, part)
			j.submit(t)
			j.await(t, "started", 3)
			l.Run(t, "scancel", "--signal=USR1", j.id.Number())
			j.await(t, "usr1", 3)
			if err := j.client.Cancel(t.Context(), j.id); err != nil {
				t.Fatal(err)
			}
			if job := j.end(t); job.State != slurm.Cancelled || j.count("saved") != 3 {
				t.Errorf("%d tasks had time to save, and the job ended as %+v", j.count("saved"), job)
			}
		})
	}
	t.Run("after", func(t *testing.T) {
		first := newLabJob(t, l, "first", "linger; exit 1", templates.Part{Tasks: 1})
		first.submit(t)
		second := newLabJob(t, l, "second", "", pinned(0, "a1", "a1", "a2"))
		second.After = first.id
		second.submit(t)
		testenv.Await(t, "the dependency to show", func() bool { return second.state(t).Reason == "Dependency" })
		if err := os.WriteFile(filepath.Join(first.Dir, "stop"), nil, 0o644); err != nil {
			t.Fatal(err)
		}
		second.check(t, 0)
	})
}

// Slurm looks at time limits every 30 seconds, and at dead nodes no sooner, so these share a wait.
func TestSbatchLostNodeOnRealSlurm(t *testing.T) {
	t.Parallel()
	l := lab.Start(t, quickBackfill, "SlurmdTimeout=10")
	lost := newLabJob(t, l, "lost", "linger", pinned(0, "a1", "a1", "a2"))
	lost.submit(t)
	lost.await(t, "started", 3)
	l.KillNode(t, "a2")
	if job := lost.end(t); job.State != slurm.NodeFail {
		t.Errorf("a job that lost a component's node ended as %+v", job)
	}
}
