package templates_test

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/fedsub/fedsub/templates"
)

func ownJob(change func(*templates.OwnJob)) templates.OwnJob {
	job := templates.OwnJob{Name: "name", Dir: "/dir", Log: "/dir/log", Agent: []string{"/bin/agent", "a b"}}
	change(&job)
	return job
}

func TestWhatAnOwnJobAsksFor(t *testing.T) {
	for want, change := range map[string]func(*templates.OwnJob){
		"": func(*templates.OwnJob) {},
		"--array=0-3%2 --time=0-01:30:00 --dependency=afterany:7": func(j *templates.OwnJob) {
			j.Array, j.Time, j.After = "0-3%2", 90*time.Minute, "7"
		},
		"--nodes=2 --ntasks-per-node=1 --cpus-per-task=8 --mem=100M": func(j *templates.OwnJob) {
			j.Nodes, j.Part = 2, templates.Part{CPUs: 8, MemoryMiB: 100}
		},
		"--nodes=1 --ntasks-per-node=4 --cpus-per-task=2 --mem-per-cpu=13M": func(j *templates.OwnJob) {
			j.Nodes, j.TasksPerNode, j.Part = 1, 4, templates.Part{CPUs: 8, MemoryMiB: 100, MemPerCPU: true}
		},
		"--gres=gpu:a100:2,scratch:1 --comment=a b": func(j *templates.OwnJob) {
			j.Part = templates.Part{GPUs: 2, GPUType: "a100", Options: []string{"--gres=scratch:1", "--comment=a b"}}
		},
	} {
		_, options, err := templates.WrapScript(ownJob(change), "job.sbatch", nil)
		if got := strings.Join(options, " "); err != nil || got != want {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
}

func TestTheScriptOfAnOwnJob(t *testing.T) {
	files, err := templates.OwnSbatch(ownJob(func(j *templates.OwnJob) { j.Array, j.Log = "0-1", "/dir/100%" }))
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"--no-requeue\n", "--nodes=1\n", "/dir/100%%.%a", `'a b' "$SLURM_ARRAY_TASK_ID"` + "\n"} {
		if !strings.Contains(string(files[0].Content), want) {
			t.Errorf("%q is missing from\n%s", want, files[0].Content)
		}
	}
}

func TestAWrapperHasOnlyTheScriptsDirectives(t *testing.T) {
	job := ownJob(func(*templates.OwnJob) {})
	header := []string{"#SBATCH -J 'it is'", "", "  # a remark \\"}
	file, _, err := templates.WrapScript(job, "job.sbatch", header)
	lines := strings.Split(string(file.Content), "\n")
	if err != nil || file.Name != "name/job.sbatch" || !cmp.Equal(lines[1:4], header) || strings.Count(string(file.Content), "#SBATCH") != 1 {
		t.Errorf("got %v and %s:\n%s", err, file.Name, file.Content)
	}
	for _, line := range []string{"true", "# a\ntrue"} {
		if _, _, err := templates.WrapScript(job, "job.sbatch", []string{line}); err == nil {
			t.Errorf("%q passed for a comment", line)
		}
	}
}
