package view

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/tty"
	"github.com/fedsub/fedsub/internal/worker/usage"
)

func asking(figures usage.Figures, cpus, memoryMiB int, gpus float64) *Usage {
	figures.Asked = usage.Asked{CPUsAsked: cpus, MemoryAskedMiB: memoryMiB, GPUsAsked: gpus}
	return newUsage(figures)
}

func TestUsageInWords(t *testing.T) {
	figures := usage.Figures{Seconds: 10, CPUSeconds: 15, PeakMemoryMiB: 1536, GPUPercent: new(80.4), PeakGPUMemoryMiB: 99.2, GPUMemoryMiB: 40960}
	for want, u := range map[string]*Usage{
		"1.5G of 4G|38% of 4|80% of 2|100M of 40G": asking(figures, 4, 4096, 2),
		"1.5G|150% of 1|80% shared|100M of 40G":    asking(figures, 0, 0, 0.5),
		"3M of 500M|0% of 1||":                     asking(usage.Figures{Seconds: 5, PeakMemoryMiB: 3}, 1, 500, 1),
		"|||":                                      nil,
	} {
		if got := strings.Join([]string{u.Memory(), u.CPU(), u.GPU(), u.GPUMemory()}, "|"); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAWatcherFollowsUsageToTheEnd(t *testing.T) {
	w := newWorld(t, "count: 2")
	asked := usage.Asked{CPUsAsked: 2, MemoryAskedMiB: 1024}
	file := func(n int) string { return usage.File(w.Run.Log(rank(n), 1)) }
	w.attempt(0, record.Attempt{}, "")
	w.attempt(1, record.Attempt{}, "")
	w.must(usage.Figures{Seconds: 60, CPUSeconds: 30, PeakMemoryMiB: 100, Asked: asked}.Save(file(0)))
	w.must(os.WriteFile(file(1), []byte("damaged"), 0o600))
	w.clock.now = w.clock.now.Add(time.Minute)
	watcher := Watch(w.Run)
	shows := func(want string) {
		t.Helper()
		status, err := watcher.Read()
		w.must(err)
		if page := text(status.Page(tty.Style{}, w.clock.now)); !strings.Contains(page, want) || status.Workers[1].Usage != nil {
			t.Errorf("want %q, and nothing for rank 1, in:\n%s", want, page)
		}
	}
	shows("100M of 1G  25% of 2")

	w.must(usage.Figures{Seconds: 60, CPUSeconds: 60, PeakMemoryMiB: 200, Asked: asked}.Save(file(0)))
	_, err := w.Worker(rank(0)).Update(func(worker *record.Worker) error {
		worker.Last().Finish(w.clock.now, record.Done, "")
		return nil
	})
	w.must(err)
	shows("200M of 1G  50% of 2")
}
