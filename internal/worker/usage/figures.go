// Package usage measures the memory, CPU time and GPUs that an attempt's command uses.
//
// The figures are in a file beside the attempt's log, and in no record. So a run of any format can have
// them, and nothing is decided by them.
package usage

import (
	"encoding/json"
	"errors"
	"os"
	"strings"
	"time"
)

// Shortest is how long an attempt must run to be measured. One that ends sooner gets no file.
const Shortest = 2 * time.Second

// MaxFileSize is far more than any build writes.
const MaxFileSize = 4 << 10

// Figures say what an attempt has used so far.
type Figures struct {
	// Seconds is the time that they cover, from the first start of the command.
	Seconds       float64 `json:"seconds"`
	CPUSeconds    float64 `json:"cpu_seconds"`
	PeakMemoryMiB float64 `json:"peak_memory_mib"`
	// GPUPercent is how busy the worker's cards were, as a mean over them and over time. It is nil if no tool has said.
	GPUPercent *float64 `json:"gpu_percent,omitempty"`
	// PeakGPUMemoryMiB is that of the fullest card, and GPUMemoryMiB is that card's size.
	PeakGPUMemoryMiB float64 `json:"peak_gpu_memory_mib,omitempty"`
	GPUMemoryMiB     float64 `json:"gpu_memory_mib,omitempty"`
	// Asked is kept with the figures, since a resume or a retry can change it.
	Asked
}

// Asked is what an attempt has asked for, on each of its nodes.
type Asked struct {
	CPUsAsked int `json:"cpus_asked"`
	// MemoryAskedMiB is zero if that was left to the site.
	MemoryAskedMiB int     `json:"memory_asked_mib,omitempty"`
	GPUsAsked      float64 `json:"gpus_asked"`
}

// File names the file that belongs to a log, on this machine or a remote one.
func File(log string) string { return strings.TrimSuffix(log, ".log") + ".usage.json" }

// SavePause is the time for which the figures of an attempt of that age stay as they are in their file.
func SavePause(age time.Duration) time.Duration { return min(max(age, 15*time.Second), time.Minute) }

// Parse refuses figures that no command can have, since they may come from a rental.
func Parse(data []byte) (Figures, error) {
	const largest = 1e15
	var f Figures
	if err := json.Unmarshal(data, &f); err != nil {
		return Figures{}, err
	}
	amounts := []float64{f.Seconds, f.CPUSeconds, f.PeakMemoryMiB, f.PeakGPUMemoryMiB, f.GPUMemoryMiB}
	possible := f.Seconds >= 1
	if f.GPUPercent != nil {
		possible = possible && *f.GPUPercent >= 0 && *f.GPUPercent <= 100
	}
	for _, amount := range amounts {
		possible = possible && amount >= 0 && amount < largest
	}
	if !possible {
		return Figures{}, errors.New("the figures are out of range")
	}
	return f, nil
}

// Save replaces a file by renaming, so that no reader sees half of it. It does not sync, since a crash loses little.
func (f Figures) Save(file string) error {
	data, err := json.Marshal(f)
	if err != nil {
		return err
	}
	staged := file + ".tmp"
	if err := os.WriteFile(staged, data, 0o600); err != nil {
		_ = os.Remove(staged)
		return err
	}
	return os.Rename(staged, file)
}
