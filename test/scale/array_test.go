//go:build linux

package scale

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/internal/testing/rig"
)

// cost is what some tasks took of a cluster.
type cost struct{ seconds, cpuSeconds, requests float64 }

var messageCount = regexp.MustCompile(`(?m)^\s*[A-Z_]+\s+\(\s*\d+\) count:(\d+)`)

// allRequests counts all that the controller has served, to its own nodes too.
func allRequests(b *testing.B, l *lab.Lab) (total float64) {
	byType, _, _ := strings.Cut(l.Run(b, "sdiag"), "statistics by user")
	for _, match := range messageCount.FindAllStringSubmatch(byType, -1) {
		count, _ := strconv.Atoi(match[1])
		total += float64(count)
	}
	return total
}

// measureTasks has submit start tasks that each add a byte to the file done, on a cluster of their own.
func measureTasks(b *testing.B, tasks int, body string, submit func(r *rig.Rig)) cost {
	l := lab.StartAccounting(b, "MaxArraySize=10001")
	r := rig.Guest(b, l, 0)
	r.Configure("{}")
	r.Write("task", "#!/bin/sh\nn=${SLURM_ARRAY_TASK_ID:-$FEDSUB_RANK}\n"+body+"\necho >>done\n")
	before, start := allRequests(b, l), time.Now()
	submit(r)
	// Only the file is polled until the end is near, so that waiting adds few requests.
	for len(r.Read("done")) < tasks || l.Run(b, "squeue", "--noheader") != "" {
		time.Sleep(200 * time.Millisecond)
	}
	c := cost{seconds: time.Since(start).Seconds(), requests: allRequests(b, l) - before}
	rig.Equal(b, "the tasks that ran", tasks, len(r.Read("done")))
	for l.Run(b, "sacct", "--allusers", "--allocations", "--noheader", "--state=RUNNING") != "" {
		time.Sleep(200 * time.Millisecond)
	}
	for field := range strings.FieldsSeq(l.Run(b, "sacct", "--allusers", "--allocations", "--noheader", "--format=CPUTimeRAW")) {
		seconds, _ := strconv.Atoi(field)
		c.cpuSeconds += float64(seconds)
	}
	return c
}

func compareWithArray(b *testing.B, tasks int, body string) {
	for b.Loop() {
		array := measureTasks(b, tasks, body, func(r *rig.Rig) {
			sbatch := exec.Command("sh", "-c", fmt.Sprintf("sbatch --array=0-%d task", tasks-1))
			own := r.Command()
			sbatch.Dir, sbatch.Env, sbatch.SysProcAttr = own.Dir, own.Env, own.SysProcAttr
			rig.Must(b, sbatch.Run())
		})
		slots := measureTasks(b, tasks, body, func(r *rig.Rig) { r.Submit(fmt.Sprintf("{count: %d, command: [./task]}", tasks)) })
		b.Logf("the array: %+v; fedsub: %+v", array, slots)
		b.ReportMetric(slots.seconds/array.seconds, "time/array")
		b.ReportMetric(slots.cpuSeconds/array.cpuSeconds, "cpu-seconds/array")
		b.ReportMetric(slots.requests/array.requests, "requests/array")
	}
}

func BenchmarkUnevenTasks(b *testing.B) {
	compareWithArray(b, 288, "sleep $((n % 16 == 15 ? 30 : 1))")
}

func BenchmarkInstantTasks(b *testing.B) { compareWithArray(b, 2000, "") }

const hundredThousand = "{count: 100000, command: 'true', slurm: {begin: tomorrow}}"

func TestAHundredThousandWorkersMakeFewFiles(t *testing.T) {
	r, _ := rig.Alone(t)
	id := r.Submit(hundredThousand)
	files := 0
	rig.Must(t, filepath.WalkDir(r.Home, func(_ string, _ fs.DirEntry, err error) error {
		files++
		return err
	}))
	if files >= 1000 {
		t.Errorf("the home has %d files and folders", files)
	}
	t.Log(files, "files and folders")
	state, err := r.Open(id).State().Read()
	rig.Must(t, err)
	rig.Equal(t, "the slots in the queue, as slurm.max_jobs allows", 100, len(state.Value.Jobs))
}

// BenchmarkLargeSubmit compares with a program from before slots, if FEDSUB_BASELINE names one.
func BenchmarkLargeSubmit(b *testing.B) {
	l := lab.Start(b)
	cpuSeconds := func(program string) float64 {
		r := rig.Guest(b, l, 0)
		r.Program = program
		submit := r.Command("submit", r.Write("job.yaml", hundredThousand))
		rig.Must(b, submit.Run())
		return (submit.ProcessState.UserTime() + submit.ProcessState.SystemTime()).Seconds()
	}
	for b.Loop() {
		own := cpuSeconds("")
		b.ReportMetric(own, "cpu-seconds")
		if baseline := os.Getenv("FEDSUB_BASELINE"); baseline != "" {
			b.ReportMetric(own/cpuSeconds(baseline), "cpu/baseline")
		}
	}
}
