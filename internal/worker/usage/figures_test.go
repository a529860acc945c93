package usage

import (
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/worker/gpu"
)

func TestParseTakesOnlyPossibleFigures(t *testing.T) {
	for text, possible := range map[string]bool{
		`{"seconds": 2, "cpu_seconds": 9, "gpu_percent": 0, "later": "x"}`: true,
		`{"seconds": 0, "cpu_seconds": 1}`:                                 false,
		`{"seconds": 2, "cpu_seconds": 1e308}`:                             false,
		`{"seconds": 2, "peak_memory_mib": -1}`:                            false,
		`{"seconds": 2, "gpu_percent": 101}`:                               false,
		`{"seconds": 2`:                                                    false,
		``:                                                                 false,
	} {
		if _, err := Parse([]byte(text)); (err == nil) != possible {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func TestGPUUseIsAMeanOverCardsAndTime(t *testing.T) {
	var tally gpuTally
	var f Figures
	tally.add([]gpu.Load{{UsedMiB: 5, TotalMiB: 40}}, time.Hour) // This card does not say how busy it is.
	tally.addTo(&f)
	if f.GPUPercent != nil {
		t.Errorf("got %v%% from no figure", *f.GPUPercent)
	}
	tally.add([]gpu.Load{{Percent: new(0.0)}, {Percent: new(0.0), UsedMiB: 30, TotalMiB: 80}}, 10*time.Second)
	tally.add([]gpu.Load{{Percent: new(100.0), UsedMiB: 9, TotalMiB: 40}, {Percent: new(60.0)}}, 30*time.Second)
	tally.addTo(&f)
	if *f.GPUPercent != 60 || f.PeakGPUMemoryMiB != 30 || f.GPUMemoryMiB != 80 {
		t.Errorf("got %v%% and %+v", *f.GPUPercent, f)
	}
}

func TestGranted(t *testing.T) {
	for want, env := range map[Asked]map[string]string{
		{1, 0, 0}:    {},
		{4, 500, 2}:  {"SLURM_CPUS_ON_NODE": "4", "SLURM_MEM_PER_NODE": "500", "SLURM_GPUS_ON_NODE": "2"},
		{4, 400, 0}:  {"SLURM_CPUS_ON_NODE": "4", "SLURM_MEM_PER_CPU": "100"},
		{1, 3000, 3}: {"SLURM_JOB_GPUS": "0,2,3", "SLURM_MEM_PER_GPU": "1000"},
	} {
		if got := Granted(func(name string) string { return env[name] }); got != want {
			t.Errorf("%v: got %+v, want %+v", env, got, want)
		}
	}
}
