package sites

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
	"github.com/fedsub/fedsub/internal/testing/toy"
)

const trainers = "command: [toy]\nretries: 0\n"

// amountsOf lists a field of squeue for each of a run's jobs, sorted.
func amountsOf(t *testing.T, l *lab.Lab, id, field string) (amounts []string) {
	for line := range strings.Lines(l.Run(t, "squeue", "-h", "-t", "all", "-O", field+":|,Name:")) {
		if amount, name, _ := strings.Cut(line, "|"); strings.HasPrefix(name, id) {
			amounts = append(amounts, amount)
		}
	}
	slices.Sort(amounts)
	return amounts
}

func TestLimitsOfQOSAndAccounts(t *testing.T) {
	t.Parallel()
	l := lab.StartAccounting(t, "AccountingStorageEnforce=limits,qos", "PartitionName=capped Nodes=ALL QOS=normal")
	// Each case has a QOS of its own, so that they do not use up each other's room.
	limits := map[string]string{
		"perjob": "MaxTRESPerJob=gres/gpu=2", "onenode": "MaxTRESPerJob=node=1", "ofpartition": "MaxTRESPerJob=cpu=3",
		"peruser": "MaxTRESPerUser=gres/gpu=2", "busy": "MaxTRESPerUser=cpu=4", "tight": "MaxTRESPerUser=gres/gpu=2",
		"both":  "MaxTRESPerJob=gres/gpu=1 MaxTRESPerUser=gres/gpu=2",
		"least": "MinTRESPerJob=gres/gpu=1", "onejob": "MaxSubmitJobsPerUser=1",
	}
	names := "normal"
	for name, limit := range limits {
		l.Run(t, append([]string{"sacctmgr", "-i", "add", "qos", name}, strings.Fields(limit)...)...)
		names += "," + name
	}
	l.Run(t, "sacctmgr", "-i", "add", "account", "main")
	l.Run(t, "sacctmgr", "-i", "add", "account", "small", "GrpTRES=cpu=3")
	l.Run(t, "sacctmgr", "-i", "add", "user", "nobody", "account=main,small", "DefaultAccount=main", "qos="+names)
	testenv.Await(t, "the controller to know the user", func() bool {
		return strings.Count(l.Run(t, "scontrol", "show", "assoc_mgr", "flags=assoc"), "UserName=nobody") == 2
	})
	l.Run(t, "scontrol", "update", "PartitionName=capped", "QOS=ofpartition")
	guest := func(t *testing.T) *rig.Rig {
		t.Parallel()
		r := rig.Guest(t, l, 0)
		r.Configure(rig.Quick)
		return r
	}

	for name, c := range map[string]struct {
		spec    string
		workers int
		tasks   []string
	}{
		"a job's GPUs":      {"resources: {gpus: 1}\nslurm: {qos: perjob}", 4, []string{"2", "2"}},
		"a job's nodes":     {"resources: {gpus: 3}\nslurm: {qos: onenode}", 2, []string{"1", "1"}},
		"a partition's QOS": {"resources: {cpus: 2}\nslurm: {partition: capped}", 2, []string{"1", "1"}},
	} {
		t.Run("a quorum is split for "+name, func(t *testing.T) {
			r := rig.Guest(t, l, 0) // these take turns, as they need most of the GPUs
			id := r.Submit(fmt.Sprintf("%scount: %d\nfederate: {rounds: 2, quorum: %[2]d}\n%s", trainers, c.workers, c.spec))
			r.CheckModel(finishAlone(r, id), toy.Everyone(c.workers, 2))
			rig.Equal(t, "the tasks of the jobs", c.tasks, amountsOf(t, l, id, "NumTasks"))
		})
	}
	t.Run("a quorum is halved until it runs where the limits are hidden", func(t *testing.T) {
		r := rig.Guest(t, l, 0)
		r.Configure(rig.Quick)
		wrap(r, "sacctmgr", "echo 'sacctmgr: error: Access/permission denied' >&2; exit 1")
		id := r.Submit(trainers + "count: 5\nresources: {gpus: 1}\nslurm: {qos: perjob}\nfederate: {rounds: 2, quorum: 5}")
		r.CheckModel(r.Wait(0, id), toy.Everyone(5, 2))
		rig.Mentions(t, r.Expect(0, "events", id).Stdout, "too large for the site")
	})
	t.Run("a group trains with as many as a user may have", func(t *testing.T) {
		r := guest(t)
		id := r.Submit(trainers + "count: 4\nresources: {gpus: 1}\nslurm: {qos: peruser}\nfederate: {rounds: 2, clients: 4, quorum: 2}")
		r.Wait(0, id)
		rig.Equal(t, "the tasks of the jobs", []string{"2", "2"}, amountsOf(t, l, id, "NumTasks"))
	})

	const gang = "command: 'true'\ngang: all\n"
	for name, c := range map[string]struct{ spec, warning, reason string }{
		"a gang": {
			gang + "count: 4\nresources: {gpus: 1}\nslurm: {qos: tight}",
			"it needs 4 GPUs at once", "it asks for 4 GPUs, and QOS tight allows a user 2 GPUs (QOSMaxGRESPerUser)",
		},
		"a gang of two groups": {
			gang + "slurm: {qos: tight}\ngroups: {a: {resources: {gpus: 2}}, b: {resources: {gpus: 1}}}",
			"it needs 3 GPUs at once", "it asks for 3 GPUs, and QOS tight allows a user 2 GPUs",
		},
		"a quorum": {
			trainers + "count: 3\nresources: {gpus: 1}\nslurm: {qos: tight}\nfederate: {rounds: 1, quorum: 3}",
			"it needs 3 GPUs at once", "it asks for 3 GPUs, and QOS tight allows a user 2 GPUs",
		},
		"a worker above its account's total": {
			"command: 'true'\nresources: {cpus: 4}\nslurm: {account: small}", "", "account small allows all its jobs together 3 CPUs",
		},
		"a worker below the least": {"command: 'true'\nslurm: {qos: least}", "", "QOS least takes no job with less than 1 GPU"},
	} {
		t.Run("the endless wait of "+name+" is named", func(t *testing.T) {
			r := guest(t)
			submitted := r.Expect(0, "submit", r.Write("job.yaml", c.spec))
			rig.Mentions(t, submitted.Stderr, c.warning)
			rig.Mentions(t, r.Wait(3, strings.TrimSpace(submitted.Stdout)).Reason, "will never start", c.reason)
		})
	}

	t.Run("a quorum that no halving would help is given up", func(t *testing.T) {
		r := guest(t)
		id := r.Submit(trainers + "count: 3\nresources: {gpus: 1}\nslurm: {qos: both}\nfederate: {rounds: 1, quorum: 3}")
		rig.Mentions(t, r.Wait(3, id).Reason, "never", "3 GPUs", "QOS both allows a user 2 GPUs")
	})

	t.Run("a wait for the user's other jobs ends, and costs one look at the limits", func(t *testing.T) {
		r := guest(t)
		const four = "resources: {cpus: 4}\nslurm: {qos: busy}\n"
		r.Submit(four + "command: touch up; ./gate go")
		r.AwaitFile("up")
		wrap(r, "sacctmgr", `echo "$4" >>asked; exec $real "$@"`)
		wrap(r, "squeue", `$real "$@" | tee -a listed`)
		id := r.Submit(four + "command: 'true'")
		testenv.Await(t, "three listings with the waiting job", func() bool {
			r.Expect(0, "tick")
			return strings.Count(r.Read("listed"), "QOSMaxCpuPerUserLimit") >= 3
		})
		rig.Mentions(t, r.Status(id).Reason, "waits for room under a limit of the site")
		rig.Equal(t, "what sacctmgr was asked for", []string{"association", "qos", "user"}, words(r, "asked"))
		r.Write("go", "")
		finishAlone(r, id)
	})

	t.Run("with one job to a user, the run says that it needs ticks", func(t *testing.T) {
		r := guest(t)
		r.Write("job.yaml", "slurm: {qos: onejob}\ngroups: {first: {command: 'true'}, second: {command: 'true', after: [first]}}")
		submitted := r.Expect(0, "submit", "job.yaml")
		rig.Mentions(t, submitted.Stderr, "QOS onejob allows a user 1 queued or running job", "fedsub wait")
		id := strings.TrimSpace(submitted.Stdout)
		stalled := r.Await(id, "the refusal", func(s *view.Status) bool { return len(s.Troubles) > 0 })
		rig.Mentions(t, stalled.Troubles[0], "QOSMaxSubmitJobPerUserLimit", "fedsub wait")
		rig.Equal(t, "the troubles at the end", []string{}, r.Wait(0, id).Troubles)

		r.Configure(rig.Quick + "heartbeat_timeout: 30s\n")
		r.Env = append(r.Env, "TOY_BEFORE=./gate go")
		submitted = r.Expect(0, "submit", r.Write("job.yaml", trainers+"slurm: {qos: onejob}\nfederate: {rounds: 1}"))
		rig.Mentions(t, submitted.Stderr, "cannot submit the next")
		id = strings.TrimSpace(submitted.Stdout)
		r.Await(id, "the successor's refusal", func(s *view.Status) bool { return len(s.Troubles) > 0 })
		r.Write("go", "")
		finishAlone(r, id)
	})
}

func TestMaxMemPerCPU(t *testing.T) {
	r, l := rig.Alone(t, "MaxMemPerCPU=2000")
	// With 3 CPUs each, the cluster holds 14 of these. Slurm would take 16 with one CPU each, and never start them.
	r.Env = append(r.Env, "TOY_BEFORE=./note")
	r.Write("note", "#!/bin/sh\necho $SLURM_CPUS_PER_TASK >>cpus\n")
	submitted := r.Expect(0, "submit", r.Write("job.yaml", trainers+"count: 16\nresources: {memory: 4G}\nfederate: {rounds: 1, clients: 2, quorum: 2}"))
	rig.Mentions(t, submitted.Stderr, "gets 3 CPUs")
	id := strings.TrimSpace(submitted.Stdout)
	r.Wait(0, id)
	rig.Equal(t, "the CPUs of a worker", []string{"3"}, slices.Compact(words(r, "cpus")))
	rig.Equal(t, "the tasks of the jobs", []string{"1", "1", "14"}, amountsOf(t, l, id, "NumTasks"))
	gang := r.Write("job.yaml", "command: 'true'\ngang: all\ncount: 16\nresources: {memory: 4G}")
	rig.Mentions(t, r.Expect(2, "submit", gang).Stderr, "can never run", "holds at most 14")
}
