package templates_test

import (
	"strings"
	"testing"
	"time"

	"github.com/fedsub/fedsub/templates"
)

func plainJob(parts ...templates.Part) templates.Job {
	return templates.Job{Name: "j", Dir: "/d", Log: "/d/log", Agent: []string{"/agent"}, Parts: parts}
}

func TestSbatchDirectives(t *testing.T) {
	timed := plainJob(templates.Part{Tasks: 1, Options: []string{"-d afterok:1", "-L x:2", "--exclusive"}})
	timed.Time, timed.After, timed.Begin = 25*time.Hour+time.Millisecond, "7;alpha", "22:00"
	perCPU := pinned(0, "a1", "a1")
	perCPU.MemPerCPU = true
	for _, c := range []struct {
		job       templates.Job
		has, lack []string
	}{
		{timed, []string{"--time=1-01:00:01\n", "--dependency=afterany:7\n", "--begin=22:00\n", "--licenses=x:2\n#SBATCH --exclusive\n"},
			[]string{"afterok", "--mem", "hetjob"}},
		{plainJob(templates.Part{Tasks: 2, CPUs: 3, MemoryMiB: 1000}), []string{"--mem-per-cpu=334M\n"}, []string{"--mem=", "--time", "--signal"}},
		{plainJob(pinned(0, "a1", "a1", "a2", "a2")), []string{"--mem=2000M\n", "--nodelist=\"a[1-2]\"\n"}, []string{"hetjob"}},
		{plainJob(perCPU), []string{"--mem-per-cpu=500M\n"}, []string{"--mem="}},
		{plainJob(templates.Part{Tasks: 1, MemoryMiB: 9, Options: []string{"--mem-per-gpu=1G"}}), []string{"--mem-per-gpu=1G\n"}, []string{"--mem="}},
		{plainJob(templates.Part{Tasks: 1, Options: []string{"--container-image=a b"}}), []string{" --container-image='a b' "}, []string{"#SBATCH --container"}},
	} {
		files, err := templates.Sbatch(c.job)
		if err != nil {
			t.Fatal(err)
		}
		script := string(files[0].Content)
		for _, text := range c.has {
			if !strings.Contains(script, text) {
				t.Errorf("no %q in:\n%s", text, script)
			}
		}
		for _, text := range c.lack {
			if strings.Contains(script, text) {
				t.Errorf("%q in:\n%s", text, script)
			}
		}
	}
}

func TestSbatchRefusesBadJobs(t *testing.T) {
	for _, c := range []struct {
		want  string
		spoil func(*templates.Job)
	}{
		{"control character", func(j *templates.Job) { j.Log = "/a\nb" }},
		{"control character", func(j *templates.Job) { j.Parts[0].Account = "a\rb" }},
		{"control character", func(j *templates.Job) { j.Agent = []string{"a\x00"} }},
		{"no slash", func(j *templates.Job) { j.Name = "../j" }},
		{"absolute", func(j *templates.Job) { j.Dir = "d" }},
		{"at least one task", func(j *templates.Job) { j.Parts[0].Tasks = 0 }},
		{"hosts for 1", func(j *templates.Job) { j.Parts[0].Nodes = []string{"a1"} }},
		{"adjacent", func(j *templates.Job) { j.Parts[0].Nodes = []string{"a1", "a2", "a1"} }},
		{"not a host name", func(j *templates.Job) { j.Parts[0].Nodes = []string{"a1", "a1", "a\n2"} }},
		{"not allowed", func(j *templates.Job) { j.Parts[0].Options = []string{"--requeue"} }},
		{"different GPU types", func(j *templates.Job) {
			j.Parts = []templates.Part{pinned(1, "a1"), pinned(1, "a1")}
			j.Parts[0].GPUType, j.Parts[1].GPUType = "x", "y"
		}},
	} {
		job := plainJob(templates.Part{Tasks: 3})
		c.spoil(&job)
		if _, err := templates.Sbatch(job); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: want an error with %q, got %v", job, c.want, err)
		}
	}
}

func TestCheckOptions(t *testing.T) {
	if err := templates.CheckOptions([]string{
		"--reservation=x", "--reservation x", "-Mlab", "--exclusive", "--gres=scratch:10G", "--mem=4G", "--time-min=5",
		"--wait-all-nodes=1", "--comment=a --b", "--mail-type=END", "--no-requeue", "--gpu-bind=closest",
	}); err != nil {
		t.Error(err)
	}
	bad := []string{
		"--job-name=x", "--job=x", "-Jx", "-o x", "--requeue", "--array=1-2", "-W", "--ntasks 2", "--hold", "-vH", "-H",
		"--gres=tmp:1,gpu:1", "--export=NONE", "hetjob", ":", "", "--nice --hold", "--qos=a\n--hold",
	}
	for _, option := range bad {
		if templates.CheckOptions([]string{option}) == nil {
			t.Errorf("%q was allowed", option)
		}
	}
	if lines := strings.Count(templates.CheckOptions(bad).Error(), "\n") + 1; lines != len(bad) {
		t.Errorf("%d of %d problems were reported", lines, len(bad))
	}
}
