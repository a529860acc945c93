package usage

import (
	"context"
	"errors"
	"time"

	"github.com/fedsub/fedsub/internal/worker/gpu"
)

// sampleGPUs asks the vendor's tool ever more rarely, and in the end once a minute. Each call is a
// process, and holds a lock in the driver.
func (m *Meter) sampleGPUs(ctx context.Context) {
	last := m.start
	for pause := Shortest; sleep(ctx, pause); {
		loads, err := gpu.Loads(ctx, m.options.Env)
		// A tool that hangs in its driver cannot be killed, so more calls would only pile up.
		if errors.Is(err, gpu.ErrNoTool) || errors.Is(err, context.DeadlineExceeded) {
			return
		}
		now := time.Now()
		m.mu.Lock()
		m.gpus.add(loads, now.Sub(last))
		m.mu.Unlock()
		last = now
		pause = min(max(now.Sub(m.start)/4, 5*time.Second), time.Minute)
	}
}

// gpuTally sums up the samples of a worker's cards.
type gpuTally struct {
	// seconds is the time that the samples stand for, counted for each card, and busySeconds the busy part of it.
	seconds, busySeconds float64
	fullest              gpu.Load
}

// add counts a sample that stands for a span of time.
func (t *gpuTally) add(loads []gpu.Load, span time.Duration) {
	for _, load := range loads {
		if load.Percent != nil {
			t.seconds += span.Seconds()
			t.busySeconds += span.Seconds() * *load.Percent / 100
		}
		if load.UsedMiB >= t.fullest.UsedMiB {
			t.fullest = load
		}
	}
}

func (t *gpuTally) addTo(f *Figures) {
	if t.seconds > 0 {
		f.GPUPercent = new(rounded(100 * t.busySeconds / t.seconds))
	}
	f.PeakGPUMemoryMiB, f.GPUMemoryMiB = rounded(t.fullest.UsedMiB), rounded(t.fullest.TotalMiB)
}
