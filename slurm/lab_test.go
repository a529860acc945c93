package slurm_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/internal/testing/testenv"
	"github.com/fedsub/fedsub/slurm"
)

// clientOf returns a client whose user has set every variable that would mislead it.
func clientOf(l *lab.Lab) slurm.Client {
	return slurm.Client{Env: append(l.Env(), "PATH="+os.Getenv("PATH"), "TZ=Asia/Tokyo",
		"SQUEUE_PARTITION=scavenge", "SQUEUE_NAMES=other", "SBATCH_JOB_NAME=other", "SBATCH_WAIT=1",
		"SLURM_TIME_FORMAT=relative", "SLURM_CLUSTERS=elsewhere", "SCANCEL_NAME=other", "SLURM_JOB_ID=77")}
}

func script(t *testing.T, l *lab.Lab, body string, directives ...string) string {
	t.Helper()
	dir := l.TempDir(t)
	text := "#!/bin/sh\n#SBATCH --output=/dev/null --no-requeue\n"
	for _, directive := range directives {
		text += "#SBATCH " + directive + "\n"
	}
	path := filepath.Join(dir, "job.sh")
	must(t, os.WriteFile(path, []byte(text+body+"\n"), 0o644))
	return path
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T, c slurm.Client, script string) slurm.JobID {
	t.Helper()
	id, err := c.Submit(t.Context(), script)
	must(t, err)
	must(t, c.Release(t.Context(), id))
	return id
}

func await(t *testing.T, c slurm.Client, id slurm.JobID, state slurm.State) (job slurm.Job) {
	t.Helper()
	testenv.Await(t, string(id)+" to be "+string(state), func() bool {
		jobs, err := c.Queue(t.Context(), id.Cluster())
		must(t, err)
		at := slices.IndexFunc(jobs, func(j slurm.Job) bool { return j.ID == id })
		if at < 0 || jobs[at].State.Ended() && jobs[at].State != state {
			t.Fatalf("want job %s to become %s, got %+v", id, state, jobs)
		}
		job = jobs[at]
		return job.State == state
	})
	return job
}

func TestJobsOnRealSlurm(t *testing.T) {
	t.Parallel()
	l := lab.Start(t, "PartitionName=secret Nodes=c1 Hidden=YES DefaultTime=30 DefMemPerCPU=100 MaxNodes=1")
	c, ctx := clientOf(l), t.Context()

	version, err := c.Version(ctx)
	if err != nil || !strings.HasSuffix(l.Run(t, "sinfo", "-V"), " "+version) {
		t.Errorf("version %q, %v", version, err)
	}
	if jobs, err := c.Queue(ctx); err != nil || len(jobs) != 0 {
		t.Fatalf("an empty queue gave %v, %v", jobs, err)
	}

	const name = "a name | longer than twenty bytes"
	before := time.Now().Truncate(time.Second)
	failing, err := c.Submit(ctx, script(t, l, "exit 3", `-J "`+name+`" -p secret`))
	must(t, err)
	if job := await(t, c, failing, slurm.Pending); job.Reason != "JobHeldUser" || job.Name != name {
		t.Errorf("a new job is %+v", job)
	}
	must(t, c.Release(ctx, failing))
	job := await(t, c, failing, slurm.Failed)
	if job.ExitCode != 3 || job.Nodes != "c1" || job.Start.Before(before) || job.End.Before(job.Start) || job.End.After(time.Now()) {
		t.Errorf("a failed job is %+v", job)
	}

	// Jobs that ended or never were must not keep the others from being served.
	holder, err := c.Submit(ctx, script(t, l, "sleep 600", "-w a1 -c 3 --mem=1000 --gres=gpu:3"))
	must(t, err)
	sharer, err := c.Submit(ctx, script(t, l, "sleep 600", "--gres=shard:3"))
	must(t, err)
	for range 2 {
		must(t, c.Release(ctx, failing, "9999", holder, sharer))
		await(t, c, holder, slurm.Running)
		await(t, c, sharer, slurm.Running)
	}

	l.Run(t, "scontrol", "update", "nodename=a2", "state=drain", "reason=fan: State=IDLE [x]")
	nodes, err := c.Nodes(ctx)
	must(t, err)
	want := []slurm.Node{{
		Name: "a1", Arch: l.Run(t, "uname", "-m"), State: "MIXED", Usable: true, CPUs: 16, FreeCPUs: 13, MemoryMiB: 64000, FreeMemoryMiB: 63000, ThreadsPerCore: 1,
		GPUs: []slurm.GPU{{Type: "a100", Total: 4, Free: 1}}, Features: []string{"ib"}, Partitions: []string{"main", "scavenge"},
	}, {
		Name: "a2", Arch: l.Run(t, "uname", "-m"), State: "IDLE+DRAIN", Reason: "fan: State=IDLE [x]", CPUs: 16, MemoryMiB: 64000, ThreadsPerCore: 1,
		GPUs: []slurm.GPU{{Type: "a100", Total: 4}}, Features: []string{"ib"}, Partitions: []string{"main", "scavenge"},
	}}
	if diff := cmp.Diff(want, nodes[:2]); diff != "" {
		t.Error(diff)
	}
	if total, free := nodes[3].WholeGPUs(); total != 2 || free != 1 {
		t.Errorf("a node with shards in use is %+v", nodes[3])
	}
	partitions, err := c.Partitions(ctx)
	must(t, err)
	if diff := cmp.Diff([]slurm.Partition{
		{Name: "main", State: "UP", Default: true, MaxTime: 24 * time.Hour},
		{Name: "scavenge", State: "UP", MaxTime: 4 * time.Hour},
		{Name: "secret", State: "UP", DefaultTime: 30 * time.Minute, MaxNodes: 1, DefaultMemoryPerCPUMiB: 100},
	}, partitions); diff != "" {
		t.Error(diff)
	}

	queries := l.RPCs(t, "REQUEST_JOB_INFO")
	_, err = c.Queue(ctx)
	if cost := l.RPCs(t, "REQUEST_JOB_INFO") - queries; err != nil || cost != 1 {
		t.Errorf("Queue asked for jobs %d times, %v", cost, err)
	}
	if _, err := c.Accounting(ctx, failing); !errors.Is(err, slurm.ErrNoAccounting) {
		t.Errorf("without accounting: %v", err)
	}

	must(t, c.Cancel(ctx))
	must(t, c.Cancel(ctx, failing, "9999", holder))
	await(t, c, holder, slurm.Cancelled)
	await(t, c, sharer, slurm.Running)

	// Slurm does not look at the size of a held job.
	for _, directive := range []string{"--gres=gpu:h100:1", "-c 99", "--time=2-0"} {
		id := start(t, c, script(t, l, "true", directive))
		testenv.Await(t, directive+" to be stuck", func() bool { return await(t, c, id, slurm.Pending).Stuck() })
	}

	l.Run(t, "scontrol", "update", "partition=scavenge", "state=drain")
	for directive, want := range map[string]error{
		"-C nosuch": slurm.ErrRejected, "-p nowhere": slurm.ErrRejected, "--no-such-option": slurm.ErrRejected,
		"--time=1h": slurm.ErrRejected, "--begin=soon": slurm.ErrRejected, "--mem=lots": slurm.ErrRejected,
		"--exclusive=who": slurm.ErrRejected, "-w nosuch": slurm.ErrRejected, "-p scavenge": slurm.ErrLimit,
	} {
		if _, err := c.Submit(ctx, script(t, l, "true", directive)); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", directive, err, want)
		}
	}
}

func TestOutagesOnRealSlurm(t *testing.T) {
	t.Parallel()
	l := lab.Start(t, "MessageTimeout=3")
	c, ctx := clientOf(l), t.Context()
	hasty := c
	hasty.Timeout = time.Second

	l.Freeze(t)
	if _, err := c.Submit(ctx, script(t, l, "true", "-J ghost")); !errors.Is(err, slurm.ErrUnclear) {
		t.Errorf("a hung controller: %v", err)
	}
	if _, err := hasty.Submit(ctx, script(t, l, "true")); !errors.Is(err, slurm.ErrUnclear) || !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("past the deadline: %v", err)
	}
	if jobs, err := hasty.Queue(ctx); err == nil {
		t.Errorf("a hung controller listed %v", jobs)
	}
	l.Thaw(t)
	testenv.Await(t, "the unclear job to appear, held", func() bool {
		jobs, _ := c.Queue(ctx)
		return slices.ContainsFunc(jobs, func(j slurm.Job) bool { return j.Name == "ghost" && j.Reason == "JobHeldUser" })
	})

	l.StopCtl(t)
	if _, err := c.Submit(ctx, script(t, l, "true")); !errors.Is(err, slurm.ErrUnreachable) {
		t.Errorf("a stopped controller: %v", err)
	}
	if jobs, err := c.Queue(ctx); !errors.Is(err, slurm.ErrUnreachable) {
		t.Errorf("a stopped controller listed %v, %v", jobs, err)
	}
	if err := c.Cancel(ctx, "1"); !errors.Is(err, slurm.ErrUnreachable) {
		t.Errorf("a stopped controller cancelled: %v", err)
	}
	l.StartCtl(t)
	await(t, c, start(t, c, script(t, l, "true")), slurm.Completed)
}

// asUser returns a client whose commands are the real ones, run as an unprivileged user.
func asUser(t *testing.T, l *lab.Lab, n int) slurm.Client {
	t.Helper()
	c := clientOf(l)
	c.Dir = l.Commands(t, lab.User(t, n))
	return c
}

func TestPrivateSiteOnRealSlurm(t *testing.T) {
	t.Parallel()
	l := lab.Start(t, "PrivateData=nodes,partitions,jobs")
	me, other := asUser(t, l, 0), asUser(t, l, 1)
	if nodes, err := me.Nodes(t.Context()); err != nil || len(nodes) != 0 {
		t.Errorf("hidden nodes gave %v, %v", nodes, err)
	}
	if partitions, err := me.Partitions(t.Context()); err != nil || len(partitions) != 0 {
		t.Errorf("hidden partitions gave %v, %v", partitions, err)
	}
	id := start(t, me, script(t, l, "sleep 600"))
	await(t, me, id, slurm.Running)
	if jobs, err := other.Queue(t.Context()); err != nil || len(jobs) != 0 {
		t.Errorf("another user's queue is %v, %v", jobs, err)
	}
	must(t, me.Cancel(t.Context(), id))
	await(t, me, id, slurm.Cancelled)
}

func TestAccountingOnRealSlurm(t *testing.T) {
	t.Parallel()
	l := lab.StartAccounting(t, "AccountingStorageEnforce=limits")
	l.Run(t, "sacctmgr", "-i", "add", "account", "team")
	l.Run(t, "sacctmgr", "-i", "add", "user", "nobody", "account=team", "maxsubmitjobs=1")
	c, ctx := clientOf(l), t.Context()

	// The controller tells the database where it listens a moment after it starts.
	testenv.Await(t, "the cluster to be known by name", func() bool {
		_, err := c.Queue(ctx, "lab")
		return err == nil
	})
	killed := start(t, c, script(t, l, `srun sh -c 'kill -USR1 $$'; true`, "-J lr|sweep --clusters=lab"))
	gang := start(t, c, script(t, l, "true", "-J gang -w a1", "hetjob", "-w a2"))
	if killed.Cluster() != "lab" {
		t.Errorf("the id %q lacks its cluster", killed)
	}
	await(t, c, killed, slurm.Completed)
	var jobs []slurm.Job
	testenv.Await(t, "both records", func() bool {
		var err error
		jobs, err = c.Accounting(ctx, killed, gang, "9999")
		must(t, err)
		// The end of a short job can reach the database before its start. Until then it is named
		// "allocation", and is not known as a component of another.
		partial := func(j slurm.Job) bool { return !j.State.Ended() || j.Name == "allocation" }
		return len(jobs) == 2 && !slices.ContainsFunc(jobs, partial) && jobs[0].Nodes != "a1"
	})
	if j := jobs[0]; j.ID != gang || j.Name != "gang" || j.Nodes != "a1,a2" || j.State != slurm.Completed || j.ExitCode != 0 || j.Signal != 0 || j.KilledStep != "" {
		t.Errorf("a heterogeneous job is %+v", j)
	}
	if j := jobs[1]; j.ID != killed || j.Name != "lr|sweep" || j.State != slurm.Completed || j.KilledStep == "" || j.End.IsZero() {
		t.Errorf("a job with a killed step is %+v", j)
	}
	if jobs, err := c.Queue(ctx, "lab", "nowhere"); err == nil {
		t.Errorf("an unknown cluster listed %v", jobs)
	}

	user := asUser(t, l, 0)
	var only slurm.JobID
	testenv.Await(t, "the account to reach the controller", func() bool {
		only, _ = user.Submit(ctx, script(t, l, "true", "--clusters=lab"))
		return only != ""
	})
	if _, err := user.Submit(ctx, script(t, l, "true")); !errors.Is(err, slurm.ErrLimit) {
		t.Errorf("past the submit limit: %v", err)
	}
	must(t, user.Cancel(ctx, only))
	await(t, user, only, slurm.Cancelled)
}
