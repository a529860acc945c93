package shell

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/shelltest"
	"github.com/fedsub/fedsub/internal/worker/usage"
)

// holder is a command whose child holds 100 MiB, and that waits for a file named stop.
const holder = `dd if=/dev/zero bs=100M count=1 | until [ -e stop ]; do sleep 0.1; done; true`

func awaitUsage(r *rig.Rig, id string, met func(*view.Usage) bool) *view.Status {
	r.T.Helper()
	return r.Await(id, "the figures", func(s *view.Status) bool {
		return !slices.ContainsFunc(s.Workers, func(w view.Worker) bool { return w.Usage == nil || !met(w.Usage) })
	})
}

func holdsAndHasGPU(u *view.Usage) bool { return u.PeakMemoryMiB >= 100 && u.GPUPercent != nil }

func TestUsageOnSlurmIsShownEverywhere(t *testing.T) {
	r, _ := rig.Alone(t)
	// In this stand-in, card N is busy for N tenths of the time.
	tool := r.Write("site/nvidia-smi", `#!/bin/sh
for n in 0 1 2 3; do
	case $1 in *utilization*) echo "$n, GPU-$n, ${n}0, 1024, 40960" ;; *) echo "$n, GPU-$n, A100, 40960, 0" ;; esac
done`)
	r.Env = append(r.Env, "PATH="+filepath.Dir(tool)+":"+rig.Bin(t)+":"+os.Getenv("PATH"))
	id := r.Submit(fmt.Sprintf("{count: 2, command: %q, resources: {cpus: 2, memory: 500M, gpus: 1, gpu_type: a100}}", holder))
	awaitUsage(r, id, holdsAndHasGPU)
	r.Write("stop", "")
	status := r.Wait(0, id)

	table, page := r.Expect(0, "status", id).Stdout, r.Expect(0, "report", id, "-o", "-").Stdout
	rows, err := csv.NewReader(strings.NewReader(r.Expect(0, "report", id, "--format", "csv", "-o", "-").Stdout)).ReadAll()
	rig.Must(t, err)
	var report struct{ Workers []struct{ Usage *view.Usage } }
	rig.Must(t, json.Unmarshal([]byte(r.Expect(0, "report", id, "--format", "json", "-o", "-").Stdout), &report))
	for rank, w := range status.Workers {
		u := w.Usage
		if u.PeakMemoryMiB > 150 || u.MemoryAskedMiB != 500 || u.CPUsAsked != 2 || u.CPUSeconds <= 0 {
			t.Errorf("%s used %+v", w, u)
		}
		rig.Equal(t, "the use of its own card", w.Attempts[0].GPUs[0], fmt.Sprint(*u.GPUPercent/10))
		for _, words := range []string{u.Memory(), u.CPU(), u.GPU()} {
			if !strings.Contains(table, words) || !strings.Contains(page, words) {
				t.Errorf("the page or this table lacks %q:\n%s", words, table)
			}
		}
		rig.Equal(t, "the report's JSON", u, report.Workers[rank].Usage)
		rig.Equal(t, "the CSV", fmt.Sprint(u.PeakMemoryMiB), rows[rank+1][slices.Index(rows[0], "peak_memory_mib")])
	}
	t.Log(table)
}

func TestUsageNeedsNoNewerFormat(t *testing.T) {
	r := rig.Local(t)
	id := r.Submit(fmt.Sprintf("{command: %q}", holder))
	awaitUsage(r, id, func(u *view.Usage) bool { return u.PeakMemoryMiB >= 100 })
	r.Write("stop", "")
	r.Wait(0, id)
	rig.Equal(t, "the run's format", 1, r.Open(id).Format)
}

func TestUsageOfAFederatedWorkerSpansItsRounds(t *testing.T) {
	r := rig.Local(t)
	hook := r.Write("hook", "#!/bin/sh\ncase $FEDSUB_ROUND in 1) dd if=/dev/zero of=/dev/null bs=300M count=1 ;; 2) ./gate stop ;; esac")
	id := r.Submit(fmt.Sprintf("{command: toy, env: {TOY_BEFORE: %q}, federate: {rounds: 2}}", hook))
	awaitUsage(r, id, func(u *view.Usage) bool { return u.PeakMemoryMiB >= 300 })
	r.Write("stop", "")
	peak := r.Wait(0, id).Workers[0].Usage.PeakMemoryMiB
	if rows := r.Expect(0, "report", id, "--format", "attempts", "-o", "-").Stdout; !strings.Contains(rows, fmt.Sprint(",", peak, ",")) {
		t.Errorf("the CSV lacks %v:\n%s", peak, rows)
	}
}

func TestEachAttemptKeepsWhatItAskedFor(t *testing.T) {
	r := rig.Local(t)
	id := r.Submit("{command: './gate stop.$FEDSUB_ATTEMPT; false', retries: 0, resources: {memory: 1G}}")
	awaitUsage(r, id, func(*view.Usage) bool { return true })
	r.Write("stop.1", "")
	r.Wait(3, id)
	r.Expect(0, "resume", id, "--set", "resources.memory=2G")
	attempts := awaitUsage(r, id, func(u *view.Usage) bool { return u.MemoryAskedMiB == 2048 }).Workers[0].Attempts
	rig.Equal(t, "the first attempt's memory", 1024, attempts[0].Usage.MemoryAskedMiB)
}

func TestUsageOnAHostComesHome(t *testing.T) {
	r := remoteUser(t)
	list(r, host(t, r))
	id := r.Submit(fmt.Sprintf("{backend: ssh, command: %q, resources: {gpus: 1}}", holder))
	live := awaitUsage(r, id, holdsAndHasGPU).Workers[0].Usage
	shelltest.Worker{Rig: r, ID: id}.Shell(nil, "touch", "stop")
	if last := r.Wait(0, id).Workers[0].Usage; last.Seconds <= live.Seconds || last.GPUMemoryMiB != 24564 || last.GPUsAsked != 1 {
		t.Errorf("%+v came after %+v", last, live)
	}
}

func TestInstantTasksGainNoFiles(t *testing.T) {
	r := rig.Local(t)
	for _, w := range r.Wait(0, r.Submit("{count: 4, command: 'true'}")).Workers {
		a := w.Attempts[0]
		if instant := a.End.Sub(a.Start) < usage.Shortest; instant && (r.Exists(usage.File(a.Log)) || w.Usage != nil) {
			t.Errorf("%s was measured", w)
		}
	}
}
