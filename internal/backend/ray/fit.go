package ray

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/fedsub/fedsub/internal/backend/ray/jobsapi"
	"github.com/fedsub/fedsub/internal/spec"
)

// Misfit says why none of the nodes could take a worker even if it were idle, or nothing if one
// could or none is known. That is no refusal, because Ray does not tell which nodes an autoscaler could add.
func Misfit(need spec.Resources, nodes []jobsapi.Node) string {
	var shapes []string
	for _, node := range nodes {
		has := spec.Resources{
			CPUs: int(node.Total[jobsapi.CPU]), MemoryMiB: int(node.Total[jobsapi.Memory] / (1 << 20)),
			GPUs: node.Total[jobsapi.GPU], GPUType: node.GPUType(),
		}
		rightType := need.GPUType == "" || need.GPUType == has.GPUType
		if rightType && need.CPUs <= has.CPUs && need.MemoryMiB <= has.MemoryMiB && need.GPUs <= has.GPUs {
			return ""
		}
		shapes = append(shapes, Describe(has))
	}
	if len(shapes) == 0 {
		return ""
	}
	const maxShown = 4
	slices.Sort(shapes)
	shapes = slices.Compact(shapes)
	if len(shapes) > maxShown {
		shapes = append(shapes[:maxShown], "...")
	}
	return fmt.Sprintf("no node has %s, so it never starts unless the cluster adds one (its nodes have %s)",
		Describe(need), strings.Join(shapes, "; "))
}

// Describe words resources, as in "4 CPUs, 16 GiB, 2 A100 GPUs".
func Describe(r spec.Resources) string {
	parts := []string{amount(float64(r.CPUs), "CPU")}
	if r.MemoryMiB > 0 {
		parts = append(parts, humanize.FtoaWithDigits(float64(r.MemoryMiB)/1024, 2)+" GiB")
	}
	if r.GPUs > 0 {
		parts = append(parts, amount(r.GPUs, strings.TrimSpace(r.GPUType+" GPU")))
	}
	return strings.Join(parts, ", ")
}

func amount(n float64, noun string) string {
	if n > 1 || n == 0 {
		noun += "s"
	}
	return humanize.FtoaWithDigits(n, 3) + " " + noun
}
