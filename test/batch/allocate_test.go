package batch

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/testing/rig"
)

const noteGPU = "command: echo $SLURMD_NODENAME:$CUDA_VISIBLE_DEVICES >>gpus.$FEDSUB_RUN; ./gate go\n"

// nodes waits for so many workers of a run with noteGPU, and lists their nodes. No two may share a GPU.
func nodes(r *rig.Rig, id string, count int) string {
	r.T.Helper()
	awaitLines(r, "gpus."+id, count)
	var names []string
	for _, gpu := range slices.Compact(lines(r, "gpus."+id)) {
		if node, index, _ := strings.Cut(gpu, ":"); len(index) == 1 {
			names = append(names, node)
		}
	}
	return strings.Join(names, " ")
}

func TestPlacement(t *testing.T) {
	l := cluster(t)
	l.Occupy(t, "a2", "1")
	for _, c := range []struct {
		slurm string
		count int
		want  string
		jobs  int
	}{
		{"placement: pack", 2, "a2 a2", 1},
		{"placement: pack", 7, "a1 a1 a1 a1 a2 a2 a2", 1},
		{"placement: spread", 3, "a1 a1 a2", 1},
		{"placement: spread, exclude: a1", 2, "a2 a2", 1},
		{"nodelist: 'a2,v1'", 3, "a2 a2 a2", 3},
	} {
		t.Run(fmt.Sprint(c.slurm, " ", c.count), func(t *testing.T) {
			r := rig.Guest(t, l, 0)
			id := r.Submit(noteGPU + fmt.Sprintf("count: %d\nresources: {gpus: 1, gpu_type: a100, memory: 1G}\nslurm: {%s}", c.count, c.slurm))
			rig.Equal(t, "the nodes", c.want, nodes(r, id, c.count))
			rig.Equal(t, "the number of jobs", c.jobs, len(r.Status(id).Jobs))
			r.Write("go", "")
			r.Wait(0, id)
		})
	}
}

func TestPinnedJobIsPlannedAgain(t *testing.T) {
	r, l := rig.Alone(t)
	// A stranger takes the chosen node between the plan and its sbatch.
	wrap(r, "sbatch", `touch planned; ./gate taken; exec $real "$@"`)
	submit := r.Start("submit", "--name", "late", r.Write("job.yaml", noteGPU+"count: 2\nresources: {gpus: 1, gpu_type: a100}\nslurm: {placement: pack}"))
	r.AwaitFile("planned")
	l.Occupy(t, "a1", "4")
	r.Write("taken", "")
	r.Write("go", "")
	rig.Must(t, submit.Wait())
	s := r.Wait(0, "late")
	rig.Equal(t, "the nodes", "a2 a2", nodes(r, s.ID, 2))
	rig.Equal(t, "the submissions, with the stranger's", 3, submissions(t, l))
}

func TestWhatFitsStartsAndTheRestQueues(t *testing.T) {
	r, l := rig.Alone(t)
	l.Run(t, "scontrol", "update", "nodename=a2", "state=drain", "reason=test")
	id := r.Submit(noteGPU + "count: 6\nresources: {gpus: 1, gpu_type: a100}")
	rig.Equal(t, "the nodes", "a1 a1 a1 a1", nodes(r, id, 4))
	s := r.Status(id)
	rig.Equal(t, "the submissions", 1, submissions(t, l))
	rig.Mentions(t, s.Workers[5].Reason, "queued", "a100", "0 free")
	rig.Equal(t, "the jobs in Slurm", len(s.Jobs), len(queued(t, l, id)))
	r.Write("go", "")
	unattended(r, id, record.Finished)
	rig.Equal(t, "the commands run", 6, len(lines(r, "gpus."+id)))
}

func TestLimitsHoldWorkBack(t *testing.T) {
	l := cluster(t)
	t.Run("max_jobs", func(t *testing.T) {
		r := sharing(t, l)
		r.Configure("slurm: {poll_interval: 1s, max_jobs: 1}")
		var ids []string
		for _, priority := range []int{0, 1, 9, 1} {
			ids = append(ids, r.Submit(fmt.Sprintf("priority: %d\ncommand: mkdir busy && echo %d >>order && ./gate go && rmdir busy\nretries: 0", priority, len(ids))))
		}
		r.Expect(5, "wait", ids[2], "--timeout", "1500ms")
		rig.Mentions(t, r.Status(ids[2]).Reason, "max_jobs", "1")
		rig.Equal(t, "its jobs in Slurm", 0, len(queued(t, l, ids[2])))
		r.Write("go", "")
		r.Wait(0, ids[3]) // whose turn comes only if this wait drives the others too
		rig.Equal(t, "the order", "0\n2\n1\n3\n", r.Read("order"))
	})
	t.Run("max_gpus", func(t *testing.T) {
		r := sharing(t, l)
		r.Configure("slurm: {poll_interval: 1s, max_gpus: 3}")
		result := r.Expect(0, "submit", r.Write("job.yaml", noteGPU+"count: 5\nresources: {gpus: 1}"))
		rig.Equal(t, "the warning for a run whose slots take the other ranks", "", result.Stderr)
		id := strings.TrimSpace(result.Stdout)
		awaitLines(r, "gpus."+id, 3)
		behind := r.Expect(0, "submit", r.Write("job.yaml", "command: 'true'\nresources: {gpus: 1}"))
		rig.Mentions(t, behind.Stderr, "fedsub wait", "cron")
		r.Expect(0, "cancel", strings.TrimSpace(behind.Stdout))
		r.Expect(5, "wait", id, "--timeout", "1500ms")
		rig.Equal(t, "the workers started", 3, len(lines(r, "gpus."+id)))
		rig.Mentions(t, r.Status(id).Workers[4].Reason, "max_gpus", "3")
		r.Write("go", "")
		r.Await(id, "the end, with no tick from outside", rig.Ended)
		r.Wait(0, id)
		rig.Equal(t, "the commands run", 5, len(lines(r, "gpus."+id)))
	})
}

func TestRefusalsAtSubmit(t *testing.T) {
	r, l := rig.Alone(t)
	r.Configure("slurm: {max_gpus: 9}")
	for spec, want := range map[string][]string{
		"resources: {gpus: 1, gpu_type: h100}":                                  {"h100", "a100", "v100"},
		"resources: {gpus: 5}":                                                  {"5 GPUs", "is 4"},
		"resources: {cpus: 17}":                                                 {"17 CPUs", "is 16"},
		"resources: {memory: 100G}":                                             {"102400 MiB", "64000 MiB"},
		"time: 25h":                                                             {"25h", "main", "24h"},
		"time: 5h\nslurm: {partition: scavenge}":                                {"scavenge", "4h"},
		"slurm: {partition: mian}":                                              {"mian", "one of main"},
		"slurm: {constraint: nvlink}":                                           {"nvlink"},
		"resources: {gpus: 1}\nslurm: {nodelist: c1}":                           {"no GPUs", "c1"},
		"resources: {gpus: 1, gpu_type: v100}\ncount: 3\ngang: all":             {"at most 2"},
		"resources: {gpus: 1, gpu_type: v100}\ncount: 3\nfederate: {rounds: 1}": {"at most 2"},
		"resources: {gpus: 1}\ncount: 10\ngang: all":                            {"max_gpus", "9"},
		"groups: {a: {}, b: {after: [a], resources: {gpus: 5}}}":                {"b ", "5 GPUs"},
		"federate: {rounds: 1, evaluate: {command: x, resources: {gpus: 5}}}":   {"evaluate", "5 GPUs"},
		"slurm: {options: [--no-such-option]}":                                  {"no-such-option"},
	} {
		result := r.Run("submit", r.Write("job.yaml", "command: touch ran\n"+spec))
		// What only sbatch can tell is found out after the run is recorded.
		if sbatchTold := result.Code == 3 && (strings.Contains(spec, "mian") || strings.Contains(spec, "options")); !sbatchTold && (result.Code != 2 || result.Stdout != "") {
			t.Errorf("%q gave %+v", spec, result)
		}
		rig.Mentions(t, result.Stderr, want...)
	}
	rig.Equal(t, "the queue", "", l.Run(t, "squeue", "-h", "-t", "all"))
}

func TestDryRunChangesNothing(t *testing.T) {
	r, l := rig.Alone(t)
	tree := func() map[string]string {
		files := map[string]string{}
		rig.Must(t, filepath.WalkDir(r.Root, func(path string, entry fs.DirEntry, err error) error {
			if info, err := entry.Info(); err == nil {
				files[path] = fmt.Sprint(info.Size(), info.ModTime())
			}
			return err
		}))
		return files
	}
	r.Configure(rig.SlowBeats + "lock_dir: " + r.Path("lock") + "\nstorage: " + r.Path("scratch"))
	spec := r.Write("job.yaml", noteGPU+"count: 6\nresources: {gpus: 1, gpu_type: a100}\nslurm: {placement: pack}")
	dryRun := func(flags ...string) string {
		before, jobs := tree(), submissions(t, l)
		out := r.Expect(0, append([]string{"submit", "--dry-run", spec}, flags...)...).Stdout
		rig.Equal(t, "the files", before, tree())
		rig.Equal(t, "the submissions", jobs, submissions(t, l))
		return out
	}
	out := dryRun()
	rig.Mentions(t, out, "#SBATCH --gpus-per-task=a100:1", "#SBATCH --nodelist=a2", "--multi-prog", "0-3 ", "a1\na1\na1\na1\n")
	rig.Mentions(t, dryRun("--backend", "local", "--set", "federate.rounds=2"), "locally")

	// A submit then writes the directives that were shown.
	id := r.Submit(r.Read(spec), "--set", "slurm.begin=now+1hour")
	scripts, _ := filepath.Glob(r.Open(id).JobPath(1, "*.sbatch"))
	for line := range strings.Lines(r.Read(scripts[0])) {
		if !strings.Contains(line, id) && !strings.Contains(line, "--begin") {
			rig.Mentions(t, out, line)
		}
	}
	r.Expect(0, "cancel", id)
	l.Occupy(t, "a1", "4")
	rig.Mentions(t, dryRun(), "would queue", "a100", "0 free")
}

func TestNodeThatFailsThePrecheckIsLeftOut(t *testing.T) {
	r, _ := rig.Alone(t)
	r.Write("go", "")
	id := r.Submit(noteGPU + "retries: 0\nprecheck: test $SLURMD_NODENAME != a1\nresources: {gpus: 1, gpu_type: a100}\nslurm: {placement: pack}")
	rig.Equal(t, "the workers", []string{"main.0 finished: unfit done"}, outcomes(unattended(r, id, record.Finished)))
	rig.Equal(t, "the nodes", "a2", nodes(r, id, 1))
}

func TestMoreWorkersThanTheClusterHolds(t *testing.T) {
	r, _ := rig.Alone(t)
	id := r.Submit("count: 25\nresources: {gpus: 1}\ncommand: printf '%02d\\n' $FEDSUB_RANK >>ran")
	unattended(r, id, record.Finished)
	var want []string
	for rank := range 25 {
		want = append(want, fmt.Sprintf("%02d", rank))
	}
	rig.Equal(t, "the ranks run", want, lines(r, "ran"))
}
