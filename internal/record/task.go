package record

import (
	"slices"

	"github.com/fedsub/fedsub/internal/spec"
)

// Tasks splits a part's ranks into tasks. Workers that share a GPU are one task, and any other
// worker is a task by itself.
func (p Part) Tasks(s *spec.Spec) [][]int {
	return slices.Collect(slices.Chunk(p.Ranks, s.Group(p.Group).Resources.Sharing()))
}

// TaskShape is how many tasks a part has, and what each of them needs.
type TaskShape struct {
	Tasks                 int
	CPUs, MemoryMiB, GPUs int
	GPUType               string
}

// Shape is what a scheduler is asked for. Planning and submitting both go by it.
func (p Part) Shape(s *spec.Spec) TaskShape {
	resources := p.Resources(s)
	workersPerTask := min(resources.Sharing(), len(p.Ranks))
	return TaskShape{
		Tasks:     len(p.Tasks(s)),
		CPUs:      resources.CPUs * workersPerTask,
		MemoryMiB: resources.MemoryMiB * workersPerTask,
		GPUs:      resources.WholeGPUs(),
		GPUType:   resources.GPUType,
	}
}
