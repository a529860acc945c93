package view

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"strconv"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/tty"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/worker/usage"
)

// Usage is what an attempt has used, beside what its worker asked for.
type Usage struct {
	usage.Figures
	// CPUsUsed is a mean over Seconds.
	CPUsUsed float64 `json:"cpus_used"`
}

func newUsage(figures usage.Figures) *Usage {
	figures.CPUsAsked = max(figures.CPUsAsked, 1)
	return &Usage{Figures: figures, CPUsUsed: math.Round(100*figures.CPUSeconds/figures.Seconds) / 100}
}

// Memory writes the peak, as in "1.5G of 4G". Like CPU and GPU, it is empty for nil.
func (u *Usage) Memory() string {
	switch {
	case u == nil:
		return ""
	case u.MemoryAskedMiB == 0:
		return mebibytes(u.PeakMemoryMiB)
	}
	return mebibytes(u.PeakMemoryMiB) + " of " + mebibytes(float64(u.MemoryAskedMiB))
}

// CPU writes the share of its CPUs that was busy, as in "25% of 4".
func (u *Usage) CPU() string {
	if u == nil {
		return ""
	}
	return fmt.Sprintf("%.0f%% of %d", 100*u.CPUSeconds/u.Seconds/float64(u.CPUsAsked), u.CPUsAsked)
}

// GPU writes how busy its cards were, as in "80% of 2". The figure of a card that is shared is not the worker's alone.
func (u *Usage) GPU() string {
	switch {
	case u == nil || u.GPUPercent == nil:
		return ""
	case u.GPUsAsked == 0:
		return fmt.Sprintf("%.0f%%", *u.GPUPercent)
	case u.GPUsAsked < 1:
		return fmt.Sprintf("%.0f%% shared", *u.GPUPercent)
	}
	return fmt.Sprintf("%.0f%% of %s", *u.GPUPercent, Number(u.GPUsAsked))
}

// GPUMemory writes the peak of its fullest card, as in "12G of 40G".
func (u *Usage) GPUMemory() string {
	if u == nil || u.GPUMemoryMiB == 0 {
		return ""
	}
	return mebibytes(u.PeakGPUMemoryMiB) + " of " + mebibytes(u.GPUMemoryMiB)
}

// mebibytes writes an amount in a spec's units.
func mebibytes(mib float64) string {
	if mib < 1024 {
		return fmt.Sprintf("%.0fM", math.Ceil(mib))
	}
	return strconv.FormatFloat(math.Round(mib/102.4)/10, 'f', -1, 64) + "G"
}

// usageHeader names the cells of usageCells.
var usageHeader = tty.Header("MEMORY", "CPU", "GPU")

func (r row) usageCells() []tty.Line {
	if r.ranks > 1 || r.State == record.Pending {
		return make([]tty.Line, len(usageHeader))
	}
	return []tty.Line{tty.Plain.Text(r.Usage.Memory()), tty.Plain.Text(r.Usage.CPU()), tty.Plain.Text(r.Usage.GPU())}
}

// usageFiles holds what has been read of the attempts' figures, by the path of their log.
type usageFiles map[string]*usageFile

type usageFile struct {
	usage *Usage
	read  time.Time
	// final means that it was read after the attempt had ended.
	final bool
}

// read looks at the files of a worker's attempts, as far as they can exist and can have changed.
func (files usageFiles) read(r *store.Run, id record.WorkerID, w *record.Worker) {
	now := r.Home.Now()
	for _, a := range w.Attempts {
		age := now.Sub(a.Start)
		if !a.Live() {
			age = a.End.Sub(a.Start)
		}
		if age < usage.Shortest {
			continue
		}
		log := r.Log(id, a.N)
		if files[log] == nil {
			files[log] = &usageFile{}
		}
		file := files[log]
		stillFresh := a.Live() && now.Sub(file.read).Abs() < usage.SavePause(age)
		if file.final || stillFresh {
			continue
		}
		data, err := r.ReadPackable(usage.File(log), usage.MaxFileSize)
		answered := err == nil || errors.Is(err, fs.ErrNotExist)
		file.read, file.final = now, answered && !a.Live()
		if figures, err := usage.Parse(data); err == nil {
			file.usage = newUsage(figures)
		}
	}
}

// addTo gives each attempt its figures, and the worker those of its last attempt.
func (files usageFiles) addTo(w *Worker) {
	for i := range w.Attempts {
		attempt := &w.Attempts[i]
		if file := files[attempt.Log]; file != nil {
			attempt.Usage = file.usage
		}
		w.Usage = attempt.Usage
	}
}
