package report

import (
	"strconv"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/view"
)

// usageOf returns nil for an attempt that was not measured, or that began after the status was read.
func (w *worker) usageOf(a *record.Attempt) *view.Usage {
	for _, shown := range w.Attempts {
		if shown.Number == a.N {
			return shown.Usage
		}
	}
	return nil
}

// usageColumns name the cells of usageCells, as the status JSON does.
var usageColumns = []string{
	"peak_memory_mib", "memory_asked_mib", "cpu_seconds", "cpus_used", "cpus_asked",
	"gpu_percent", "gpus_asked", "peak_gpu_memory_mib", "gpu_memory_mib",
}

// usageCells leaves empty what is unknown.
func usageCells(u *view.Usage) []string {
	if u == nil {
		return make([]string, len(usageColumns))
	}
	var memoryAsked, gpuPercent, peakGPUMemory, gpuMemory string
	if u.MemoryAskedMiB > 0 {
		memoryAsked = strconv.Itoa(u.MemoryAskedMiB)
	}
	if u.GPUPercent != nil {
		gpuPercent = exact(*u.GPUPercent)
	}
	if u.GPUMemoryMiB > 0 {
		peakGPUMemory, gpuMemory = exact(u.PeakGPUMemoryMiB), exact(u.GPUMemoryMiB)
	}
	return []string{
		exact(u.PeakMemoryMiB), memoryAsked, exact(u.CPUSeconds), exact(u.CPUsUsed), strconv.Itoa(u.CPUsAsked),
		gpuPercent, exact(u.GPUsAsked), peakGPUMemory, gpuMemory,
	}
}

type usageRow struct {
	*view.Usage
	Worker   string
	Attempt  int
	Measured time.Duration
}

// usageRows lists the attempts that were measured, as far as a page has room.
func (r *Report) usageRows() (rows []usageRow) {
	for _, w := range r.workers {
		for _, a := range w.Attempts {
			if a.Usage != nil && len(rows) < maxAttempts {
				rows = append(rows, usageRow{a.Usage, w.String(), a.Number, seconds(a.Usage.Seconds)})
			}
		}
	}
	return rows
}
